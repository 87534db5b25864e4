//! NVTX's two entry points. Every library built with NVTX has its own tables and calls these once.
//! Its other threads spin meanwhile, and a child forked meanwhile spins for ever. So nothing here
//! may call NVTX or take long, and the log is opened only by the first event.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};

use super::calls::{self, Extended, Narrow, Wide};
use super::{fast_path, payload};
use crate::guard;

const CALLBACKS_TABLE: u32 = 1;
const PAYLOAD_MODULE: u16 = 2;

type Function = *const ();

#[repr(C)]
struct Callbacks {
    size: usize,
    get_module: Option<unsafe extern "C" fn(u32, *mut *const *mut Function, *mut u32) -> c_int>,
}

#[repr(C)]
pub struct Extension {
    nvtx_version: u16,
    size: u16,
    module: u16,
    compatibility: u16,
    segment_count: usize,
    segments: *const Segment,
}

#[repr(C)]
struct Segment {
    id: usize,
    slot_count: usize,
    slots: *mut Function,
}

macro_rules! slots {
    ($($id:literal => $function:expr),* $(,)?) => { &[$(($id, $function as Function)),*] };
}

/// Functions by slot, for NVTX's core, CUDA driver, CUDA runtime and second core modules.
const MODULES: [(u32, &[(usize, Function)]); 4] = [
    (
        1,
        slots! {
            1 => calls::mark::<Extended>, 2 => calls::mark::<Narrow>, 3 => calls::mark::<Wide>,
            4 => calls::start::<Extended>, 5 => calls::start::<Narrow>, 6 => calls::start::<Wide>,
            7 => calls::end,
            8 => fast_path::push_extended, 9 => fast_path::push_narrow, 10 => calls::push::<Wide>,
            11 => fast_path::pop,
            12 => calls::name_category::<Narrow>, 13 => calls::name_category::<Wide>,
            14 => calls::name_thread::<Narrow>, 15 => calls::name_thread::<Wide>,
        },
    ),
    (2, slots! { 5 => calls::name_stream::<Narrow>, 6 => calls::name_stream::<Wide> }),
    (4, slots! { 3 => calls::name_stream::<Narrow>, 4 => calls::name_stream::<Wide> }),
    (
        5,
        slots! {
            1 => calls::mark_in::<Extended>,
            2 => calls::start_in::<Extended>, 3 => calls::end_in,
            4 => fast_path::push_in, 5 => fast_path::pop_in,
            6 => calls::create_resource,
            8 => calls::name_category_in::<Narrow>, 9 => calls::name_category_in::<Wide>,
            10 => calls::register_string::<Narrow>, 11 => calls::register_string::<Wide>,
            12 => calls::create_domain::<Narrow>, 13 => calls::create_domain::<Wide>,
        },
    ),
];

/// An end also carries payloads. C lets the function that it reaches ignore them.
const PAYLOAD_SLOTS: &[(usize, Function)] = slots! {
    0 => payload::register_schema, 2 => payload::mark, 3 => payload::push, 4 => payload::pop,
    5 => payload::start, 6 => calls::end_in, 7 => payload::is_enabled,
};

/// # Safety
/// `get_table` must be NVTX's `nvtxGetExportTable`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn InitializeInjectionNvtx2(
    get_table: unsafe extern "C" fn(u32) -> *const c_void,
) -> c_int {
    guard(None, || {
        // SAFETY: NVTX answers with null or a static table of that type.
        let get_module = unsafe { get_table(CALLBACKS_TABLE).cast::<Callbacks>().as_ref() }?.get_module?;

        for (module, functions) in MODULES {
            let (mut table, mut size) = (std::ptr::null(), 0);
            // SAFETY: on success `table` has `size` entries, each null or the address of a slot.
            // Old copies of NVTX have shorter tables.
            unsafe {
                if get_module(module, &mut table, &mut size) == 0 || table.is_null() {
                    continue;
                }
                for &(id, function) in functions.iter().filter(|(id, _)| *id < size as usize) {
                    if let Some(slot) = table.add(id).read().as_mut() {
                        *slot = function;
                    }
                }
            }
        }
        Some(1)
    })
    .unwrap_or(0)
}

/// # Safety
/// `extension` must describe an NVTX extension, with live segments and slots.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn InitializeInjectionNvtxExtension(extension: Option<&Extension>) -> c_int {
    let Some(extension) = extension.filter(|it| it.module == PAYLOAD_MODULE && it.segment_count > 0) else {
        return 1;
    };
    // SAFETY: there is a first segment, and it has `slot_count` slots.
    unsafe {
        let segment = &*extension.segments;
        for &(id, function) in PAYLOAD_SLOTS.iter().filter(|(id, _)| *id < segment.slot_count) {
            segment.slots.add(id).write(function);
        }
    }
    1
}
