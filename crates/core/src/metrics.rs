//! The catalogue of what is sampled of a GPU. A new metric is one more entry here, and its source.

macro_rules! catalogue {
    ($($variant:ident $name:literal $unit:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Metric { $($variant),* }

        impl Metric {
            pub fn name(self) -> &'static str {
                [$($name),*][self as usize]
            }

            pub fn unit(self) -> &'static str {
                [$($unit),*][self as usize]
            }

            pub fn named(name: &str) -> Option<Self> {
                match name {
                    $($name => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }
    };
}

catalogue! {
    Power "power" "W",
    PowerLimit "power_limit" "W",
    Energy "energy" "J",
    Temperature "temperature" "C",
    SmClock "sm_clock" "MHz",
    SmClockMax "sm_clock_max" "MHz",
    MemoryClock "memory_clock" "MHz",
    PowerCap "throttle_power_cap" "%",
    Thermal "throttle_thermal" "%",
    PowerBrake "throttle_power_brake" "%",
    Hardware "throttle_hardware" "%",
    Utilization "utilization" "%",
    SmActive "sm_active" "%",
    SmOccupancy "sm_occupancy" "%",
    TensorActive "tensor_active" "%",
    DramActive "dram_active" "%",
    Allocated "memory_allocated" "MB",
    MemoryUsed "memory_used" "MB",
    HostAvailable "host_memory_available" "MB",
    PcieTx "pcie_tx" "MB/s",
    PcieRx "pcie_rx" "MB/s",
    NvlinkTx "nvlink_tx" "MB/s",
    NvlinkRx "nvlink_rx" "MB/s",
}

/// Each is 100 while it holds the clocks down, and otherwise 0.
pub const THROTTLE_REASONS: [(Metric, &str); 4] = [
    (Metric::Thermal, "heat"),
    (Metric::PowerBrake, "the power supply's brake"),
    (Metric::PowerCap, "its power limit"),
    (Metric::Hardware, "a hardware slowdown"),
];
