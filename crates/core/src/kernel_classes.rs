//! What kind of work a kernel does, told from its name.

/// In lower case. One of these starts a word of the kernel's whole name, which may be a namespace, or
/// a parameter's type such as `ncclDevComm`.
const MARKS: [&str; 12] = [
    "nccl",
    "nvshmem",
    "msccl",
    // DeepEP. The last is its namespace in a name that could not be demangled.
    "deep_ep",
    "dpsk::ep::",
    "dpsk2ep",
    // Transformer Engine.
    "userbuffers_",
    "kuserbuffers_",
    // The all-reduces of vLLM, SGLang and PyTorch.
    "cross_device_reduce",
    "one_shot_all_reduce",
    "two_shot_all_reduce",
    "multimem_all_",
];

/// NCCL's other operations let a rank leave early: the root of a broadcast, or one side of a send.
const ENDING_TOGETHER: [&str; 3] = ["AllReduce", "AllGather", "ReduceScatter"];

/// Whether it moves data between GPUs. Such a kernel waits for its peers, so it is never replayed, and its
/// time is not computing. `kernel` is a demangled name.
pub fn is_communication(kernel: &str) -> bool {
    let name = kernel.to_ascii_lowercase();
    let starts_a_word = |(place, _): (usize, &str)| !name[..place].ends_with(char::is_alphabetic);
    MARKS.iter().any(|mark| name.match_indices(mark).any(starts_a_word))
}

/// Whether this is a collective of NCCL's that no rank can leave before every rank has entered.
pub fn ends_on_all_ranks_together(kernel: &str) -> bool {
    let function = crate::names::base(kernel);
    function.starts_with("nccl") && ENDING_TOGETHER.iter().any(|operation| function.contains(operation))
}

/// Parts of the names of libraries' matrix, convolution and attention kernels.
const OF_LIBRARIES: [&str; 25] = [
    "cutlass",
    "cublas",
    "cudnn",
    "nvjet",
    "xmma",
    "magma_",
    "flash",
    "fmha",
    "triton_tem",
    "marlin",
    "deep_gemm",
    "paged_attention",
    "fused_moe",
    "implicit_convolve",
    "gemv2",
    "gemvx",
    "gemvnsp",
    "gemmk1",
    "gemmsn",
    "maxwell_",
    "pascal_",
    "volta_",
    "turing_",
    "ampere_",
    "hopper_",
];

/// Parts of the names of anybody's such kernels.
const TILED: [&str; 5] = ["gemm", "gemv", "attention", "attn", "matmul"];

fn has_part(kernel: &str, parts: &[&str]) -> bool {
    let lower = kernel.to_ascii_lowercase();
    parts.iter().any(|part| lower.contains(part))
}

pub fn is_of_a_library(kernel: &str) -> bool {
    has_part(kernel, &OF_LIBRARIES)
}

pub fn is_tiled(kernel: &str) -> bool {
    has_part(kernel, &TILED) || is_of_a_library(kernel)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum KernelKind {
    Matrix,
    Attention,
    Convolution,
    Normalisation,
    Elementwise,
    Reduction,
    Communication,
    #[default]
    Other,
}

/// Parts of names, in lower case. The first that a name has gives its kind.
const KINDS: [(&str, KernelKind); 9] = [
    // Their names would pass for those of later kinds.
    ("triton_poi_ reshape_and_cache elementwise_kernel multi_tensor_apply", KernelKind::Elementwise),
    (
        "pool convert_ routing finalizekernel embedding_backward embedding_codegen sort topk scan",
        KernelKind::Other,
    ),
    (
        "fmha flash_fwd flash_bwd flashattn flash_attn attention attn_ _attn sdpa flashinfer::batch",
        KernelKind::Attention,
    ),
    (
        "::bn_ batch_norm batchnorm layer_norm layernorm rms_norm rmsnorm group_norm groupnorm instance_norm rowwisemoments \
      gammabetabackward softmax",
        KernelKind::Normalisation,
    ),
    ("triton_red_ triton_per_", KernelKind::Reduction),
    ("cudnn convol conv1d conv2d conv3d conv_ fprop dgrad wgrad winograd fft2d", KernelKind::Convolution),
    (
        "gemm gemv matmul nvjet bmm_ triton_tem triton_mm marlin splitkreduce fused_moe dot_kernel",
        KernelKind::Matrix,
    ),
    ("reduce reduction", KernelKind::Reduction),
    (
        "elementwise pointwise dropout catarraybatchedcopy act_and_mul rotary quant cupy_ axpy loop_ fill",
        KernelKind::Elementwise,
    ),
];

impl KernelKind {
    pub const ALL: [Self; 8] = [
        Self::Matrix,
        Self::Attention,
        Self::Convolution,
        Self::Normalisation,
        Self::Elementwise,
        Self::Reduction,
        Self::Communication,
        Self::Other,
    ];

    pub fn name(self) -> &'static str {
        [
            "matrix",
            "attention",
            "convolution",
            "normalisation",
            "elementwise",
            "reduction",
            "communication",
            "other",
        ][self as usize]
    }

    /// The function's own name says more than its template arguments, so it is tried first.
    pub fn of(kernel: &str) -> Self {
        if is_communication(kernel) {
            return Self::Communication;
        }
        let lower = kernel.to_ascii_lowercase().replace("(anonymous namespace)::", "");
        let function = lower.split(['<', '(']).next().unwrap_or_default();
        first_match(function, &KINDS).or_else(|| first_match(&lower, &KINDS)).unwrap_or_default()
    }

    /// Whether such a kernel does little but read and write memory.
    pub fn is_memory_bound(self) -> bool {
        matches!(self, Self::Normalisation | Self::Elementwise | Self::Reduction)
    }
}

fn first_match<T: Copy>(name: &str, table: &[(&str, T)]) -> Option<T> {
    table
        .iter()
        .find(|(parts, _)| parts.split_whitespace().any(|part| name.contains(part)))
        .map(|(_, value)| *value)
}

/// The arithmetic of a product. `Half` is FP16 or BF16.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Precision {
    Double,
    Single,
    Tf32,
    Half,
    Quarter,
}

/// As [`KINDS`]. Names have their inputs' type before that of their sums, so the narrowest counts.
const PRECISIONS: [(&str, Precision); 6] = [
    ("e4m3 e5m2 fp8 float8 nvjet_q", Precision::Quarter),
    ("tf32 tfloat32", Precision::Tf32),
    ("bf16 bfloat16 fp16 f16 half hgemm h884 h1688 h16816 nvjet_h nvjet_t", Precision::Half),
    ("s1688 nvjet_s", Precision::Tf32),
    ("dgemm d884 f64 double", Precision::Double),
    ("sgemm scudnn simt ffma f32f32 float", Precision::Single),
];

impl Precision {
    pub fn name(self) -> &'static str {
        ["FP64", "FP32", "TF32", "16 bits", "FP8"][self as usize]
    }

    pub fn element_bytes(self) -> u32 {
        [8, 4, 4, 2, 1][self as usize]
    }

    /// From the name of a tensor's type.
    pub fn of_type(name: &str) -> Option<Self> {
        first_match(&name.to_ascii_lowercase(), &PRECISIONS)
            .filter(|_| !name.contains("omplex") && !name.contains("Float4"))
    }
}

/// What a kernel's name says of it.
#[derive(Clone, Copy, Debug, Default)]
pub struct KernelTraits {
    pub kind: KernelKind,
    pub precision: Option<Precision>,
}

impl KernelTraits {
    pub fn of(kernel: &str) -> Self {
        // Parameters such as a scale are floats in kernels of any type.
        let lower = kernel.to_ascii_lowercase().replace("(anonymous namespace)::", "");
        let without_parameters = lower.split('(').next().unwrap_or_default();
        let precision =
            first_match(without_parameters, &PRECISIONS).or_else(|| first_match(&lower, &PRECISIONS[..3]));
        Self { kind: KernelKind::of(kernel), precision }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn communication_is_known_by_any_word_of_its_name() {
        for name in [
            "ncclDevKernel_SendRecv(ncclDevKernelArgsStorage<4096ul>)",
            "mine(ncclDevComm)",
            "_Z40ncclDevKernel_cut_short",
            "void deep_ep::intranode::dispatch<8>(int*)",
            "void dpsk::ep::internode::combine<false, 2>(int4*)",
            "void userbuffers_fp16_sum_inplace_gpu_mc_rs<8>(int, int)",
            "kuserbuffers_pushsendrecv(int*, int*)",
            "void (anonymous namespace)::multimem_all_reduce_kernel<float, 16>(float*)",
            "void vllm::cross_device_reduce_1stage<__half, 8>(vllm::RankData*)",
        ] {
            assert!(is_communication(name), "{name}");
        }
        for name in ["funcclamp", "void at::native::reduce_kernel<512, 1>(int)", "dpsk::gemm", ""] {
            assert!(!is_communication(name), "{name}");
        }
    }

    #[test]
    fn only_collectives_that_need_every_rank_end_together() {
        for name in [
            "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)",
            "ncclKernel_AllGather_RING_LL_Sum_int8_t(ncclDevComm*, unsigned long, ncclWork*)",
        ] {
            assert!(ends_on_all_ranks_together(name), "{name}");
        }
        for name in ["ncclDevKernel_SendRecv", "ncclKernel_Broadcast_RING_LL", "myAllReduce(ncclComm*)"] {
            assert!(!ends_on_all_ranks_together(name), "{name}");
        }
    }
}
