//! The Linux binaries that a client could send, and whether one suits a host.

use std::path::{Path, PathBuf};
use std::{env, fs};

use object::LittleEndian;
use object::elf::{EM_AARCH64, EM_X86_64, VER_FLG_WEAK};
use object::read::elf::{ElfFile64, FileHeader};
use sha2::{Digest, Sha256};

/// ELF's number for each architecture that CUDA runs on, and its name in `uname -m`.
const MACHINES: [(u16, &str); 2] = [(EM_X86_64, "x86_64"), (EM_AARCH64, "aarch64")];

type Elf<'a> = ElfFile64<'a, LittleEndian>;

pub struct Platform {
    pub machine: String,
    /// The minor version of glibc 2, if the host has told it.
    pub glibc: Option<u32>,
}

pub struct Binary {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
    pub hash: String,
}

impl Binary {
    /// The error says why the file will not do.
    pub fn for_platform(path: &Path, platform: &Platform) -> Result<Self, String> {
        let bytes = fs::read(path).map_err(|error| format!("cannot be read: {error}"))?;
        let elf = Elf::parse(&bytes).map_err(|_| "is not a 64-bit Linux program")?;
        let machine = machine_of(&elf).unwrap_or("another architecture");
        if machine != platform.machine {
            return Err(format!("is built for {machine}"));
        }
        match (glibc_needed(&elf), platform.glibc) {
            (Some(needed), Some(found)) if needed > found => Err(format!("needs glibc 2.{needed}")),
            _ => Ok(Self { path: path.to_owned(), hash: hex(Sha256::new_with_prefix(&bytes)), bytes }),
        }
    }
}

pub fn hex(hasher: Sha256) -> String {
    format!("{:x}", hasher.finalize())
}

/// This program, and then the binaries for that architecture which a release puts beside it.
pub fn at_hand(machine: &str) -> Vec<PathBuf> {
    let Ok(own) = env::current_exe().and_then(fs::canonicalize) else { return Vec::new() };
    let known = MACHINES.iter().filter(|(_, name)| *name == machine);
    let folders =
        [own.parent().map(Path::to_owned), own.ancestors().nth(2).map(|prefix| prefix.join("libexec"))];
    let shipped = known.flat_map(|(_, name)| {
        folders.iter().flatten().map(move |folder| folder.join(format!("warplight-linux-{name}")))
    });
    std::iter::once(own.clone()).chain(shipped.filter(|path| path.exists())).collect()
}

/// The minor version in `2.17` or `2.2.5`.
pub fn glibc_minor(version: &str) -> Option<u32> {
    version.strip_prefix("2.")?.split('.').next()?.parse().ok()
}

fn machine_of(elf: &Elf<'_>) -> Option<&'static str> {
    let number = elf.elf_header().e_machine(LittleEndian);
    MACHINES.iter().find(|(known, _)| *known == number).map(|(_, name)| *name)
}

/// The minor version of the newest glibc that the program cannot do without.
fn glibc_needed(elf: &Elf<'_>) -> Option<u32> {
    let sections = elf.elf_section_table();
    let (mut libraries, link) = sections.gnu_verneed(LittleEndian, elf.data()).ok()??;
    let names = sections.strings(LittleEndian, elf.data(), link).ok()?;
    let mut newest = None;
    while let Ok(Some((_, mut versions))) = libraries.next() {
        while let Ok(Some(version)) = versions.next() {
            let name = version.name(LittleEndian, names).ok().and_then(|name| str::from_utf8(name).ok());
            let is_weak = version.vna_flags.get(LittleEndian) & VER_FLG_WEAK != 0;
            match name.and_then(|name| name.strip_prefix("GLIBC_")) {
                Some(_) if is_weak => {}
                Some("ABI_DT_RELR") => newest = newest.max(Some(36)),
                Some(version) => newest = newest.max(glibc_minor(version)),
                None => {}
            }
        }
    }
    newest
}

#[cfg(all(test, target_os = "linux", target_env = "gnu"))]
mod tests {
    use super::*;

    fn needed_by(bytes: &[u8]) -> Option<u32> {
        glibc_needed(&Elf::parse(bytes).ok()?)
    }

    #[test]
    fn a_binary_suits_only_its_architecture_and_a_glibc_as_new_as_it_needs() {
        let sh = Path::new("/bin/sh");
        let check = |machine: &str, glibc| {
            Binary::for_platform(sh, &Platform { machine: machine.into(), glibc })
                .map(|binary| binary.hash.len())
        };
        let needed = needed_by(&fs::read(sh).unwrap()).unwrap();
        assert_eq!(check(env::consts::ARCH, Some(needed)), Ok(64));
        assert_eq!(check(env::consts::ARCH, Some(needed - 1)), Err(format!("needs glibc 2.{needed}")));
        assert_eq!(check("ppc64le", None), Err(format!("is built for {}", env::consts::ARCH)));
    }

    #[test]
    fn a_damaged_file_never_panics() {
        let whole = fs::read("/bin/sh").unwrap();
        let sections = Elf::parse(&whole).unwrap().elf_header().e_shoff(LittleEndian) as usize;
        for at in (0..64).chain(sections..whole.len()).step_by(4) {
            let mut bytes = whole.clone();
            bytes[at..].iter_mut().take(8).for_each(|byte| *byte = 0xff);
            let _ = (needed_by(&bytes), needed_by(&whole[..at]));
        }
        assert_eq!(needed_by(&whole[..sections]), None);
    }
}
