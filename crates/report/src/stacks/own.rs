//! Which code is the user's own: all that is not the standard library, an installed package or generated.

/// What follows one of these in a path is a package's own name.
const PACKAGE_FOLDERS: [&str; 2] = ["site-packages/", "dist-packages/"];
const GENERATED_PYTHON: [&str; 4] =
    ["/torchinductor_", "/torch_compile_cache/", "/.triton/", "/inductor_cache/"];

/// PyTorch's traces have their paths without the folders of `sys.path`. There only its name tells a package or a
/// module of the standard library from the user's own.
const KNOWN_PACKAGES: &str = "\
    accelerate apex bitsandbytes cuda cupy cv2 datasets deepspeed diffusers einops flash_attn flashinfer functorch \
    huggingface_hub IPython ipykernel jax lightning lightning_fabric lightning_utilities megatron nemo numba numpy nvtx \
    pandas peft PIL pytorch_lightning ray safetensors scipy sglang sklearn sympy tensorboard timm tokenizers torch \
    torchao torchaudio torchmetrics torchrec torchvision tornado tqdm traitlets transformer_engine transformers triton \
    trl typing_extensions uvloop vllm wandb xformers zmq \
    _collections_abc _weakrefset abc ast asyncio codecs collections concurrent contextlib copy copyreg ctypes \
    dataclasses enum functools genericpath gzip http importlib inspect json linecache logging multiprocessing os \
    pathlib pickle posixpath queue random re runpy selectors shutil signal socket socketserver ssl subprocess \
    tempfile threading traceback types typing unittest uuid warnings weakref";

const SYSTEM_FOLDERS: [&str; 9] = [
    "/usr/lib",
    "/usr/bin/",
    "/usr/sbin/",
    "/usr/local/cuda",
    "/usr/local/nvidia/",
    "/lib",
    "/bin/",
    "/sbin/",
    "/nix/",
];
/// How the names of runtimes and of NVIDIA's libraries begin, wherever they are installed.
const RUNTIMES: &str = "\
    ld- libc. libc10 libcublas libcuda libcudnn libcufft libcupti libcurand libcusolver libcusparse libffi libgcc_s \
    libgomp libiomp libmkl libmpi libnccl libnv libomp libopenblas libpthread libpython libstdc++ libtorch libwarplight \
    python warplight";
/// Parts of the paths of headers and of other people's sources.
const FOREIGN_SOURCES: [&str; 14] = [
    "/usr/include/",
    "/usr/local/cuda",
    "/usr/lib/",
    "/usr/src/",
    "/usr/local/src/conda/",
    "/include/c++/",
    "/include/crt/",
    "/cuda_runtime",
    "/targets/",
    "/conda-bld/",
    "/feedstock_root/",
    "/rustc/",
    "/.cargo/registry/",
    "tmpxft_",
];
const FOREIGN_FUNCTIONS: [&str; 7] =
    ["_start", "__", "std::", "thrust::", "cub::", "libcudart_static", "cudart::"];

/// A path from its package's name on, if it is in a folder of installed packages.
pub fn inside_package(path: &str) -> Option<&str> {
    PACKAGE_FOLDERS.iter().find_map(|folder| Some(path.rsplit_once(folder)?.1))
}

fn is_among(packages: &[String], inside: &str) -> bool {
    let name = package_of(inside);
    packages.iter().any(|package| package.trim().replace('-', "_").eq_ignore_ascii_case(name))
}

fn package_of(inside: &str) -> &str {
    inside.split(['/', '.']).next().unwrap_or_default()
}

/// `is_outermost` says that none of the frames around it is the user's.
pub fn is_own_python(file: &str, is_outermost: bool, packages: &[String]) -> bool {
    if let Some(inside) = inside_package(file) {
        return is_among(packages, inside);
    }
    if file.starts_with('<') {
        // Libraries compile strings too, but only `python -c` runs one first.
        return file.starts_with("<stdin")
            || file.starts_with("<ipython-input")
            || file == "<string>" && is_outermost;
    }
    let is_known = !file.starts_with('/') && KNOWN_PACKAGES.split(' ').any(|known| known == package_of(file));
    if is_known {
        return is_among(packages, file);
    }
    !file.is_empty()
        && !is_in_standard_library(file)
        && !GENERATED_PYTHON.iter().any(|part| file.contains(part))
}

fn is_in_standard_library(path: &str) -> bool {
    path.contains("/lib/python3") || path.contains("/lib64/python3")
}

/// Whether a program or library may be one that the user built.
pub fn is_own_binary(path: &str, packages: &[String]) -> bool {
    if let Some(inside) = inside_package(path) {
        return is_among(packages, inside);
    }
    let name = path.rsplit('/').next().unwrap_or(path);
    !is_in_standard_library(path)
        && !SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder))
        && !RUNTIMES.split(' ').any(|runtime| name.starts_with(runtime))
}

/// Whether a function of one of the user's binaries is theirs too. Headers and static libraries put others there.
pub fn is_own_function(function: &str, file: &str) -> bool {
    let is_cuda_call = function.strip_prefix("cuda").is_some_and(|verb| verb.starts_with(char::is_uppercase));
    let is_foreign = FOREIGN_FUNCTIONS.iter().any(|start| function.starts_with(start))
        || FOREIGN_SOURCES.iter().any(|part| file.contains(part))
        || inside_package(file).is_some_and(|inside| inside.contains("/include/"));
    !function.is_empty() && !is_cuda_call && !is_foreign
}

/// Whether nvcc generated this function. Its caller is generated too, and has the kernel's name and line.
pub fn is_launch_stub(function: &str) -> bool {
    function.contains("__device_stub__Z") || function.contains("__wrapper__device_stub_")
}
