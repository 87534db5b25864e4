//! Naming addresses in a program or library, from its symbol table and its debug information.
//!
//! The file is read and never mapped, since a build that rewrote it meanwhile would then end this process.

use std::fs::{File, Metadata};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use gimli::{Dwarf, EndianSlice, LittleEndian};
use object::read::elf::{ElfFile64, Sym};
use object::{CompressionFormat, Object, ObjectSection, ReadCache, elf};

type Elf<'a> = ElfFile64<'a, object::LittleEndian, &'a ReadCache<File>>;
type Lines<'a> = addr2line::Context<EndianSlice<'a, LittleEndian>>;

/// A function and its line. What is not known is empty or 0.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Place {
    /// Mangled.
    pub function: String,
    pub file: String,
    pub line: u32,
}

pub struct Symbols {
    /// For each address at least one. Inlined functions follow their caller.
    pub places: Vec<Vec<Place>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unreadable {
    Missing,
    Changed,
}

/// What tells a binary from another at its path: its build id.
pub fn identity_of_build(build_id: &[u8]) -> String {
    build_id.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The same, for a binary that has no build id.
pub fn identity_of_file(file: &Metadata) -> String {
    format!("{}-{}.{}", file.len(), file.mtime(), file.mtime_nsec())
}

impl Symbols {
    /// Lines are left out if the debug information has more than `max_debug_bytes`.
    pub fn look_up(
        path: &Path,
        identity: &str,
        addresses: &[u64],
        max_debug_bytes: u64,
    ) -> Result<Self, Unreadable> {
        // The path comes from a log, and opening a pipe or a device there could block.
        if !path.is_file() {
            return Err(Unreadable::Missing);
        }
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path);
        let file = file.map_err(|_| Unreadable::Missing)?;
        let metadata = file.metadata().map_err(|_| Unreadable::Missing)?;
        let data = ReadCache::new(file);
        let binary = Elf::parse(&data).map_err(|_| Unreadable::Changed)?;
        let build = binary.build_id().ok().flatten().map(identity_of_build);
        if build.as_deref() != Some(identity) && identity_of_file(&metadata) != identity {
            return Err(Unreadable::Changed);
        }
        let lines = lines(&binary, max_debug_bytes);
        let places = addresses.iter().zip(functions(&binary, addresses)).map(|(&address, function)| {
            let mut places = lines.as_ref().map(|lines| places_at(lines, address)).unwrap_or_default();
            match places.first_mut() {
                Some(outermost) if !function.is_empty() => outermost.function = function,
                Some(_) => {}
                None => places.push(Place { function, ..Place::default() }),
            }
            places
        });
        Ok(Self { places: places.collect() })
    }
}

/// The symbol around each address. The nearest one before it would often be another function's.
fn functions(binary: &Elf<'_>, addresses: &[u64]) -> Vec<String> {
    let mut order: Vec<usize> = (0..addresses.len()).collect();
    order.sort_unstable_by_key(|&place| addresses[place]);
    let mut names = vec![String::new(); addresses.len()];
    let endian = binary.endian();
    for table in [binary.elf_dynamic_symbol_table(), binary.elf_symbol_table()] {
        for symbol in table.iter().filter(|symbol| symbol.st_type() == elf::STT_FUNC) {
            let start = symbol.st_value(endian);
            let first = order.partition_point(|&place| addresses[place] < start);
            for &place in
                order[first..].iter().take_while(|&&place| addresses[place] - start < symbol.st_size(endian))
            {
                if names[place].is_empty() {
                    let name = symbol.name(endian, table.strings()).unwrap_or_default();
                    names[place] = String::from_utf8_lossy(name).into_owned();
                }
            }
        }
    }
    names
}

fn lines<'a>(binary: &Elf<'a>, max_bytes: u64) -> Option<Lines<'a>> {
    binary.section_by_name(".debug_line")?;
    let is_needed = |name: &str| name.starts_with(".debug_") && !name.starts_with(".debug_loc");
    let sections = binary.sections().filter(|section| section.name().is_ok_and(is_needed));
    if sections.fold(0, |sum: u64, section| sum.saturating_add(section.size())) > max_bytes {
        return None;
    }
    let load = |id: gimli::SectionId| {
        let mut bytes: &[u8] = &[];
        if let Some(section) = binary.section_by_name(id.name())
            && is_needed(id.name())
        {
            if section.compressed_file_range().map_err(drop)?.format != CompressionFormat::None {
                return Err(());
            }
            bytes = section.data().map_err(drop)?;
        }
        Ok(EndianSlice::new(bytes, LittleEndian))
    };
    Lines::from_dwarf(Dwarf::load(load).ok()?).ok()
}

fn places_at(lines: &Lines<'_>, address: u64) -> Vec<Place> {
    let mut places = Vec::new();
    let Ok(mut frames) = lines.find_frames(address).skip_all_loads() else { return places };
    while let Ok(Some(frame)) = frames.next() {
        let function = frame.function.as_ref().and_then(|function| function.raw_name().ok());
        let location = frame.location.as_ref();
        places.push(Place {
            function: function.unwrap_or_default().into_owned(),
            file: location.and_then(|location| location.file).unwrap_or_default().to_owned(),
            line: location.and_then(|location| location.line).unwrap_or(0),
        });
    }
    places.reverse();
    places
}
