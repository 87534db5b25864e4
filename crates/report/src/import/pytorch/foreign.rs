//! Recognising the traces of other tools, so that none passes for a run with no GPU work.

use std::collections::BTreeSet;

use super::event::{Event, Kind};
use crate::import::store::Refusal;

/// Categories that give a tool away.
const TOOLS: [(&str, &str); 7] = [
    ("Op", "a timeline of TensorFlow 1"),
    ("Session", "a profile of ONNX Runtime"),
    ("Node", "a profile of ONNX Runtime"),
    ("CUDA functions", "a trace of PyTorch's legacy autograd profiler"),
    ("/device:TPU", "a trace of a TPU"),
    (MXNET_GPU, "a profile of MXNet"),
    ("fee", "a trace of VizTracer"),
];
/// How the name of a GPU's process begins there. Its events have the category of PyTorch's old operators.
const MXNET_GPU: &str = "gpu/";
const GPU_WORDS: [&str; 9] = ["gpu", "cuda", "kernel", "stream", "device", "rocm", "xpu", "ascend", "mtia"];
const MAX_LABELS: usize = 64;

#[derive(Default)]
pub struct Foreign {
    /// The categories and processes of the events that have no place in the tables.
    labels: BTreeSet<String>,
    process_names: Vec<(Vec<u8>, String)>,
    last: (Vec<u8>, Vec<u8>),
    has_unknown_events: bool,
    has_gpu_work: bool,
    has_cpu_events: bool,
}

impl Foreign {
    pub fn look(&mut self, event: &Event, kind: Option<Kind>) {
        let Event { head, args, .. } = event;
        match (&head.phase.0[..], kind) {
            (b"M", _) if head.name.0 == b"process_name" && self.process_names.len() < MAX_LABELS => {
                if args.name.0.starts_with(MXNET_GPU.as_bytes()) {
                    self.labels.insert(MXNET_GPU.into());
                    self.has_unknown_events = true;
                }
                self.process_names.push((head.pid.0.clone(), args.name.text()));
            }
            (b"X", Some(Kind::Kernel | Kind::Memcpy | Kind::Memset | Kind::Graph)) => {
                self.has_gpu_work = true
            }
            (b"X", Some(Kind::Range(_) | Kind::Call(_))) => self.has_cpu_events = true,
            (b"X", Some(_)) => {}
            (b"X" | b"B" | b"b", _) => {
                let is_new =
                    !self.has_unknown_events || self.last.0 != head.category.0 || self.last.1 != head.pid.0;
                if is_new && self.labels.len() < MAX_LABELS {
                    self.last = (head.category.0.clone(), head.pid.0.clone());
                    let process = self.process_names.iter().find(|(pid, _)| *pid == head.pid.0);
                    let process = process.map_or_else(|| head.pid.text(), |(_, name)| name.clone());
                    let labels = [head.category.text(), process].into_iter();
                    self.labels.extend(labels.filter(|label| label.contains(char::is_alphabetic)));
                }
                self.has_unknown_events = true;
            }
            _ => {}
        }
    }

    pub fn refusal(&self) -> Option<Refusal> {
        let has = |sign: &str| {
            self.labels.iter().any(|label| label == sign || sign.starts_with('/') && label.contains(sign))
        };
        let tool = TOOLS.iter().find(|(sign, _)| has(sign)).map(|(_, tool)| *tool);
        let names_a_gpu =
            |label: &&String| GPU_WORDS.iter().any(|word| label.to_ascii_lowercase().contains(word));
        let on_gpu = self.labels.iter().find(names_a_gpu);
        // ONNX Runtime's category for kernels and copies is PyTorch's old one for kernels.
        let is_misread = tool.is_some() && !self.has_cpu_events;
        let lacks_work =
            !self.has_gpu_work && self.has_unknown_events && (on_gpu.is_some() || !self.has_cpu_events);
        if !is_misread && !lacks_work {
            return None;
        }
        let example = on_gpu
            .or(self.labels.first())
            .map(|label| format!(", with events of {:?}", label.chars().take(60).collect::<String>()));
        let unknown = || format!("a Chrome trace of an unknown tool{}", example.unwrap_or_default());
        let reason = format!(
            "it is {}. Of JSON traces, PyTorch's and JAX's can be read",
            tool.map_or_else(unknown, Into::into)
        );
        Some(if self.has_gpu_work || on_gpu.is_some() {
            Refusal::GpuWork(reason)
        } else {
            Refusal::NoTrace(reason)
        })
    }
}
