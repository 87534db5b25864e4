//! The driver calls that matter to counting, and what each one is.

use warplight_cupti::abi::{domain, driver_call, launch_call};
use warplight_cupti::{LAUNCHES, Subscriber};

use crate::cuda::Tracer;

/// CUPTI 13.5 has under 900 driver calls.
const IDS: u32 = 1500;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Launch,
    Graph,
    MultiDevice,
    BeginCapture,
    EndCapture,
    /// It changes the GPU's memory, which a replay would undo.
    Memory,
    /// The same, and the memory may be another GPU's.
    Copy,
    /// It allocates memory that every GPU of the process can write.
    Managed,
    /// After it, another GPU or process may write into this one's memory.
    Share,
    /// It may do that, as its parameters say.
    SetAccess,
    Start,
    Stop,
}

/// Families that gain members with every release, and whose parameters we never read. The first
/// match wins.
const FAMILIES: &[(&str, Role)] = &[
    ("cuStreamBeginCapture", Role::BeginCapture),
    ("cuStreamBeginRecapture", Role::BeginCapture),
    ("cuStreamEndCapture", Role::EndCapture),
    ("cuCtxEnablePeerAccess", Role::Share),
    ("cuIpcGetMemHandle", Role::Share),
    ("cuIpcOpenMemHandle", Role::Share),
    ("cuMemExportToShareableHandle", Role::Share),
    ("cuMemImportFromShareableHandle", Role::Share),
    ("cuMemPoolExport", Role::Share),
    ("cuMemPoolImport", Role::Share),
    ("cuMemGetHandleForAddressRange", Role::Share),
    ("cuMulticastAddDevice", Role::Share),
    ("cuMulticastBind", Role::Share),
    ("cuMulticastCreate", Role::Share),
    ("cuLogicalEndpointBind", Role::Share),
    ("cuImportExternalMemory", Role::Share),
    // Its one attribute prepares memory for a network card's direct access.
    ("cuPointerSetAttribute", Role::Share),
    ("cuMemcpyPeer", Role::Share),
    ("cuMemcpy3DPeer", Role::Share),
    ("cuMemcpyHtoD", Role::Memory),
    ("cuMemcpyDtoH", Role::Memory),
    ("cuMemcpy", Role::Copy),
    ("cuMemset", Role::Memory),
    ("cuMemAllocManaged", Role::Managed),
    ("cuMemAlloc", Role::Memory),
    ("cuMemFree", Role::Memory),
    ("cuMemMap", Role::Memory),
    ("cuMemUnmap", Role::Memory),
    ("cuMemPrefetch", Role::Memory),
    ("cuMemDiscard", Role::Memory),
    ("cuMemBatchDecompress", Role::Memory),
    ("cuMemPoolTrimTo", Role::Memory),
    ("cuMemHostUnregister", Role::Memory),
    ("cuArrayDestroy", Role::Memory),
    ("cuStreamWriteValue", Role::Memory),
    ("cuStreamBatchMemOp", Role::Memory),
];

/// Turns their callbacks on, and gives the roles by callback id.
pub fn watch(tracer: &Tracer, subscriber: Subscriber) -> Vec<Option<Role>> {
    let role = |id| match id {
        _ if LAUNCHES.contains(&id) => Some(Role::Launch),
        launch_call::GRAPH | launch_call::GRAPH_PTSZ => Some(Role::Graph),
        launch_call::MULTI_DEVICE => Some(Role::MultiDevice),
        driver_call::MEM_SET_ACCESS | driver_call::MEM_POOL_SET_ACCESS => Some(Role::SetAccess),
        driver_call::PROFILER_START => Some(Role::Start),
        driver_call::PROFILER_STOP => Some(Role::Stop),
        _ => {
            let name = tracer.cupti.call_name(domain::DRIVER, id)?;
            FAMILIES.iter().find(|(family, _)| name.starts_with(family)).map(|(_, role)| *role)
        }
    };
    let watched = |id| {
        let role = role(id)?;
        let enabled = tracer.cupti.enable_callback(subscriber, domain::DRIVER, id);
        // Releases retire the oldest calls. Without this one, though, nothing will be seen.
        (if id == launch_call::KERNEL { tracer.check("watching launches", enabled) } else { enabled.is_ok() })
            .then_some(role)
    };
    (0..IDS).map(watched).collect()
}
