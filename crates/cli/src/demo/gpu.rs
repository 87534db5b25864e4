//! The demo's kernels, which the driver compiles from PTX.
#![allow(unsafe_code)]

use std::ffi::CStr;

use warplight_cupti::driver::{DevicePointer, Driver, Function};

const PTX: &str = concat!(include_str!("kernels.ptx"), "\0");
const THREADS: usize = 256;

pub struct Gpu {
    driver: Driver,
    smooth: Function,
    cool: Function,
    cells: DevicePointer,
    scratch: DevicePointer,
}

impl Gpu {
    pub fn start(ordinal: i32, cells: usize) -> Result<Self, String> {
        let driver = Driver::open()?;
        driver.init()?;
        driver.use_gpu(ordinal)?;
        let ptx = CStr::from_bytes_with_nul(PTX.as_bytes()).map_err(|error| error.to_string())?;
        let kernels = driver.load(ptx, &[c"smooth", c"cool"])?;
        Ok(Self {
            driver,
            smooth: kernels[0],
            cool: kernels[1],
            cells: driver.zeros(cells)?,
            scratch: driver.zeros(cells)?,
        })
    }

    pub fn diffuse(&self, cells: &mut [f32], sweeps: usize) -> Result<(), String> {
        self.driver.upload(self.cells, cells)?;
        let passes = [(self.smooth, self.cells, self.scratch), (self.cool, self.scratch, self.cells)];
        for (kernel, from, to) in std::iter::repeat_n(passes, sweeps).flatten() {
            let (blocks, arguments) =
                (cells.len().div_ceil(THREADS) as u32, [from.0, to.0, cells.len() as u64]);
            // SAFETY: both kernels take a source, a destination and a count, each of 64 bits.
            unsafe { self.driver.launch(kernel, blocks, THREADS as u32, &arguments) }?;
        }
        self.driver.synchronize()?;
        self.driver.download(cells, self.cells)
    }
}
