//! GPU work in 32 bytes a piece, with what many pieces share kept once.

use warplight_report::labels::{Direction, Memory};
use warplight_report::tables::{Kernel, Memcpy};

use super::names::Name;
pub use crate::occupancy::Shape as Geometry;

/// Parts of the names of libraries' matrix, convolution and attention kernels.
const OF_LIBRARIES: [&str; 25] = [
    "cutlass",
    "cublas",
    "cudnn",
    "nvjet",
    "xmma",
    "magma_",
    "flash",
    "fmha",
    "triton_tem",
    "marlin",
    "deep_gemm",
    "paged_attention",
    "fused_moe",
    "implicit_convolve",
    "gemv2",
    "gemvx",
    "gemvnsp",
    "gemmk1",
    "gemmsn",
    "maxwell_",
    "pascal_",
    "volta_",
    "turing_",
    "ampere_",
    "hopper_",
];

/// Parts of the names of anybody's such kernels.
const TILED: [&str; 5] = ["gemm", "gemv", "attention", "attn", "matmul"];

/// A kernel, copy, memset or graph launch. Times count from the beginning of the recording.
#[derive(Clone, Copy, Debug)]
pub struct Op {
    pub start: i64,
    pub end: i64,
    /// When its launch call began. A guess, if its lane has no thread.
    pub called: i64,
    pub shape: u32,
    pub lane: u32,
}

impl Op {
    pub fn duration(&self) -> i64 {
        self.end - self.start
    }
}

/// Who launched some work, and where to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Lane {
    /// A place in the scene's processes.
    pub process: u32,
    /// A place in that process's threads. Unset if the launch call was not recorded.
    pub thread: Option<u32>,
    pub stream: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    pub name: Name,
    pub kind: Kind,
    pub in_graph: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// All zero where a trace does not say.
    Kernel(Geometry),
    Communication,
    /// A whole graph, recorded in place of its nodes.
    Graph,
    Copy(Transfer),
    Memset,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Transfer {
    pub bytes: u64,
    pub direction: Direction,
    pub with_host: bool,
    pub pageable: bool,
    /// Pages of unified memory, moved on demand.
    pub migration: bool,
}

fn has_part(kernel: &str, parts: &[&str]) -> bool {
    let lower = kernel.to_ascii_lowercase();
    parts.iter().any(|part| lower.contains(part))
}

pub fn is_of_a_library(kernel: &str) -> bool {
    has_part(kernel, &OF_LIBRARIES)
}

pub fn is_tiled(kernel: &str) -> bool {
    has_part(kernel, &TILED) || is_of_a_library(kernel)
}

/// To a thousandth, so that sizes which are never the same make few shapes.
fn roughly(size: u64) -> u64 {
    let dropped = (u64::BITS - size.leading_zeros()).saturating_sub(11);
    size >> dropped << dropped
}

pub fn geometry(row: &Kernel) -> Geometry {
    let exact = Geometry::of(row);
    Geometry { blocks: roughly(exact.blocks), ..exact }
}

impl From<&Memcpy> for Transfer {
    fn from(row: &Memcpy) -> Self {
        use Direction::*;
        Self {
            bytes: roughly(row.bytes.max(0).cast_unsigned()),
            direction: row.direction,
            with_host: matches!(row.direction, HostToDevice | DeviceToHost | HostToArray | ArrayToHost),
            pageable: [row.source_kind, row.destination_kind].contains(&Memory::Pageable),
            migration: matches!(
                row.direction,
                UnifiedHostToDevice | UnifiedDeviceToHost | UnifiedDeviceToDevice
            ),
        }
    }
}
