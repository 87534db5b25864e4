//! Why the launching thread is late, as the sampler saw it: its loader, the GIL, or the lack of a core.

use std::collections::BTreeSet;

use warplight_core::tables::labels::ThreadState;
use warplight_core::text::{counted, duration, percent};

use super::super::cpu::Cpu;
use super::super::sampled::{Doing, Rows, Seen};
use super::super::sweep::overlap;
use super::launches::each_pause;
use super::lines::{Stacks, basis};
use super::{Draft, Sum, View};

/// A share of fewer samples than this may be chance.
const MIN_SAMPLES: u64 = 8;
/// The share of the GPU's waiting that a cause must explain.
const MIN_EXPLAINED: f64 = 0.25;
/// Workers that wait for a core for this share of their time would gain nothing from being more.
const CROWDED: f64 = 0.25;

/// The launching threads while the GPU waited for them.
struct Waiting {
    seen: Seen,
    /// The time of the samples that were wanted, and the longest pause that has one.
    time: f64,
    place: (i64, i64),
    /// Other threads, during those samples.
    others: Seen,
}

/// `others` gives the threads that may be the cause, for a process and the id of its launching thread.
fn waiting<'a, I: Iterator<Item = &'a Rows>>(
    view: &View<'a>,
    wanted: impl Fn(&Doing) -> bool,
    others: impl Fn(&'a Cpu, u32) -> I,
) -> Option<Waiting> {
    if view.timeline.cpus.iter().all(|cpu| cpu.sampled.cores.is_none()) {
        return None;
    }
    let (mut seen, mut meanwhile, mut pauses) = (Seen::default(), Seen::default(), Sum::default());
    each_pause(view, view.gaps().iter(), |_, cpu, thread, from, to| {
        let rows = cpu.samples_of(thread);
        seen.add(rows, from, to);
        for (row, _) in
            rows.into_iter().flat_map(|rows| rows.within(from, to)).filter(|(_, doing)| wanted(doing))
        {
            let Some(part) = row.within(from, to) else { continue };
            pauses.add((to - from) as f64, (from, to));
            for rows in others(cpu, cpu.threads[thread].sampled_as) {
                meanwhile.add_samples(Some(rows), part.start_ns, part.end_ns());
            }
        }
    });
    let time = seen.time_where(wanted);
    meanwhile.time = time;
    Some(Waiting { seen, time, place: pauses.place, others: meanwhile })
}

impl Waiting {
    fn is_explained(&self) -> bool {
        self.seen.samples >= MIN_SAMPLES && self.time >= MIN_EXPLAINED * self.seen.time
    }
}

/// Such as ` in train.py:42`, or nothing.
fn at_first_line(view: &View<'_>, word: &str, stacks: &Stacks) -> String {
    view.lines(stacks)
        .first()
        .map(|&(line, _)| format!(" {word} {}", view.line_name(line)))
        .unwrap_or_default()
}

pub fn starved_loader(view: &View<'_>) -> Option<Draft> {
    let is_waiting =
        |doing: &Doing| doing.state == ThreadState::Blocked && view.timeline.stacks.is_in_loader(doing.stack);
    let found =
        waiting(view, is_waiting, |cpu, _| cpu.sampled.workers.values()).filter(Waiting::is_explained)?;
    let workers = &found.others;
    // A worker with no batch to make waits on its queue, and so does a helper that is no worker.
    let is_at_work = |doing: &Doing| {
        let stacks = &view.timeline.stacks;
        let is_plumbing = |file: &str| {
            ["/multiprocessing/", "/selectors.py", "/threading.py"].iter().any(|it| file.contains(it))
        };
        let innermost = stacks.outwards(doing.stack).find(|(_, frame)| frame.file.ends_with(".py"));
        doing.state != ThreadState::Blocked || innermost.is_some_and(|(_, frame)| !is_plumbing(&frame.file))
    };
    let at_work = workers.time_where(is_at_work);
    if at_work <= 0.0 {
        return None;
    }
    let mut stacks = Stacks::of_samples(&found.seen, is_waiting);
    let (own_line, mut of_workers) = (view.lines(&stacks).first().map(|&(line, _)| line), Stacks::default());
    let mut below_own_line = Stacks::default();
    for (doing, time) in workers.times().into_iter().filter(|(doing, _)| is_at_work(doing)) {
        // The workers' lines share no more than the time of the line that waits for them.
        let time = 0.99 * time / at_work * stacks.total().time;
        of_workers.add_time(doing.stack, time);
        if view.timeline.stacks.line_of(doing.stack) != own_line {
            below_own_line.add_time(doing.stack, time);
        }
    }
    let function =
        view.main_function(&of_workers).map_or("busy".into(), |(function, _)| format!("in {function}"));
    let title = format!(
        "The GPU waits {}{} (the loader's workers are {function}{})",
        view.time_a_step(found.time),
        at_first_line(view, "in", &stacks),
        at_first_line(view, "at", &below_own_line),
    );
    for (stack, sum) in below_own_line.ranked() {
        stacks.add_time(stack, sum.time);
    }

    let share = |state| workers.time_where(|doing| doing.state == state && is_at_work(doing)) / at_work;
    let (running, crowded, blocked) =
        (share(ThreadState::Running), share(ThreadState::Runnable), share(ThreadState::Blocked));
    let evidence = vec![
        format!(
            "The launching thread waited {} for its next batch{}.",
            duration(found.time),
            basis(&found.seen, found.time)
        ),
        format!(
            "Meanwhile {} ran for {} of the time, waited for a core for {}, and were blocked for {}.",
            counted(count_workers(view, is_at_work), "worker", "workers"),
            percent(running),
            percent(crowded),
            percent(blocked),
        ),
    ];
    let advice = if crowded >= CROWDED {
        "The workers already wait for cores, so more of them would not help. Give the job more cores, or make an item \
         cheaper: decode or resize once and cache it, or do that on the GPU."
    } else if blocked > running {
        "The workers mostly wait, as for a disk or a network. Add workers and raise `prefetch_factor`, or read from \
         faster storage in larger pieces."
    } else {
        "Add workers (`num_workers`) while there are cores for them, or make an item cheaper: decode or resize once \
         and cache it, or do that on the GPU."
    };
    Some(Draft {
        title,
        saving: found.time,
        evidence,
        advice,
        source: view.source(&stacks),
        place: found.place,
    })
}

fn count_workers(view: &View<'_>, is_at_work: impl Fn(&Doing) -> bool) -> u64 {
    let workers = view.timeline.cpus.iter().flat_map(|cpu| &cpu.sampled.workers);
    let has_worked =
        |rows: &Rows| rows.within(view.window.0, view.window.1).any(|(_, doing)| is_at_work(doing));
    workers.filter(|(_, rows)| has_worked(rows)).map(|((pid, _), _)| pid).collect::<BTreeSet<_>>().len()
        as u64
}

pub fn gil_contention<'a>(view: &View<'a>) -> Option<Draft> {
    let is_waiting = |doing: &Doing| doing.state == ThreadState::Gil;
    let other_threads = |cpu: &'a Cpu, own: u32| {
        cpu.sampled.threads.iter().filter(move |(id, _)| **id != own).map(|(_, rows)| rows)
    };
    let found = waiting(view, is_waiting, other_threads).filter(Waiting::is_explained)?;
    let is_holding = |doing: &Doing| {
        matches!(doing.state, ThreadState::Running | ThreadState::Runnable)
            && doing.stack != Default::default()
    };
    let (held, mut holders) = (found.others.time_where(is_holding), Stacks::default());
    for (doing, time) in found.others.times().into_iter().filter(|(doing, _)| is_holding(doing)) {
        holders.add_time(doing.stack, time / held * found.time);
    }
    let waiters = Stacks::of_samples(&found.seen, is_waiting);
    let mut evidence = vec![format!(
        "The launching thread waited {} for the GIL{}{}.",
        duration(found.time),
        at_first_line(view, "at", &waiters),
        basis(&found.seen, found.time),
    )];
    if let Some((function, _)) = view.main_function(&holders) {
        evidence.push(format!(
            "Meanwhile other threads mostly ran {function}{}.",
            at_first_line(view, "at", &holders)
        ));
    }
    let mut source = view.source(&holders);
    if source.is_empty() {
        source = view.source(&waiters);
    }
    Some(Draft {
        title: format!("The GPU waits {} while other threads hold the GIL", view.time_a_step(found.time)),
        saving: found.time,
        evidence,
        advice: "Each launch lets go of the GIL, and getting it back from a busy thread takes 5 ms. Move that thread's \
                 Python work to another process, or into a library that releases the GIL.",
        source,
        place: found.place,
    })
}

pub fn too_few_cores(view: &View<'_>) -> Option<Draft> {
    let is_waiting = |doing: &Doing| doing.state == ThreadState::Runnable;
    let mut found = waiting(view, is_waiting, |_, _| std::iter::empty())?;
    let sampled =
        view.timeline.cpus.iter().map(|cpu| &cpu.sampled).find(|sampled| sampled.cores.is_some())?;
    let mut evidence = Vec::new();
    if found.time > 0.0 {
        evidence.push(format!(
            "The launching thread was ready to run and had no core for {}{}. The job may use {}.",
            duration(found.time),
            basis(&found.seen, found.time),
            counted(sampled.cores?.into(), "core", "cores"),
        ));
    }
    // A quota stops the sampler with the job, so the kernel's own count is the better one.
    let mut throttled = Sum::default();
    for throttle in &sampled.throttles {
        let stretch = (throttle.start_ns, throttle.start_ns.saturating_add(throttle.duration_ns));
        let inside = (stretch.0.max(view.window.0), stretch.1.min(view.window.1));
        let time = throttle.throttled_ns.min(overlap(stretch, view.window));
        throttled.add(time.min(view.idle.starved_between(inside.0, inside.1)) as f64, inside);
    }
    let is_throttled = throttled.time > found.time / 2.0;
    let (title, advice) = if is_throttled {
        let quota = sampled.throttles.first()?.quota_cores;
        evidence.push(format!(
            "Its cgroup's quota of {quota:.1} cores held it back for {} of the GPU's waiting.",
            throttled.shown()
        ));
        (found.time, found.place) = (found.time.max(throttled.time.min(found.seen.time)), throttled.place);
        (
            "while the job is throttled by its CPU quota",
            "Raise the CPU limit (`docker run --cpus`, Kubernetes' `limits.cpu`), or use less of it: libraries size \
             their thread pools by the host's cores, so set `OMP_NUM_THREADS`, and use fewer loader workers.",
        )
    } else {
        (
            "while its thread waits for a core",
            "Give the job more cores (Slurm's `--cpus-per-task`, `taskset`), or run fewer busy threads beside it: \
             set `OMP_NUM_THREADS`, and use fewer loader workers.",
        )
    };
    let stacks = Stacks::of_samples(&found.seen, |doing| is_throttled || is_waiting(doing));
    found.is_explained().then(|| Draft {
        title: format!("The GPU waits {} {title}", view.time_a_step(found.time)),
        saving: found.time,
        evidence,
        advice,
        source: view.source(&stacks),
        place: found.place,
    })
}
