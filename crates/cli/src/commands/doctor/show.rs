//! The two answers and the facts behind them, for people.

use warplight_core::text::for_terminal;
use warplight_host::machine::{CuptiCopy, Folder, Machine, Platform, Runtime, Verdict};
use warplight_output::grid::{Align, Grid};

const UNKNOWN: &str = "unknown";

/// The answers, and then the facts. The causes go between them.
pub fn answers_and_facts(machine: &Machine) -> [String; 2] {
    let verdict = |Verdict { answer, why }| format!("{}: {why}", either(answer, "yes", "no"));
    let answers =
        [("Tracing", vec![verdict(machine.tracing())]), ("Counters", vec![verdict(machine.counters())])];
    let grid = Grid::new(0, [(Align::Left, 19), (Align::Left, 0)]);
    let lines = |rows: &[(&str, Vec<String>)]| {
        let mut lines = String::new();
        for (label, values) in rows {
            for (place, value) in values.iter().enumerate() {
                let label = if place == 0 { *label } else { "" };
                lines += &(grid.line(&[label, &*for_terminal(value)]) + "\n");
            }
        }
        lines
    };
    [
        lines(&answers) + "\n",
        format!("\n\n{}{}", lines(&of_driver(machine)), lines(&of_system(machine)).trim_end()),
    ]
}

fn either(fact: Option<bool>, yes: &str, no: &str) -> String {
    fact.map_or(UNKNOWN, |holds| if holds { yes } else { no }).to_owned()
}

fn known(fact: Option<impl ToString>) -> String {
    fact.map_or(UNKNOWN.to_owned(), |fact| fact.to_string())
}

fn or_else(values: impl Iterator<Item = String>, otherwise: &str) -> Vec<String> {
    Some(values.collect::<Vec<_>>())
        .filter(|values| !values.is_empty())
        .unwrap_or_else(|| vec![otherwise.into()])
}

fn of_driver(machine: &Machine) -> Vec<(&'static str, Vec<String>)> {
    let Machine { cuda, nvml, module, .. } = machine;
    let driver = match machine.driver_version() {
        None if module.loaded == Some(false) && cuda.library.is_none() => "none".into(),
        version => known(version),
    };
    let for_cuda =
        cuda.version.map(|it| format!(", for CUDA {}.{}", it / 1000, it % 1000 / 10)).unwrap_or_default();
    let library = cuda.library.as_ref().map_or("not loaded".into(), |path| format!("{path}{for_cuda}"));
    let alone = machine
        .each_gpu
        .iter()
        .map(|it| format!("{} with GPU {} alone", it.timing(), known(it.visible_devices.as_ref())));
    let gpus = cuda.gpus.iter().enumerate().map(|(number, gpu)| format!("{number}: {}", gpu.described()));
    let silent_nvml = nvml.fault.as_ref().map(|fault| format!(" (NVML's probe {fault})")).unwrap_or_default();
    let sharing = [
        ("MIG", machine.any_gpu(|gpu| gpu.mig)),
        ("MPS", machine.system.mps),
        ("vGPU", machine.any_gpu(|gpu| gpu.vgpu)),
    ];
    let permission = format!(
        "RmProfilingAdminOnly {}, profiler node {}{}",
        either(module.admin_only, "1", "0"),
        either(module.profiler_node_readable, "readable", "not readable"),
        if module.grants.helper { ", warplight-perfmon usable" } else { "" }
    );
    vec![
        ("driver", vec![driver]),
        ("libcuda", vec![library]),
        ("cuInit", std::iter::once(cuda.timing()).chain(alone).collect()),
        ("GPUs", or_else(gpus, if cuda.fault.is_some() { UNKNOWN } else { "none in use" })),
        ("persistence mode", vec![either(machine.persistence(), "on", "off") + &silent_nvml]),
        ("sharing", vec![sharing.map(|(mode, on)| format!("{mode} {}", either(on, "on", "off"))).join(", ")]),
        ("CUPTI", or_else(machine.cupti.iter().map(|copy| of_copy(machine, copy)), "none found")),
        ("counter permission", vec![permission]),
    ]
}

fn of_copy(machine: &Machine, copy: &CuptiCopy) -> String {
    let state = match machine.obstacle(copy) {
        Some((_, why)) => why,
        None if copy.knows.is_empty() => "loads; whether it knows the GPU is unknown".into(),
        None if copy.range_profiler == Some(false) => "can trace, but is too old for counters".into(),
        None => "suits this GPU and driver".into(),
    };
    format!("{} {state}", copy.label().trim_start_matches("CUPTI "))
}

fn of_system(machine: &Machine) -> Vec<(&'static str, Vec<String>)> {
    let system = &machine.system;
    let platform = system.platform.map(|platform| match platform {
        Platform::Linux => "plain Linux (not WSL, Jetson or gVisor)",
        Platform::Wsl => "WSL",
        Platform::Jetson => "Jetson",
        Platform::Gvisor => "gVisor",
    });
    let container = system.container.map(|runtime| match runtime {
        Runtime::None => "none".into(),
        Runtime::Other => "yes".into(),
        named => format!("{named:?}"),
    });
    let set = |names: &[String]| {
        if names.is_empty() {
            "neither SYS_ADMIN nor PERFMON".into()
        } else {
            names.join(", ").to_uppercase()
        }
    };
    let capabilities = system
        .capabilities
        .as_ref()
        .map(|it| format!("effective: {}; bounding: {}", set(&it.effective), set(&it.bounding)));
    let paranoid = system
        .perf_event_paranoid
        .map(|level| format!("{level} (for CPU sampling only; no effect on GPU work)"));
    let rows = [
        ("DCGM", either(system.dcgm, "running", "not running")),
        ("platform", known(platform)),
        ("kernel", format!("{} on {}", known(system.kernel.as_ref()), known(system.architecture.as_ref()))),
        ("container", known(container)),
        ("user namespace", either(system.user_namespace, "yes", "no")),
        ("capabilities", known(capabilities)),
        ("perf_event_paranoid", known(paranoid)),
        ("temporary folder", known(system.temporary.as_ref().map(of_folder))),
        ("cache folder", known(system.cache.as_ref().map(of_folder))),
    ];
    rows.into_iter().map(|(label, value)| (label, vec![value])).collect()
}

fn of_folder(folder: &Folder) -> String {
    let free = known(folder.free_bytes.map(|bytes| format!("{:.1} GB", bytes as f64 / 1e9)));
    let write =
        folder.write_error.as_ref().map_or("writable".into(), |error| format!("not writable ({error})"));
    format!("{}: {write}, {free} free{}", folder.path, if folder.noexec { ", noexec" } else { "" })
}
