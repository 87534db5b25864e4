//! The rows of `counters` that place a launch on a roofline. The sets `detailed` and `full` have them.
//!
//! Its FLOPs are the sum of `value * weight` over its metrics that have an [`Arithmetic`],
//! and its roof is the peak of the kind of arithmetic that did most of them.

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fused_multiply_add_is_two_operations_and_a_peak_is_none() {
        let weight = |metric| arithmetic(metric).map(|found| found.weight);
        assert_eq!(weight("sm__sass_thread_inst_executed_op_ffma_pred_on.sum"), Some(2.0));
        assert_eq!(weight("sm__sass_thread_inst_executed_op_hfma_pred_on.sum"), Some(4.0));
        assert_eq!(weight("sm__ops_path_tensor_src_fp16.sum"), Some(1.0));
        assert_eq!(weight("sm__ops_path_tensor_src_fp16.sum.peak_sustained_elapsed.per_second"), None);
        assert_eq!(weight("sm__sass_thread_inst_executed_op_fp32_pred_on.sum"), None);
    }
}
