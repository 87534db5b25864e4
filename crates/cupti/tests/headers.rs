//! Holds every declared offset, size and constant against NVIDIA's headers, release by release.

use std::fmt::Write as _;
use std::io::Write as _;
use std::path::Path;
use std::process::{Command, Stdio};

use warplight_cupti::abi::{CLAIMS, Claim};
use warplight_cupti::profiler::params::{ENUMS, LAYOUTS, Layout};

const RELEASES: &str = "11.8 12.0 12.1 12.2 12.3 12.4 12.5 12.6 12.8 12.9 13.0 13.1 13.2 13.3 13.4 13.5";

/// The struct with the highest number after `record`, which is the one that the release emits.
fn newest(header: &str, record: &str) -> String {
    let numbered = |number| format!("{record}{number}");
    let found = (2..30).rev().map(numbered).find(|name| header.contains(&format!("}} {name};")));
    found.unwrap_or_else(|| record.to_owned())
}

fn assertions(header: &str, claims: Vec<&Claim>) -> String {
    let mut source = String::from("#include <cstddef>\n#include <cupti.h>\n");
    source += "static_assert(sizeof(CUmemAccessDesc) == 12);\n";
    for claim in claims {
        match claim {
            Claim::Constant { name, value, since_version } => {
                writeln!(
                    source,
                    "#if CUPTI_API_VERSION >= {since_version}\nstatic_assert({name} == {value});\n#endif"
                )
            }
            Claim::Field { record, member, offset, size, since_version } => {
                let record = newest(header, record);
                let holds = format!(
                    "offsetof({record}, {member}) == {offset} && sizeof({record}::{member}) == {size}"
                );
                writeln!(source, "#if CUPTI_API_VERSION >= {since_version}\nstatic_assert({holds});\n#endif")
            }
        }
        .unwrap();
    }
    source
}

/// Only the first release with the Range Profiler has exactly the sizes that we send.
fn profiler_assertions(release: &str) -> String {
    let headers = ["target", "profiler_target", "profiler_host", "range_profiler"];
    let mut lines = Vec::from(headers.map(|name| format!("#include <cupti_{name}.h>")));
    for Layout { name, size, members } in LAYOUTS {
        let relation = if release == "12.6" { "==" } else { ">=" };
        lines.push(format!("static_assert({name}_STRUCT_SIZE {relation} {size});"));
        lines.extend(members.iter().map(|(member, offset, size)| {
            format!(
                "static_assert(offsetof({name}, {member}) == {offset} && sizeof({name}::{member}) == {size});"
            )
        }));
    }
    lines.extend(ENUMS.iter().map(|(name, value)| format!("static_assert({name} == {value});")));
    lines.join("\n")
}

/// The calls that are read through one declaration must lay their parameters out alike.
fn twins() -> Vec<Claim> {
    let twins = [
        ("cuLaunchKernel_params", "cuLaunchKernel_ptsz_params", 48),
        ("cuLaunchKernel_params", "cuLaunchCooperativeKernel_params", 48),
        ("cuLaunchKernel_params", "cuLaunchCooperativeKernel_ptsz_params", 48),
        ("cuLaunchKernelEx_params", "cuLaunchKernelEx_ptsz_params", 16),
        ("cuMemAlloc_v2_params", "cuMemAllocManaged_params", 16),
        ("cuMemAlloc_v2_params", "cuMemAllocAsync_params", 16),
        ("cuMemAlloc_v2_params", "cuMemAllocAsync_ptsz_params", 16),
        ("cuMemAlloc_v2_params", "cuMemAllocFromPoolAsync_params", 16),
        ("cuMemAlloc_v2_params", "cuMemAllocFromPoolAsync_ptsz_params", 16),
        ("cuLaunchGridAsync_params", "cuLaunchGrid_params", 16),
        ("cuLaunchGridAsync_params", "cuLaunch_params", 8),
    ];
    let of_twin = |(declared, twin, end)| {
        CLAIMS.iter().filter_map(move |claim| match *claim {
            Claim::Field { record, member, offset, size, since_version }
                if record == declared && offset < end =>
            {
                Some(Claim::Field { record: twin, member, offset, size, since_version })
            }
            _ => None,
        })
    };
    twins.into_iter().flat_map(of_twin).collect()
}

fn check<'a>(release: &str, claims: impl IntoIterator<Item = &'a Claim>) -> Result<(), String> {
    let include =
        Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../../target/test-tools/cuda-{release}/include"));
    let header = std::fs::read(include.join("cupti_activity.h")).expect("run scripts/install-test-tools");
    let mut source = assertions(&String::from_utf8_lossy(&header), claims.into_iter().collect());
    if include.join("cupti_range_profiler.h").exists() {
        source += &profiler_assertions(release);
    }
    let mut compiler = Command::new("c++")
        .args(["-std=c++17", "-fsyntax-only", "-w", "-x", "c++", "-", "-I"])
        .arg(include)
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .expect("a C++ compiler is needed");
    compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    let output = compiler.wait_with_output().unwrap();
    if output.status.success() { Ok(()) } else { Err(String::from_utf8_lossy(&output.stderr).into_owned()) }
}

#[test]
fn every_declaration_matches_the_headers_of_every_release() {
    for release in RELEASES.split(' ') {
        check(release, CLAIMS.iter().chain(&twins()))
            .unwrap_or_else(|errors| panic!("CUPTI {release}:\n{errors}"));
    }
}

#[test]
fn a_wrong_offset_is_caught() {
    let wrong = Claim::Field {
        record: "CUpti_ActivityKernel",
        member: "start",
        offset: 8,
        size: 8,
        since_version: 0,
    };
    assert!(check("13.0", &[wrong]).unwrap_err().contains("static assertion failed"));
}
