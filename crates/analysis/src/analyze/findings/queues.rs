//! Idle time while work was already queued. It is mentioned only where kernels are not the story.

use warplight_core::text::{counted, duration};

use super::super::model::Cause;
use super::lines::Stacks;
use super::{Draft, Ledger, Sum, View};

pub fn stream_waits(view: &View<'_>) -> Option<Draft> {
    let mut kernels = Ledger::default();
    let mut stacks = Stacks::default();
    for gap in
        view.gaps().iter().filter(|gap| gap.delay == Some(Cause::StreamWait) && !view.is_compute_bound())
    {
        let ((from, to), op) = (view.clipped(gap), view.idle.op(gap));
        let time = (to - from.max(op.called)).max(0) as f64;
        kernels.add(view.timeline.shape(op).name, time, (from, op.end));
        stacks.add_time(op.stack, time);
    }
    let line = |&(name, sum): &(_, Sum)| {
        format!(
            "{} waited {} in {}.",
            view.kernel(name),
            sum.shown(),
            counted(sum.count, "launch", "launches")
        )
    };
    Some(Draft {
        title: "Launched work waits for another stream while the GPU is idle".into(),
        saving: kernels.total().time.min(view.steady.idle[Cause::StreamWait] as f64),
        evidence: kernels.top().iter().map(line).collect(),
        advice: "Nothing ran here meanwhile, so the event comes from another GPU, a host function or work that was not \
                 recorded. Record that event earlier, or queue independent work on a stream that does not wait for it.",
        source: view.source(&stacks),
        place: kernels.total().place,
    })
}

pub fn launch_gaps(view: &View<'_>) -> Option<Draft> {
    let (mut gaps, mut work) = (Sum::default(), 0.0);
    let mut stacks = Stacks::default();
    for gap in
        view.gaps().iter().filter(|gap| !gap.starved && gap.delay.is_none() && !view.is_compute_bound())
    {
        let ((from, to), op) = (view.clipped(gap), view.idle.op(gap));
        gaps.add((to - from) as f64, (from, op.end));
        stacks.add_time(op.stack, (to - from) as f64);
        work += op.duration() as f64;
    }
    let mean = |time: f64| duration(time / gaps.count.max(1) as f64);
    let advice = if view.share_in_graphs() >= 0.5 {
        "They already run in graphs, so what is left is fewer and larger kernels: fuse them, or raise the batch size."
    } else {
        "The GPU needs time to start each one. Make fewer and larger kernels by fusing them or raising the batch size, \
         or capture them in a CUDA graph."
    };
    Some(Draft {
        title: "The gaps between queued kernels add up".into(),
        saving: gaps.time,
        evidence: vec![format!(
            "{}{} started {} after the work before, on average, and ran for {}.",
            counted(gaps.count, "queued kernel or copy", "queued kernels and copies"),
            view.per_step(gaps.count),
            mean(gaps.time),
            mean(work),
        )],
        advice,
        source: view.source(&stacks),
        place: gaps.place,
    })
}
