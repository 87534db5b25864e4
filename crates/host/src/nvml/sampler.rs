//! The child that samples a host's GPUs. It reads their UUIDs, a line each, and prints what it finds. It writes no file,
//! so it can be abandoned at any moment.

use std::sync::mpsc;
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};

use super::gpu::Gpu;
use crate::probe::{self, answer};

/// The hidden subcommand.
pub const COMMAND: &str = "nvml-sampler";
/// Polling at 40 Hz has held other programs up on the driver's lock.
pub const INTERVAL: Duration = Duration::from_millis(200);

#[derive(Serialize, Deserialize)]
pub enum Message {
    /// For each GPU in the order in which they were given, its metrics by name.
    Samples {
        time_ns: i64,
        gpus: Vec<Vec<(String, f64)>>,
    },
    Problem(String),
}

pub fn run() {
    let (sender, uuids) = mpsc::channel();
    probe::begin_with_input(move |uuid| drop(sender.send(uuid)));
    let nvml = match super::start() {
        Ok(nvml) => nvml,
        Err(problem) => return answer(&Message::Problem(problem)),
    };
    let mut gpus = Vec::new();
    loop {
        let began = Instant::now();
        for uuid in uuids.try_iter() {
            let found = Gpu::find(&nvml, &uuid);
            if let Err(error) = &found {
                answer(&Message::Problem(format!("NVML does not know {uuid}: {error}")));
            }
            gpus.push(found.ok());
        }
        let sample = |gpu: &mut Option<Gpu<'_>>| {
            let values = gpu.iter_mut().flat_map(Gpu::sample);
            values.map(|(metric, value)| (metric.name().to_owned(), value)).collect()
        };
        let gpus = gpus.iter_mut().map(sample).collect();
        let time_ns = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as i64;
        answer(&Message::Samples { time_ns, gpus });
        std::thread::sleep(INTERVAL.saturating_sub(began.elapsed()).max(INTERVAL / 2));
    }
}
