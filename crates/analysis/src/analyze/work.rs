//! GPU work in 40 bytes a piece, with what many pieces share kept once.

use warplight_core::select;
use warplight_core::tables::labels::{Direction, Memory};
use warplight_core::tables::{Kernel, Memcpy, Select};
use warplight_report::stacks::StackId;

use super::names::Name;
pub use crate::occupancy::Shape as Geometry;

/// A kernel, copy, memset or graph launch. Times count from the beginning of the recording.
#[derive(Clone, Copy, Debug)]
pub struct Op {
    pub start: i64,
    pub end: i64,
    /// When its launch call began. A guess, if its lane has no thread.
    pub called: i64,
    pub shape: u32,
    pub lane: u32,
    pub stack: StackId,
    /// The operator that launched it, among the timeline's.
    pub operator: crate::operators::CallId,
}

impl Op {
    pub fn duration(&self) -> i64 {
        self.end - self.start
    }
}

/// Who launched some work, and where to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Lane {
    /// A place in the timeline's processes.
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

/// To a thousandth, so that sizes which are never the same make few shapes.
fn roughly(size: u64) -> u64 {
    let dropped = (u64::BITS - size.leading_zeros()).saturating_sub(11);
    size >> dropped << dropped
}

pub fn geometry_columns() -> Select<Kernel, impl Fn(&Kernel) -> Geometry> {
    select!(Kernel {
        grid_x, grid_y, grid_z, block_x, block_y, block_z, registers, static_shared_bytes, dynamic_shared_bytes
    } => {
        let shared = [static_shared_bytes, dynamic_shared_bytes];
        let exact = Geometry::new([grid_x, grid_y, grid_z], [block_x, block_y, block_z], registers, shared);
        Geometry { blocks: roughly(exact.blocks), ..exact }
    })
}

impl Transfer {
    pub fn columns() -> Select<Memcpy, impl Fn(&Memcpy) -> Self> {
        use Direction::*;
        select!(Memcpy { bytes, direction, source_kind, destination_kind } => Self {
            bytes: roughly(bytes.max(0).cast_unsigned()),
            direction,
            with_host: matches!(direction, HostToDevice | DeviceToHost | HostToArray | ArrayToHost),
            pageable: [source_kind, destination_kind].contains(&Memory::Pageable),
            migration: matches!(direction, UnifiedHostToDevice | UnifiedDeviceToHost | UnifiedDeviceToDevice),
        })
    }
}
