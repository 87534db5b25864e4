//! Finding CPython in a process, whether it is the program itself or a library, and listing its threads.

use std::fs::{self, File};
use std::ops::Range;

use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, Sym};
use object::{LittleEndian, ReadCache, elf};

use super::layout::{Layout, NO};
use super::walk::Runtime;
use crate::maps::{MappedFile, mapped_files};
use crate::memory::{Memory, Remote};

/// The size of the GIL's struct, which holds the futexes that its waiters sleep on.
const GIL_BYTES: u64 = 224;
/// Where glibc keeps a thread's id in the struct that its `pthread_t` points to.
const PTHREAD_ID: u32 = if cfg!(target_arch = "x86_64") { 720 } else { 208 };
/// Where `_PyRuntime` says whether the build is free-threaded, from 3.13 on.
const FREE_THREADED: u32 = 16;
/// A list that is longer has a cycle.
const MAX_THREADS: usize = 10_000;

pub struct Interpreter {
    pub runtime: Runtime,
    /// Where its binary is mapped.
    pub addresses: Range<u64>,
    /// The address of `_PyRuntime`.
    pub state: u64,
    /// The address of each symbol that was asked for, or 0.
    pub symbols: Vec<u64>,
}

#[derive(Clone, Debug)]
pub struct ThreadState {
    pub address: u64,
    /// The kernel's id of its thread, as the process sees that.
    pub thread: u32,
    pub gil: Range<u64>,
}

impl Interpreter {
    /// `None` if the process has no Python. The error says which Python it has, if that cannot be read.
    pub fn find(mut memory: Remote, wanted: &[&str]) -> Option<Result<Self, String>> {
        const OWN: [&str; 6] =
            ["_PyRuntime", "PyCode_Type", "Py_AddPendingCall", "Py_Version", "Py_NewRef", "PyCMethod_New"];
        let (pid, names) = (memory.pid, [&OWN, wanted].concat());
        let program = fs::read_link(format!("/proc/{pid}/exe")).ok()?;
        let program = program.as_os_str().as_encoded_bytes();
        let is_program = |file: &MappedFile| {
            file.path.as_os_str().as_encoded_bytes() == program.strip_suffix(b" (deleted)").unwrap_or(program)
        };
        let (addresses, mut symbols) = mapped_files(pid).into_iter().find_map(|file| {
            let path = if is_program(&file) {
                format!("/proc/{pid}/exe").into()
            } else if file.name_starts_with("libpython") && !file.is_deleted {
                std::path::Path::new(&format!("/proc/{pid}/root")).join(file.path.strip_prefix("/").ok()?)
            } else {
                return None;
            };
            let symbols = exported(File::open(path).ok()?, file.addresses.start, &names)?;
            (symbols[2] != 0).then_some((file.addresses, symbols))
        })?;
        let own: [u64; OWN.len()] = symbols.drain(..OWN.len()).as_slice().try_into().ok()?;
        let [state, code_type, _, version, since_3_10, since_3_9] = own;
        let minor = match (version, since_3_10, since_3_9) {
            (0, 0, 0) => return Some(Err("it runs a Python older than 3.9".into())),
            (0, 0, _) => 9,
            (0, ..) => 10,
            _ => (memory.word(version, 0)? >> 16 & 0xff) as u32,
        };
        let is_free_threaded = minor >= 13 && memory.word(state, FREE_THREADED)? == 1;
        Some(match Layout::of(minor, is_free_threaded) {
            Some(layout) => Ok(Self { runtime: Runtime { layout, code_type }, addresses, state, symbols }),
            None => Err(format!("it runs Python 3.{minor}")),
        })
    }

    /// The states of all threads that can be reached now, the newest first.
    pub fn threads(&self, memory: &mut impl Memory) -> Vec<ThreadState> {
        let mut found = Vec::new();
        self.list_threads(memory, &mut found);
        found
    }

    fn list_threads(&self, memory: &mut impl Memory, found: &mut Vec<ThreadState>) -> Option<()> {
        let layout = &self.runtime.layout;
        let mut steps = 0..MAX_THREADS;
        let mut interpreter = memory.word(self.state, layout.runtime_interpreters)?;
        while interpreter != 0 {
            steps.next()?;
            let gil = match layout.runtime_gil {
                NO => memory.word(interpreter, layout.interpreter_gil)?,
                offset => self.state + u64::from(offset),
            };
            let mut address = memory.word(interpreter, layout.interpreter_threads)?;
            while address != 0 {
                steps.next()?;
                if let Some(thread) = self.thread_of(memory, address) {
                    found.push(ThreadState { address, thread, gil: gil..gil.saturating_add(GIL_BYTES) });
                }
                address = memory.word(address, layout.thread_next)?;
            }
            interpreter = memory.word(interpreter, layout.interpreter_next)?;
        }
        Some(())
    }

    /// The id of the thread that a state belongs to. States are freed, and their memory goes to other threads.
    pub fn thread_of(&self, memory: &mut impl Memory, state: u64) -> Option<u32> {
        let layout = &self.runtime.layout;
        // Python's own note of the id is missing before 3.11, and stale after a fork in the first releases of that.
        if layout.minor <= 11 {
            let handle = memory.word(state, layout.thread_handle)?;
            return memory.int(handle, PTHREAD_ID).map(i32::cast_unsigned);
        }
        memory.word(state, layout.thread_id).map(|id| id as u32)
    }
}

/// The addresses of symbols that a binary defines, or 0 for each that it does not. It is mapped at `start`.
fn exported(file: File, start: u64, names: &[&str]) -> Option<Vec<u64>> {
    let data = &ReadCache::new(file);
    let header = elf::FileHeader64::<LittleEndian>::parse(data).ok()?;
    let mut segments = header.program_headers(LittleEndian, data).ok()?.iter();
    let first = segments.find(|segment| segment.p_type(LittleEndian) == elf::PT_LOAD)?;
    let bias = start.wrapping_sub(first.p_vaddr(LittleEndian).wrapping_sub(first.p_offset(LittleEndian)));
    let sections = header.sections(LittleEndian, data).ok()?;
    let table = sections.symbols(LittleEndian, data, elf::SHT_DYNSYM).ok()?;
    // One read of all the names is far quicker than one for each.
    let texts = sections.section(table.string_section()).ok()?.data(LittleEndian, data).ok()?;
    let mut addresses = vec![0; names.len()];
    for symbol in table.iter().filter(|symbol| !symbol.is_undefined(LittleEndian)) {
        let name = texts.get(symbol.st_name(LittleEndian) as usize..)?.split(|&byte| byte == 0).next()?;
        for (address, _) in addresses.iter_mut().zip(names).filter(|(_, wanted)| wanted.as_bytes() == name) {
            *address = bias.wrapping_add(symbol.st_value(LittleEndian));
        }
    }
    Some(addresses)
}
