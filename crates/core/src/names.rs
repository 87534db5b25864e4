//! The names of kernels and API calls, as people read them.

use std::borrow::Cow;
use std::fmt;

/// A name that demangles to more than this stays mangled.
const MAX_DEMANGLED_BYTES: usize = 256 << 10;

/// How PyTorch's names for the threads of a backward pass begin.
pub const AUTOGRAD_THREAD: &str = "pt_autograd";

/// A C++ name, or `mangled` itself if it is none.
pub fn demangle(mangled: &str) -> String {
    /// Substitutions let a short name expand exponentially.
    struct Bounded(String);
    impl fmt::Write for Bounded {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            self.0.push_str(text);
            if self.0.len() > MAX_DEMANGLED_BYTES { Err(fmt::Error) } else { Ok(()) }
        }
    }
    let attempt = || {
        // Without this test, a C kernel named `f` would be the type `float`.
        let symbol = mangled.starts_with("_Z").then_some(mangled)?;
        let parsing = cpp_demangle::ParseOptions::default().recursion_limit(256);
        let symbol = cpp_demangle::Symbol::new_with_options(symbol, &parsing).ok()?;
        let mut name = Bounded(String::new());
        symbol
            .structured_demangle(&mut name, &cpp_demangle::DemangleOptions::new().recursion_limit(512))
            .ok()?;
        Some(name.0)
    };
    attempt().unwrap_or_else(|| mangled.to_owned())
}

/// A function's own name: no return type, namespace, template arguments or parameters.
pub fn base(demangled: &str) -> &str {
    let (mut angles, mut brackets, mut base, mut word) = (0_usize, 0_usize, "", None);
    for (index, c) in demangled.char_indices().chain([(demangled.len(), ' ')]) {
        let in_word = angles + brackets == 0 && !"<>()[]{}: *&".contains(c);
        match word {
            None if in_word => word = Some(index),
            Some(start) if !in_word => {
                word = None;
                // Only a qualifier can follow the parameters.
                if !["const", "volatile"].contains(&&demangled[start..index]) {
                    base = &demangled[start..index];
                }
            }
            _ => {}
        }
        match c {
            '(' | '[' | '{' => brackets += 1,
            ')' | ']' | '}' => brackets = brackets.saturating_sub(1),
            // Between brackets these may be operators, and so need not pair up.
            '<' if brackets == 0 => angles += 1,
            '>' if brackets == 0 => angles = angles.saturating_sub(1),
            _ => {}
        }
    }
    if base.is_empty() || !demangled.contains(['(', '<', ':']) { demangled } else { base }
}

/// An API call without CUPTI's suffix for the CUDA release, as in `cudaLaunchKernel_v7000`. A
/// driver call's own `_v2` stays.
pub fn api_call(name: &str) -> &str {
    match name.rsplit_once("_v") {
        Some((call, release)) if release.len() >= 4 && release.bytes().all(|byte| byte.is_ascii_digit()) => {
            call
        }
        _ => name,
    }
}

/// Whether an API call of CUDA or HIP launches a kernel or a graph.
pub fn is_launch(call: &str) -> bool {
    ["LaunchKernel", "LaunchCooperativeKernel", "LaunchGrid", "GraphLaunch"]
        .iter()
        .any(|it| call.contains(it))
}

/// Whether a Python function is one in which a thread waits for PyTorch's backward pass.
pub fn waits_for_backward(function: &str) -> bool {
    let own_name = function.rsplit('.').next().unwrap_or(function);
    ["backward", "_engine_run_backward", "grad"].contains(&own_name)
}

/// The PyTorch operator or autograd node that a demangled function carries out, such as `aten::addmm`.
pub fn pytorch_operator(function: &str) -> Option<String> {
    /// The names of overloads that do not begin with a capital.
    const OVERLOADS: [&str; 15] = [
        "_out",
        "_grad_input",
        "_dtype_layout",
        "_dtype",
        "_device",
        "_other",
        "_dim",
        "_dims",
        "_int",
        "_self",
        "_input",
        "_vec",
        "_src",
        "_value",
        "_correction",
    ];
    if let Some(rest) = function.strip_prefix("torch::autograd::") {
        let (node, _) = rest.trim_start_matches("generated::").split_once("::apply(")?;
        return (!node.contains([':', '<'])).then(|| node.to_owned());
    }
    let (mut name, method) = function.strip_prefix("at::_ops::")?.split_once("::")?;
    if !method.starts_with("call(") && !method.starts_with("redispatch(") {
        return None;
    }
    if let Some(capital) = name.find(|c: char| c.is_ascii_uppercase()) {
        name = name[..capital].strip_suffix('_').unwrap_or(name);
    }
    let plain = OVERLOADS.iter().find_map(|overload| name.strip_suffix(overload));
    Some(format!("aten::{}", plain.unwrap_or(name)))
}

/// A name without the addresses that differ from run to run, as in `<built-in method to of Tensor object at 0x7bd7e0>`.
pub fn without_addresses(name: &str) -> Cow<'_, str> {
    const LEAST_DIGITS: usize = 6;
    if !name.contains("0x") {
        return name.into();
    }
    let mut parts = name.split("0x");
    let mut plain = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let rest = part.trim_start_matches(|c: char| c.is_ascii_hexdigit());
        let is_address = part.len() - rest.len() >= LEAST_DIGITS && !plain.ends_with(char::is_alphanumeric);
        plain.extend(if is_address { ["0x…", rest] } else { ["0x", part] });
    }
    plain.into()
}

/// A range's name without the parts that PyTorch makes different for each call, such as `, seq = 3`.
/// Shapes stay, since they tell one operator's uses apart.
pub fn folded(name: &str) -> Cow<'_, str> {
    const PER_CALL: [&str; 4] = ["seq = ", "stashed seq = ", "op_id = ", "input_op_ids = "];
    if !name.contains(" = ") {
        return name.into();
    }
    let mut dropping = false;
    // A list's own commas are followed by a number or a bracket, and a new part's by a word.
    let is_kept = |&(index, part): &(usize, &str)| {
        if index > 0 && part.starts_with(char::is_alphabetic) {
            dropping = PER_CALL.iter().any(|key| part.starts_with(key));
        }
        !dropping
    };
    name.split(", ").enumerate().filter(is_kept).map(|(_, part)| part).collect::<Vec<_>>().join(", ").into()
}

/// The domain of the ranges that are Python's frames in a PyTorch trace.
pub const PYTHON_DOMAIN: &str = "python_function";
pub const OPERATOR_DOMAINS: [&str; 2] = ["cpu_op", PYTHON_DOMAIN];
const OPERATOR_PREFIXES: [&str; 5] = ["aten::", "autograd::", "c10d::", "torch::", "record_param_comms"];
pub const PYTORCH_STEP: &str = "ProfilerStep#";
/// PyTorch's own phases, which the traces of 2021 list among its operators.
const PHASE_PREFIXES: [&str; 3] = [PYTORCH_STEP, "enumerate(DataLoader)", "Optimizer."];

/// A framework's operator or function, as against a phase that the program's author marked.
pub fn is_operator(domain: &str, name: &str) -> bool {
    let looks_like_one = OPERATOR_DOMAINS.contains(&domain)
        || OPERATOR_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || name.contains(", seq = ");
    looks_like_one && !PHASE_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_cpp_names_are_demangled() {
        assert_eq!(demangle("_Z5saxpyifPfS_"), "saxpy(int, float, float*, float*)");
        for name in ["f", "triton_poi_fused_add_0", "_Znonsense", ""] {
            assert_eq!(demangle(name), name);
        }
    }

    #[test]
    fn a_name_that_nests_without_end_is_left_mangled() {
        let deep = format!("_Z1f{}i", "P".repeat(60_000));
        assert_eq!(demangle(&deep), deep);
    }

    #[test]
    fn the_base_is_the_function_alone() {
        for (name, expected) in [
            ("saxpy(int, float*)", "saxpy"),
            ("void at::native::(anonymous namespace)::reduce<512, Op<float> >(Op<float>)", "reduce"),
            ("std::enable_if<!(false), void>::type internal::gemvx::kernel<int>(Params<int>)", "kernel"),
            ("std::enable_if<(T1<(int)8), void>::type tile<(int)4>(float *)", "tile"),
            ("void each<run(A &)::[lambda(auto) -> int (instance 1)], B>(T1)", "each"),
            ("void at::native::<unnamed>::norm<float, (bool)0>(int, T2)", "norm"),
            ("ampere_sgemm_128x64_nn", "ampere_sgemm_128x64_nn"),
            ("a plain name", "a plain name"),
            ("()", "()"),
        ] {
            assert_eq!(base(name), expected);
        }
    }

    #[test]
    fn folding_takes_off_only_what_differs_for_each_call() {
        assert_eq!(folded("aten::addmm, seq = 3, op_id = 7"), "aten::addmm");
        let shaped = "aten::mm, op_id = 7, sizes = [[2, 3], [3, 4]], input_op_ids = [(1,0), (2,0)]";
        assert_eq!(folded(shaped), "aten::mm, sizes = [[2, 3], [3, 4]]");
        for name in ["seq = 3", "epoch, lr = 0.1", "a, b"] {
            assert_eq!(folded(name), name);
        }
    }

    #[test]
    fn an_address_is_taken_out_and_a_tile_size_stays() {
        assert_eq!(
            without_addresses("<method of type object at 0x7bd7e0a1>"),
            "<method of type object at 0x…>"
        );
        assert_eq!(without_addresses("gemm_160x128128_0x1f"), "gemm_160x128128_0x1f");
    }

    #[test]
    fn a_call_loses_its_release_but_not_its_revision() {
        assert_eq!(api_call("cudaLaunchKernel_ptsz_v7000"), "cudaLaunchKernel_ptsz");
        assert_eq!(api_call("cuMemAlloc_v2"), "cuMemAlloc_v2");
    }
}
