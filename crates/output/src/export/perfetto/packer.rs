//! Writing packets in the compressed form that Perfetto reads, on a second thread.

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::ZlibEncoder;
use warplight_report::Task;

use super::wire::{packet, trace};
use crate::export::Out;
use crate::export::protobuf::Message;

/// The beginning stays plain, so that any protobuf decoder can read a small trace.
const PLAIN_BYTES: usize = 2 << 20;
/// Perfetto asks that a packet stay under 512 KiB.
const CHUNK_BYTES: usize = 400 << 10;
const BATCH_BYTES: usize = 4 << 20;

#[derive(Default)]
struct Batch {
    packets: Message,
    /// Where each chunk of whole packets ends, but for the last.
    ends: Vec<usize>,
    packed: Message,
}

pub struct Packer<'a, 'b> {
    out: &'a mut Out<'b>,
    batch: Batch,
    /// Unset until the plain beginning has been written.
    packing: Option<Task<io::Result<Batch>>>,
}

impl<'a, 'b> Packer<'a, 'b> {
    pub fn new(out: &'a mut Out<'b>) -> Self {
        Self { out, batch: Batch::default(), packing: None }
    }

    #[inline]
    pub fn write(&mut self, fill: impl FnOnce(&mut Message) -> &mut Message) -> io::Result<()> {
        let length = self.batch.packets.nested(trace::PACKET, fill).0.len();
        if length - self.batch.ends.last().unwrap_or(&0) >= CHUNK_BYTES {
            self.batch.ends.push(length);
            if length >= if self.packing.is_some() { BATCH_BYTES } else { PLAIN_BYTES } {
                self.hand_on()?;
            }
        }
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.hand_on()?;
        self.packing.map_or(Ok(()), |last| self.out.write_all(&last.result()?.packed.0))
    }

    fn hand_on(&mut self) -> io::Result<()> {
        let Some(packing) = self.packing.take() else {
            self.packing = Some(Task::done(Ok(Batch::default())));
            return self.out.write_all(&std::mem::take(&mut self.batch).packets.0);
        };
        let full = std::mem::replace(&mut self.batch, packing.result()?);
        self.packing = Some(Task::start(|| full.pack()));
        self.out.write_all(&self.batch.packed.0)
    }
}

impl Batch {
    /// Replaces `packed`, and leaves no packets.
    fn pack(mut self) -> io::Result<Self> {
        self.packed.0.clear();
        let mut start = 0;
        for end in self.ends.drain(..).chain([self.packets.0.len()]) {
            if end == start {
                continue;
            }
            let mut encoder = ZlibEncoder::new(Vec::new(), Compression::fast());
            encoder.write_all(&self.packets.0[start..end])?;
            let chunk = encoder.finish()?;
            self.packed
                .nested(trace::PACKET, |it| it.nested(packet::COMPRESSED_PACKETS, |it| it.raw(&chunk)));
            start = end;
        }
        self.packets.0.clear();
        Ok(self)
    }
}
