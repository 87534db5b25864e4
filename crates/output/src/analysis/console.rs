//! An analysis as text for a terminal.

use std::fmt::{self, Display, Formatter};

use warplight_analysis::analyze::model::{Activity, Analysis, Cause, CpuRun, Gpu, Scope};
use warplight_core::text::{self, duration, percent, shortened, wrapped};

use crate::grid::Align::{Left, Right};
use crate::grid::Grid;

/// With more GPUs, the columns are their mean and the two extremes.
const MAX_COLUMNS: usize = 4;
const RANGES: usize = 3;
const CPU_RANGES: usize = 10;
const POINTS: usize = 10;
const LABEL_WIDTH: usize = 42;
const TIME_WIDTH: usize = 16;

pub struct Console<'a> {
    pub analysis: &'a Analysis,
    pub width: usize,
    /// Each input as a word of a shell command.
    pub inputs: &'a [String],
}

impl Display for Console<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let analysis = self.analysis;
        let (headline, sentence) = analysis.verdict();
        self.paragraph(out, "", &format!("{headline}. {sentence}"))?;
        if let Some(steps) = analysis.steps_in_words() {
            self.paragraph(out, "", &steps)?;
        }
        if let Some(condition) = analysis.condition_in_words() {
            self.paragraph(out, "", &condition)?;
        }
        if !analysis.gpus.is_empty() {
            analysis.scopes().iter().try_for_each(|&scope| self.breakdown(scope, out))?;
        }
        if let Some(cpu) = &analysis.cpu {
            cpu_breakdown(cpu, out)?;
        }
        if let Some(gpu) = analysis.busiest_gpu() {
            self.worth(gpu, out)?;
        }
        if analysis.is_judged() {
            self.findings(out)?;
        }
        self.rooflines(out)?;
        if !analysis.notes.is_empty() {
            writeln!(out)?;
        }
        analysis.notes.iter().try_for_each(|note| self.paragraph(out, "note: ", note))
    }
}

impl Console<'_> {
    fn paragraph(&self, out: &mut Formatter<'_>, lead: &str, words: &str) -> fmt::Result {
        writeln!(out, "{}", wrapped(lead, words, self.width))
    }

    fn breakdown(&self, scope: Scope, out: &mut Formatter<'_>) -> fmt::Result {
        let gpus = &self.analysis.gpus;
        let mut columns: Vec<(String, &[Gpu])> =
            gpus.chunks(1).map(|gpu| (gpu[0].label.clone(), gpu)).collect();
        if gpus.len() > MAX_COLUMNS {
            columns.sort_by_key(|(_, gpu)| gpu[0].over(scope).computing());
            let extreme = |place: usize, which| (format!("{which}: {}", columns[place].0), columns[place].1);
            let (least, most) = (extreme(0, "Least compute"), extreme(gpus.len() - 1, "Most"));
            columns = vec![(format!("Mean of {}", gpus.len()), gpus), least, most];
        }
        let mut headings = vec![self.analysis.heading(scope)];
        headings.extend(columns.iter().map(|(heading, _)| heading.as_str()));
        let mut grid = breakdown_grid(columns.len());
        grid.fit(&headings);
        writeln!(out, "\n{}", grid.line(&headings))?;
        let mut row = |depth: usize, label: &str, time: &dyn Fn(&Gpu) -> i64| {
            if gpus.iter().all(|gpu| time(gpu) == 0) {
                return Ok(());
            }
            let label = shortened(label, LABEL_WIDTH - 2 * depth);
            let mut cells = vec![format!("{}{label}", "  ".repeat(depth))];
            for (_, gpus) in &columns {
                let sum = |time: &dyn Fn(&Gpu) -> i64| gpus.iter().map(|gpu| time(gpu) as f64).sum::<f64>();
                let share = sum(time) / sum(&|gpu| gpu.over(scope).parts.total()).max(1.0);
                cells.push(time_and_share(sum(time) / gpus.len() as f64, share));
            }
            writeln!(out, "{}", grid.line(&cells))
        };
        Activity::ALL.into_iter().try_for_each(|it| row(1, it.words(), &|gpu| gpu.over(scope).parts[it]))?;
        for cause in Cause::ALL {
            row(2, cause.words(), &|gpu| gpu.over(scope).idle[cause])?;
            if cause == Cause::Cpu {
                for range in self.analysis.idle_ranges(RANGES, scope) {
                    row(3, &format!("in {range}"), &|gpu| gpu.idle_in(range, scope))?;
                }
            }
        }
        let is_cut = gpus.iter().any(|gpu| gpu.whole.parts.total() < gpu.span.1 - gpu.span.0);
        let all = match scope {
            Scope::Steady => "All the steady steps",
            Scope::Whole if is_cut => "All that the filter leaves",
            Scope::Whole => "Span, first work to last",
        };
        row(1, all, &|gpu| gpu.over(scope).parts.total())
    }

    fn worth(&self, gpu: &Gpu, out: &mut Formatter<'_>) -> fmt::Result {
        let grid = breakdown_grid(1);
        writeln!(out, "\n{}", grid.line(&["What the kernels did", &gpu.label]))?;
        for &(kind, time) in &gpu.worth.by_kind {
            writeln!(
                out,
                "{}",
                grid.line(&[
                    format!("  {}", kind.name()),
                    time_and_share(time, time / gpu.worth.kernel_ns())
                ])
            )?;
        }
        self.paragraph(out, "", &gpu.worth.in_words(gpu.steady.recorded() as f64))
    }

    fn findings(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let analysis = self.analysis;
        writeln!(out)?;
        self.paragraph(out, "", &format!("Findings. {}", analysis.findings_in_words()))?;
        for (finding, number) in analysis.findings.iter().zip(1..) {
            writeln!(out)?;
            let title = format!("{}: {} [{}]", finding.title, analysis.bound_in_words(finding), finding.id);
            self.paragraph(out, &format!("{number:>2}. "), &title)?;
            if let Some(gpus) = analysis.gpus_in_words(finding) {
                self.paragraph(out, "    on     ", &gpus)?;
            }
            for (place, line) in analysis.source_in_words(finding).iter().enumerate() {
                self.paragraph(out, if place == 0 { "    at     " } else { "           " }, line)?;
            }
            for (place, line) in finding.evidence.iter().enumerate() {
                self.paragraph(out, if place == 0 { "    found  " } else { "           " }, line)?;
            }
            self.paragraph(out, "    try    ", finding.advice)?;
            let input = text::for_terminal(&self.inputs[analysis.gpus[finding.gpus[0]].input]);
            writeln!(out, "    see    warplight view {} {input}", Analysis::filters(finding))?;
        }
        Ok(())
    }

    fn rooflines(&self, out: &mut Formatter<'_>) -> fmt::Result {
        for roofline in self.analysis.all_rooflines() {
            let (basis, subject) = if roofline.is_from_shapes {
                (", from shapes and not from counters", "Operator")
            } else {
                ("", "Kernel")
            };
            writeln!(out, "\nRoofline of {}{basis}", shortened(&roofline.device, 60))?;
            let grid = Grid::new(2, [(Right, 9), (Right, 9), (Right, 7), (Left, 10), (Left, 0)]);
            writeln!(out, "{}", grid.line(&["Time", "FLOP/byte", "Of roof", "Roof", subject]))?;
            for point in roofline.points.iter().take(POINTS) {
                let bound = if roofline.is_memory_bound(point) { "memory" } else { "arithmetic" };
                let (time, reached) =
                    (duration(point.time_ns), percent(roofline.percent_of_roof(point) / 100.0));
                let name = shortened(&point.kernel, grid.room_for(4, self.width).max(30));
                writeln!(
                    out,
                    "{}",
                    grid.line(&[time, format!("{:.2}", point.intensity()), reached, bound.into(), name])
                )?;
            }
        }
        Ok(())
    }
}

fn breakdown_grid(times: usize) -> Grid {
    Grid::new(0, std::iter::once((Left, LABEL_WIDTH)).chain(vec![(Right, TIME_WIDTH); times]))
}

fn time_and_share(time: f64, share: f64) -> String {
    format!("{} {:>5.1}%", duration(time), 100.0 * share)
}

fn cpu_breakdown(cpu: &CpuRun, out: &mut Formatter<'_>) -> fmt::Result {
    let grid = breakdown_grid(1);
    writeln!(out, "\n{}", grid.line(&["Where the time went", "CPU"]))?;
    let mut row = |label: &str, time: i64| {
        let cell = time_and_share(time as f64, time as f64 / cpu.recorded().max(1) as f64);
        writeln!(out, "{}", grid.line(&[format!("  {}", shortened(label, LABEL_WIDTH - 2)), cell]))
    };
    for (range, time) in cpu.by_range.iter().take(CPU_RANGES) {
        row(&range.as_ref().map_or("Outside any range".into(), |range| format!("In {range}")), *time)?;
    }
    if cpu.by_range.len() > CPU_RANGES {
        row("In other ranges", cpu.by_range[CPU_RANGES..].iter().map(|(_, time)| time).sum())?;
    }
    row(
        if cpu.steps.is_some() { "All the steady steps" } else { "Span, first range to last" },
        cpu.recorded(),
    )
}
