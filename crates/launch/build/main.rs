//! Builds the recorder that the command embeds. Anywhere but on Linux the command is only a client, and has none.

#[cfg(target_os = "linux")]
mod glibc;
#[cfg(target_os = "linux")]
mod recorder;

fn main() {
    println!("cargo::rerun-if-changed=build");
    #[cfg(target_os = "linux")]
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        return recorder::build();
    }
    for (name, value) in [("", "/dev/null"), ("_GATE", "/dev/null"), ("_NAME", ""), ("_GLIBC", "")] {
        println!("cargo::rustc-env=WARPLIGHT_LIBRARY{name}={value}");
    }
}
