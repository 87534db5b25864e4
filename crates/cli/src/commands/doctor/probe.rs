//! The child's side: every call into the driver, NVML or CUPTI that `doctor` needs. A probe reports
//! all that it knows before each risky step, so a crash or a hang loses only that step.

use std::env;
use std::ffi::CStr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::Result;
use warplight_cupti::driver::Driver;
use warplight_cupti::{Capability, Cupti};
use warplight_host::machine::{Cuda, CuptiCopy, Gpu, GpuTest, Module, Test};
use warplight_host::probe::answer;

use crate::demo::nvtx::Nvtx;
use crate::demo::{self};

/// The NVTX range around one GPU's launches and the wait for them.
const TEST_RANGE: &CStr = c"test kernels";
const TEST_CELLS: usize = 256;
/// One sweep of the demo.
const TEST_KERNELS: u64 = 2;

#[derive(clap::Subcommand)]
pub enum Probe {
    Module,
    Nvml,
    Cuda,
    /// The capabilities are pairs of numbers, major and then minor.
    Cupti {
        path: PathBuf,
        capabilities: Vec<u32>,
    },
    /// On every GPU, unless one is named.
    Kernel {
        gpu: Option<i32>,
    },
}

impl Probe {
    pub fn run(&self) -> Result<ExitCode> {
        warplight_host::probe::begin();
        match self {
            Self::Module => answer(&Module::gather()),
            Self::Nvml => probe(warplight_host::nvml::read_modes, |found| &mut found.error),
            Self::Cuda => probe(cuda, |found| &mut found.error),
            Self::Cupti { path, capabilities } => {
                probe(|found| cupti(found, Cupti::open(path)?, capabilities), |found| &mut found.error)
            }
            Self::Kernel { gpu } => probe(|found| kernels(found, *gpu), |found| &mut found.error),
        }
        Ok(ExitCode::SUCCESS)
    }
}

type Outcome = Result<(), String>;

fn probe<T: Default + serde::Serialize>(
    work: impl FnOnce(&mut T) -> Outcome,
    error: fn(&mut T) -> &mut Option<String>,
) {
    let mut found = T::default();
    *error(&mut found) = work(&mut found).err();
    answer(&found);
}

fn timed_init(driver: Driver, seconds: &mut Option<f64>) -> Outcome {
    let began = Instant::now();
    let outcome = driver.init();
    *seconds = Some(began.elapsed().as_millis() as f64 / 1000.0);
    outcome
}

fn cuda(found: &mut Cuda) -> Outcome {
    found.visible_devices = env::var("CUDA_VISIBLE_DEVICES").ok();
    answer(found);
    let driver = Driver::open()?;
    found.library = Some(driver.path().unwrap_or_default().display().to_string());
    found.version = driver.version().ok();
    answer(found);
    timed_init(driver, &mut found.init_seconds)?;
    answer(found);
    let saved =
        |gpu: warplight_cupti::Gpu| Gpu { name: gpu.name, capability: [gpu.capability.0, gpu.capability.1] };
    found.gpus = driver.gpus()?.into_iter().map(saved).collect();
    Ok(())
}

fn cupti(found: &mut CuptiCopy, cupti: Cupti, capabilities: &[u32]) -> Outcome {
    (found.path, found.version) = (cupti.path.display().to_string(), Some(cupti.version.0));
    found.range_profiler = Some(cupti.has_range_profiler());
    answer(found);
    for &[major, minor] in capabilities.as_chunks().0 {
        match cupti.knows(Capability(major, minor)) {
            Some(true) => found.knows.push([major, minor]),
            Some(false) => found.does_not_know.push([major, minor]),
            None => {}
        }
    }
    Ok(())
}

/// It fails only if no GPU ran them.
fn kernels(found: &mut Test, only: Option<i32>) -> Outcome {
    let (driver, nvtx) = (Driver::open()?, Nvtx::attach());
    timed_init(driver, &mut found.init_seconds)?;
    answer(found);
    let ordinals = match only {
        Some(ordinal) => ordinal..ordinal + 1,
        None => 0..driver.count()?,
    };
    for ordinal in ordinals {
        let started = demo::gpu::Gpu::start(ordinal, TEST_CELLS);
        let outcome = nvtx.range(TEST_RANGE, || started?.diffuse(&mut [1.0; TEST_CELLS], 1));
        // Its context takes memory that somebody else may need.
        let _ = driver.release_gpu(ordinal);
        let launched = if outcome.is_ok() { TEST_KERNELS } else { 0 };
        found.launched += launched;
        found.gpus.push(GpuTest { launched, error: outcome.err(), ..GpuTest::default() });
        answer(found);
    }
    match found.gpus.first().and_then(|gpu| gpu.error.clone()) {
        Some(error) if found.launched == 0 => Err(error),
        _ => Ok(()),
    }
}
