//! One event of a trace, as text, and what its category means.

use warplight_core::tables::labels::{Api, Direction, Memory, Wait};

use crate::Result;
use crate::import::json::{Reader, scaled};
use crate::import::store::Times;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Kernel,
    Memcpy,
    Memset,
    Graph,
    Sync,
    Call(Api),
    /// With its domain.
    Range(&'static str),
    Overhead,
    /// It says that the recording began at the base time.
    Origin,
    /// It repeats other events, or spans the whole trace.
    Redundant,
}

/// Categories, in any letter case. The short forms are those of 2021.
const CATEGORIES: &[(&str, Kind)] = &[
    ("cpu_op", Kind::Range("cpu_op")),
    ("python_function", Kind::Range("python_function")),
    ("cuda_runtime", Kind::Call(Api::Runtime)),
    ("kernel", Kind::Kernel),
    ("cuda_driver", Kind::Call(Api::Driver)),
    ("user_annotation", Kind::Range("")),
    ("gpu_memcpy", Kind::Memcpy),
    ("gpu_memset", Kind::Memset),
    ("cuda_sync", Kind::Sync),
    ("overhead", Kind::Overhead),
    ("gpu_user_annotation", Kind::Redundant),
    ("gpu_graph", Kind::Graph),
    ("recording", Kind::Origin),
    ("trace", Kind::Redundant),
    ("operator", Kind::Range("cpu_op")),
    ("runtime", Kind::Call(Api::Runtime)),
    ("memcpy", Kind::Memcpy),
    ("memset", Kind::Memset),
];

/// An operator on a list of very many tensors keeps no shapes.
const MAX_INPUTS_BYTES: usize = 16 << 10;

/// The keys that can follow an event's name.
const KEYS: [&str; 8] = ["pid", "tid", "ts", "dur", "ph", "cat", "args", "id"];

/// In the order of [`Direction`]'s codes, from 1. Only warplight writes those of unified memory.
const DIRECTIONS: [&str; 13] = [
    "HtoD", "DtoH", "HtoA", "AtoH", "AtoA", "AtoD", "DtoA", "DtoD", "HtoH", "PtoP", "UHtoD", "UDtoH", "UDtoD",
];

/// A string or a number as it was written. It is empty if it was missing.
#[derive(Default)]
pub struct Field(pub Vec<u8>);

impl Field {
    pub fn number(&self) -> Option<i64> {
        scaled(&self.0, 0)
    }

    /// Unset if it is negative or all ones, which both mean "none".
    pub fn id(&self) -> Option<u32> {
        self.number()?.try_into().ok().filter(|&id| id != u32::MAX)
    }

    /// The number in `7` or `"stream 7"`. Thread ids may be negative or 64 bits wide, and keep their low half.
    pub fn last_number(&self) -> Option<u32> {
        scaled(self.0.trim_ascii().rsplit(|&byte| byte == b' ').next()?, 0).map(|number| number as u32)
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.0.trim_ascii()).into_owned()
    }
}

/// Defines a struct of the fields that are kept from an object, each with its keys.
macro_rules! fields {
    ($name:ident { $($field:ident: $keys:pat),* $(,)? }) => {
        #[derive(Default)]
        pub struct $name { $(pub $field: $crate::import::pytorch::event::Field),* }

        impl $name {
            #[allow(dead_code, reason = "some are read only once")]
            fn clear(&mut self) {
                $(self.$field.0.clear();)*
            }

            /// Takes the value of a key.
            #[inline]
            fn take(&mut self, reader: &mut Reader<'_>, key: &[u8]) -> Result<()> {
                match key {
                    $($keys => reader.scalar(&mut self.$field.0),)*
                    _ => reader.loose_value(None, &[]),
                }
            }
        }
    };
}
pub(super) use fields;

fields!(Head {
    phase: b"ph",
    category: b"cat",
    name: b"name",
    pid: b"pid",
    tid: b"tid",
    start: b"ts",
    duration: b"dur"
});

fields!(Args {
    name: b"name",
    device: b"device" | b"inDevice" | b"Device Id",
    context: b"context" | b"inContext",
    stream: b"stream",
    correlation: b"correlation" | b"outer correlation" | b"correlation_id",
    registers: b"registers per thread",
    shared_bytes: b"shared memory",
    bytes: b"bytes" | b"Bytes",
    source_device: b"fromDevice",
    destination_device: b"toDevice",
    graph: b"graph id",
    graph_node: b"graph node id",
    awaited_event: b"wait_on_cuda_event_id",
    call_stack: b"Call stack",
    collective: b"Collective name",
    input_elements: b"In msg nelems",
    output_elements: b"Out msg nelems",
    data_type: b"dtype",
    group_size: b"Group size",
    group_name: b"Process Group Name",
    sequence: b"Seq",
    device_type: b"Device Type",
    address: b"Addr" | b"address",
    total_bytes: b"Total Allocated",
    reserved_bytes: b"Total Reserved",
    // JAX's, each with pairs such as `regs:16`.
    kernel_details: b"kernel_details",
    copy_details: b"memcpy_details",
    memset_details: b"memset_details",
    // PyTorch does not write these. `warplight export` does, and "outer correlation" too.
    domain: b"nvtx domain",
    style: b"nvtx style",
    mangled_name: b"mangled name",
    dynamic_shared_bytes: b"dynamic shared memory",
    result: b"result",
    keeps_suffix: b"keeps suffix",
    memory_kind: b"memory",
    pooled: b"pooled",
    free_bytes: b"free_bytes",
    capacity_bytes: b"capacity_bytes",
});

/// It is filled again for each event, so that reading allocates nothing.
#[derive(Default)]
pub struct Event {
    pub head: Head,
    pub args: Args,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    /// An operator's shapes, types and values.
    pub inputs: [Field; 3],
    scratch: Field,
}

impl Event {
    pub fn read(&mut self, reader: &mut Reader<'_>) -> Result<()> {
        self.head.clear();
        self.args.clear();
        self.inputs.iter_mut().for_each(|field| field.0.clear());
        (self.grid, self.block) = Default::default();
        reader.object(|reader, key| match key {
            b"args" => reader.object(|reader, key| match key {
                b"Input Dims" | b"Input dims" => reader.array_text(&mut self.inputs[0].0, MAX_INPUTS_BYTES),
                b"Input type" => reader.array_text(&mut self.inputs[1].0, MAX_INPUTS_BYTES),
                b"Concrete Inputs" => reader.array_text(&mut self.inputs[2].0, MAX_INPUTS_BYTES),
                b"grid" => dimensions(reader, &mut self.grid, &mut self.scratch),
                b"block" => dimensions(reader, &mut self.block, &mut self.scratch),
                _ => self.args.take(reader, key),
            }),
            b"name" => reader.loose_value(Some(&mut self.head.name.0), &KEYS),
            _ => self.head.take(reader, key),
        })
    }

    pub fn kind(&self) -> Option<Kind> {
        match (&self.head.category.0[..], &self.head.pid.0[..]) {
            // The autograd profiler, which came before Kineto, has no categories.
            (b"", b"CPU functions") => Some(Kind::Range("cpu_op")),
            (category, _) => CATEGORIES
                .iter()
                .find(|(known, _)| known.as_bytes().eq_ignore_ascii_case(category))
                .map(|found| found.1),
        }
    }

    pub fn times(&self) -> Times {
        (scaled(&self.head.start.0, 3), scaled(&self.head.duration.0, 3))
    }

    /// From a name such as `Memcpy HtoD (Pinned -> Device)`.
    pub fn direction(&self) -> Direction {
        let word = self.head.name.0.split(|&byte| byte == b' ').nth(1).unwrap_or_default();
        let found = DIRECTIONS.iter().position(|known| known.as_bytes().eq_ignore_ascii_case(word));
        Direction::from_code(found.map_or(0, |index| index as u32 + 1))
    }

    /// The kinds of memory between a name's brackets.
    pub fn memories(&self) -> [Memory; 2] {
        let mut parts = self.head.name.0.split(|byte| b"(>)".contains(byte)).skip(1);
        let kind = |part: &[u8]| Memory::from_label(part.strip_suffix(b"-").unwrap_or(part).trim_ascii());
        [(); 2].map(|()| parts.next().map(kind).unwrap_or_default())
    }

    pub fn wait(&self) -> Wait {
        match &self.head.name.0[..] {
            b"Stream Wait Event" => Wait::StreamWaitEvent,
            name => Wait::from_label(name),
        }
    }
}

fn dimensions(reader: &mut Reader<'_>, sizes: &mut [u32; 3], scratch: &mut Field) -> Result<()> {
    let mut sizes = sizes.iter_mut();
    reader.array(|reader| {
        reader.scalar(&mut scratch.0)?;
        sizes.next().into_iter().for_each(|size| *size = scratch.id().unwrap_or(0));
        Ok(())
    })
}
