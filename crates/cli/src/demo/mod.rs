//! The workload of `warplight demo`, and of `doctor`'s tests: a small heat-diffusion solver.

pub mod gpu;
pub mod nvtx;

use std::hint::black_box;
use std::process::ExitCode;

use anyhow::{Result, anyhow};

use self::gpu::Gpu;
use self::nvtx::Nvtx;
use crate::console;

/// The hidden subcommand that is the workload.
pub const WORKLOAD: &str = "demo-workload";
const CELLS: usize = 1 << 20;
const STEPS: usize = 20;
const SWEEPS: usize = 10;

pub fn workload() -> Result<ExitCode> {
    let nvtx = Nvtx::attach();
    let mut cells: Vec<f32> =
        nvtx.range(c"make input", || (0..CELLS).map(|cell| (cell % 1000) as f32).collect());
    let gpu = nvtx.range(c"find a GPU", || Gpu::start(0, CELLS));
    let gpu = gpu
        .inspect_err(|why| {
            console::notice(format_args!(
                "the demo found no GPU ({why}), so it runs on the CPU and launches no kernels"
            ))
        })
        .ok();
    let mut scratch = cells.clone();
    for _ in 0..STEPS {
        nvtx.range(c"step", || {
            nvtx.range(c"diffuse", || match &gpu {
                Some(gpu) => gpu.diffuse(&mut cells, SWEEPS),
                None => {
                    (0..SWEEPS).for_each(|_| diffuse(&mut cells, &mut scratch));
                    Ok(())
                }
            })?;
            nvtx.range(c"measure", || black_box(cells.iter().map(|&cell| f64::from(cell)).sum::<f64>()));
            Ok(())
        })
        .map_err(|error: String| anyhow!("the demo's GPU work failed: {error}"))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// What the two kernels do: each cell moves towards its neighbours, and then all of them cool.
fn diffuse(cells: &mut [f32], scratch: &mut [f32]) {
    for (out, three) in scratch[1..].iter_mut().zip(cells.windows(3)) {
        *out = 0.5 * three[1] + 0.25 * (three[0] + three[2]);
    }
    cells.iter_mut().zip(scratch).for_each(|(cell, smoothed)| *cell = *smoothed * 0.999);
}
