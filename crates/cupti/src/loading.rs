//! Opening shared libraries in a process that is not ours.
#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr, c_void};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use libloading::AsSymbolName;
use libloading::os::unix::{Library, RTLD_LAZY, RTLD_LOCAL};

/// Declares a library's functions, each of which returns a status. They are all looked up when the
/// library is opened, because a look-up takes the loader's lock. In a callback, that would deadlock
/// with a library constructor that is waiting for the callback.
macro_rules! functions {
    ($($name:ident($($argument:ty),*);)*) => {
        #[allow(non_snake_case, reason = "they are C's names")]
        pub(crate) struct Functions {
            $(pub $name: Option<unsafe extern "C" fn($($argument),*) -> u32>,)*
        }

        impl Functions {
            fn resolve(library: crate::loading::Loaded) -> Self {
                // SAFETY: each field's type is its function's C signature.
                unsafe { Self { $($name: library.function(stringify!($name)),)* } }
            }
        }
    };
}
pub(crate) use functions;

/// A library that is never closed: CUPTI and the driver leave threads and exit handlers behind.
#[derive(Clone, Copy)]
pub(crate) struct Loaded(&'static Library);

impl Loaded {
    /// Opens a path, or a bare name through the loader's search.
    pub fn open(path: &Path) -> Result<Self, String> {
        if is_truncated(path) {
            return Err(format!("{}: the file is truncated", path.display()));
        }
        Self::with_flags(path, RTLD_LAZY | RTLD_LOCAL)
    }

    /// The library of that name, if the process has already loaded it.
    pub fn existing(name: &str) -> Option<Self> {
        Self::with_flags(Path::new(name), RTLD_LAZY | libc::RTLD_NOLOAD).ok()
    }

    fn with_flags(path: &Path, flags: i32) -> Result<Self, String> {
        // SAFETY: this runs the library's constructors, which is what its user asked for.
        match unsafe { Library::open(Some(path), flags) } {
            Ok(library) => Ok(Self(Box::leak(Box::new(library)))),
            Err(error) => Err(std::error::Error::source(&error).unwrap_or(&error).to_string()),
        }
    }

    /// # Safety
    /// `F` must be the function's type.
    pub unsafe fn function<F: Copy>(self, name: impl AsSymbolName) -> Option<F> {
        // SAFETY: the caller vouches for the type, and the library outlives the copy.
        unsafe { self.0.get::<F>(name).ok().map(|symbol| *symbol) }
    }
}

/// The file that holds the code at `address`.
pub(crate) fn file_of(address: *const c_void) -> Option<PathBuf> {
    // SAFETY: zeros are a valid `Dl_info`; `dladdr` accepts any address, and on success names a
    // string that lives as long as its library.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(address, &mut info) != 0 && !info.dli_fname.is_null())
            .then(|| OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes()).into())
    }
}

/// Whether an ELF file ends before one of its segments does, as after a broken download. The
/// loader would map it anyway, and the program would die of SIGBUS.
fn is_truncated(path: &Path) -> bool {
    let check = || {
        let file = File::open(path).ok()?;
        let number = |offset: u64, bytes: usize| {
            let mut word = [0; 8];
            file.read_exact_at(&mut word[..bytes], offset).ok().map(|()| u64::from_le_bytes(word))
        };
        (number(0, 5)? == u64::from_le_bytes(*b"\x7fELF\x02\0\0\0")).then_some(())?;
        let (table, entry_size, entries) = (number(32, 8)?, number(54, 2)?, number(56, 2)?);
        let size = file.metadata().ok()?.len();
        let end = |entry: u64| number(entry.checked_add(8)?, 8)?.checked_add(number(entry + 32, 8)?);
        Some(
            (0..entries)
                .any(|index| end(table.saturating_add(index * entry_size)).is_none_or(|end| end > size)),
        )
    };
    check().unwrap_or(false)
}
