//! The traces of JAX and of TensorFlow 2, which XLA's profiler writes. Their events have no categories,
//! and are told by the names of their processes and threads. Each is rewritten as PyTorch would have it.

use foldhash::{HashMap, HashSet};

use super::event::{Event, Field};

const GPU: &[u8] = b"/device:GPU:";
const DIRECTIONS: [(&str, &str); 5] =
    [("H2D", "HtoD"), ("D2H", "DtoH"), ("D2D", "DtoD"), ("P2P", "PtoP"), ("H2H", "HtoH")];

#[derive(Default)]
pub struct Xla {
    /// By pid, the device's number.
    gpus: HashMap<Vec<u8>, Vec<u8>>,
    hosts: HashSet<Vec<u8>>,
    /// By pid and tid, the stream's number.
    streams: HashMap<(Vec<u8>, Vec<u8>), Vec<u8>>,
}

impl Xla {
    pub fn take_metadata(&mut self, Event { head, args, .. }: &Event) {
        let (pid, name) = (head.pid.0.clone(), &args.name.0[..]);
        let number_after = |prefix: &[u8]| {
            let start = name.windows(prefix.len()).position(|part| part == prefix)? + prefix.len();
            let digits = name[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
            (name.get(start + digits) != Some(&b'/')).then(|| name[start..start + digits].to_vec())
        };
        match &head.name.0[..] {
            b"process_name" if args.name.text().contains("/host:") => drop(self.hosts.insert(pid)),
            b"process_name" => self.gpus.extend(number_after(GPU).map(|device| (pid, device))),
            b"thread_name" => {
                self.streams.extend(number_after(b"Stream #").map(|id| ((pid, head.tid.0.clone()), id)))
            }
            _ => {}
        }
    }

    /// Gives an event its category, if it is one of XLA's.
    pub fn translate(&self, event: &mut Event) {
        let Event { head, args, .. } = event;
        let stream = self.streams.get(&(head.pid.0.clone(), head.tid.0.clone()));
        let has_details = [&args.kernel_details, &args.copy_details, &args.memset_details]
            .iter()
            .any(|it| !it.0.is_empty());
        let category = if self.hosts.contains(&head.pid.0) {
            match head.name.0.first() {
                _ if !args.correlation.0.is_empty() => "cuda_driver",
                Some(b'$') => "python_function",
                _ => "user_annotation",
            }
        } else if stream.is_some() || has_details {
            args.device.0 = self.gpus.get(&head.pid.0).unwrap_or(&head.pid.0).clone();
            args.stream.0 = stream.unwrap_or(&head.tid.0).clone();
            describe_work(event)
        } else if self.gpus.contains_key(&head.pid.0) {
            // Such lines as "XLA Ops" and "Steps" repeat the streams.
            "gpu_user_annotation"
        } else {
            return;
        };
        event.head.category.0 = category.into();
    }
}

fn describe_work(event: &mut Event) -> &'static str {
    let (name, args) = (event.head.name.text(), &mut event.args);
    if name.starts_with("Memcpy") || !args.copy_details.0.is_empty() {
        let direction = DIRECTIONS.iter().find(|(theirs, _)| name.contains(theirs)).map_or("", |it| it.1);
        let [source, destination] = ["kind_src", "kind_dst"].map(|key| detail(&args.copy_details, key));
        event.head.name.0 = format!("Memcpy {direction} ({source} -> {destination})").into();
        args.bytes.0 = detail(&args.copy_details, "size").into();
        return "gpu_memcpy";
    } else if name.starts_with("Memset") || !args.memset_details.0.is_empty() {
        args.bytes.0 = detail(&args.memset_details, "num_bytes").into();
        return "gpu_memset";
    }
    let number = |key| detail(&args.kernel_details, key).parse::<u32>().unwrap_or(0);
    let (fixed, dynamic) = (number("static_shared"), number("dynamic_shared"));
    args.registers.0 = number("regs").to_string().into();
    args.shared_bytes.0 = fixed.saturating_add(dynamic).to_string().into();
    args.dynamic_shared_bytes.0 = dynamic.to_string().into();
    for (sizes, key) in [(&mut event.grid, "grid"), (&mut event.block, "block")] {
        for (size, text) in sizes.iter_mut().zip(detail(&args.kernel_details, key).split(',')) {
            *size = text.parse().unwrap_or(0);
        }
    }
    "kernel"
}

fn detail(details: &Field, key: &str) -> String {
    let text = details.text();
    let mut pairs = text.split_whitespace().filter_map(|pair| pair.split_once(':'));
    pairs.find(|(found, _)| *found == key).map(|(_, value)| value.to_owned()).unwrap_or_default()
}
