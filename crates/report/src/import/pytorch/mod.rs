//! Chrome trace JSON, as PyTorch's Kineto library has written it since 2021, and as JAX does.

mod event;
mod foreign;
mod memory;
mod owners;
mod rows;
mod xla;

use self::event::{Event, fields};
use super::json::Reader;
use super::store::{Found, Refusal, Store, Trace};
use crate::{Cuda, Device, Process, Result, export_notes};

/// More devices than this in a list are not real.
const MAX_DEVICES: usize = 1024;

fields!(Facts {
    origin_ns: b"baseTimeNanoseconds",
    host: b"host_name",
    rank: b"rank",
    driver_version: b"cuda_driver_version",
    cupti_version: b"cupti_version",
});

fields!(Properties {
    id: b"id",
    name: b"name",
    major: b"computeMajor" | b"major",
    minor: b"computeMinor" | b"minor",
    memory_bytes: b"totalGlobalMem" | b"total_memory",
    sms: b"numSms" | b"multi_processor_count",
    warp_size: b"warpSize",
    threads_per_sm: b"maxThreadsPerMultiprocessor",
    threads_per_block: b"maxThreadsPerBlock",
    shared_bytes_per_sm: b"sharedMemPerMultiprocessor",
    shared_bytes_per_block: b"sharedMemPerBlock",
    registers_per_sm: b"regsPerMultiprocessor",
    registers_per_block: b"regsPerBlock",
});

pub fn read(mut reader: Reader<'_>, store: &mut Store<'_>) -> Result<Found> {
    let (mut facts, mut devices) = (Facts::default(), Vec::new());
    let (mut rows, mut event) = (rows::Rows::new(store), Event::default());
    let mut notes = Vec::new();
    // Whether there is a list of events: one that is empty, or has something with a phase.
    let mut is_trace = false;
    let mut events = |reader: &mut Reader<'_>| {
        let (mut empty, mut phased) = (reader.peek()? == b'[', false);
        reader.array(|reader| {
            event.read(reader)?;
            (empty, phased) = (false, phased || !event.head.phase.0.is_empty());
            rows.take(&mut event)
        })?;
        is_trace |= empty || phased;
        Ok(())
    };
    if reader.peek()? == b'[' {
        events(&mut reader)?;
    } else {
        reader.object(|reader, key| match key {
            b"traceEvents" => events(reader),
            b"distributedInfo" => reader.object(|reader, key| facts.take(reader, key)),
            b"deviceProperties" | b"computeProperties" => reader.array(|reader| {
                let mut found = Properties::default();
                reader.object(|reader, key| found.take(reader, key))?;
                devices.extend((devices.len() < MAX_DEVICES).then(|| device(&found, devices.len() as u32)));
                Ok(())
            }),
            _ if key == export_notes::KEY.as_bytes() => reader.array(|reader| {
                let mut piece = Vec::new();
                reader.scalar(&mut piece)?;
                notes.append(&mut piece);
                Ok(())
            }),
            _ => facts.take(reader, key),
        })?;
    }
    if !is_trace {
        return Ok(Err(Refusal::NoTrace(
            "it is JSON, but has no list of trace events (`traceEvents`)".into(),
        )));
    } else if let Some(refusal) = rows.foreign.refusal() {
        return Ok(Err(refusal));
    }
    reader.finish()?;
    let cuda = Cuda {
        cuinit_ns: None,
        driver_version: facts.driver_version.id(),
        cupti_version: facts.cupti_version.id(),
        cupti_path: None,
    };
    let common = Process { host: facts.host.text(), rank: facts.rank.id(), ..Process::default() };
    let processes = rows.owners.into_processes(&common, &cuda, &devices);
    Ok(Ok(Trace {
        origin_ns: facts.origin_ns.number().unwrap_or(0),
        began_at_origin: rows.began_at_origin,
        processes,
        notes,
    }))
}

fn device(found: &Properties, place: u32) -> Device {
    let number = |field: &event::Field| field.id().unwrap_or(0);
    Device {
        id: found.id.id().unwrap_or(place),
        name: found.name.text(),
        compute_capability: [number(&found.major), number(&found.minor)],
        memory_bytes: found.memory_bytes.number().unwrap_or(0).max(0).cast_unsigned(),
        sms: number(&found.sms),
        warp_size: number(&found.warp_size),
        warps_per_sm: number(&found.threads_per_sm).checked_div(number(&found.warp_size)).unwrap_or(0),
        shared_bytes_per_sm: number(&found.shared_bytes_per_sm),
        registers_per_sm: number(&found.registers_per_sm),
        shared_bytes_per_block: number(&found.shared_bytes_per_block),
        registers_per_block: number(&found.registers_per_block),
        threads_per_block: number(&found.threads_per_block),
        ..Device::default()
    }
}
