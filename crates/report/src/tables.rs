//! The tables of a report. `docs/report.md` describes them for users, and a test keeps it complete.

use crate::Text;
use crate::column::tables;
use crate::labels::{Api, Direction, Launch, Memory, Style};

tables! {
    /// The name is demangled.
    Kernel in kernels {
        mangled_name: Text,
        device: u32, context: u32, stream: u32, correlation: u32,
        grid_x: u32, grid_y: u32, grid_z: u32,
        block_x: u32, block_y: u32, block_z: u32,
        cluster_x: u32, cluster_y: u32, cluster_z: u32,
        registers: u32,
        static_shared_bytes: u32, dynamic_shared_bytes: u32, shared_executed_bytes: u32,
        local_bytes_per_thread: u32,
        launch_type: Launch,
        graph: Option<u32>, graph_node: Option<u64>,
    }
    Memcpy in memcpys {
        device: u32, context: u32, stream: u32, correlation: u32,
        bytes: i64,
        direction: Direction, source_kind: Memory, destination_kind: Memory,
        source_device: Option<u32>, destination_device: Option<u32>,
        graph: Option<u32>, graph_node: Option<u64>,
        /// Set if the row stands for a batch of this many copies.
        batch_size: Option<u32>,
    }
    Memset in memsets {
        device: u32, context: u32, stream: u32, correlation: u32,
        bytes: i64, value: u32, memory_kind: Memory,
        graph: Option<u32>, graph_node: Option<u64>,
    }
    /// A launch of a whole graph, recorded in place of its nodes.
    Graph in graphs { device: u32, context: u32, stream: u32, correlation: u32, graph: u32 }
    ApiCall in api_calls { api: Api, thread: u32, correlation: u32, result: u32 }
    Synchronization in syncs {
        device: Option<u32>, context: u32, stream: Option<u32>, event: Option<u32>, correlation: u32,
    }
    /// An allocation or a release. It has no duration.
    Allocation in allocations {
        device: Option<u32>, context: Option<u32>, stream: Option<u32>, correlation: u32,
        address: u64, bytes: i64, memory_kind: Memory,
    }
    /// Time that CUPTI or the driver spent on its own work.
    Overhead in overheads {}
    Range in ranges {
        domain: Text, style: Style, thread: u32,
        /// Set if another thread ended it.
        end_thread: Option<u32>,
        depth: u32,
        category: u32, category_name: Text, color: Option<u32>,
        payload_int: Option<i64>, payload_uint: Option<u64>, payload_float: Option<f64>,
        /// It was still open when its thread or the recording ended.
        unfinished: bool,
        /// It crossed the edge of a capture window, and this is the part inside.
        cut: bool,
    }
    Mark in marks {
        domain: Text, thread: u32,
        category: u32, category_name: Text, color: Option<u32>,
        payload_int: Option<i64>, payload_uint: Option<u64>, payload_float: Option<f64>,
    }
    /// One hardware metric of one launch. The name is the kernel's, and the duration is the launch's
    /// `gpu__time_duration.sum`. [`roofline`] says which metrics place a kernel on a roofline.
    Counter in counters {
        device: u32, correlation: u32,
        /// With the process, this is the launch's key. It counts selected launches from 0.
        launch: u32,
        metric: Text, unit: Text,
        /// Unset if the chip lacks the metric, or gave no number for it.
        value: Option<f64>,
    }
    /// A launch that `warplight kernels` selected, or had to skip. It lasts as its counters say, or 0.
    Selection in selections {
        mangled_name: Text,
        /// Unset if it was skipped.
        launch: Option<u32>,
        /// `counted`, `traced` or `failed`; or, for a skipped one, the reason.
        outcome: Text,
        device: u32, context: u32, stream: u32, correlation: u32,
        grid_x: u32, grid_y: u32, grid_z: u32,
        block_x: u32, block_y: u32, block_z: u32,
        registers: Option<u32>, static_shared_bytes: Option<u32>, dynamic_shared_bytes: u32,
        local_bytes_per_thread: Option<u32>,
        passes: u32,
        /// How long it waited for its turn on the GPU's counters.
        queued_ns: i64,
    }
}

/// The rows of `counters` that place a launch on a roofline. The sets `detailed` and `full` have them.
///
/// Its FLOPs are the sum of `value * weight` over its metrics that have an [`Arithmetic`](roofline::Arithmetic),
/// and its roof is the peak of the kind of arithmetic that did most of them.
pub mod roofline {
    /// Nanoseconds. Every counted launch has it.
    pub const DURATION: &str = "gpu__time_duration.sum";
    /// A chip with no DRAM of its own (GB10) lacks these two.
    pub const DRAM_BYTES: &str = "dram__bytes.sum";
    pub const PEAK_DRAM_BYTES_PER_SECOND: &str = "dram__bytes.sum.peak_sustained_elapsed.per_second";
    /// After a metric's `.sum`, this names the most that the GPU can do of it in a second.
    pub const PEAK: &str = ".peak_sustained_elapsed.per_second";

    /// What a metric that counts arithmetic means.
    #[derive(Clone, Debug, PartialEq)]
    pub struct Arithmetic {
        /// `FP16`, `FP32`, `FP64`, or such as `tensor bf16_dst_fp32`.
        pub kind: String,
        /// Operations for each count.
        pub weight: f64,
        /// The end of the name of the counter that gives this kind's peak, and its operations for each count.
        peak_counter: String,
        peak_weight: f64,
    }

    impl Arithmetic {
        /// This kind's peak in operations a second, among a launch's metrics and their values. A tensor
        /// peak counts sparse work, at twice the rate, unless its name says otherwise. So the least is taken.
        pub fn peak<'a>(&self, metrics: impl Iterator<Item = (&'a str, f64)>) -> Option<f64> {
            let peaks = metrics.filter(|(name, value)| *value > 0.0 && self.has_peak(name));
            peaks.map(|(_, value)| value * self.peak_weight).reduce(f64::min)
        }

        fn has_peak(&self, metric: &str) -> bool {
            let Some(counter) = metric.strip_suffix(PEAK).and_then(|rest| rest.strip_suffix(".sum")) else {
                return false;
            };
            counter.trim_end_matches("_sparsity_off").ends_with(&self.peak_counter)
        }
    }

    /// `None` for a metric that counts no arithmetic. Those of one set never count the same work twice.
    pub fn arithmetic(metric: &str) -> Option<Arithmetic> {
        const SCALAR: &str = "sm__sass_thread_inst_executed_op_";
        if let Some(types) = metric.strip_prefix("sm__ops_path_tensor_src_") {
            let types = types.strip_suffix(".sum")?;
            let (kind, peak_counter) = (format!("tensor {types}"), format!("_src_{types}"));
            return Some(Arithmetic { kind, weight: 1.0, peak_counter, peak_weight: 1.0 });
        }
        let (letter, operation) =
            metric.strip_prefix(SCALAR)?.strip_suffix("_pred_on.sum")?.split_at_checked(1)?;
        // An instruction on halves works on two at once, and so does Blackwell's FFMA2.
        let (kind, lanes) = match letter {
            "h" => ("FP16", 2.0),
            "f" => ("FP32", 1.0),
            "d" => ("FP64", 1.0),
            _ => return None,
        };
        let each = match operation {
            "add" | "mul" => 1.0,
            "fma" | "add2" | "mul2" => 2.0,
            "fma2" => 4.0,
            _ => return None,
        };
        let peak_counter = format!("{SCALAR}{letter}fma_pred_on");
        Some(Arithmetic { kind: kind.into(), weight: lanes * each, peak_counter, peak_weight: lanes * 2.0 })
    }
}

/// A kernel may overlap the next on its stream, but not by more than this.
pub const MAX_STREAM_OVERLAP_NS: i64 = 1_000_000;

/// A row of work on a GPU.
pub trait GpuWork: crate::Row {
    /// The device, start and end.
    fn span(&self) -> (u32, i64, i64);
    fn stream(&self) -> u32;
    fn correlation(&self) -> u32;
}

macro_rules! gpu_work {
    ($($row:ty),*) => {$(
        impl GpuWork for $row {
            fn span(&self) -> (u32, i64, i64) {
                (self.device, self.start_ns, self.start_ns.saturating_add(self.duration_ns))
            }

            fn stream(&self) -> u32 {
                self.stream
            }

            fn correlation(&self) -> u32 {
                self.correlation
            }
        }
    )*};
}

gpu_work!(Kernel, Memcpy, Memset, Graph);

#[cfg(test)]
mod tests {
    use super::{TABLES, roofline};

    #[test]
    fn a_fused_multiply_add_is_two_operations_and_a_peak_is_none() {
        let weight = |metric| roofline::arithmetic(metric).map(|found| found.weight);
        assert_eq!(weight("sm__sass_thread_inst_executed_op_ffma_pred_on.sum"), Some(2.0));
        assert_eq!(weight("sm__sass_thread_inst_executed_op_hfma_pred_on.sum"), Some(4.0));
        assert_eq!(weight("sm__ops_path_tensor_src_fp16.sum"), Some(1.0));
        assert_eq!(weight("sm__ops_path_tensor_src_fp16.sum.peak_sustained_elapsed.per_second"), None);
        assert_eq!(weight("sm__sass_thread_inst_executed_op_fp32_pred_on.sum"), None);
    }

    #[test]
    fn the_reference_page_has_every_column_under_its_table() {
        let page = include_str!("../../../docs/report.md");
        for (table, columns) in TABLES {
            let section = page.split("\n##").find(|section| section.starts_with(&format!("# `{table}`")));
            let section = section.unwrap_or_else(|| panic!("no section for {table}"));
            for column in &columns[3..] {
                assert!(section.contains(&format!("`{}`", column.name)), "{table}.{}", column.name);
            }
        }
    }
}
