//! Theoretical occupancy: how many of a launch's warps fit on one SM at a time, and what stops more.
//!
//! It assumes that the driver may give all of an SM's shared memory to blocks, as it does by default.
//! Clusters, and kernels with several named barriers, can fit fewer.

use warplight_report::Device;

const WARP: u64 = 32;
/// A warp's registers come in units of this many.
const REGISTER_UNIT: u64 = 256;

/// What a launch asks of the GPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Shape {
    pub blocks: u64,
    pub threads_per_block: u64,
    pub registers_per_thread: u32,
    /// Static and dynamic together.
    pub shared_bytes_per_block: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Limiter {
    /// The SM's warp slots: they are full, or too few are left for another block.
    Warps,
    Registers,
    SharedMemory,
    /// The SM's block slots, which tiny blocks use up first.
    Blocks,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Occupancy {
    pub blocks_per_sm: u32,
    pub warps_per_sm: u32,
    /// Of the SM's warp slots, from 0 to 100.
    pub percent: f64,
    /// The first, in the enum's order, of those that allow the fewest blocks.
    pub limiter: Limiter,
    /// The grid, in multiples of the blocks that the whole GPU holds at once.
    pub waves: f64,
    /// The blocks that each limiter would allow, in the enum's order. `u32::MAX` is no limit.
    pub limits: [u32; 4],
}

impl Shape {
    pub fn new(grid: [u32; 3], block: [u32; 3], registers: u32, shared_bytes: [u32; 2]) -> Self {
        let product = |sides: [u32; 3]| sides.into_iter().map(u64::from).fold(1, u64::saturating_mul);
        Self {
            blocks: product(grid),
            threads_per_block: product(block),
            registers_per_thread: registers,
            shared_bytes_per_block: shared_bytes.into_iter().map(u64::from).sum(),
        }
    }
}

impl Limiter {
    pub const ALL: [Self; 4] = [Self::Warps, Self::Registers, Self::SharedMemory, Self::Blocks];

    /// As in "limited by registers".
    pub fn label(self) -> &'static str {
        ["block size", "registers", "shared memory", "blocks per SM"][self as usize]
    }
}

/// `None` if the device's limits or the block are unknown, or if no such block could run on it.
pub fn theoretical(device: &Device, shape: &Shape) -> Option<Occupancy> {
    let known = [device.compute_capability[0], device.sms, device.warps_per_sm, device.registers_per_sm];
    if known.contains(&0) || device.shared_bytes_per_sm == 0 || !(1..=1024).contains(&shape.threads_per_block)
    {
        return None;
    }
    let warps = shape.threads_per_block.div_ceil(WARP);
    let limits = [
        u64::from(device.warps_per_sm) / warps,
        by_registers(device, warps, shape.registers_per_thread.into()),
        by_shared_memory(device, shape.shared_bytes_per_block),
        block_slots(device).into(),
    ]
    .map(|limit| limit.try_into().unwrap_or(u32::MAX));
    let limiter = Limiter::ALL.into_iter().min_by_key(|&limiter| limits[limiter as usize])?;
    let blocks_per_sm = Some(limits[limiter as usize]).filter(|&blocks| blocks > 0)?;
    let warps_per_sm = blocks_per_sm * warps as u32;
    Some(Occupancy {
        blocks_per_sm,
        warps_per_sm,
        percent: 100.0 * f64::from(warps_per_sm) / f64::from(device.warps_per_sm),
        limiter,
        waves: shape.blocks as f64 / (f64::from(blocks_per_sm) * f64::from(device.sms)),
        limits,
    })
}

/// Each of an SM's schedulers has its own share of the registers, and a warp lives in one share.
fn by_registers(device: &Device, warps: u64, registers: u64) -> u64 {
    let schedulers = if device.compute_capability == [6, 0] { 2 } else { 4 };
    let each_warp = (registers * WARP).next_multiple_of(REGISTER_UNIT);
    let share = u64::from(device.registers_per_sm) / schedulers;
    // A launch is checked as if its warps were spread evenly over four.
    if each_warp * warps.next_multiple_of(4) > device.registers_per_sm.into() {
        return 0;
    }
    share.checked_div(each_warp).map_or(u64::MAX, |fitting| fitting * schedulers / warps)
}

/// From Ampere on, the driver keeps 1 KiB of each block's shared memory for itself.
fn by_shared_memory(device: &Device, bytes: u64) -> u64 {
    let (reserved, unit) = if device.compute_capability[0] >= 8 { (1024, 128) } else { (0, 256) };
    let each_block = (bytes.min(u32::MAX.into()) + reserved).next_multiple_of(unit);
    u64::from(device.shared_bytes_per_sm).checked_div(each_block).unwrap_or(u64::MAX)
}

/// PyTorch's traces leave this limit out of their device tables.
fn block_slots(device: &Device) -> u32 {
    match (device.blocks_per_sm, device.compute_capability) {
        (0, [0..=3, _] | [7, 5] | [8, 1..=8] | [10, 7]) => 16,
        (0, [8, 9] | [10, 1] | [11, 0] | [12, _]) => 24,
        (0, _) => 32,
        (known, _) => known,
    }
}
