//! Choosing among the copies of CUPTI, and saying why when none will do.

use warplight_core::CauseId;
use warplight_cupti::abi::error;
use warplight_cupti::search::{self, Candidate};
use warplight_cupti::{Callback, Code, Cupti, Gpu, Subscriber, Version};

/// Why a copy cannot trace this process.
pub struct Rejection {
    pub cause: CauseId,
    pub evidence: String,
}

/// Why a copy is used only if there is no better one, most serious first.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Drawbacks {
    lacks_new_gpu: bool,
    has_no_counters: bool,
    /// Only some of the machine's GPUs may be in use, and an old one is often there for the display.
    lacks_old_gpu: bool,
    can_crash: bool,
}

impl Drawbacks {
    /// A program that has CUPTI 13 loaded is built for CUDA 13, and so can use no GPU that 13 has dropped.
    fn of(cupti: &Cupti, gpus: &[Gpu], for_counters: bool, is_built_for_13: bool) -> Self {
        let unknown = || gpus.iter().filter(|gpu| cupti.knows(gpu.capability) == Some(false));
        Self {
            lacks_new_gpu: unknown().any(|gpu| !gpu.capability.is_retired()),
            has_no_counters: for_counters && !cupti.has_range_profiler(),
            lacks_old_gpu: !is_built_for_13 && unknown().any(|gpu| gpu.capability.is_retired()),
            can_crash: cupti.version == Version::FIRST_13_0,
        }
    }
}

/// Subscribes to the first copy that suits the driver and the GPUs. A copy that the user named is
/// the only one tried. `for_counters` prefers one that has the Range Profiler.
pub fn subscribe(
    named: Option<&std::path::Path>,
    driver_version: Option<u32>,
    for_counters: bool,
    callback: Callback,
) -> Result<(Cupti, Subscriber), Rejection> {
    let gpus = Gpu::listed_by_kernel();
    let candidates: Box<dyn Iterator<Item = Candidate>> = match named {
        Some(path) => Box::new(std::iter::once(Candidate::new(path.to_owned()))),
        None => Box::new(search::candidates()),
    };
    let mut rejections: Vec<Rejection> = Vec::new();
    let mut second_best: Vec<(Drawbacks, Cupti)> = Vec::new();
    let mut tried = Vec::new();
    let is_built_for_13 = search::is_loaded(13);
    let only_crashes = Drawbacks { can_crash: true, ..Drawbacks::default() };
    for candidate in candidates {
        // A program that has CUPTI 13 is built for CUDA 13, so an older release is no way round a crash.
        let has_13 = second_best.iter().any(|(drawbacks, _)| *drawbacks == only_crashes);
        if has_13 && candidate.major.is_some_and(|major| major < 13) {
            continue;
        }
        let cupti = match load(&candidate, driver_version) {
            Ok(cupti) if tried.contains(&cupti.path) => continue,
            Ok(cupti) => cupti,
            Err(_) if named.is_none() && candidate.is_bare_name() => continue,
            Err(rejection) => {
                rejections.push(rejection);
                continue;
            }
        };
        tried.push(cupti.path.clone());
        let drawbacks = Drawbacks::of(&cupti, &gpus, for_counters, is_built_for_13);
        if drawbacks != Drawbacks::default() {
            second_best.push((drawbacks, cupti));
            continue;
        }
        match cupti.subscribe(callback) {
            Ok(subscriber) => return Ok((cupti, subscriber)),
            Err(code) => rejections.push(refusal(&cupti, code, &gpus)),
        }
        // A second copy would only fight the first one's subscriber for the driver.
        if let Some(conflict) = rejections.pop_if(|last| last.cause == CauseId::CuptiSubscriberConflict) {
            return Err(conflict);
        }
    }
    second_best.sort_by_key(|(drawbacks, _)| *drawbacks);
    let mut first_refusal = None;
    for (_, cupti) in second_best {
        match cupti.subscribe(callback) {
            Ok(subscriber) => return Ok((cupti, subscriber)),
            Err(code) if cause_of(code) == CauseId::CuptiSubscriberConflict => {
                return Err(refusal(&cupti, code, &gpus));
            }
            Err(code) => first_refusal = first_refusal.or_else(|| Some(refusal(&cupti, code, &gpus))),
        }
    }
    if let Some(rejection) = first_refusal {
        return Err(rejection);
    }
    Err(rejections.into_iter().next().unwrap_or_else(|| Rejection {
        cause: CauseId::CuptiLibraryNotFound,
        evidence:
            "no libcupti is loaded in the process, in its Python or conda environment, on its library path \
                   or in a CUDA toolkit"
                .into(),
    }))
}

fn load(candidate: &Candidate, driver_version: Option<u32>) -> Result<Cupti, Rejection> {
    let check_driver = |needed: Option<u32>| match (needed, driver_version) {
        (Some(needed), Some(driver)) if needed > driver / 1000 => Err(Rejection {
            cause: CauseId::ToolDriverIncompatible,
            evidence: format!(
                "{} needs a CUDA {needed} driver, and this one is for CUDA {}.{}",
                candidate.path.display(),
                driver / 1000,
                driver % 1000 / 10
            ),
        }),
        _ => Ok(()),
    };
    // By name first: a copy that is loaded can never be unloaded.
    check_driver(candidate.major)?;
    let cupti = Cupti::open(&candidate.path)
        .map_err(|evidence| Rejection { cause: CauseId::CuptiLibraryNotFound, evidence })?;
    check_driver(Some(cupti.version.needs_driver_major()))?;
    if cupti.version < Version::OLDEST {
        let evidence = format!("{} is older than 11.8, the oldest that warplight reads", label(&cupti));
        return Err(Rejection { cause: CauseId::ToolOlderThanDriver, evidence });
    }
    Ok(cupti)
}

/// The first of `gpus` that this copy says it does not know.
pub fn unknown_gpu(cupti: &Cupti, gpus: &[Gpu]) -> Option<Rejection> {
    let gpu = gpus.iter().find(|gpu| cupti.knows(gpu.capability) == Some(false))?;
    let label = label(cupti);
    Some(if gpu.capability.is_retired() {
        Rejection {
            cause: CauseId::GpuUnsupportedByTool,
            evidence: format!("{label} has dropped this GPU ({gpu})"),
        }
    } else {
        let needed = gpu.capability.first_cupti().map(|first| format!("; it needs CUPTI {first} or later"));
        let evidence = format!("{label} is older than this GPU ({gpu}){}", needed.unwrap_or_default());
        Rejection { cause: CauseId::ToolOlderThanDriver, evidence }
    })
}

fn refusal(cupti: &Cupti, code: Code, gpus: &[Gpu]) -> Rejection {
    let evidence = format!("{} refused with {}", label(cupti), cupti.describe(code));
    if code.0 != error::INVALID_DEVICE {
        return Rejection { cause: cause_of(code), evidence };
    }
    let mut evidence = format!("{evidence}, as it does when it is older than the GPU");
    if cupti.version.needs_driver_major() >= 13 {
        evidence += ", but also on a GPU before Turing, which needs CUPTI 12; `warplight doctor` tells which";
    }
    unknown_gpu(cupti, gpus).unwrap_or(Rejection { cause: cause_of(code), evidence })
}

pub fn cause_of(code: Code) -> CauseId {
    match code.0 {
        error::MULTIPLE_SUBSCRIBERS | error::MAX_LIMIT_REACHED => CauseId::CuptiSubscriberConflict,
        error::INSUFFICIENT_PRIVILEGES if warplight_core::sandbox::is_gvisor() => {
            CauseId::SandboxBlocksIoctls
        }
        error::INSUFFICIENT_PRIVILEGES => CauseId::TegraPermissions,
        error::INVALID_DEVICE => CauseId::ToolOlderThanDriver,
        _ => CauseId::CuptiError,
    }
}

pub fn label(cupti: &Cupti) -> String {
    format!("CUPTI {} ({})", cupti.version, cupti.path.display())
}
