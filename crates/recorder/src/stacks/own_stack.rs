//! The calling thread's registers and stack, for unwinding.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{c_int, c_void};

use warplight_stacks::memory::Memory;
use warplight_stacks::native::{Binary, Registers, Target};

use super::own_memory::OwnMemory;

/// With no limit on its size, the main thread's stack is said to reach down into other mappings.
const MAX_STACK_BYTES: u64 = 64 << 20;
const FIRST_PAGE_BYTES: u64 = 4096;

thread_local! {
    /// Where the thread's own stack begins and ends.
    static BOUNDS: Cell<Option<(u64, u64)>> = const { Cell::new(None) };
}

/// They hold only while the function that calls this has not returned.
#[inline(always)]
pub fn registers() -> Registers {
    let (instruction, stack, frame);
    // SAFETY: these only read registers.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("mov rdx, rbp", "mov rcx, rsp", "lea rax, [rip]", out("rdx") frame, out("rcx") stack, out("rax") instruction);
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("mov x2, x29", "mov x1, sp", "adr x0, .", out("x2") frame, out("x1") stack, out("x0") instruction);
    }
    Registers { instruction, stack, frame: Some(frame) }
}

/// glibc's `_dl_find_object`, which takes no lock. It came in 2.35.
pub struct Loader(Option<unsafe extern "C" fn(*const c_void, *mut FoundObject) -> c_int>);

#[derive(Default)]
#[repr(C)]
struct FoundObject {
    flags: u64,
    start: u64,
    rest: [u64; 14],
}

impl Loader {
    pub fn find() -> Self {
        // SAFETY: the name is a C string, and the symbol is null or a function of that type.
        Self(unsafe {
            let symbol = libc::dlsym(libc::RTLD_DEFAULT, c"_dl_find_object".as_ptr());
            std::mem::transmute::<
                *mut c_void,
                Option<unsafe extern "C" fn(*const c_void, *mut FoundObject) -> c_int>,
            >(symbol)
        })
    }

    /// Whether it can tell that some program or library begins at this address.
    #[inline]
    fn has_binary_at(&self, start: u64) -> bool {
        let Some(find) = self.0 else { return false };
        let mut found = FoundObject::default();
        // SAFETY: it only compares the address, and fills a live local that is no smaller than its struct.
        unsafe { find(start as *const c_void, &mut found) == 0 && found.start == start }
    }
}

pub struct OwnStack<'a> {
    memory: OwnMemory,
    loader: &'a Loader,
    /// Where the binary begins whose frames Python's stand for.
    interpreter: Option<u64>,
}

impl<'a> OwnStack<'a> {
    /// `registers` are those of a function that outlives this.
    pub fn new(loader: &'a Loader, registers: Registers, interpreter: Option<u64>) -> Self {
        let (low, high) = BOUNDS.get().unwrap_or_else(find_bounds);
        // A coroutine's stack is elsewhere, and nothing says where it ends.
        let memory = if (low..high).contains(&registers.stack) {
            // SAFETY: that is the part of this thread's stack that is in use.
            unsafe { OwnMemory::direct_within(registers.stack..high) }
        } else {
            OwnMemory::checked()
        };
        Self { memory, loader, interpreter }
    }
}

impl Memory for OwnStack<'_> {
    #[inline(always)]
    fn read(&mut self, address: u64, into: &mut [u8]) -> Option<()> {
        self.memory.read(address, into)
    }
}

impl Target for OwnStack<'_> {
    #[inline]
    fn is_loaded(&mut self, binary: &Binary) -> bool {
        let start = binary.addresses.start;
        if !self.loader.has_binary_at(start) {
            return binary.is_loaded_in(&mut OwnMemory::checked());
        }
        // SAFETY: a loaded binary's first page holds its headers, and one that has a frame here is not being unloaded.
        binary.is_loaded_in(&mut unsafe { OwnMemory::direct_within(start..start + FIRST_PAGE_BYTES) })
    }

    #[inline]
    fn ends_at(&self, binary: &Binary) -> bool {
        self.interpreter == Some(binary.addresses.start)
    }
}

#[cold]
fn find_bounds() -> (u64, u64) {
    let (mut low, mut size) = (std::ptr::null_mut(), 0);
    // SAFETY: all are live locals, and the attributes are used only if they were filled in.
    unsafe {
        let mut attributes = std::mem::zeroed();
        if libc::pthread_getattr_np(libc::pthread_self(), &mut attributes) == 0 {
            libc::pthread_attr_getstack(&attributes, &mut low, &mut size);
            libc::pthread_attr_destroy(&mut attributes);
        }
    }
    let high = low as u64 + size as u64;
    let bounds = (high - (size as u64).min(MAX_STACK_BYTES), high);
    BOUNDS.set(Some(bounds));
    bounds
}
