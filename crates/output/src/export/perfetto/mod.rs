//! Perfetto's protobuf trace. Where one slice ends as the next begins, only their order in the file
//! tells Perfetto which is which, so slices are encoded, sorted by track and time, and then written.

mod lanes;
mod packer;
mod stacks;
mod tracks;
mod wire;

use std::cmp::Reverse;
use std::io;

use foldhash::HashMap;
use warplight_core::names::PYTHON_DOMAIN;
use warplight_core::tables::labels::Api;
use warplight_report::sorter::Key;
use warplight_report::stacks::{StackId, Stacks};

use self::lanes::Lanes;
use self::packer::Packer;
use self::stacks::StackArguments;
use self::tracks::{Tracks, uuid};
use self::wire::{argument, event, interned, packet};
use super::cells::Value;
use super::events::{Event, Kind, walk};
use super::protobuf::Message;
use super::{Export, Out, Result, Source, samples, series};

/// Once the texts that have an id take this much memory, new ones are written out in place.
const MAX_INTERNED_BYTES: usize = 24 << 20;
const BYTES_AN_ENTRY: usize = 64;

/// A kind of text: its table, the field for its id, and the field for the text itself.
struct Interned(u32, u32, u32);

const CATEGORY: Interned = Interned(interned::CATEGORIES, event::CATEGORY_ID, event::CATEGORY);
const NAME: Interned = Interned(interned::NAMES, event::NAME_ID, event::NAME);
const ARGUMENT_NAME: Interned = Interned(interned::ARGUMENT_NAMES, argument::NAME_ID, argument::NAME);
const ARGUMENT_STRING: Interned = Interned(interned::ARGUMENT_STRINGS, argument::STRING_ID, argument::STRING);

struct Packets<'a, 'b> {
    out: Packer<'a, 'b>,
    /// By table.
    ids: [HashMap<Box<str>, u64>; interned::ARGUMENT_STRINGS as usize + 1],
    /// The ids of the program's own texts, by their table, address and length.
    constant_ids: HashMap<(u32, usize, usize), u64>,
    dimension_ids: HashMap<[u32; 3], u64>,
    interned_bytes: usize,
    /// Added to every time, if some are negative: Perfetto would drop those.
    shift_ns: i64,
}

pub fn write(export: &Export<'_>, out: &mut Out<'_>) -> Result<()> {
    let mut out = Packets {
        out: Packer::new(out),
        ids: Default::default(),
        constant_ids: HashMap::default(),
        dimension_ids: HashMap::default(),
        interned_bytes: 0,
        shift_ns: 0,
    };
    out.write(|packet| packet.number(packet::SEQUENCE_FLAGS, packet::STATE_CLEARED))?;
    let mut tracks = Tracks::default();
    let mut sorter = export.sorter()?;
    let [mut body, mut argument] = [(); 2].map(|()| Message::default());
    // A Python stack on every stream would bury the ranges that people wrote.
    let projects = |domain: &str| domain != PYTHON_DOMAIN;
    let (mut stacks, mut arguments) = (Stacks::default(), StackArguments::default());
    let mut add = |source: &Source<'_>, event: &Event<'_>| {
        let (group, start_ns) = (tracks.of(source, event.place, &mut out)?, event.start_ns);
        out.shift_ns = out.shift_ns.max(start_ns.saturating_neg());
        out.encode(event, &mut body, &mut argument)?;
        if let Some((stacks, stack)) = event.stack.filter(|(_, stack)| *stack != StackId::default()) {
            body.raw(arguments.of(stacks, stack, &mut out)?);
        }
        let duration_ns = Reverse(event.duration_ns);
        Ok(sorter.push(0, Key { group, start_ns, duration_ns, rank: event.rank }, &body.0)?)
    };
    walk(export, Some(&mut stacks), projects, &mut add)?;
    samples::walk(export, &mut stacks, &mut add)?;
    series::walk(export, &mut add)?;

    let sorted = sorter.finish()?;
    let mut sorted = sorted.merge([0])?;
    for track in 0..tracks.all.len() as u32 {
        let mut lanes = Lanes::new(tracks.all[track as usize].max_depth);
        while let Some((Key { start_ns, duration_ns: Reverse(duration_ns), .. }, body)) =
            sorted.next_if(|key| key.group == track)?
        {
            let (kind, body) = (body[0], &body[1..]);
            let lane = match kind {
                event::BEGIN => {
                    lanes.place(start_ns, start_ns.saturating_add(duration_ns), &mut out.closer(track))?
                }
                _ => 0,
            };
            let lane = tracks.lane(track, lane, &mut out)?;
            out.edge(kind, lane, start_ns, body)?;
        }
        lanes.finish(&mut out.closer(track))?;
    }
    Ok(out.out.finish()?)
}

impl Packets<'_, '_> {
    fn write(&mut self, fill: impl FnOnce(&mut Message) -> &mut Message) -> io::Result<()> {
        self.out.write(|packet| fill(packet.number(packet::SEQUENCE, 1_u8)))
    }

    fn edge(&mut self, kind: u8, lane: u64, time_ns: i64, body: &[u8]) -> io::Result<()> {
        let time_ns = time_ns.saturating_add(self.shift_ns).cast_unsigned();
        self.write(|packet| {
            packet.number(packet::TIMESTAMP, time_ns).nested(packet::TRACK_EVENT, |event| {
                event.number(event::TYPE, kind).number(event::TRACK, lane).raw(body)
            })
        })
    }

    fn closer(&mut self, track: u32) -> impl lanes::Close {
        move |lane, time_ns| self.edge(event::END, uuid(track, lane), time_ns, &[])
    }

    /// The event's type in one byte, and then its fields other than the track.
    fn encode(&mut self, event: &Event<'_>, body: &mut Message, argument: &mut Message) -> io::Result<()> {
        body.0.clear();
        if let Kind::Counter(value) = event.kind {
            body.raw(&[event::COUNTER]).fixed(event::COUNTER_VALUE, value.to_bits());
            return Ok(());
        }
        body.raw(&[if event.is_instant() { event::INSTANT } else { event::BEGIN }]);
        self.constant(&CATEGORY, category(event.kind), body)?;
        self.text(&NAME, event.name, body)?;
        for id in event.arrows.clone() {
            body.fixed(event::FLOW, id);
        }
        event.arguments().try_for_each(|(name, value)| self.argument(name, value, body, argument))
    }

    /// `argument` is room to work in.
    fn argument(
        &mut self,
        name: &'static str,
        value: Value<'_>,
        body: &mut Message,
        argument: &mut Message,
    ) -> io::Result<()> {
        argument.0.clear();
        self.constant(&ARGUMENT_NAME, name, argument)?;
        match value {
            Value::Int(number) => _ = argument.number(argument::INT, number.cast_unsigned()),
            Value::Uint(number) => _ = argument.number(argument::UINT, number),
            Value::Float(number) => _ = argument.fixed(argument::DOUBLE, number.to_bits()),
            Value::Text(text) | Value::Json(text) => _ = self.text(&ARGUMENT_STRING, text, argument)?,
            Value::Dimensions(sizes @ [x, y, z]) => {
                if let Some(&id) = self.dimension_ids.get(&sizes) {
                    argument.number(argument::STRING_ID, id);
                } else if let Some(id) = self.text(&ARGUMENT_STRING, &format!("{x}, {y}, {z}"), argument)? {
                    self.dimension_ids.insert(sizes, id);
                }
            }
        }
        body.nested(event::ARGUMENT, |nested| nested.raw(&argument.0));
        Ok(())
    }

    #[inline]
    fn constant(&mut self, kind: &Interned, text: &'static str, into: &mut Message) -> io::Result<()> {
        let key = (kind.0, text.as_ptr().addr(), text.len());
        if let Some(&id) = self.constant_ids.get(&key) {
            into.number(kind.1, id);
        } else if let Some(id) = self.text(kind, text, into)? {
            self.constant_ids.insert(key, id);
        }
        Ok(())
    }

    /// Gives the text's id, if it has one.
    fn text(
        &mut self,
        &Interned(table, by_id, in_place): &Interned,
        text: &str,
        into: &mut Message,
    ) -> io::Result<Option<u64>> {
        let ids = &mut self.ids[table as usize];
        if let Some(&id) = ids.get(text) {
            into.number(by_id, id);
            return Ok(Some(id));
        } else if self.interned_bytes > MAX_INTERNED_BYTES {
            into.text(in_place, text);
            return Ok(None);
        }
        let id = ids.len() as u64 + 1;
        ids.insert(text.into(), id);
        self.interned_bytes += text.len() + BYTES_AN_ENTRY;
        into.number(by_id, id);
        self.write(|packet| {
            packet.nested(packet::INTERNED_DATA, |data| {
                data.nested(table, |entry| entry.number(interned::ID, id).text(interned::TEXT, text))
            })
        })?;
        Ok(Some(id))
    }
}

fn category(kind: Kind<'_>) -> &'static str {
    match kind {
        Kind::Kernel => "kernel",
        Kind::Memcpy(..) => "memcpy",
        Kind::Memset(_) => "memset",
        Kind::Graph => "graph",
        Kind::Call(Api::Runtime) => "runtime_call",
        Kind::Call(Api::Driver) => "driver_call",
        Kind::Sync => "sync",
        Kind::Counter(_) => "gpu_metric",
        Kind::Other(_, track) => track.category,
        Kind::Range(_) => "range",
        Kind::Mark(_) => "mark",
        Kind::Projection => "gpu_range",
    }
}
