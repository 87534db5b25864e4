//! The stacks of CUDA calls and of graphs' nodes, from the callback that captures one to the record that gets it.

use std::cell::Cell;

use std::sync::Mutex;

use warplight_core::config::CallKinds;
use warplight_cupti::abi::{domain, event};
use warplight_cupti::{Cupti, GraphNode, Subscriber};
use warplight_stacks::tree::EMPTY;

use super::recent::Recent;
use crate::recorder::Recorder;
use crate::stacks::{Stacks, Wanted};
use crate::{lock, nvtx};

/// CUPTI 13.5 has under 900 calls in each domain.
const CALL_IDS: u32 = 1500;

/// What a call's name begins with, after `cu` or `cuda`. The first match wins.
const FAMILIES: &[(&str, CallKinds)] = &[
    ("LaunchHostFunc", CallKinds::NONE),
    ("Launch", CallKinds::LAUNCHES),
    ("GraphLaunch", CallKinds::LAUNCHES),
    ("GraphAddKernelNode", CallKinds::LAUNCHES),
    ("GraphAddNode", CallKinds::LAUNCHES),
    ("GraphAddMem", CallKinds::MEMORY),
    ("Memcpy", CallKinds::MEMORY),
    ("Memset", CallKinds::MEMORY),
    ("MemPrefetch", CallKinds::MEMORY),
    ("Malloc", CallKinds::MEMORY),
    ("Free", CallKinds::MEMORY),
    ("HostAlloc", CallKinds::MEMORY),
    ("HostRegister", CallKinds::MEMORY),
    ("HostUnregister", CallKinds::MEMORY),
    ("MemAlloc", CallKinds::MEMORY),
    ("MemFree", CallKinds::MEMORY),
    ("MemHostAlloc", CallKinds::MEMORY),
    ("MemHostRegister", CallKinds::MEMORY),
    ("MemHostUnregister", CallKinds::MEMORY),
    ("MemCreate", CallKinds::MEMORY),
    ("MemRelease", CallKinds::MEMORY),
    ("MemMap", CallKinds::MEMORY),
    ("MemUnmap", CallKinds::MEMORY),
    ("MemSetAccess", CallKinds::MEMORY),
    ("DeviceSynchronize", CallKinds::WAITS),
    ("CtxSynchronize", CallKinds::WAITS),
    ("StreamSynchronize", CallKinds::WAITS),
    ("EventSynchronize", CallKinds::WAITS),
];

/// A call's domain and id.
type CallId = (u32, u32);

thread_local! {
    /// The outermost watched call that this thread is in.
    static CURRENT: Cell<Option<CallId>> = const { Cell::new(None) };
    /// A signal handler or an allocator may call CUDA while a stack is being captured.
    static IS_CAPTURING: Cell<bool> = const { Cell::new(false) };
}

pub struct CallStacks {
    pub stacks: Stacks,
    recorder: &'static Recorder,
    /// By id, for the driver and then for the runtime.
    kinds: [Vec<CallKinds>; 2],
    /// By domain and correlation id, until CUPTI delivers the call's record.
    of_calls: Mutex<Recent<(u32, u32)>>,
    /// By the id that records give a graph's node.
    of_nodes: Mutex<Recent<u64>>,
}

impl CallStacks {
    /// `None` if no stack is wanted.
    pub fn new(recorder: &'static Recorder, cupti: &Cupti) -> Option<Self> {
        let sources = recorder.config.sources;
        let wanted = sources.python_stacks.with(sources.native_stacks);
        if wanted == CallKinds::NONE || !sources.cuda {
            return None;
        }
        let kinds = [domain::DRIVER, domain::RUNTIME].map(|domain| {
            let kind =
                |id| cupti.call_name(domain, id).map(|name| kind_of(&name)).filter(|kind| kind.meets(wanted));
            (0..CALL_IDS).map(|id| kind(id).unwrap_or(CallKinds::NONE)).collect()
        });
        let stacks = Stacks::new(recorder, sources.python_stacks != CallKinds::NONE);
        Some(Self { stacks, recorder, kinds, of_calls: Mutex::default(), of_nodes: Mutex::default() })
    }

    pub fn subscribe(&'static self, cupti: &Cupti, subscriber: Subscriber) {
        for (domain, kinds) in [domain::DRIVER, domain::RUNTIME].into_iter().zip(&self.kinds) {
            for (id, _) in (0..).zip(kinds).filter(|(_, kind)| **kind != CallKinds::NONE) {
                // Releases retire the oldest calls.
                let _ = cupti.enable_callback(subscriber, domain, id);
            }
        }
        for event in [event::NODE_CREATED, event::NODE_CLONED] {
            let _ = cupti.enable_callback(subscriber, domain::RESOURCE, event);
        }
        self.stacks.start_naming();
    }

    #[inline]
    pub fn on_call(&self, call: CallId, correlation: u32, is_entering: bool) {
        match CURRENT.get() {
            Some(current) if current == call && !is_entering => CURRENT.set(None),
            // Only a driver call inside a runtime call shares its id.
            current
                if is_entering && (call.0 == domain::RUNTIME || current.is_none_or(|it| it.0 == call.0)) =>
            {
                if self.kind(call) == CallKinds::NONE {
                    return;
                }
                CURRENT.set(Some(call));
                if self.recorder.edges() % 2 == 1
                    && let stack @ 1.. = self.capture(call)
                {
                    lock(&self.of_calls).insert((call.0, correlation), stack);
                }
            }
            _ => {}
        }
    }

    /// That of the call that this thread is in, also outside a window.
    pub fn of_current_call(&self) -> Option<u32> {
        CURRENT.get().map(|call| self.capture(call)).filter(|&stack| stack != EMPTY)
    }

    /// A graph is mostly captured before any window opens, so this does not wait for one.
    pub fn on_node_created(&self, cupti: &Cupti, node: GraphNode) {
        let Some(call) = CURRENT.get() else { return };
        let Some(id) = cupti.node_id(node) else { return };
        let mut stack = self.capture(call);
        if self.recorder.config.sources.nvtx {
            stack = self.stacks.with_ranges(stack, &nvtx::pushed_ranges());
        }
        if stack != EMPTY {
            lock(&self.of_nodes).insert(id, stack);
        }
    }

    /// Instantiating a graph clones its nodes, and records have the ids of the clones.
    pub fn on_node_cloned(&self, cupti: &Cupti, node: GraphNode, original: GraphNode) {
        if let Some((id, original)) = cupti.node_id(node).zip(cupti.node_id(original))
            && let Some(stack) = self.of_node(original)
        {
            lock(&self.of_nodes).insert(id, stack);
        }
    }

    #[inline]
    pub fn take_of_call(&self, call: CallId, correlation: u32) -> Option<u32> {
        if self.kind(call) == CallKinds::NONE {
            return None;
        }
        lock(&self.of_calls).take((call.0, correlation))
    }

    pub fn of_node(&self, id: u64) -> Option<u32> {
        lock(&self.of_nodes).get(id)
    }

    #[inline]
    fn kind(&self, (domain, id): CallId) -> CallKinds {
        self.kinds[usize::from(domain == domain::RUNTIME)]
            .get(id as usize)
            .copied()
            .unwrap_or(CallKinds::NONE)
    }

    fn capture(&self, call: CallId) -> u32 {
        if IS_CAPTURING.replace(true) {
            return EMPTY;
        }
        let (kind, sources) = (self.kind(call), &self.recorder.config.sources);
        let wanted =
            Wanted { python: kind.meets(sources.python_stacks), native: kind.meets(sources.native_stacks) };
        let stack = self.stacks.capture(wanted);
        IS_CAPTURING.set(false);
        stack
    }
}

fn kind_of(call: &str) -> CallKinds {
    let verb = call.strip_prefix("cuda").or_else(|| call.strip_prefix("cu")).unwrap_or(call);
    FAMILIES.iter().find(|(family, _)| verb.starts_with(family)).map_or(CallKinds::NONE, |(_, kind)| *kind)
}
