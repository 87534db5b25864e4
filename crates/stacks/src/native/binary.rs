//! A program or library as it is loaded: its identity, and where its unwinding tables are.

use std::fs;
use std::hash::BuildHasher;
use std::ops::Range;
use std::path::PathBuf;

use foldhash::fast::FixedState;
use object::read::elf::{FileHeader, NoteIterator, ProgramHeader};
use object::{LittleEndian, elf};

use crate::maps::MappedFile;
use crate::memory::Memory;
use crate::symbols::{identity_of_build, identity_of_file};

type Header = elf::FileHeader64<LittleEndian>;

const HEADER_BYTES: usize = 4096;
const MARK_BYTES: usize = 16;
/// Where the ELF header has the offset of the sections, which differs for nearly any two files.
const SECTIONS_OFFSET: u64 = 32;

pub struct Binary {
    pub path: PathBuf,
    /// As [`crate::symbols`] gives it. It is empty if nothing tells this file from another.
    pub identity: String,
    /// A hash of those two.
    pub digest: u64,
    pub addresses: Range<u64>,
    /// What to take from an address to get the one that the file's headers use.
    pub bias: u64,
    /// Some bytes that another binary in its place would not have, and where they are.
    pub mark: [u8; MARK_BYTES],
    pub mark_address: u64,
    /// The address of `.eh_frame_hdr`.
    pub(super) index: Option<u64>,
}

impl Binary {
    pub(super) fn read(memory: &mut impl Memory, file: MappedFile) -> Option<Self> {
        let start = file.addresses.start;
        let bytes = memory.vec(start, HEADER_BYTES)?;
        let segments = Header::parse(&bytes[..]).ok()?.program_headers(LittleEndian, &bytes[..]).ok()?;
        let of_type = |kind| segments.iter().filter(move |segment| segment.p_type(LittleEndian) == kind);
        let first = of_type(elf::PT_LOAD).next()?;
        let bias = start.wrapping_sub(first.p_vaddr(LittleEndian).wrapping_sub(first.p_offset(LittleEndian)));
        let address =
            |segment: &elf::ProgramHeader64<LittleEndian>| bias.wrapping_add(segment.p_vaddr(LittleEndian));
        let build = of_type(elf::PT_NOTE).find_map(|notes| {
            let bytes =
                memory.vec(address(notes), HEADER_BYTES.min(notes.p_filesz(LittleEndian) as usize))?;
            let (offset, id) = build_id(&bytes, notes.p_align(LittleEndian))?;
            Some((address(notes).checked_add(offset)?, identity_of_build(id)))
        });
        let (mark_address, identity) = match build {
            Some(build) => build,
            None if file.is_deleted => (start + SECTIONS_OFFSET, String::new()),
            None => (
                start + SECTIONS_OFFSET,
                fs::metadata(&file.path).map(|it| identity_of_file(&it)).unwrap_or_default(),
            ),
        };
        Some(Self {
            mark: memory.bytes(mark_address, 0)?,
            mark_address,
            index: of_type(elf::PT_GNU_EH_FRAME).next().map(address),
            digest: FixedState::default().hash_one((&file.path, &identity)),
            path: file.path,
            identity,
            addresses: file.addresses,
            bias,
        })
    }

    pub fn is_loaded_in(&self, memory: &mut impl Memory) -> bool {
        memory.bytes(self.mark_address, 0) == Some(self.mark)
    }
}

/// The build id among some notes, and its offset in them.
fn build_id(bytes: &[u8], alignment: u64) -> Option<(u64, &[u8])> {
    let mut notes = NoteIterator::<Header>::new(LittleEndian, alignment, bytes).ok()?;
    while let Ok(Some(note)) = notes.next() {
        if note.name() == elf::ELF_NOTE_GNU && note.n_type(LittleEndian) == elf::NT_GNU_BUILD_ID {
            return Some(((note.desc().as_ptr().addr() - bytes.as_ptr().addr()) as u64, note.desc()));
        }
    }
    None
}
