//! The columns that hold one of a few words. In memory they are enums, numbered as CUPTI numbers
//! them; on disk they are the words.

use super::column::{Storage, Value};

macro_rules! labels {
    ($($(#[$doc:meta])* $name:ident { $first:ident = $first_label:literal $(, $variant:ident = $label:literal)* $(,)? })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum $name { #[default] $first, $($variant),* }

        impl $name {
            const LABELS: &[&str] = &[$first_label, $($label),*];

            /// An unknown code gives the first variant.
            #[inline]
            pub fn from_code(code: u32) -> Self {
                [Self::$first, $(Self::$variant),*].get(code as usize).copied().unwrap_or_default()
            }

            /// An unknown label gives the first variant.
            pub fn from_label(label: &[u8]) -> Self {
                let code = Self::LABELS.iter().position(|known| known.as_bytes().eq_ignore_ascii_case(label));
                Self::from_code(code.unwrap_or(0) as u32)
            }

            #[inline]
            pub fn label(self) -> &'static str {
                Self::LABELS[self as usize]
            }
        }

        impl Value for $name {
            const STORAGE: Storage = Storage::Label(Self::LABELS);

            #[inline]
            fn to_cell(self) -> Option<u64> {
                Some(self as u64)
            }

            #[inline]
            fn from_cell(cell: u64) -> Self {
                Self::from_code(cell as u32)
            }
        }
    )*};
}

labels! {
    Direction {
        Unknown = "Unknown", HostToDevice = "Host-to-Device", DeviceToHost = "Device-to-Host",
        HostToArray = "Host-to-Array", ArrayToHost = "Array-to-Host", ArrayToArray = "Array-to-Array",
        ArrayToDevice = "Array-to-Device", DeviceToArray = "Device-to-Array",
        DeviceToDevice = "Device-to-Device", HostToHost = "Host-to-Host", PeerToPeer = "Peer-to-Peer",
        // Migrations of unified memory, which only imports have.
        UnifiedHostToDevice = "Unified Host-to-Device", UnifiedDeviceToHost = "Unified Device-to-Host",
        UnifiedDeviceToDevice = "Unified Device-to-Device",
    }
    Memory {
        Unknown = "Unknown", Pageable = "Pageable", Pinned = "Pinned", Device = "Device", Array = "Array",
        Managed = "Managed", DeviceStatic = "Device Static", ManagedStatic = "Managed Static",
    }
    Launch {
        Regular = "Regular", Cooperative = "Cooperative", CooperativeMultiDevice = "Cooperative Multi-Device",
        CommandList = "Command List",
    }
    Wait {
        Unknown = "Unknown sync", Event = "Event sync", StreamWaitEvent = "Stream wait sync",
        Stream = "Stream sync", Context = "Context sync",
    }
    MemoryOperation { Unknown = "Unknown", Allocation = "Allocation", Release = "Release", Total = "Total" }
    Api { Runtime = "runtime", Driver = "driver" }
    Style { PushPop = "PushPop", StartEnd = "StartEnd" }
    FrameKind {
        Note = "note",
        Python = "python",
        Native = "native",
        Module = "module",
        Operator = "operator",
        Range = "range",
    }
    ThreadState {
        Unknown = "unknown",
        Running = "running",
        Runnable = "waiting for a core",
        Gil = "waiting for the GIL",
        Blocked = "blocked",
    }
}

impl Memory {
    /// Whether it counts as a GPU's memory.
    pub fn is_on_gpu(self) -> bool {
        !matches!(self, Self::Pageable | Self::Pinned)
    }
}

impl Direction {
    /// The name of a copy in this direction.
    pub fn operation(self) -> String {
        format!("[CUDA memcpy {}]", self.label())
    }
}

/// The frames that stand for no function. The first parts a backward pass from the stack that waits for it.
pub const BORROWED_FRAME: &str = "[backward thread]";
pub const MISSING_FRAMES: &str = "[frames missing]";

/// The name of every memset.
pub const MEMSET: &str = "[CUDA memset]";

/// The name of a row of `overheads`, from CUPTI's code for its kind.
pub fn overhead_name(kind: u64) -> &'static str {
    match (kind >> 16, kind) {
        (0, 1) => "Driver compiler",
        (1, _) => "CUPTI buffer flush",
        (2, _) => "CUPTI instrumentation",
        (3, _) => "CUPTI resource",
        (4, _) => "Module loading",
        (5, _) => "Lazy function loading",
        (6, _) => "Command buffer full",
        (7, _) => "CUPTI buffer request",
        (8, _) => "Unified memory set-up",
        _ => "Unknown",
    }
}
