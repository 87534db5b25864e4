//! Ranks that have ended and whose own launchers have converted their logs. The others may be waiting
//! for just such a rank, so it must not drop out of the view.

use std::collections::HashSet;
use std::path::PathBuf;

use warplight_core::Identity;
use warplight_core::identity::padded;
use warplight_report::logs::WriterState;
use warplight_report::present::Present;
use warplight_report::{Ending, Process as Converted, folder};

use super::Process;

/// The converted processes of the ranks that have none among the `logged`.
pub fn ranks(reports: &[PathBuf], logged: &[Process]) -> Vec<Process> {
    let known: HashSet<u32> = logged.iter().filter_map(Process::rank).collect();

    let process = |converted: Converted| {
        let identity = Identity {
            pid: converted.pid,
            parent_pid: converted.parent_pid,
            rank: converted.rank.filter(|rank| !known.contains(rank))?.into(),
            began_ns: converted.began_ns,
            forked_at: 0,
            pid_namespace: 0,
            time_namespace: 0,
            boot_id: [0; _],
            host: padded(converted.host.as_bytes()),
            command: padded(converted.command.as_bytes()),
        };
        Some(Process {
            identity,
            state: if converted.ending == Ending::Exited { WriterState::Exited } else { WriterState::Killed },
            as_of: converted.ended_ns,
            gpu_overdue_ns: None,
            uses_cuda: converted.cuda.is_some(),
            is_converted: true,
            collectives: Vec::new(),
            present: Present::default(),
        })
    };
    reports
        .iter()
        .flat_map(|report| folder::processes(report).unwrap_or_default())
        .filter_map(process)
        .collect()
}
