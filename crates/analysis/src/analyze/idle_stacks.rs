//! Each GPU's idle time by stack, for a flame graph.

use warplight_report::stacks::{StackId, Stacks};
use warplight_report::{Report, Result};

use super::filters::filtered_out;
use super::idle::Idle;
use super::process_groups::process_groups;
use super::sampled::Seen;
use super::timeline::LoadedTimeline;
use crate::stacked::{Times, leaf_of_state};

const BEFORE_LAUNCH: &str = "[before this launch]";
const AFTER_LAUNCH: &str = "[launched, not yet started]";

/// The time before a launch goes to the samples of the launching thread, or without any to that launch. So does
/// the time after it.
pub(crate) fn idle_by_stack(report: &Report, mut visit: impl FnMut(&Stacks, Times)) -> Result<()> {
    for group in process_groups(report)?.iter().filter(|group| group.gpus > 0) {
        let (timeline, mut times) = (LoadedTimeline::load(report, group)?, Times::default());
        for (gpu, ops) in timeline.gpus.iter().enumerate().filter(|(_, ops)| !ops.is_empty()) {
            let idle = Idle::explain(&timeline, ops, (0, 0), &filtered_out(&timeline, gpu));
            let launched = |gap: &super::idle::Gap| idle.op(gap).called.clamp(gap.start, gap.end);
            let mut seen = Seen::default();
            for gap in &idle.gaps {
                seen.add(timeline.samples_of_launcher(idle.op(gap)), gap.start, launched(gap));
                times.add(idle.op(gap).stack, AFTER_LAUNCH, gap.end - launched(gap));
            }
            if !seen.has_samples(1) {
                for gap in &idle.gaps {
                    times.add(idle.op(gap).stack, BEFORE_LAUNCH, launched(gap) - gap.start);
                }
                continue;
            }
            for (doing, time) in seen.times() {
                let leaf = leaf_of_state(doing.state, timeline.names.text(doing.blocked_on));
                times.add(doing.stack, &leaf, time.round() as i64);
            }
            // A trace's frames need not cover all the time.
            times.add(StackId::default(), "", (seen.time - seen.time_where(|_| true)) as i64);
        }
        visit(&timeline.stacks, times);
    }
    Ok(())
}
