//! From events to rows.

use foldhash::HashMap;
use warplight_core::collectives::Kind as CollectiveKind;
use warplight_core::names;
use warplight_core::tables::labels::{MEMSET, Style};
use warplight_core::tables::{
    ApiCall, Collective, Graph, Kernel, Mark, Memcpy, Memset, Overhead, Range, Sample, Synchronization, Text,
};
use warplight_core::tensors::element_bytes;

use super::event::{Event, Field, Kind};
use super::foreign::Foreign;
use super::memory;
use super::owners::Owners;
use super::xla::Xla;
use crate::Result;
use crate::import::stacks;
use crate::import::store::{Store, Times};

pub struct Rows<'a, 'b> {
    store: &'a mut Store<'b>,
    pub owners: Owners,
    pub foreign: Foreign,
    xla: Xla,
    pub began_at_origin: bool,
    /// Nesting goes by domain, so each must keep one text.
    domains: HashMap<Box<[u8]>, Text>,
}

impl<'a, 'b> Rows<'a, 'b> {
    pub fn new(store: &'a mut Store<'b>) -> Self {
        let (owners, foreign, xla, domains) = Default::default();
        Self { store, owners, foreign, xla, began_at_origin: false, domains }
    }

    pub fn take(&mut self, event: &mut Event) -> Result<()> {
        if event.head.category.0.is_empty() && event.head.phase.0 == b"X" {
            self.xla.translate(event);
        }
        let kind = event.kind();
        self.foreign.look(event, kind);
        match (&event.head.phase.0[..], kind) {
            (b"M", _) => {
                self.owners.take_metadata(event);
                self.xla.take_metadata(event);
            }
            (b"X", Some(kind)) => self.complete(event, kind)?,
            (b"i" | b"I", Some(Kind::Range(domain))) => {
                let (owner, thread) = self.owners.on_cpu(event, false);
                let (name, domain) = (self.store.text(&event.head.name.0)?, self.domain(event, domain)?);
                self.store.push(
                    owner,
                    (event.times().0, Some(0)),
                    Mark { name, domain, thread, ..Mark::default() },
                )?;
            }
            (b"i" | b"I", None) => memory::take(event, &mut self.owners, self.store)?,
            (b"X" | b"B" | b"b", _) => self.store.leave_out(),
            // Arrows and counters.
            _ => {}
        }
        Ok(())
    }

    fn complete(&mut self, event: &Event, kind: Kind) -> Result<()> {
        let (name, times) = (&event.head.name.0, event.times());
        match kind {
            Kind::Range(domain) => {
                let (owner, thread) = self.owners.on_cpu(event, false);
                self.store.has_stacks |= domain == names::PYTHON_DOMAIN && stacks::is_python_frame(name);
                // A step's range begins inside the profiler's call, and that says nothing of the step.
                if !event.args.call_stack.0.is_empty()
                    && !name.starts_with(b"ProfilerStep#")
                    && is_timed(times)
                {
                    let name = self.store.text(&event.args.call_stack.0)?;
                    self.store.has_stacks = true;
                    self.store.push(owner, times, Sample { name, thread, ..Sample::default() })?;
                }
                let (name, domain) = (self.store.text(name)?, self.domain(event, domain)?);
                let style = Style::from_label(&event.args.style.0);
                let input_shapes = self.store.text(&event.inputs[0].0)?;
                let input_types = self.store.text(&event.inputs[1].0)?;
                let input_values = self.store.text(&event.inputs[2].0)?;
                self.store.push(
                    owner,
                    times,
                    Range {
                        name,
                        domain,
                        thread,
                        style,
                        input_shapes,
                        input_types,
                        input_values,
                        ..Range::default()
                    },
                )
            }
            Kind::Call(api) => {
                let (owner, thread) = self.owners.on_cpu(event, true);
                let name = String::from_utf8_lossy(name);
                let name = if event.args.keeps_suffix.0.is_empty() { names::api_call(&name) } else { &name };
                let name = self.store.text(name.as_bytes())?;
                let (correlation, result) = (correlation(event), event.args.result.id().unwrap_or(0));
                self.store.push(
                    owner,
                    times,
                    ApiCall { name, api, thread, correlation, result, ..ApiCall::default() },
                )
            }
            Kind::Overhead => {
                let name = self.store.text(name)?;
                self.store.push(
                    self.owners.on_gpu(event, None),
                    times,
                    Overhead { name, ..Overhead::default() },
                )
            }
            Kind::Kernel | Kind::Memcpy | Kind::Memset | Kind::Graph | Kind::Sync => self.on_gpu(event, kind),
            Kind::Origin => {
                self.began_at_origin = true;
                Ok(())
            }
            Kind::Redundant => Ok(()),
        }
    }

    fn on_gpu(&mut self, event: &Event, kind: Kind) -> Result<()> {
        let Event { head, args, grid: [grid_x, grid_y, grid_z], block: [block_x, block_y, block_z], .. } =
            event;
        let device = args.device.id().or_else(|| head.pid.last_number()).unwrap_or(0);
        let known_stream =
            args.stream.last_number().or_else(|| head.tid.last_number()).filter(|&id| id != u32::MAX);
        let (stream, context) = (known_stream.unwrap_or(0), args.context.id().unwrap_or(0));
        let (owner, times) = (self.owners.on_gpu(event, Some((device, stream))), event.times());
        let (correlation, bytes) = (correlation(event), args.bytes.number().unwrap_or(0));
        let graph = args.graph.id().filter(|&graph| graph != 0);
        let graph_node = args.graph_node.number().filter(|&node| node > 0).map(i64::cast_unsigned);
        macro_rules! work {
            ($row:ident { $($fields:tt)* }) => {{
                let row = $row { device, context, stream, correlation, graph, graph_node, $($fields)* ..$row::default() };
                self.store.push(owner, times, row)
            }};
        }
        match kind {
            Kind::Kernel => {
                if !args.collective.0.is_empty() && is_timed(times) {
                    let row = self.collective(event)?;
                    self.store.push(owner, times, row)?;
                }
                let name = self.store.text(&head.name.0)?;
                let mangled = &args.mangled_name.0;
                let dynamic_shared_bytes = args.dynamic_shared_bytes.id().unwrap_or(0);
                work!(Kernel {
                    name,
                    mangled_name: if mangled.is_empty() { name } else { self.store.text(mangled)? },
                    grid_x: *grid_x,
                    grid_y: *grid_y,
                    grid_z: *grid_z,
                    block_x: *block_x,
                    block_y: *block_y,
                    block_z: *block_z,
                    registers: args.registers.id().unwrap_or(0),
                    // PyTorch gives only the sum of static and dynamic.
                    static_shared_bytes: args
                        .shared_bytes
                        .id()
                        .unwrap_or(0)
                        .saturating_sub(dynamic_shared_bytes),
                    dynamic_shared_bytes,
                })
            }
            Kind::Memcpy => {
                let (direction, [source_kind, destination_kind]) = (event.direction(), event.memories());
                work!(Memcpy {
                    name: self.store.text(direction.operation().as_bytes())?,
                    bytes,
                    direction,
                    source_kind,
                    destination_kind,
                    source_device: args.source_device.id(),
                    destination_device: args.destination_device.id(),
                })
            }
            Kind::Memset => {
                work!(Memset {
                    name: self.store.text(MEMSET.as_bytes())?,
                    bytes,
                    memory_kind: event.memories()[0],
                })
            }
            Kind::Graph => {
                let (name, graph) = (self.store.text(&head.name.0)?, graph.unwrap_or(0));
                self.store.push(
                    owner,
                    times,
                    Graph { name, device, context, stream, correlation, graph, ..Graph::default() },
                )
            }
            _ => {
                let row = Synchronization {
                    name: self.store.text(event.wait().label().as_bytes())?,
                    device: Some(device),
                    context,
                    stream: known_stream,
                    event: args.awaited_event.id(),
                    correlation,
                    ..Synchronization::default()
                };
                self.store.push(owner, times, row)
            }
        }
    }

    fn collective(&mut self, event: &Event) -> Result<Collective> {
        let args = &event.args;
        let (function, width) = (args.collective.text(), element_bytes(&args.data_type.text()));
        let bytes =
            |elements: &Field| elements.number().filter(|&count| count >= 0)?.checked_mul(width?.into());
        let kind = CollectiveKind::in_name(&function)
            .or_else(|| CollectiveKind::in_name(names::base(&event.head.name.text())));
        Ok(Collective {
            name: self.store.text(kind.map_or(&*function, |kind| kind.name()).as_bytes())?,
            correlation: Some(correlation(event)),
            function: self.store.text(&args.collective.0)?,
            group_name: self.store.text(&args.group_name.0)?,
            ranks: args.group_size.id().filter(|&ranks| ranks > 0),
            sequence: args.sequence.number().and_then(|number| number.try_into().ok()),
            input_bytes: bytes(&args.input_elements),
            output_bytes: bytes(&args.output_elements),
            data_type: self.store.text(&args.data_type.0)?,
            ..Collective::default()
        })
    }

    fn domain(&mut self, event: &Event, of_category: &str) -> Result<Text> {
        let name =
            Some(&event.args.domain.0[..]).filter(|own| !own.is_empty()).unwrap_or(of_category.as_bytes());
        if let Some(&known) = self.domains.get(name) {
            return Ok(known);
        }
        let text = self.store.text(name)?;
        self.domains.insert(name.into(), text);
        Ok(text)
    }
}

/// An event with bad times counts as one loss, whatever is made of it.
fn is_timed(times: Times) -> bool {
    matches!(times, (Some(1..), Some(0..=0xffff_ffff_ffff)))
}

fn correlation(event: &Event) -> u32 {
    event.args.correlation.number().unwrap_or(0) as u32
}
