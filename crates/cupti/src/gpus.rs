//! Which GPUs a machine has, as far as can be known before the driver has started.

use std::{fmt, fs};

/// A compute capability: major and minor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Capability(pub u32, pub u32);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gpu {
    pub name: String,
    pub capability: Capability,
}

/// Words in the names of the GPUs that only some supported CUPTI releases know. The first match wins.
const MODELS: [(&[&str], Capability); 9] = [
    (&["GB10"], Capability(12, 1)),
    (&["B300", "GB300"], Capability(10, 3)),
    (&["B100", "B200", "GB200"], Capability(10, 0)),
    (&["Thor"], Capability(11, 0)),
    (&["Blackwell", "5050", "5060", "5070", "5080", "5090"], Capability(12, 0)),
    (&["V100", "V100S", "GV100", "V"], Capability(7, 0)),
    (&["P100", "GP100"], Capability(6, 0)),
    (&["P4", "P40", "1060", "1070", "1080", "1050", "1030", "Xp"], Capability(6, 1)),
    (&["P400", "P600", "P620", "P1000", "P2000", "P2200", "P4000", "P5000", "P6000"], Capability(6, 1)),
];

impl Gpu {
    /// The machine's GPUs whose capability matters for the choice of CUPTI, hidden and unused ones
    /// included. Inside `cuInit` the driver cannot be asked, and NVML could be as slow as `cuInit`
    /// itself, so this goes by name.
    pub fn listed_by_kernel() -> Vec<Self> {
        let folders = fs::read_dir("/proc/driver/nvidia/gpus").into_iter().flatten().flatten();
        let files = folders.filter_map(|folder| fs::read_to_string(folder.path().join("information")).ok());
        files
            .filter_map(|file| Self::named(file.lines().find_map(|line| line.strip_prefix("Model:"))?.trim()))
            .collect()
    }

    /// The GPU of that model name, if its capability matters for the choice of CUPTI.
    pub fn named(name: &str) -> Option<Self> {
        let has = |words: &[&str]| name.split([' ', '-']).any(|word| words.contains(&word));
        let &(_, capability) = MODELS.iter().find(|(words, _)| has(words))?;
        Some(Self { name: name.to_owned(), capability })
    }
}

impl Capability {
    /// Whether CUPTI 13 has dropped such GPUs.
    pub fn is_retired(self) -> bool {
        self < Self(7, 5)
    }

    /// The first CUPTI release that knows it, where that is later than 11.8.
    pub fn first_cupti(self) -> Option<&'static str> {
        match self {
            Self(10 | 12, 0) => Some("12.8"),
            Self(12, 1) => Some("12.9"),
            Self(10, 3) | Self(11, 0) => Some("13.0"),
            _ => None,
        }
    }
}

impl fmt::Display for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, compute capability {}.{}", self.name, self.capability.0, self.capability.1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn models_match_by_whole_words() {
        let capability = |name| Gpu::named(name).map(|gpu| gpu.capability);
        assert_eq!(capability("NVIDIA GB10"), Some(Capability(12, 1)));
        assert_eq!(capability("Tesla V100-SXM2-32GB"), Some(Capability(7, 0)));
        assert_eq!(capability("NVIDIA RTX PRO 6000 Blackwell Server Edition"), Some(Capability(12, 0)));
        assert_eq!(capability("NVIDIA TITAN V"), Some(Capability(7, 0)));
        assert_eq!(capability("NVIDIA RTX 5000 Ada Generation"), None);
        assert_eq!(capability("NVIDIA H100 80GB HBM3"), None);
    }
}
