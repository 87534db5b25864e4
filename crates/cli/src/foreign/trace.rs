//! The words that scripts give to `--trace`.

use warplight_launch::plan::Lane;

const OURS: [&str; 4] = ["cuda", "cuda-sw", "nvtx", "none"];
/// These are not traced themselves, but their CUDA work is.
const CUDA_LIBRARIES: [&str; 10] = [
    "cublas",
    "cublas-verbose",
    "cudnn",
    "cusparse",
    "cusparse-verbose",
    "cusolver",
    "cusolver-verbose",
    "openacc",
    "cuda-hw",
    "nccl",
];
const OTHERS: [&str; 11] =
    ["osrt", "mpi", "ucx", "oshmem", "openmp", "python-gil", "opengl", "vulkan", "nvvideo", "syscall", "gds"];

pub fn accepted() -> Vec<&'static str> {
    [&OURS[..], &CUDA_LIBRARIES, &OTHERS].concat()
}

fn is_among(list: &[&str], word: &str) -> bool {
    list.iter().any(|known| word.eq_ignore_ascii_case(known))
}

pub fn asks_for(words: &[String], lane: Lane) -> bool {
    words.iter().any(|word| match lane {
        Lane::Cuda => is_among(&["cuda", "cuda-sw"], word) || is_among(&CUDA_LIBRARIES, word),
        Lane::Nvtx => is_among(&["nvtx"], word),
    })
}

/// Names what was asked for and cannot be traced.
pub fn notice(words: &[String]) -> Option<String> {
    let others: Vec<&str> = words.iter().map(String::as_str).filter(|word| !is_among(&OURS, word)).collect();
    if others.is_empty() {
        return None;
    }
    Some(format!(
        "not tracing {}: warplight records CUDA and NVTX, whichever library calls them",
        others.join(", ")
    ))
}
