//! Finding causes in any GPU profiler's output: `scan` notes the `signs`, `versions` compares what
//! they name, and `rules` weigh them.

mod cupti_codes;
mod rules;
mod scan;
mod signs;
mod versions;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, BufRead};

use warplight_core::CauseId;

use self::rules::{GUESS, RULES, Rule, SURE, TAGS, VAGUE};
use self::scan::Sighting;
use self::signs::Sign;
use crate::advice::{Setting, Tag, cupti_wheel, grant_for};
use crate::causes::Cause;

/// The signs that a log holds.
pub struct Log(BTreeMap<Sign, Sighting>);

/// In Markdown, each combination of signs that names a cause outright.
pub fn shows_as(id: CauseId) -> Vec<String> {
    let telling = RULES.iter().filter(|rule| rule.id == id && !(GUESS..SURE).contains(&rule.score));
    telling
        .map(|rule| rule.needs.iter().map(|sign| sign.described()).collect::<Vec<_>>().join(" with "))
        .collect()
}

impl Log {
    /// `progress` is told the bytes read, now and then.
    pub fn read(source: impl BufRead, progress: impl FnMut(u64)) -> io::Result<Self> {
        let mut log = Self(scan::scan(source, progress)?);
        log.infer();
        Ok(log)
    }

    /// Likeliest first.
    pub fn causes(&self) -> Vec<Cause> {
        let holds = |rule: &&Rule| {
            rule.needs.iter().all(|&sign| self.has(sign)) && !rule.unless.iter().any(|&sign| self.has(sign))
        };
        let mut rules: Vec<&Rule> = RULES.iter().filter(holds).collect();
        rules.sort_by_key(|rule| Reverse(rule.score));
        // The end of a recording of ours has already named its cause.
        let named = self.value(Sign::OwnVerdict).and_then(CauseId::known);
        if named.is_some() || rules.first().is_some_and(|best| best.score >= SURE) {
            rules.retain(|rule| !(GUESS..SURE).contains(&rule.score));
        }
        let setting = self.setting();
        let own = |id| Cause::new(id, &self.0[&Sign::OwnVerdict].evidence, self.driver_version());
        let mut causes = Vec::from_iter(named.map(own));
        for rule in rules {
            if causes.iter().all(|cause| cause.id != rule.id) {
                let mut parts: Vec<&str> = rule.needs.iter().map(|sign| &*self.0[sign].evidence).collect();
                parts.dedup();
                parts.extend(Some(rule.note).filter(|note| !note.is_empty()));
                causes.push(Cause::within(rule.id, parts.join("; "), &setting));
            }
        }
        causes
    }

    fn has(&self, sign: Sign) -> bool {
        self.0.contains_key(&sign)
    }

    fn value(&self, sign: Sign) -> Option<&str> {
        self.0.get(&sign)?.value.as_deref()
    }

    fn note(&mut self, sign: Sign, evidence: String) {
        self.0.insert(sign, Sighting { evidence, value: None, last: 0 });
    }

    /// Notes `sign` if any of `sources` showed.
    fn note_any(&mut self, sign: Sign, sources: &[Sign]) {
        if let Some(source) = sources.iter().find_map(|source| self.0.get(source)) {
            self.note(sign, source.evidence.clone());
        }
    }

    fn infer(&mut self) {
        let unanswered = [
            (Sign::Stuck, Sign::Collective, Sign::Replayed),
            (Sign::StillStopping, Sign::Stopping, Sign::Stopped),
            (Sign::StillMissing, Sign::CuptiMissing, Sign::CuptiOpened),
        ];
        for (inferred, start, end) in unanswered {
            let last = |sign| self.0.get(&sign).map(|sighting| sighting.last);
            if last(start) > last(end) {
                self.note_any(inferred, &[start]);
            }
        }
        // A job's launcher has no CUDA events of its own, even when its workers have.
        if !self.has(Sign::Kernels) && !self.has(Sign::Replayed) {
            self.note_any(Sign::NoGpuRows, &[Sign::Empty]);
            // A program that failed, or was refused, has said why there are no kernels.
            let has_reason =
                [Sign::AppFailed, Sign::NoProgram, Sign::Denied, Sign::Unknown, Sign::Busy, Sign::Lock];
            if !self.has(Sign::NoGpuRows) && !has_reason.iter().any(|&sign| self.has(sign)) {
                self.note_any(Sign::NoGpuRows, &[Sign::NoKernels]);
            }
        }
        self.note_any(Sign::Trouble, &VAGUE);
        for (sign, evidence) in self.compare_versions() {
            self.note(sign, evidence);
        }
    }

    fn driver_version(&self) -> Option<u32> {
        self.driver_cuda().map(|(major, minor)| major * 1000 + minor.min(99) * 10)
    }

    fn setting(&self) -> Setting {
        let tags = TAGS.iter().filter(|(sign, _)| self.has(*sign)).flat_map(|(_, tags)| tags.iter().copied());
        let grant = self.driver_release().map(|release| grant_for(release, !self.has(Sign::Mig)));
        let not_root = self.has(Sign::CapAdded) && self.has(Sign::NotRoot) && !self.has(Sign::Namespace);
        let mut setting = Setting::for_driver(self.driver_version())
            .with(tags.chain(grant).chain(not_root.then_some(Tag::NotRoot)).chain([Tag::OtherTool]));
        for (word, sign) in [("folder", Sign::Stubs), ("lock", Sign::LockPath)] {
            if let Some(path) = self.value(sign) {
                setting = setting.with_quoted(word, path);
            }
        }
        if let Some((year, number)) = self.needed_nsys() {
            setting = setting.with_word("nsys", format!("Nsight Systems {year}.{number} or later"));
        }
        if let Some(added) = self.value(Sign::CapAdded) {
            setting = setting.with_word("cap", added.to_lowercase());
        }
        // A framework loads the one major version that it was built for.
        if let Some(major) = self.value(Sign::WantedCupti).and_then(|major| major.parse().ok()) {
            setting = setting.with_word("wheel", cupti_wheel(major).0);
        }
        setting
    }
}
