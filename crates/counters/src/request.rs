//! What to collect, and its form as a variable.

use std::collections::HashSet;
use std::fmt::{Display, Write};
use std::time::Duration;

use warplight_core::patterns::{NameBase, Pattern, RangeFilter};

use crate::sets::{self, Section};

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub sections: Vec<&'static Section>,
    /// Named one by one.
    pub metrics: Vec<String>,
    /// With none, every kernel matches.
    pub names: Vec<Pattern>,
    pub name_base: NameBase,
    pub skip_before_match: u64,
    pub skip: u64,
    pub count: Option<u64>,
    /// With none, every device.
    pub devices: Vec<u32>,
    pub inside: Vec<RangeFilter>,
    pub outside: Vec<RangeFilter>,
    /// Only between `cudaProfilerStart` and `Stop`.
    pub wait_for_start: bool,
    pub queue_timeout: Option<Duration>,
    /// Replay even where that could undo what another GPU or process writes.
    pub always_replay: bool,
}

/// How far one process has come through a request's skips and count.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    launches: u64,
    matches: u64,
}

impl Request {
    /// The hardware metrics, each as its names on different chips. The duration comes first.
    pub fn wanted(&self) -> Vec<Vec<&str>> {
        self.wanted_in_groups().concat()
    }

    /// The same in groups, each of which is of no use in part.
    pub fn wanted_in_groups(&self) -> Vec<Vec<Vec<&str>>> {
        let sources = self.metrics.iter().filter_map(|name| sets::source_of(name));
        let mut groups: Vec<Vec<&str>> = vec![vec![sets::DURATION]];
        let named = self.metrics.iter().filter(|name| sets::computed(name).is_none());
        for section in self.sections.iter().copied().chain(sources) {
            let metrics = section.metrics.iter().map(|metric| metric.names);
            if section.is_indivisible() {
                groups.push(metrics.collect());
            } else {
                groups.extend(metrics.map(|names| vec![names]));
            }
        }
        groups.extend(named.map(|name| vec![name.as_str()]));

        let mut seen = HashSet::new();
        for group in &mut groups {
            group.retain(|names| seen.insert(*names));
        }
        groups.retain(|group| !group.is_empty());
        groups.iter().map(|group| group.iter().map(|names| names.split('|').collect()).collect()).collect()
    }

    pub fn matches_name(&self, function: &str, demangled: &str, mangled: &str) -> bool {
        let name = [function, demangled, mangled][self.name_base as usize];
        self.names.is_empty() || self.names.iter().any(|pattern| pattern.matches(name))
    }

    pub fn matches_device(&self, device: u32) -> bool {
        self.devices.is_empty() || self.devices.contains(&device)
    }

    /// Only letters, digits and `_.%=+`, so that no shell or container tool can alter it.
    pub fn encode(&self) -> String {
        let mut text = format!("base={}", NameBase::WORDS[self.name_base as usize]);
        let mut put = |key: &str, value: &dyn Display| {
            text.extend(["+", key, "="]);
            for byte in value.to_string().bytes() {
                let plain = byte.is_ascii_alphanumeric() || b"_.".contains(&byte);
                let _ =
                    if plain { write!(text, "{}", char::from(byte)) } else { write!(text, "%{byte:02x}") };
            }
        };
        self.sections.iter().for_each(|section| put("section", &section.id));
        self.metrics.iter().for_each(|metric| put("metric", metric));
        self.names.iter().for_each(|name| put("name", &name.text));
        self.devices.iter().for_each(|device| put("device", device));
        self.inside.iter().for_each(|range| put("inside", &range.text));
        self.outside.iter().for_each(|range| put("outside", &range.text));
        self.count.iter().for_each(|count| put("count", count));
        self.queue_timeout.iter().for_each(|timeout| put("timeout_ms", &timeout.as_millis()));
        put("before", &self.skip_before_match);
        put("skip", &self.skip);
        put("wait", &self.wait_for_start);
        put("replay", &self.always_replay);
        text
    }

    pub fn decode(text: &str) -> Option<Self> {
        let mut request = Self::default();
        for pair in text.split('+') {
            let (key, value) = pair.split_once('=')?;
            let mut parts = value.split('%');
            let mut bytes = Vec::from(parts.next()?);
            for part in parts {
                let (digits, rest) = part.split_at_checked(2)?;
                bytes.push(u8::from_str_radix(digits, 16).ok()?);
                bytes.extend(rest.bytes());
            }
            let value = String::from_utf8(bytes).ok()?;
            match key {
                "base" => request.name_base = NameBase::named(&value)?,
                "section" => request.sections.push(sets::section(&value)?),
                "metric" => request.metrics.push(value),
                "name" => request.names.push(Pattern::new(&value).ok()?),
                "device" => request.devices.push(value.parse().ok()?),
                "inside" => request.inside.push(RangeFilter::new(&value).ok()?),
                "outside" => request.outside.push(RangeFilter::new(&value).ok()?),
                "count" => request.count = Some(value.parse().ok()?),
                "timeout_ms" => request.queue_timeout = Some(Duration::from_millis(value.parse().ok()?)),
                "before" => request.skip_before_match = value.parse().ok()?,
                "skip" => request.skip = value.parse().ok()?,
                "wait" => request.wait_for_start = value.parse().ok()?,
                "replay" => request.always_replay = value.parse().ok()?,
                _ => return None,
            }
        }
        Some(request)
    }
}

impl Tally {
    /// Counts any launch, and says whether it comes after those to skip and before the last to collect.
    pub fn admits(&mut self, request: &Request) -> bool {
        self.launches += 1;
        let done = request.count.is_some_and(|count| self.matches.saturating_sub(request.skip) >= count);
        self.launches > request.skip_before_match && !done
    }

    /// Counts an admitted launch that matches, if it is among those to skip, and says whether it is.
    pub fn skips(&mut self, request: &Request) -> bool {
        let is_skipped = self.matches < request.skip;
        self.matches += u64::from(is_skipped);
        is_skipped
    }

    /// Counts an admitted launch that matches, and gives its number if it is selected.
    pub fn select(&mut self, request: &Request) -> Option<u64> {
        self.matches += 1;
        (self.matches - 1).checked_sub(request.skip)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_survives_its_variable_whatever_its_names_hold() {
        let request = Request {
            sections: sets::Set::Full.sections().collect(),
            names: vec![Pattern::new("regex:a+=%41 '$(é)\n").unwrap()],
            name_base: NameBase::Mangled,
            inside: vec![RangeFilter::new("d@a/b/").unwrap()],
            count: Some(3),
            always_replay: true,
            devices: vec![0, 2],
            queue_timeout: Some(Duration::from_millis(1500)),
            ..Request::default()
        };
        let text = request.encode();
        assert!(text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.%=+".contains(&byte)));
        assert_eq!(format!("{:?}", Request::decode(&text).unwrap()), format!("{request:?}"));
        for bad in ["", "skip", "skip=x", "name=%4", "name=%ff", "other=1"] {
            assert!(Request::decode(bad).is_none(), "{bad}");
        }
    }
}
