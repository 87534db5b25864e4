//! The busy time of GPUs in imported traces. `tests/cli/test_import_real.py` checks the other figures.

use std::path::Path;

use serde_json::{Map, Value, json};
use warplight_analysis::gpu_busy;
use warplight_report::Report;

#[test]
#[ignore = "needs the folder that WARPLIGHT_TRACES names"]
fn each_gpu_is_as_busy_as_expected() {
    let folder = std::env::var_os("WARPLIGHT_TRACES").expect("WARPLIGHT_TRACES is set");
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(folder);
    let expected = std::fs::read(folder.join("expected.json")).unwrap();
    let expected: Map<String, Value> = serde_json::from_slice(&expected).unwrap();
    assert!(!expected.is_empty());
    for (name, figures) in expected {
        let report = Report::open(&folder.join(&name), &|_, _| {}).unwrap();
        let gpus = gpu_busy(&report).unwrap().into_iter();
        let found =
            gpus.map(|gpu| json!({"device": gpu.device, "busy_ns": gpu.busy_ns, "span_ns": gpu.span_ns}));
        assert_eq!(found.collect::<Value>(), figures["gpus"], "{name}");
    }
}

#[test]
fn ranks_share_a_gpu_only_if_they_name_the_same_host() {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("ranks");
    std::fs::create_dir_all(&folder).unwrap();
    for (host, expected) in [("", &[2000, 2000][..]), ("node", &[3000])] {
        for rank in 0..2 {
            let kernel = json!({"ph": "X", "cat": "kernel", "pid": 0, "ts": rank, "dur": 2});
            let trace = json!({"traceEvents": [kernel], "host_name": host});
            std::fs::write(folder.join(format!("{rank}.json")), trace.to_string()).unwrap();
        }
        let report = Report::open(&folder, &|_, _| {}).unwrap();
        assert_eq!(gpu_busy(&report).unwrap().iter().map(|gpu| gpu.busy_ns).collect::<Vec<_>>(), expected);
    }
}
