//! The peaks of GPUs, from NVIDIA's data sheets. They are dense, at boost clocks, with sums in FP32.

use warplight_core::kernel_classes::Precision;
use warplight_report::Device;

/// The words that a name must have, and TFLOP/s by [`Precision`], and GB/s. The first match counts.
#[rustfmt::skip]
const GPUS: &[(&str, [f64; 5], f64)] = &[
    //                 FP64   FP32    TF32    FP16     FP8
    ("GB200",         [40.0,  80.0, 1250.0, 2500.0, 5000.0], 8000.0),
    ("B200",          [37.0,  75.0, 1125.0, 2250.0, 4500.0], 7700.0),
    ("GH200 144G",    [67.0,  67.0,  494.7,  989.4, 1978.9], 4900.0),
    ("GH200",         [67.0,  67.0,  494.7,  989.4, 1978.9], 4000.0),
    ("H200 NVL",      [60.0,  60.0,  417.5,  835.5, 1670.5], 4800.0),
    ("H200",          [67.0,  67.0,  494.7,  989.4, 1978.9], 4800.0),
    ("H100 NVL",      [60.0,  60.0,  417.5,  835.5, 1670.5], 3900.0),
    ("H100 PCIE",     [51.0,  51.0,  378.0,  756.0, 1513.0], 2000.0),
    ("H100",          [67.0,  67.0,  494.7,  989.4, 1978.9], 3350.0),
    ("A100 80GB PCIE", [19.5, 19.5,  156.0,  312.0,    0.0], 1935.0),
    ("A100 80GB",     [19.5,  19.5,  156.0,  312.0,    0.0], 2039.0),
    ("A100",          [19.5,  19.5,  156.0,  312.0,    0.0], 1555.0),
    ("A40",           [ 0.0,  37.4,   74.8,  149.7,    0.0],  696.0),
    ("A30",           [10.3,  10.3,   82.0,  165.0,    0.0],  933.0),
    ("A10G",          [ 0.0,  35.0,   35.0,   70.0,    0.0],  600.0),
    ("A10",           [ 0.0,  31.2,   62.5,  125.0,    0.0],  600.0),
    ("L40S",          [ 0.0,  91.6,  183.0,  362.0,  733.0],  864.0),
    ("L40",           [ 0.0,  90.5,   90.5,  181.0,  362.0],  864.0),
    ("L4",            [ 0.0,  30.3,   60.0,  121.0,  242.5],  300.0),
    ("T4",            [ 0.0,   8.1,    0.0,   65.0,    0.0],  320.0),
    ("V100S",         [ 8.2,  16.4,    0.0,  130.0,    0.0], 1134.0),
    ("V100 PCIE",     [ 7.0,  14.0,    0.0,  112.0,    0.0],  900.0),
    ("V100",          [ 7.8,  15.7,    0.0,  125.0,    0.0],  900.0),
    ("RTX 6000 ADA",  [ 0.0,  91.1,  182.1,  364.2,  728.5],  960.0),
    ("RTX A6000",     [ 0.0,  38.7,   77.4,  154.8,    0.0],  768.0),
    ("RTX 5090",      [ 0.0, 104.8,  104.8,  209.5,  419.0], 1792.0),
    ("RTX 5080",      [ 0.0,  56.3,   56.3,  112.6,  225.1],  960.0),
    ("RTX 4090",      [ 0.0,  82.6,   82.6,  165.2,  330.3], 1008.0),
    ("RTX 3090",      [ 0.0,  35.6,   35.6,   71.0,    0.0],  936.0),
];
/// With one of these it is a part of such a GPU, or another GPU.
const OTHER_MODELS: [&str; 5] = ["MIG", "LAPTOP", "D", "TI", "GRID"];

#[derive(Clone, Copy, Debug)]
pub struct Peaks {
    teraflops: [f64; 5],
    pub bytes_per_second: f64,
}

impl Peaks {
    pub fn of(device: &Device) -> Option<Self> {
        let name = device.name.to_ascii_uppercase();
        let mut words: Vec<&str> = name.split([' ', '-']).collect();
        if device.memory_bytes > 60_000_000_000 {
            words.push("80GB");
        }
        if OTHER_MODELS.iter().any(|word| words.contains(word)) {
            return None;
        }
        let &(_, teraflops, gigabytes) =
            GPUS.iter().find(|(model, ..)| model.split(' ').all(|it| words.contains(&it)))?;
        Some(Self { teraflops, bytes_per_second: gigabytes * 1e9 })
    }

    pub fn flops_per_second(&self, precision: Precision) -> Option<f64> {
        Some(self.teraflops[precision as usize] * 1e12).filter(|&peak| peak > 0.0)
    }
}

pub fn has_tensor_cores(device: &Device) -> bool {
    let is_recent = device.compute_capability[0] >= 7 || Peaks::of(device).is_some();
    is_recent && !device.name.contains("GTX")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gpu_is_known_by_whole_words_of_its_name() {
        let half = |name: &str| {
            Peaks::of(&Device { name: name.into(), ..Device::default() })?.flops_per_second(Precision::Half)
        };
        let names = ["NVIDIA H100 80GB HBM3", "NVIDIA H100 PCIe", "Tesla V100-DGXS-32GB", "NVIDIA A10"];
        assert_eq!(names.map(half), [989.4e12, 756e12, 125e12, 125e12].map(Some));
        let others =
            ["NVIDIA A100-SXM4-40GB MIG 1g.5gb", "NVIDIA GeForce RTX 4090 Laptop GPU", "NVIDIA RTX A1000"];
        assert_eq!(others.map(half), [None; 3]);
    }
}
