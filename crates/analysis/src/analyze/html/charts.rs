//! The charts along time: each GPU's utilisation, and its steps.

use std::fmt::{self, Formatter};

use warplight_core::text::{duration, with_commas};

use super::super::model::{Activity, Gpu, Parts, StepTime, StepTimes};
use super::{Page, Prose, label};

const MAX_STEP_CHARTS: usize = 4;
const MAX_BARS: usize = 200;

/// Round numbers from `from` to `to`, about `count` of them, and the distance between two.
fn ticks(from: f64, to: f64, count: f64) -> (impl Iterator<Item = f64>, f64) {
    let rough = ((to - from) / count).max(1.0);
    let power = 10_f64.powf(rough.log10().floor());
    let step =
        [1.0, 2.0, 5.0].map(|it| it * power).into_iter().find(|&it| it >= rough).unwrap_or(10.0 * power);
    let first = (from / step).ceil();
    (
        (0..20).map(move |place| (first + f64::from(place)) * step + 0.0).take_while(move |&tick| tick <= to),
        step,
    )
}

/// A time on an axis that reaches `most`, with the decimals that tell ticks `step` apart.
fn on_axis(time: f64, most: f64, step: f64) -> String {
    let units = [(1e9, "s"), (1e6, "ms"), (1e3, "µs")];
    let (scale, unit) = units.into_iter().find(|(scale, _)| most >= *scale).unwrap_or((1.0, "ns"));
    let places = (-(step / scale).log10().floor()).max(0.0) as usize;
    format!("{:.places$} {unit}", time / scale)
}

impl Page<'_> {
    pub fn timeline(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let from = self.gpus().map(|gpu| gpu.span.0).min().unwrap_or(0);
        let to = self.gpus().map(|gpu| gpu.span.1).max().unwrap_or(0);
        let across = |time: i64| 100.0 * (time.clamp(from, to) - from) as f64 / (to - from).max(1) as f64;
        write!(
            out,
            "<section id=\"timeline\"><h2>Utilisation over time</h2><p class=\"hint\">The height is the share of each \
             moment that the GPU was busy, in the colours above.{}</p><div class=\"rows lanes{}\">",
            if self.analysis.findings.is_empty() {
                ""
            } else {
                " Numbers mark each finding's clearest instance."
            },
            if self.drawn.len() > 8 { " dense" } else { "" },
        )?;
        for (&place, gpu) in self.drawn.iter().zip(self.gpus()) {
            let (left, right) = (across(gpu.span.0), across(gpu.span.1));
            write!(out, "<span>{}</span><div class=\"lane\">", label(&gpu.label))?;
            utilisation(gpu, left, right - left, out)?;
            if let Some(steps) = &gpu.steps {
                if steps.warm_up > 0 {
                    write!(
                        out,
                        "<div class=\"warm\" style=\"width:{:.2}%\"><span>warm-up</span></div>",
                        across(gpu.window.0)
                    )?;
                }
                for step in steps.all.iter().filter(|_| steps.all.len() <= 60 && self.drawn.len() <= 8) {
                    write!(out, "<u style=\"left:{:.2}%\"></u>", across(step.start))?;
                }
            }
            let own = self.analysis.findings.iter().zip(1..).filter(|(finding, _)| finding.gpus[0] == place);
            let mut pins: Vec<(f64, u32)> =
                own.map(|(it, number)| (across(it.place.0.midpoint(it.place.1)), number)).collect();
            pins.sort_by(|a, b| a.0.total_cmp(&b.0));
            let mut free = 0.0;
            for (at, number) in pins {
                // Pins at one place stand side by side.
                let at = at.max(free);
                write!(
                    out,
                    "<a class=\"pin\" style=\"left:{at:.2}%\" href=\"#finding-{number}\">{number}</a>"
                )?;
                free = at + 2.1;
            }
            writeln!(out, "</div>")?;
        }
        write!(out, "<span></span><div class=\"axis\">")?;
        let (ticks, step) = ticks(from as f64, to as f64, 9.0);
        for tick in ticks {
            write!(
                out,
                "<span style=\"left:{:.2}%\">{}</span>",
                across(tick as i64),
                on_axis(tick, to as f64, step)
            )?;
        }
        writeln!(out, "</div></div></section>")
    }

    pub fn steps(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let Some(words) = self.analysis.steps_in_words() else { return Ok(()) };
        write!(
            out,
            "<section id=\"steps\"><h2>Step times</h2><p class=\"hint\">{}</p><div class=\"charts\">",
            Prose(&words)
        )?;
        // The GPUs that findings point to come before the others.
        let mut places: Vec<usize> = self.drawn.clone();
        places.retain(|&place| self.analysis.gpus[place].steps.is_some());
        places.sort_by_key(|&place| !self.analysis.findings.iter().any(|finding| finding.gpus[0] == place));
        places.truncate(MAX_STEP_CHARTS);
        places.sort_unstable();
        let gpus = places.iter().map(|&place| &self.analysis.gpus[place]);
        let charts = gpus.filter_map(|gpu| Some((&*gpu.label, gpu.steps.as_ref()?)));
        let charts = charts.chain(self.analysis.cpu_steps().map(|steps| ("CPU", steps)));
        // Warm-up can take a thousand times longer, and is cut off rather than flatten the rest.
        let height = |(_, steps): (&str, &StepTimes)| {
            let longest =
                |steps: &[StepTime]| steps.iter().map(|step| step.duration).max().unwrap_or(0) as f64;
            longest(&steps.all).min(2.0 * longest(steps.steady()))
        };
        let top = 1.05 * charts.clone().map(height).fold(1.0, f64::max);
        for (whose, steps) in charts.clone() {
            write!(out, "<figure>")?;
            if self.analysis.gpus.len() > 1 {
                write!(out, "<figcaption>{}</figcaption>", label(whose))?;
            }
            step_bars(steps, top, out)?;
            writeln!(out, "</figure>")?;
        }
        let any = |has: fn(&StepTimes) -> bool| charts.clone().any(|(_, steps)| has(steps));
        let keys = [
            ("a0", "GPU busy", true),
            ("a4", "GPU idle", true),
            ("slow", "Slow step", any(|steps| steps.all.iter().any(|step| step.is_slow))),
            ("early", "Warm-up", any(|steps| steps.warm_up > 0)),
        ];
        write!(out, "</div><p class=\"legend\">")?;
        for (class, words, _) in keys.into_iter().filter(|&(.., is_used)| is_used) {
            write!(out, "<span><i class=\"{class}\"></i>{words}</span>")?;
        }
        writeln!(out, "</p></section>")
    }
}

/// Stacked areas, the tallest first so that the others cover it.
fn utilisation(gpu: &Gpu, left: f64, width: f64, out: &mut Formatter<'_>) -> fmt::Result {
    let slices = (gpu.span.1 - gpu.span.0) as f64 / gpu.slice_ns as f64;
    write!(
        out,
        "<svg style=\"left:{left:.2}%;width:{width:.2}%\" viewBox=\"0 0 {slices:.2} 100\" preserveAspectRatio=\"none\" \
         role=\"img\" aria-label=\"Utilisation over time\">"
    )?;
    for top in (0..Activity::Idle as usize).rev().filter(|&top| gpu.whole.parts[Activity::ALL[top]] > 0) {
        let level = |slice: &Parts| {
            let below: i64 = Activity::ALL[..=top].iter().map(|&it| slice[it]).sum();
            100 - (100.0 * below as f64 / slice.total().max(1) as f64).round() as i64
        };
        write!(out, "<path class=\"a{top}\" d=\"M0 100")?;
        for run in gpu.slices.chunk_by(|a, b| level(a) == level(b)) {
            write!(out, "V{}h{}", level(&run[0]), run.len())?;
        }
        write!(out, "V100z\"/>")?;
    }
    write!(out, "</svg>")
}

/// With many steps, a bar is the longest of several.
fn step_bars(steps: &StepTimes, top: f64, out: &mut Formatter<'_>) -> fmt::Result {
    let each = steps.all.len().div_ceil(MAX_BARS);
    write!(out, "<div class=\"plot\">")?;
    let (ticks, step) = ticks(0.0, top, 5.0);
    for tick in ticks {
        write!(out, "<span style=\"bottom:{:.1}%\">{}</span>", 100.0 * tick / top, on_axis(tick, top, step))?;
    }
    for (group, first) in steps.all.chunks(each).zip((0..).step_by(each)) {
        let Some((step, place)) = group.iter().zip(first..).max_by_key(|(step, _)| step.duration) else {
            continue;
        };
        let class = if place < steps.warm_up {
            "early"
        } else if step.is_slow {
            "slow"
        } else {
            ""
        };
        let (time, busy) = (step.duration as f64, step.busy as f64);
        write!(
            out,
            "<div class=\"{class}\" style=\"height:{:.1}%\" title=\"Step {}: {}, GPU busy {}\"><i style=\"height:{:.1}%\"></i></div>",
            100.0 * time.min(top) / top,
            step.number,
            duration(time),
            duration(busy),
            100.0 * busy / time.max(1.0),
        )?;
    }
    let [first, last] = [0, steps.all.len() - 1].map(|place| steps.all[place].number);
    let bars =
        if each > 1 { format!("; a bar is the longest of {}", with_commas(each)) } else { String::new() };
    write!(out, "</div><p class=\"hint\">Steps {first} to {last}{bars}</p>")
}
