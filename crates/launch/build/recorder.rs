//! Builds the injection library as a shared object, for `include_bytes!`.
//!
//! Stable Cargo cannot depend on another crate's `cdylib`. So that crate is a build-dependency,
//! which tells us where its source is and reruns this script when it changes, and Cargo runs again.

use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use crate::glibc;

pub fn build() {
    let variable = |name: &str| env::var(name).unwrap_or_else(|_| panic!("Cargo sets {name}"));
    let (target, folder) = (variable("TARGET"), PathBuf::from(variable("OUT_DIR")).join("recorder"));
    let mut cargo = Command::new(variable("CARGO"));
    cargo.current_dir(warplight_recorder::SOURCE_FOLDER);
    cargo.args([
        "rustc",
        "--lib",
        "--crate-type=cdylib",
        "--release",
        "--locked",
        "--target",
        &target,
        "--target-dir",
    ]);
    // CUPTI and NVTX keep pointers into the library, so nothing may unload it.
    cargo.arg(&folder).args(["--", "-C", "link-arg=-Wl,-z,nodelete"]);
    if variable("CARGO_CFG_TARGET_ENV") == "gnu" {
        cargo.args(glibc::rustc_flags(&folder.join("stubs")));
    }
    // The outer build's flags could make a panic abort, or tie the library to this processor. An
    // empty value also overrides those in Cargo's configuration files.
    cargo.env("CARGO_ENCODED_RUSTFLAGS", "").env("CARGO_BUILD_BUILD_DIR", &folder);
    for outer in ["RUSTFLAGS", "RUSTC_WORKSPACE_WRAPPER", "CLIPPY_ARGS"] {
        cargo.env_remove(outer);
    }
    for (setting, value) in [("PANIC", "unwind"), ("LTO", "true"), ("CODEGEN_UNITS", "1")] {
        cargo.env(format!("CARGO_PROFILE_RELEASE_{setting}"), value);
    }
    assert!(cargo.status().expect("Cargo runs").success(), "the injection library did not build");

    let library = folder.join(&target).join("release/libwarplight_recorder.so");
    let bytes = fs::read(&library).expect("Cargo has written the library");
    let mut hasher = DefaultHasher::new();
    hasher.write(&bytes);
    let gate = build_gate(&folder, &target);
    hasher.write(&fs::read(&gate).expect("the compiler has written the gate"));
    println!("cargo::rustc-env=WARPLIGHT_LIBRARY_GATE={}", gate.display());
    let minor = glibc::needed_by(&bytes);
    if minor > 17 {
        println!("cargo::warning=with this toolchain the recorder needs glibc 2.{minor}, and not 2.17");
    }
    println!("cargo::rustc-env=WARPLIGHT_LIBRARY_GLIBC=2.{minor}");
    println!("cargo::rustc-env=WARPLIGHT_LIBRARY={}", library.display());
    println!("cargo::rustc-env=WARPLIGHT_LIBRARY_NAME=libwarplight-{:016x}.so", hasher.finish());
}

/// The small library that NVTX loads first. Without glibc there is none, and the file is empty.
fn build_gate(folder: &Path, target: &str) -> PathBuf {
    if !target.contains("-gnu") {
        return "/dev/null".into();
    }
    let mut flags = vec!["-shared", "-nostdlib", "-fno-builtin", "-fno-stack-protector", "-Wl,-z,nodelete"];
    // Each segment is a mapping to make before forks can be held back.
    flags.push("-Wl,-z,norelro");
    // Zig, which links releases, refuses this flag.
    if env::var_os("CARGO_ZIGBUILD_TARGET").is_none() {
        flags.push("-Wl,-z,noseparate-code");
    }
    if target.starts_with("aarch64") {
        // Those would come from libgcc.
        flags.push("-mno-outline-atomics");
    }
    let gate = folder.join("nvtx_gate.so");
    glibc::compile(Path::new("build/nvtx_gate.c"), &gate, &flags);
    gate
}
