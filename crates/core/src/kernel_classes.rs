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
