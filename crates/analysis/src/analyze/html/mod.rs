//! An analysis as one page that needs nothing else. Everything is drawn here; the script only sorts,
//! filters and switches the theme. Each part has a cap, so that the page stays under 2 MB.

mod charts;
mod roofline;
mod tables;

use std::fmt::{self, Display, Formatter, Write};

use warplight_core::text::{self, counted, duration, percent};

use super::model::{Activity, Analysis, Cause, CpuRun, Gpu, Scope};

/// With more GPUs, the page draws those that compute least and most, and those with a finding's figures.
const MAX_GPUS: usize = 48;
const IDLE_RANGES: usize = 6;
/// The page loads nothing, and runs no script but its own.
const POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; script-src 'nonce-warplight'; img-src data:";

/// Users' text, as at most so many inert characters of a page.
struct Escaped<'a>(&'a str, usize);

impl Display for Escaped<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let inert = text::for_terminal(self.0);
        let mut chars = inert.chars();
        chars.by_ref().take(self.1).try_for_each(|c| match c {
            '&' | '<' | '>' | '"' | '\'' => write!(out, "&#{};", c as u32),
            _ => out.write_char(c),
        })?;
        chars.next().map_or(Ok(()), |_| out.write_char('…'))
    }
}

fn label(text: &str) -> Escaped<'_> {
    Escaped(text, 100)
}

/// A sentence of ours, with names between backticks.
struct Prose<'a>(&'a str);

impl Display for Prose<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        self.0.split('`').enumerate().try_for_each(|(place, part)| match place % 2 {
            0 => write!(out, "{}", Escaped(part, 600)),
            _ => write!(out, "<code>{}</code>", label(part)),
        })
    }
}

struct Page<'a> {
    analysis: &'a Analysis,
    title: &'a str,
    /// The places of the GPUs that are drawn.
    drawn: Vec<usize>,
}

impl Analysis {
    pub fn html(&self, title: &str) -> String {
        let mut drawn: Vec<usize> = (0..self.gpus.len()).collect();
        if drawn.len() > MAX_GPUS {
            drawn.sort_by_key(|&gpu| self.gpus[gpu].whole.computing());
            let ends = (MAX_GPUS - self.findings.len()) / 2;
            drawn.drain(ends..drawn.len() - ends);
            drawn.extend(self.findings.iter().map(|finding| finding.gpus[0]));
            drawn.sort_unstable();
            drawn.dedup();
        }
        Page { analysis: self, title, drawn }.to_string()
    }
}

impl Display for Page<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let (analysis, title) = (self.analysis, label(self.title));
        let (headline, sentence) = analysis.verdict();
        writeln!(
            out,
            "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
             <meta http-equiv=\"Content-Security-Policy\" content=\"{POLICY}\">\n\
             <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
             <link rel=\"icon\" href=\"data:,\">\n<title>{title} · warplight</title>\n<style>{}</style>\n\
             <header><b>warplight</b><span>{title}</span><span>{}</span>\
             <button id=\"theme\">Light or dark</button></header>\n<main>\n<h1>{headline}</h1><p class=\"lead\">{}</p>",
            include_str!("page.css"),
            label(&self.hardware()),
            Prose(&sentence),
        )?;
        if !analysis.gpus.is_empty() {
            self.tiles(out)?;
        }
        analysis.notes.iter().try_for_each(|note| writeln!(out, "<p class=\"note\">{}</p>", Prose(note)))?;
        if !analysis.gpus.is_empty() {
            analysis.scopes().iter().try_for_each(|&scope| self.breakdown(scope, out))?;
            self.timeline(out)?;
            if analysis.is_judged() {
                self.findings(out)?;
            }
            self.steps(out)?;
        }
        if let Some(cpu) = &analysis.cpu {
            cpu_breakdown(cpu, out)?;
            self.steps(out)?;
        }
        analysis.rooflines.iter().take(4).try_for_each(|it| roofline::section(it, out))?;
        tables::kernels(analysis, out)?;
        tables::ranges(analysis, out)?;
        writeln!(
            out,
            "</main>\n<footer>Made by warplight {}. Times count from the beginning of the recording.</footer>\n\
             <script nonce=\"warplight\">{}</script>\n</html>",
            env!("CARGO_PKG_VERSION"),
            include_str!("page.js"),
        )
    }
}

fn cpu_breakdown(cpu: &CpuRun, out: &mut Formatter<'_>) -> fmt::Result {
    write!(out, "<section class=\"breakdown\"><h2>Where the time went</h2><div class=\"bars\">")?;
    for (range, time) in cpu.by_range.iter().take(2 * IDLE_RANGES) {
        let share = *time as f64 / cpu.recorded().max(1) as f64;
        bar(range.as_deref().unwrap_or("Outside any range"), *time as f64, share, share, out)?;
    }
    writeln!(out, "</div></section>")
}

fn bar(name: &str, time: f64, length: f64, share: f64, out: &mut Formatter<'_>) -> fmt::Result {
    let (name, width, time, share) = (label(name), 100.0 * length, duration(time), percent(share));
    write!(
        out,
        "<span title=\"{name}\">{name}</span><div><i style=\"width:{width:.1}%\"></i></div><b>{time}</b><em>{share}</em>"
    )
}

impl Page<'_> {
    fn gpus(&self) -> impl Iterator<Item = &Gpu> + Clone {
        self.drawn.iter().map(|&gpu| &self.analysis.gpus[gpu])
    }

    fn mean(&self, time: impl Fn(&Gpu) -> i64) -> f64 {
        self.analysis.gpus.iter().map(|gpu| time(gpu) as f64).sum::<f64>() / self.analysis.gpus.len() as f64
    }

    fn hardware(&self) -> String {
        let gpus = &self.analysis.gpus;
        match gpus
            .first()
            .and_then(|first| first.name.as_ref().filter(|_| gpus.iter().all(|it| it.name == first.name)))
        {
            Some(name) => format!("{} × {name}", gpus.len()),
            None if gpus.is_empty() => String::new(),
            None => counted(gpus.len() as u64, "GPU", "GPUs"),
        }
    }

    fn tiles(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let mut tiles = vec![(
            duration(self.mean(|gpu| gpu.whole.parts.total())),
            "from first GPU work to last".to_owned(),
        )];
        let busy = self.mean(|gpu| gpu.whole.busy()) / self.mean(|gpu| gpu.whole.recorded()).max(1.0);
        tiles.push((percent(busy), "of it busy".into()));
        if let Some(steps) = self.analysis.gpus.iter().find_map(|gpu| gpu.steps.as_ref()) {
            let count = counted(steps.steady().len() as u64, "steady step", "steady steps");
            tiles.push((duration(steps.median.value), format!("a step, the median of {count}")));
        }
        let [hidden, exposed] =
            [Activity::Overlapped, Activity::Exposed].map(|it| self.mean(|gpu| gpu.whole.parts[it]));
        if hidden + exposed > 0.0 {
            tiles.push((percent(hidden / (hidden + exposed)), "of communication overlapped".into()));
        }
        if let Some(first) = self.analysis.findings.first() {
            tiles.push((
                format!("≤ {}", percent(first.share)),
                "to win from the <a href=\"#finding-1\">first finding</a>".into(),
            ));
        }
        write!(out, "<div class=\"tiles\">")?;
        tiles.iter().try_for_each(|(figure, words)| write!(out, "<div><b>{figure}</b>{words}</div>"))?;
        writeln!(out, "</div>")
    }

    fn legend(&self, scope: Scope, out: &mut Formatter<'_>) -> fmt::Result {
        let span = self.mean(|gpu| gpu.over(scope).parts.total());
        write!(out, "<p class=\"legend\">")?;
        for activity in Activity::ALL {
            let time = self.mean(|gpu| gpu.over(scope).parts[activity]);
            if time > 0.0 {
                let (class, words, share) = (activity as usize, activity.words(), percent(time / span));
                write!(
                    out,
                    "<span><i class=\"a{class}\"></i>{words} <b>{}</b> {share}</span>",
                    duration(time)
                )?;
            }
        }
        writeln!(out, "</p>")
    }

    fn breakdown(&self, scope: Scope, out: &mut Formatter<'_>) -> fmt::Result {
        let (all, drawn) = (self.analysis.gpus.len(), self.drawn.len());
        write!(out, "<section class=\"breakdown\"><h2>{}</h2>", self.analysis.heading(scope))?;
        if all > 1 {
            let some = format!(" Of the {all}, the {drawn} that stand out most are drawn.");
            write!(
                out,
                "<p class=\"hint\">The figures under the bars are means over the GPUs.{}</p>",
                if drawn < all { &some } else { "" }
            )?;
        }
        write!(out, "<div class=\"rows{}\">", if drawn > 8 { " dense" } else { "" })?;
        for gpu in self.gpus() {
            write!(out, "<span>{}</span><div class=\"stack\">", label(&gpu.label))?;
            for activity in Activity::ALL.into_iter().filter(|&it| gpu.over(scope).parts[it] > 0) {
                let (time, class) = (gpu.over(scope).parts[activity] as f64, activity as usize);
                let share = time / gpu.over(scope).parts.total() as f64;
                let (tip, inside) =
                    (activity.words(), if share >= 0.045 { percent(share) } else { String::new() });
                let width = 100.0 * share;
                write!(
                    out,
                    "<i class=\"a{class}\" style=\"width:{width:.2}%\" title=\"{tip}: {}\">{inside}</i>",
                    duration(time)
                )?;
            }
            writeln!(out, "</div>")?;
        }
        write!(out, "</div>")?;
        self.legend(scope, out)?;
        let causes = Cause::ALL.map(|it| (it.words(), self.mean(|gpu| gpu.over(scope).idle[it])));
        let ranges = self
            .analysis
            .idle_ranges(IDLE_RANGES, scope)
            .into_iter()
            .map(|it| (it, self.mean(|gpu| gpu.idle_in(it, scope))));
        write!(out, "<div class=\"pair\">")?;
        self.bars(scope, out, "Why the GPU was idle", causes.into())?;
        self.bars(scope, out, "What the CPU was doing meanwhile", ranges.collect())?;
        writeln!(out, "</div></section>")
    }

    fn bars(
        &self,
        scope: Scope,
        out: &mut Formatter<'_>,
        title: &str,
        mut bars: Vec<(&str, f64)>,
    ) -> fmt::Result {
        let (span, idle) = (
            self.mean(|gpu| gpu.over(scope).parts.total()),
            self.mean(|gpu| gpu.over(scope).parts[Activity::Idle]),
        );
        bars.retain(|(_, time)| *time > 0.0);
        bars.sort_by(|a, b| b.1.total_cmp(&a.1));
        if bars.is_empty() {
            return Ok(());
        }
        write!(out, "<div><h3>{title}</h3><div class=\"bars\">")?;
        for (name, time) in bars {
            bar(name, time, time / idle, time / span, out)?;
        }
        write!(out, "</div></div>")
    }

    fn findings(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let analysis = self.analysis;
        writeln!(
            out,
            "<section id=\"findings\"><h2>Findings</h2><p class=\"hint\">{}</p>",
            analysis.findings_in_words()
        )?;
        for (finding, number) in analysis.findings.iter().zip(1..) {
            let (title, share) = (Prose(&finding.title), percent(finding.share));
            let (saving, each) =
                analysis.saving_per_step(finding).map_or((finding.saving, ""), |it| (it, " a step"));
            let saving = duration(saving);
            write!(
                out,
                "<article id=\"finding-{number}\"><h3><span class=\"pin\">{number}</span><span>{title}</span>\
                 <span class=\"saving\">up to <b>{saving}</b>{each} · {share}</span></h3><dl><dt>Found</dt><dd><ul>"
            )?;
            finding.evidence.iter().try_for_each(|line| write!(out, "<li>{}</li>", Prose(line)))?;
            let gpus = analysis.gpus_in_words(finding).map(|gpus| format!(" on {gpus}")).unwrap_or_default();
            writeln!(
                out,
                "</ul></dd><dt>Try</dt><dd>{}</dd><dt>Where</dt><dd>Clearest at {}{}. <code>warplight view {} INPUT</code></dd></dl></article>",
                Prose(finding.advice),
                duration(finding.place.0 as f64),
                Escaped(&gpus, 300),
                Analysis::filters(finding),
            )?;
        }
        writeln!(out, "</section>")
    }
}
