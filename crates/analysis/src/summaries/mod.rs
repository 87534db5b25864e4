//! The catalogue of summaries. Scripts cut their columns by position, so names and order are fixed.

mod cluster;
pub mod collectives;
pub mod lines;
mod memory;
mod metrics;
pub mod operators;
mod projected;
mod ranges;
mod sums;
mod traces;

use warplight_report::{Report, Result};

pub use self::ranges::run_length;
pub use self::sums::{FOLDED_RANGES, KERNELS, Sum};
use crate::table::{Table, TimeUnit};

pub struct Summary {
    pub name: &'static str,
    pub title: &'static str,
    /// Whether `stats` prints it when none is named.
    pub by_default: bool,
    build: fn(&[Report], TimeUnit) -> Result<Table>,
}

macro_rules! catalogue {
    ($($name:literal, $title:literal, $by_default:literal => $build:expr;)*) => {
        pub const SUMMARIES: &[Summary] = &[$(Summary { name: $name, title: $title, by_default: $by_default, build: $build }),*];
    };
}

catalogue! {
    "nvtx_sum", "NVTX ranges", true => |reports, unit| sums::RANGES.table(reports, unit);
    "cuda_api_sum", "CUDA API calls", true => |reports, unit| sums::CALLS.table(reports, unit);
    "cuda_gpu_kern_sum", "Kernels", true => |reports, unit| KERNELS.table(reports, unit);
    "cuda_gpu_kern_sum:base", "Kernels, by function name", false => |reports, unit| sums::FUNCTIONS.table(reports, unit);
    "cuda_gpu_kern_sum:mangled", "Kernels, by mangled name", false => |reports, unit| sums::SYMBOLS.table(reports, unit);
    "cuda_gpu_mem_time_sum", "Copies and memsets, by time", true => |reports, unit| sums::COPY_TIMES.table(reports, unit);
    "cuda_gpu_mem_size_sum", "Copies and memsets, by size", true => |reports, unit| sums::COPY_SIZES.table(reports, unit);
    "rank_sum", "Ranks, by their time in computing and in communication", false => cluster::ranks;
    "host_clocks", "Hosts, by how their clocks were aligned", false => cluster::clocks;
    "nvtx_gpu_proj_sum", "NVTX ranges, by the GPU work that they launched", false => |reports, unit| projected::table(reports, unit, false);
    "nvtx_slowest", "The ten slowest instances of each NVTX range", false => ranges::slowest;
    "gpu_line_sum", "Your lines, by the GPU work that they launched", false => lines::gpu;
    "cpu_line_sum", "Your lines, by what their threads did", false => lines::cpu;
    "op_sum", "Operators, by the GPU work that they launched themselves", false => |reports, unit| operators::operators(reports, unit, false);
    "op_sum:shapes", "Operators, by their inputs' shapes", false => |reports, unit| operators::operators(reports, unit, true);
    "module_sum", "PyTorch's modules, by the GPU work that they launched", false => operators::modules;
    "kernel_kind_sum", "Kernels, by kind", false => operators::kernel_kinds;
    "collective_sum", "Collectives, by operation, group and size", false => collectives::table;
    "memory_sum", "GPU memory, by each process's peak", false => memory::by_process;
    "memory_line_sum", "Your lines, by the memory that they held at the peak", false => memory::by_line;
    "gpu_metric_sum", "The GPUs' power, clocks, heat and activity", false => metrics::table;
    "cuda_gpu_trace", "All GPU work, in order", false => traces::gpu;
    "cuda_api_trace", "All CUDA API calls, in order", false => traces::calls;
}

impl Summary {
    /// The summary of all the reports together.
    pub fn table(&self, reports: &[Report], unit: TimeUnit) -> Result<Table> {
        Ok(self.titled((self.build)(reports, unit)?))
    }

    /// The same for a person to read: PyTorch's per-call names are folded, and a range's share is of the run.
    pub fn readable_table(&self, reports: &[Report], unit: TimeUnit) -> Result<Table> {
        Ok(self.titled(match self.name {
            "nvtx_sum" => ranges::readable(reports, unit)?,
            "nvtx_gpu_proj_sum" => projected::table(reports, unit, true)?,
            _ => (self.build)(reports, unit)?,
        }))
    }

    fn titled(&self, mut table: Table) -> Table {
        table.name = self.name;
        table.title = self.title;
        table
    }
}
