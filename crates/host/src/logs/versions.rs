//! Comparing the tool, the driver and the GPU that a log names, all as CUDA releases.

use warplight_cupti::{Capability, Gpu};

use super::Log;
use super::signs::Sign;

/// Major and minor.
pub type Release = (u32, u32);

/// A CUDA release, its first Linux driver, and the Nsight Systems and Nsight Compute shipped with it.
const RELEASES: [(Release, u32, Release, Release); 14] = [
    ((11, 8), 520, (2022, 4), (2022, 3)),
    ((12, 0), 525, (2022, 5), (2022, 4)),
    ((12, 1), 530, (2023, 1), (2023, 1)),
    ((12, 2), 535, (2023, 2), (2023, 2)),
    ((12, 3), 545, (2023, 3), (2023, 3)),
    ((12, 4), 550, (2023, 4), (2024, 1)),
    ((12, 5), 555, (2024, 2), (2024, 2)),
    ((12, 6), 560, (2024, 4), (2024, 3)),
    ((12, 8), 570, (2024, 6), (2025, 1)),
    ((12, 9), 575, (2025, 1), (2025, 2)),
    ((13, 0), 580, (2025, 3), (2025, 3)),
    ((13, 1), 590, (2025, 5), (2025, 4)),
    ((13, 2), 595, (2025, 6), (2026, 1)),
    ((13, 3), 610, (2026, 1), (2026, 2)),
];
/// It stands for every release before the table's first.
const EARLIER: Release = (11, 0);

fn release(text: &str) -> Option<Release> {
    let (major, minor) = text.split_once('.').unwrap_or((text, "0"));
    Some((major.parse().ok()?, minor.parse().ok()?))
}

fn newest(fits: impl Fn(&(Release, u32, Release, Release)) -> bool) -> Release {
    RELEASES.iter().rfind(|row| fits(row)).map_or(EARLIER, |row| row.0)
}

struct Tool {
    name: String,
    cuda: Release,
    /// The profilers of NVIDIA's carry libraries for older drivers too, and a lone CUPTI does not.
    is_cupti: bool,
}

impl Log {
    pub(super) fn driver_release(&self) -> Option<u32> {
        let first_for = |cuda| RELEASES.iter().rfind(|row| row.0 <= cuda).map(|row| row.1);
        self.value(Sign::DriverRelease)
            .and_then(|it| it.parse().ok())
            .or_else(|| first_for(self.stated_cuda()?))
    }

    fn stated_cuda(&self) -> Option<Release> {
        release(self.value(Sign::DriverCuda)?)
    }

    pub(super) fn driver_cuda(&self) -> Option<Release> {
        self.stated_cuda().or_else(|| self.driver_release().map(|driver| newest(|row| row.1 <= driver)))
    }

    fn gpu(&self) -> Option<Gpu> {
        let named =
            self.value(Sign::GpuModel).and_then(|name| Gpu::named(&name.replace("DGX Spark", "GB10")));
        named.or_else(|| {
            let (major, minor) = release(self.value(Sign::GpuCapability)?)?;
            Some(Gpu { name: "this GPU".into(), capability: Capability(major, minor) })
        })
    }

    /// The first release that knows the GPU. NVIDIA's profilers learnt the GB10 later than CUPTI did.
    fn needed_by_gpu(&self, is_cupti: bool) -> Option<Release> {
        let capability = self.gpu()?.capability;
        if capability == Capability(12, 1) && !is_cupti {
            Some((13, 0))
        } else {
            release(capability.first_cupti()?)
        }
    }

    fn tool(&self) -> Option<Tool> {
        let profiler = |sign, name: &str, column: fn(&(Release, u32, Release, Release)) -> Release| {
            let text = self.value(sign)?;
            let version = release(text)?;
            Some(Tool {
                name: format!("{name} {text}"),
                cuda: newest(|row| column(row) <= version),
                is_cupti: false,
            })
        };
        let cupti = || {
            let from_torch =
                || self.value(Sign::TorchCuda).map(|digits| format!("{}.{}", &digits[..2], &digits[2..]));
            // NVIDIA's profilers bring their own CUPTI, whatever the program's is.
            let is_outer = self.has(Sign::Nsys) && !self.has(Sign::DriverUnsupported) || self.has(Sign::Ncu);
            let text = self
                .value(Sign::CuptiVersion)
                .map(str::to_owned)
                .or_else(from_torch)
                .filter(|_| !is_outer)?;
            Some(Tool { name: format!("CUPTI {text}"), cuda: release(&text)?, is_cupti: true })
        };
        let nsys = profiler(Sign::NsysVersion, "Nsight Systems", |row| row.2);
        let ncu = profiler(Sign::NcuVersion, "Nsight Compute", |row| row.3);
        let ncu_failed =
            self.has(Sign::Unknown) || self.has(Sign::DeviceUnsupported) || self.has(Sign::NoKernels);
        if ncu_failed { ncu.or(nsys) } else { nsys.or(ncu) }.or_else(cupti)
    }

    /// The oldest Nsight Systems that would not be called too old for the driver or the GPU.
    pub(super) fn needed_nsys(&self) -> Option<Release> {
        let of_driver = self.driver_cuda().map(|driver| newest(|row| row.0 <= driver));
        let cuda = of_driver.max(self.needed_by_gpu(false))?;
        RELEASES.iter().find(|row| row.0 >= cuda).map(|row| row.2)
    }

    /// What the versions say, each with a sentence of evidence.
    pub(super) fn compare_versions(&self) -> Vec<(Sign, String)> {
        let gpu = self.gpu();
        let retired = gpu.as_ref().filter(|gpu| gpu.capability.is_retired());
        let mut found =
            Vec::from_iter(retired.map(|gpu| (Sign::RetiredGpu, format!("the GPU is old ({gpu})"))));
        let Some(Tool { name, cuda, is_cupti }) = self.tool() else { return found };
        let needed = self.needed_by_gpu(is_cupti).filter(|&needed| cuda < needed);
        if let Some(((major, minor), gpu)) = needed.zip(gpu.as_ref()) {
            found.push((
                Sign::OlderThanGpu,
                format!("{name} predates the GPU ({gpu}), which needs CUDA {major}.{minor}"),
            ));
        }
        if let Some(gpu) = retired
            && cuda.0 >= 13
        {
            found.push((Sign::Dropped, format!("{name} is for CUDA 13, which dropped this GPU ({gpu})")));
        }
        if let Some(driver) = self.driver_cuda() {
            // A driver may state a release that had no toolkit, such as 12.7, or one past the table's end.
            let known = newest(|row| row.0 <= driver);
            let compared = match cuda {
                // An older CUPTI runs on a newer driver, so long as it knows the GPU.
                _ if cuda < known && !is_cupti => Some((Sign::OlderThanDriver, "older than")),
                _ if cuda.0 > driver.0 && (is_cupti || self.has(Sign::Ncu)) => {
                    Some((Sign::NewerThanDriver, "newer than"))
                }
                _ if cuda >= driver || !is_cupti && known > EARLIER => Some((Sign::UpToDate, "as new as")),
                _ => None,
            };
            let (major, minor) = driver;
            found.extend(
                compared
                    .map(|(sign, how)| (sign, format!("{name} is {how} the driver (CUDA {major}.{minor})"))),
            );
        }
        found
    }
}
