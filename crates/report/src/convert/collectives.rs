//! From the calls that follow the names of NCCL's ranges to rows of `collectives`.

use foldhash::HashMap;
use warplight_core::collectives::{Call, group_name};
use warplight_core::tables::Collective;

use super::Output;
use crate::Result;

/// The sizes of a process's communicators, by id. 0 stands for an id or a size that is not known.
#[derive(Clone, Default)]
pub struct Communicators(HashMap<u64, Vec<u32>>);

impl Communicators {
    pub fn add(&mut self, id: u64, ranks: u32) {
        let sizes = self.0.entry(id).or_default();
        if !sizes.contains(&ranks) {
            sizes.push(ranks);
        }
    }

    /// With no id, a size is known only if all the process's communicators have the same.
    fn ranks(&self, id: Option<u64>) -> Option<u32> {
        let sizes = self.0.get(&id.unwrap_or(0))?;
        let known = sizes.iter().copied().find(|&ranks| ranks > 0);
        known.filter(|_| id.is_some() || sizes.len() == 1)
    }
}

/// `row` has its times, and its thread or its correlation id. `function` is NCCL's.
pub fn push(call: &Call, function: &[u8], row: Collective, out: &mut Output<'_>) -> Result<()> {
    let ranks = out.facts.communicators.ranks(call.communicator);
    let bytes = call.message_bytes.and_then(|bytes| bytes.try_into().ok());
    let [input_bytes, output_bytes] = bytes.map_or([None; 2], |bytes| call.kind.buffers(bytes, ranks));
    out.rows.push(|texts| Collective {
        name: texts.text(call.kind.name().as_bytes()),
        function: texts.text(function),
        group_name: texts.text(call.communicator.map(group_name).unwrap_or_default().as_bytes()),
        ranks,
        sequence: call.sequence,
        message_bytes: bytes,
        input_bytes,
        output_bytes,
        reduction: texts.text(call.reduction_name().as_bytes()),
        peer: call.peer.and_then(|peer| peer.try_into().ok()),
        ..row
    })
}
