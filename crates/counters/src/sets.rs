//! The catalogue of metrics: sections, and the sets that hold them. Names are CUPTI's.

/// Each set holds the ones before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Set {
    Basic,
    Detailed,
    Full,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Section {
    pub id: &'static str,
    /// What scripts written for other profilers call it, with spaces between.
    pub aliases: &'static str,
    pub title: &'static str,
    pub set: Set,
    pub metrics: &'static [Metric],
}

#[derive(Debug, PartialEq, Eq)]
pub struct Metric {
    /// Its names on different chips, with `|` between. The first that a chip has is used.
    pub names: &'static str,
    /// Empty if it only goes into other figures.
    pub label: &'static str,
}

/// A value that is worked out, and is no counter itself.
pub struct Computed {
    pub name: &'static str,
    pub section: &'static str,
    pub unit: &'static str,
    pub label: &'static str,
}

macro_rules! names {
    ($($constant:ident = $name:expr;)*) => { $(pub const $constant: &str = $name;)* };
}
macro_rules! of_peak {
    ($name:literal) => {
        concat!($name, ".avg.pct_of_peak_sustained_elapsed")
    };
}
macro_rules! stall {
    ($reason:literal, $label:literal) => {
        Metric {
            names: concat!("smsp__average_warps_issue_stalled_", $reason, "_per_issue_active.ratio"),
            label: $label,
        }
    };
}
/// The inputs of a roofline: each count of arithmetic, and the peaks. A tensor type has its names on
/// different chips, and then those of the units that could give its dense peak, fastest first. The
/// type's own peak counts sparse work at twice the rate, so it serves only where a chip has no other.
macro_rules! arithmetic {
    ($($scalar:literal)*; $($peak:literal)*; $($first:literal $(| $other:literal)* => [$($dense:literal),*]),*) => {
        &[
            Metric { names: "dram__bytes.sum.peak_sustained_elapsed.per_second", label: "Peak DRAM Bandwidth" },
            Metric { names: DRAM_BYTES, label: "" },
            $(Metric { names: concat!("sm__sass_thread_inst_executed_op_", $scalar, "_pred_on.sum"), label: "" },)*
            $(Metric {
                names: concat!("sm__sass_thread_inst_executed_op_", $peak, "_pred_on.sum.peak_sustained_elapsed.per_second"),
                label: "",
            },)*
            $(Metric {
                names: concat!("sm__ops_path_tensor_src_", $first, ".sum" $(, "|sm__ops_path_tensor_src_", $other, ".sum")*),
                label: "",
            },
            Metric {
                names: concat!(
                    $("sm__ops_path_tensor_", $dense, "_sparsity_off.sum.peak_sustained_elapsed.per_second|",)*
                    "sm__ops_path_tensor_src_", $first, ".sum.peak_sustained_elapsed.per_second"
                    $(, "|sm__ops_path_tensor_src_", $other, ".sum.peak_sustained_elapsed.per_second")*
                ),
                label: "",
            },)*
        ]
    };
}

// The metrics that verdicts and derived figures read.
names! {
    DURATION = "gpu__time_duration.sum";
    CYCLES = "sm__cycles_elapsed.avg";
    COMPUTE = of_peak!("sm__throughput");
    MEMORY = of_peak!("gpu__compute_memory_throughput");
    DRAM = of_peak!("gpu__dram_throughput");
    L2 = of_peak!("lts__throughput");
    L1 = of_peak!("l1tex__throughput");
    DRAM_BYTES = "dram__bytes.sum";
    OCCUPANCY = "sm__warps_active.avg.pct_of_peak_sustained_active";
    L1_HITS = "l1tex__t_sector_hit_rate.pct";
    L2_HITS = "lts__t_sector_hit_rate.pct";
    TENSOR = of_peak!("sm__pipe_tensor_cycles_active");
    LOAD_USE = "smsp__sass_average_data_bytes_per_sector_mem_global_op_ld.pct";
    STORE_USE = "smsp__sass_average_data_bytes_per_sector_mem_global_op_st.pct";
    LOAD_SECTORS = "l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum";
    STORE_SECTORS = "l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum";
    LOAD_REQUESTS = "l1tex__t_requests_pipe_lsu_mem_global_op_ld.sum";
    STORE_REQUESTS = "l1tex__t_requests_pipe_lsu_mem_global_op_st.sum";
    LOAD_CONFLICTS = "l1tex__data_bank_conflicts_pipe_lsu_mem_shared_op_ld.sum";
    STORE_CONFLICTS = "l1tex__data_bank_conflicts_pipe_lsu_mem_shared_op_st.sum";
    LOAD_WAVEFRONTS = "l1tex__data_pipe_lsu_wavefronts_mem_shared_op_ld.sum";
    STORE_WAVEFRONTS = "l1tex__data_pipe_lsu_wavefronts_mem_shared_op_st.sum";
    CYCLES_PER_ISSUE = "smsp__average_warp_latency_per_inst_issued.ratio";
}

const fn metric(names: &'static str, label: &'static str) -> Metric {
    Metric { names, label }
}

pub const SECTIONS: &[Section] = &[
    Section {
        id: "throughput",
        aliases: "SpeedOfLight",
        title: "Throughput",
        set: Set::Basic,
        metrics: &[
            metric(DURATION, "Duration"),
            metric(CYCLES, "Elapsed Cycles"),
            metric("sm__cycles_elapsed.avg.per_second", "SM Frequency"),
            metric(COMPUTE, "Compute (SM) Throughput"),
            metric(MEMORY, "Memory Throughput"),
            metric(DRAM, "DRAM Throughput"),
            metric(L2, "L2 Cache Throughput"),
            metric(L1, "L1/TEX Cache Throughput"),
            metric(DRAM_BYTES, "DRAM Bytes"),
        ],
    },
    Section {
        id: "launch",
        aliases: "LaunchStats",
        title: "Launch Statistics",
        set: Set::Basic,
        metrics: &[],
    },
    Section {
        id: "occupancy",
        aliases: "",
        title: "Occupancy",
        set: Set::Basic,
        metrics: &[metric(OCCUPANCY, "Achieved Occupancy")],
    },
    Section {
        id: "memory",
        aliases: "MemoryWorkloadAnalysis MemoryWorkloadAnalysis_Chart",
        title: "Memory",
        set: Set::Detailed,
        metrics: &[
            metric("dram__bytes_read.sum|dram__bytes_op_read.sum", "DRAM Bytes Read"),
            metric("dram__bytes_write.sum|dram__bytes_op_write.sum", "DRAM Bytes Written"),
            metric("lts__t_bytes.sum", "L2 Bytes"),
            metric("l1tex__t_bytes.sum", "L1/TEX Bytes"),
            metric(L2_HITS, "L2 Hit Rate"),
            metric(L1_HITS, "L1/TEX Hit Rate"),
            metric("l1tex__t_sectors_pipe_lsu_mem_local_op_ld.sum", "Local Memory Sectors Loaded"),
            metric("l1tex__t_sectors_pipe_lsu_mem_local_op_st.sum", "Local Memory Sectors Stored"),
        ],
    },
    Section {
        id: "access",
        aliases: "MemoryWorkloadAnalysis_Tables SourceCounters",
        title: "Access Patterns",
        set: Set::Detailed,
        metrics: &[
            metric(LOAD_USE, "Global Load Bytes Used"),
            metric(LOAD_REQUESTS, "Global Load Requests"),
            metric(LOAD_SECTORS, "Global Load Sectors"),
            metric(STORE_USE, "Global Store Bytes Used"),
            metric(STORE_REQUESTS, "Global Store Requests"),
            metric(STORE_SECTORS, "Global Store Sectors"),
            metric(LOAD_WAVEFRONTS, "Shared Load Wavefronts"),
            metric(LOAD_CONFLICTS, "Shared Load Bank Conflicts"),
            metric(STORE_WAVEFRONTS, "Shared Store Wavefronts"),
            metric(STORE_CONFLICTS, "Shared Store Bank Conflicts"),
            metric(CYCLES, ""),
        ],
    },
    Section {
        id: "compute",
        aliases: "ComputeWorkloadAnalysis",
        title: "Compute",
        set: Set::Detailed,
        metrics: &[
            metric(TENSOR, "Tensor Core Use"),
            metric(of_peak!("sm__pipe_fma_cycles_active"), "FMA Pipe Use"),
            metric(of_peak!("sm__pipe_alu_cycles_active"), "ALU Pipe Use"),
            metric(of_peak!("sm__pipe_fp64_cycles_active"), "FP64 Pipe Use"),
            metric("sm__inst_executed.avg.per_cycle_active", "Executed Ipc Active"),
        ],
    },
    Section {
        id: "roofline",
        aliases: "SpeedOfLight_RooflineChart SpeedOfLight_HierarchicalSingleRooflineChart \
                  SpeedOfLight_HierarchicalDoubleRooflineChart SpeedOfLight_HierarchicalHalfRooflineChart \
                  SpeedOfLight_HierarchicalTensorRooflineChart",
        title: "Roofline",
        set: Set::Detailed,
        metrics: arithmetic!(
            "fadd" "fmul" "ffma" "fadd2" "fmul2" "ffma2" "dadd" "dmul" "dfma" "hadd" "hmul" "hfma";
            "ffma" "dfma" "hfma";
            "fp16_dst_fp32" | "fp16_bf16_tf32_dst_fp32" | "fp16" =>
                ["op_hgmma_src_fp16", "op_utchmma_src_fp16_dst_fp32", "op_hmma_src_fp16_dst_fp32", "src_fp16_dst_fp32"],
            "fp16_dst_fp16" => ["op_utchmma_src_fp16_dst_fp16", "op_hmma_src_fp16_dst_fp16", "src_fp16_dst_fp16"],
            "bf16_dst_fp32" =>
                ["op_hgmma_src_bf16_dst_fp32", "op_utchmma_src_bf16_dst_fp32", "op_hmma_src_bf16_dst_fp32", "src_bf16_dst_fp32"],
            "tf32_dst_fp32" =>
                ["op_hgmma_src_tf32_dst_fp32", "op_utchmma_src_tf32_dst_fp32", "op_hmma_src_tf32_dst_fp32", "src_tf32_dst_fp32"],
            "fp64" => [],
            "int8" => ["op_igmma_src_int8", "op_utcimma_src_int8", "op_imma_src_int8", "src_int8"],
            "fp8_dst_fp32" | "fp4_fp6_fp8_dst_fp32" | "fp8" =>
                ["op_utcqmma_src_fp4_fp6_fp8_dst_fp32", "src_fp8_dst_fp32", "src_fp8"],
            "fp8_dst_fp16" | "fp4_fp6_fp8_dst_fp16" => ["op_utcqmma_src_fp4_fp6_fp8_dst_fp16", "src_fp8_dst_fp16"],
            "fp4_dst_fp32" => ["op_utcomma_src_fp4_dst_fp32", "src_fp4_dst_fp32"],
            "fp4_fp6_dst_fp32" => ["src_fp4_fp6_dst_fp32"],
            "fp4_fp6_dst_fp16" => ["src_fp4_fp6_dst_fp16"]
        ),
    },
    Section {
        id: "stalls",
        aliases: "WarpStateStats",
        title: "Warp Stalls",
        set: Set::Full,
        metrics: &[
            metric(CYCLES_PER_ISSUE, "Warp Cycles Per Issued Instruction"),
            stall!("long_scoreboard", "Waiting for global or local memory"),
            stall!("short_scoreboard", "Waiting for shared memory or a special function"),
            stall!("wait", "Waiting for the previous instruction"),
            stall!("barrier", "Waiting at a barrier"),
            stall!("membar", "Waiting at a memory fence"),
            stall!("gmma", "Waiting for a warpgroup's matrix product"),
            stall!("math_pipe_throttle", "Waiting for a busy math pipe"),
            stall!("lg_throttle", "Waiting for room in the global memory queue"),
            stall!("mio_throttle", "Waiting for room in the shared memory queue"),
            stall!("tex_throttle", "Waiting for room in the texture queue"),
            stall!("branch_resolving", "Waiting for a branch's target"),
            stall!("no_instruction", "Waiting for an instruction to be fetched"),
            stall!("imc_miss", "Waiting for a constant"),
            stall!("dispatch_stall", "Waiting for the dispatcher"),
            stall!("drain", "Waiting for stores to finish at exit"),
            stall!("sleeping", "Sleeping"),
            stall!("misc", "Stalled for another reason"),
            stall!("not_selected", "Ready, but another warp was chosen"),
            stall!("selected", "Issuing"),
        ],
    },
    Section {
        id: "scheduler",
        aliases: "SchedulerStats InstructionStats",
        title: "Scheduler",
        set: Set::Full,
        metrics: &[
            metric("smsp__issue_active.avg.pct_of_peak_sustained_active", "Issue Slots Busy"),
            metric("smsp__warps_active.avg.per_cycle_active", "Active Warps Per Scheduler"),
            metric("smsp__warps_eligible.avg.per_cycle_active", "Eligible Warps Per Scheduler"),
            metric("smsp__inst_executed.sum", "Executed Instructions"),
            metric("smsp__thread_inst_executed_per_inst_executed.ratio", "Avg. Active Threads Per Warp"),
            metric("smsp__sass_average_branch_targets_threads_uniform.pct", "Branch Efficiency"),
        ],
    },
];

macro_rules! computed {
    ($prefix:literal; $($section:literal: $($name:literal $unit:literal $label:literal),*;)*) => {
        &[$($(Computed { name: concat!($prefix, $name), section: $section, unit: $unit, label: $label },)*)*]
    };
}

/// From a launch's shape.
pub const COMPUTED: &[Computed] = computed! {
    "launch__";
    "launch":
        "grid_size" "" "Grid Size", "block_size" "" "Block Size", "thread_count" "thread" "Threads",
        "registers_per_thread" "register/thread" "Registers Per Thread",
        "shared_mem_per_block_static" "byte/block" "Static Shared Memory Per Block",
        "shared_mem_per_block_dynamic" "byte/block" "Dynamic Shared Memory Per Block",
        "local_mem_per_thread" "byte/thread" "Local Memory Per Thread",
        "sm_count" "SM" "# SMs", "waves_per_multiprocessor" "" "Waves Per SM",
        "grid_dim_x" "" "", "grid_dim_y" "" "", "grid_dim_z" "" "",
        "block_dim_x" "" "", "block_dim_y" "" "", "block_dim_z" "" "";
    "occupancy":
        "theoretical_occupancy" "percent" "Theoretical Occupancy",
        "occupancy_limit_warps" "block" "Block Limit Warps",
        "occupancy_limit_registers" "block" "Block Limit Registers",
        "occupancy_limit_shared_mem" "block" "Block Limit Shared Mem",
        "occupancy_limit_blocks" "block" "Block Limit SM";
};

/// From the counters of their section.
pub const DERIVED: &[Computed] = computed! {
    "derived__";
    "throughput": "dram_bandwidth" "byte/second" "DRAM Bandwidth";
    "access":
        "sectors_per_global_load" "sector" "Sectors Per Global Load",
        "sectors_per_global_store" "sector" "Sectors Per Global Store";
    "roofline":
        "flops" "FLOP" "Operations", "flops_per_second" "FLOP/second" "Operations Per Second",
        "flops_of_peak" "percent" "Arithmetic Throughput", "arithmetic_intensity" "FLOP/byte" "Arithmetic Intensity";
};

impl Section {
    /// Whether a part of it would mislead, because its metrics are added up or ranked.
    pub fn is_indivisible(&self) -> bool {
        ["roofline", "stalls"].contains(&self.id)
    }
}

impl Set {
    pub const ALL: [Self; 3] = [Self::Basic, Self::Detailed, Self::Full];

    pub fn name(self) -> &'static str {
        ["basic", "detailed", "full"][self as usize]
    }

    /// Scripts also say `default` and `roofline`.
    pub fn named(word: &str) -> Option<Self> {
        let known = Self::ALL.map(|set| (set.name(), set)).into_iter();
        let mut known = known.chain([("default", Self::Basic), ("roofline", Self::Detailed)]);
        known.find(|(name, _)| name.eq_ignore_ascii_case(word)).map(|(_, set)| set)
    }

    pub fn sections(self) -> impl Iterator<Item = &'static Section> {
        SECTIONS.iter().filter(move |section| section.set <= self)
    }
}

/// By its id or an alias.
pub fn section(word: &str) -> Option<&'static Section> {
    let names = |section: &Section| section.aliases.split_whitespace().chain([section.id]);
    SECTIONS.iter().find(|section| names(section).any(|name| name.eq_ignore_ascii_case(word)))
}

/// `None` for a metric that no section shows.
pub fn label_of(name: &str) -> Option<&'static str> {
    let mut shown =
        SECTIONS.iter().flat_map(|section| section.metrics).filter(|metric| !metric.label.is_empty());
    shown.find(|metric| metric.names.split('|').any(|known| known == name)).map(|metric| metric.label)
}

/// A value of either kind that is worked out.
pub fn computed(name: &str) -> Option<&'static Computed> {
    COMPUTED.iter().chain(DERIVED).find(|computed| computed.name == name)
}

/// The section that must be collected for a derived value.
pub fn source_of(name: &str) -> Option<&'static Section> {
    section(DERIVED.iter().find(|derived| derived.name == name)?.section)
}

/// Every name that the catalogue holds, for any chip.
pub fn known_names() -> impl Iterator<Item = &'static str> {
    let metrics = SECTIONS.iter().flat_map(|section| section.metrics);
    metrics
        .flat_map(|metric| metric.names.split('|'))
        .chain(COMPUTED.iter().chain(DERIVED).map(|computed| computed.name))
}
