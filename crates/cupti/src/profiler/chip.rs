//! CUPTI's Host API: which metrics a chip has, how to collect them, and what the collected data mean.
#![allow(unsafe_code)]

use std::ffi::CString;

use super::{Failure, params, text, texts};
use crate::Cupti;

/// For counters, ratios and throughputs, the suffix that people most often want.
const USUAL_SUFFIXES: [&str; 3] = [".sum", ".ratio", ".avg.pct_of_peak_sustained_elapsed"];

pub struct Chip<'a> {
    cupti: &'a Cupti,
    name: CString,
    /// Empty for every counter that such a chip can have.
    availability: Vec<u8>,
    host: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Metric {
    pub name: String,
    pub unit: String,
    pub description: String,
    pub present: bool,
}

/// Some metrics, scheduled into passes.
pub struct Plan<'a> {
    pub(super) chip: Chip<'a>,
    /// Those that were wanted, in order and each once.
    pub metrics: Vec<Metric>,
    /// Of those that are present.
    pub(super) names: Names,
    pub(super) config: Vec<u8>,
    pub passes: u32,
}

/// An array of C strings.
pub(super) struct Names {
    _texts: Vec<CString>,
    addresses: Vec<usize>,
}

impl Names {
    fn of<'a>(metrics: impl Iterator<Item = &'a Metric>) -> Self {
        let present = metrics.filter(|metric| metric.present);
        let texts: Vec<CString> =
            present.map(|metric| CString::new(&*metric.name).unwrap_or_default()).collect();
        Self { addresses: texts.iter().map(|text| text.as_ptr() as usize).collect(), _texts: texts }
    }

    /// Its address and length.
    pub fn array(&self) -> (usize, usize) {
        (self.addresses.as_ptr() as usize, self.addresses.len())
    }
}

impl<'a> Chip<'a> {
    /// The name is case-sensitive.
    pub fn open(cupti: &'a Cupti, name: &str, availability: Vec<u8>) -> Result<Self, Failure> {
        let name = CString::new(name).unwrap_or_default();
        let image = if availability.is_empty() { 0 } else { availability.as_ptr() as usize };
        let open =
            params::HostOpen { chip: name.as_ptr() as usize, availability: image, ..Default::default() };
        // SAFETY: the name and the image outlive the host object.
        let host = unsafe { cupti.send(open) }?.host;
        Ok(Self { cupti, name, availability, host })
    }

    /// `None` unless the chip has it. The name needs its suffix, such as `.sum`.
    pub fn metric(&self, name: &str) -> Option<Metric> {
        // From 13.0 a name without one has properties too, but still cannot be collected.
        name.rsplit("__").next().filter(|last| last.contains('.'))?;
        let c_name = CString::new(name).ok()?;
        let ask =
            params::Properties { host: self.host, name: c_name.as_ptr() as usize, ..Default::default() };
        // SAFETY: the host is live, and the outputs are strings of CUPTI's.
        let (unit, description) =
            unsafe { self.cupti.send(ask).map(|it| (text(it.unit), text(it.description))) }.ok()?;
        Some(Metric { name: name.to_owned(), unit, description, present: true })
    }

    /// Every metric's name, each with its usual suffix.
    pub fn names(&self) -> Result<Vec<String>, Failure> {
        let mut names = Vec::new();
        for (kind, suffix) in (0..).zip(USUAL_SUFFIXES) {
            let ask = params::BaseMetrics { host: self.host, kind, ..Default::default() };
            // SAFETY: the host is live, and the call gives an array of strings with its length.
            let bases = unsafe { self.cupti.send(ask).map(|found| texts(found.names, found.count)) }?;
            names.extend(bases.into_iter().map(|base| base + suffix));
        }
        names.sort_unstable();
        names.dedup();
        Ok(names)
    }

    /// The first of these names that the chip has, or else the first of all as an absent metric.
    pub fn resolve(&self, names: &[&str]) -> Metric {
        let absent =
            || Metric { name: names.first().copied().unwrap_or_default().into(), ..Metric::default() };
        names.iter().find_map(|name| self.metric(name)).unwrap_or_else(absent)
    }

    /// Each wanted metric is a list of names to resolve.
    pub fn plan(&self, wanted: &[Vec<&str>]) -> Result<Plan<'a>, Failure> {
        let mut metrics: Vec<Metric> = Vec::new();
        for metric in wanted.iter().map(|names| self.resolve(names)) {
            if metrics.iter().all(|earlier| earlier.name != metric.name) {
                metrics.push(metric);
            }
        }
        // One metric that this context may not read, as under MIG, fails a whole addition.
        let (chip, names) = self.holding(Names::of(metrics.iter())).or_else(|_| {
            let scratch = self.another()?;
            for metric in metrics.iter_mut().filter(|metric| metric.present) {
                metric.present = scratch.add(&Names::of([&*metric].into_iter())).is_ok();
            }
            self.holding(Names::of(metrics.iter()))
        })?;
        // SAFETY: the host is live, and the image has the size that CUPTI asked for.
        let (config, passes) = unsafe {
            let size = self.cupti.send(params::ConfigSize { host: chip.host, size: 0 })?.size;
            let mut config = vec![0_u8; size];
            let image = config.as_mut_ptr() as usize;
            self.cupti.send(params::ConfigImage { host: chip.host, size, image })?;
            (config, self.cupti.send(params::Passes { size, image, passes: 0 })?.passes as u32)
        };
        Ok(Plan { chip, metrics, names, config, passes })
    }

    /// Takes each group of wanted metrics in turn, if it still fits in one pass. Also gives the names
    /// of those that did not.
    pub fn plan_one_pass(&self, groups: &[Vec<Vec<&str>>]) -> Result<(Plan<'a>, Vec<String>), Failure> {
        let (mut taken, mut left_out) = (Vec::new(), Vec::new());
        for group in groups {
            let with_group = [&taken[..], group].concat();
            if self.plan(&with_group)?.passes <= 1 {
                taken = with_group;
            } else {
                let metrics = group.iter().map(|names| self.resolve(names));
                left_out.extend(metrics.filter(|metric| metric.present).map(|metric| metric.name));
            }
        }
        Ok((self.plan(&taken)?, left_out))
    }

    /// Metrics can only be added to a host object, so each attempt needs a fresh one.
    fn another(&self) -> Result<Self, Failure> {
        Self::open(self.cupti, &self.name.to_string_lossy(), self.availability.clone())
    }

    fn holding(&self, names: Names) -> Result<(Self, Names), Failure> {
        let chip = self.another()?;
        chip.add(&names).map(|()| (chip, names))
    }

    fn add(&self, names: &Names) -> Result<(), Failure> {
        let (names, count) = names.array();
        // SAFETY: the host is live, and so is the array.
        unsafe { self.cupti.send(params::AddMetrics { host: self.host, names, count }) }.map(drop)
    }

    pub(super) fn cupti(&self) -> &'a Cupti {
        self.cupti
    }
}

impl Drop for Chip<'_> {
    fn drop(&mut self) {
        // SAFETY: the host is live, and is not used again.
        let _ = unsafe { self.cupti.send(params::HostClose { host: self.host }) };
    }
}

impl Plan<'_> {
    /// The first range's value for each of [`Plan::metrics`]. It is NaN for those that are absent.
    pub(super) fn evaluate(&self, data: &[u8]) -> Result<Vec<f64>, Failure> {
        let (names, count) = self.names.array();
        let mut values = vec![f64::NAN; count];
        let (host, size, into) = (self.chip.host, data.len(), values.as_mut_ptr() as usize);
        let data = data.as_ptr() as usize;
        // SAFETY: the host is live, CUPTI has filled the data, and there is room for a value for each name.
        unsafe {
            self.chip.cupti.send(params::Evaluate { host, data, size, range: 0, names, count, values: into })
        }?;
        let mut values = values.into_iter();
        Ok(self
            .metrics
            .iter()
            .map(|it| it.present.then(|| values.next()).flatten().unwrap_or(f64::NAN))
            .collect())
    }
}
