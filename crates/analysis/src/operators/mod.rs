//! Which operator launched each piece of GPU work, and what that work was worth.
//!
//! Work belongs to the innermost operator around its launch: a range of a trace or of `emit_nvtx`, a range of a
//! graph's capture, or else a frame of its stack. Operators nest, so FLOPs count only for the innermost that has any.

mod cost;
mod inputs;
pub mod peaks;
mod ranges;

use std::rc::Rc;

use foldhash::HashMap;
use warplight_core::kernel_classes::{KernelKind, KernelTraits, Precision};
use warplight_core::tables::labels::FrameKind;
use warplight_core::tensors::operator_and_shapes;
use warplight_report::stacks::{StackId, Stacks};

pub use self::cost::Cost;
use self::cost::{Use, is_convolution};
use self::inputs::Inputs;
use self::ranges::{Innermost, is_operator};
use crate::projection::Call;

/// How many operators on one looks for the result of a convolution.
const RESULT_REACH: usize = 24;

/// A call's place in [`Operators::calls`].
pub type CallId = u32;
pub const NO_CALL: CallId = u32::MAX;

/// An operator with certain inputs.
pub struct Variant {
    pub name: Rc<str>,
    /// Empty if they are not known.
    pub shapes: Rc<str>,
    inputs: Option<Inputs>,
}

#[derive(Clone, Copy)]
pub struct OperatorCall {
    pub variant: u32,
    parent: CallId,
    /// Unset if only a stack tells of it. It then stands for all the calls with that stack.
    pub is_single: bool,
    /// Of the work that it launched itself.
    pub gpu_ns: i64,
    pub operations: u32,
    /// Its longest kernel's duration and traits.
    main: (i64, Option<KernelTraits>),
    /// A place in the costs.
    cost: Option<u32>,
}

#[derive(Default)]
pub struct Operators {
    pub variants: Vec<Variant>,
    /// By name, shapes, types and values, with a line break between.
    variant_numbers: HashMap<Box<str>, u32>,
    key: String,
    /// Those of one thread are in order of start.
    pub calls: Vec<OperatorCall>,
    costs: Vec<Option<Cost>>,
    /// Those of the process that was added last.
    innermost: Innermost,
    /// By a stack and, for a graph's capture, the start of its launch.
    of_stacks: HashMap<(StackId, Option<i64>), CallId>,
    /// How many calls had shapes that could not be read.
    pub malformed: u64,
}

impl Operators {
    /// Adds work of the process that was added last. `kernel` is unset for a copy or a memset.
    pub fn add_work(
        &mut self,
        launch: Option<&Call>,
        stacks: &Stacks,
        stack: StackId,
        duration_ns: i64,
        kernel: Option<KernelTraits>,
    ) -> CallId {
        let launched_at = launch.map(|launch| launch.start_ns);
        let is_captured = stacks.frame(stack).is_some_and(|frame| frame.kind == FrameKind::Range);
        let mut id =
            if is_captured { self.of_stack(stacks, stack, FrameKind::Range, launched_at) } else { NO_CALL };
        if id == NO_CALL {
            id = launch.map_or(NO_CALL, |launch| self.innermost.at(launch.thread, launch.start_ns));
        }
        if id == NO_CALL && stack != StackId::default() {
            id = self.of_stack(stacks, stack, FrameKind::Operator, None);
        }
        if let Some(call) = self.calls.get_mut(id as usize) {
            call.gpu_ns = call.gpu_ns.saturating_add(duration_ns);
            call.operations = call.operations.saturating_add(1);
            if kernel.is_some() && duration_ns >= call.main.0 {
                call.main = (duration_ns, kernel);
            }
        }
        id
    }

    /// The innermost call that a stack's frames of this kind show.
    fn of_stack(
        &mut self,
        stacks: &Stacks,
        stack: StackId,
        kind: FrameKind,
        launched_at: Option<i64>,
    ) -> CallId {
        if let Some(&known) = self.of_stacks.get(&(stack, launched_at)) {
            return known;
        }
        let mut frames: Vec<_> = stacks.outwards(stack).filter(|(_, frame)| frame.kind == kind).collect();
        frames.retain(|(_, frame)| kind == FrameKind::Operator || is_operator(&frame.domain, &frame.name));
        let mut parent = NO_CALL;
        for (own, frame) in frames.into_iter().rev() {
            parent = match self.of_stacks.get(&(own, launched_at)) {
                Some(&known) => known,
                None => {
                    let (name, shapes) = operator_and_shapes(&frame.name);
                    let variant = self.variant([name, shapes, "", ""]);
                    let id = self.add_call(variant, parent, kind == FrameKind::Range);
                    *self.of_stacks.entry((own, launched_at)).or_insert(id)
                }
            };
        }
        *self.of_stacks.entry((stack, launched_at)).or_insert(parent)
    }

    fn variant(&mut self, texts: [&str; 4]) -> u32 {
        self.key.clear();
        texts.iter().for_each(|text| self.key.extend([text, "\n"]));
        if let Some(&known) = self.variant_numbers.get(&*self.key) {
            return known;
        }
        let [name, shapes, types, values] = texts;
        self.variants.push(Variant {
            name: name.into(),
            shapes: shapes.into(),
            inputs: Inputs::parse(shapes, types, values),
        });
        *self.variant_numbers.entry(self.key.as_str().into()).or_insert(self.variants.len() as u32 - 1)
    }

    fn add_call(&mut self, variant: u32, parent: CallId, is_single: bool) -> CallId {
        let Variant { shapes, inputs, .. } = &self.variants[variant as usize];
        self.malformed += u64::from(inputs.is_none() && !shapes.is_empty());
        self.calls.push(OperatorCall {
            variant,
            parent,
            is_single,
            gpu_ns: 0,
            operations: 0,
            main: (0, None),
            cost: None,
        });
        self.calls.len() as CallId - 1
    }

    /// Works out the costs, once all the work has been added.
    pub fn finish(&mut self) {
        // For each call: whether FLOPs are counted inside it, and the call inside it that has most GPU time.
        let mut inside: Vec<(bool, usize)> = (0..self.calls.len()).map(|id| (false, id)).collect();
        let mut known: HashMap<[u32; 4], u32> = HashMap::default();
        for id in (0..self.calls.len()).rev() {
            let (mut is_counted, launcher) = inside[id];
            let (call, launching) = (self.calls[id], self.calls[launcher]);
            if launching.operations > 0 && (!is_counted || launcher == id) {
                let width =
                    launching.main.1.and_then(|traits| traits.precision).map(Precision::element_bytes);
                let outer = self.calls.get(call.parent as usize).map_or(NO_CALL, |parent| parent.variant);
                let result = self.result_of(id);
                let key =
                    [call.variant, outer, result.map_or(NO_CALL, |(variant, _)| variant), width.unwrap_or(0)];
                let place = *known.entry(key).or_insert_with(|| {
                    self.costs.push(self.work_out(call.variant, outer, result, width));
                    self.costs.len() as u32 - 1
                });
                let has_flops = self.costs[place as usize].is_some_and(|cost| cost.flops.is_some());
                // Bytes say nothing of an operator's copy to the host, nor of another operator's kernel.
                let has_bytes = launcher == id && call.main.1.is_some();
                if has_flops && !is_counted || !has_flops && has_bytes {
                    self.calls[launcher].cost = Some(place);
                    is_counted |= has_flops;
                }
            }
            if let Some((outer_is_counted, outer_launcher)) = inside.get_mut(call.parent as usize) {
                *outer_is_counted |= is_counted;
                if launching.gpu_ns > self.calls[*outer_launcher].gpu_ns {
                    *outer_launcher = launcher;
                }
            }
        }
    }

    fn work_out(
        &self,
        variant: u32,
        outer: u32,
        result: Option<(u32, usize)>,
        width: Option<u32>,
    ) -> Option<Cost> {
        let inputs_of = |variant: u32| self.variants.get(variant as usize)?.inputs.as_ref();
        let result = result.and_then(|(variant, place)| inputs_of(variant)?.tensor(place));
        Use {
            name: &self.variants[variant as usize].name,
            inputs: inputs_of(variant)?,
            outer: inputs_of(outer),
            result,
            width,
        }
        .cost()
    }

    /// Ranges do not hold a convolution's stride, nor did traces before 2023. So its result is taken to be the first
    /// input of a later operator that has its batch size and its channels. This gives that variant and argument.
    fn result_of(&self, id: usize) -> Option<(u32, usize)> {
        let variant_of = |call: &OperatorCall| &self.variants[call.variant as usize];
        let own = Some(variant_of(&self.calls[id])).filter(|it| is_convolution(&it.name))?.inputs.as_ref()?;
        let (input, weight) = (own.tensor(0)?, own.tensor(1)?);
        let fits = |shape: &[u64]| {
            shape.len() == input.len() && shape[0] == input[0] && shape.get(1) == weight.first()
        };
        self.calls[id + 1..].iter().take(RESULT_REACH).find_map(|later| {
            let (variant, is_inside) = (variant_of(later), later.parent as usize == id);
            let (place, shape) = variant.inputs.as_ref()?.tensors().find(|(_, shape)| fits(shape))?;
            let is_the_input = shape == input && (is_inside || is_convolution(&variant.name));
            (!is_the_input).then_some((later.variant, place))
        })
    }

    pub fn variant_of(&self, call: &OperatorCall) -> &Variant {
        &self.variants[call.variant as usize]
    }

    pub fn cost(&self, call: &OperatorCall) -> Option<&Cost> {
        self.costs[call.cost? as usize].as_ref()
    }

    /// The arithmetic that a call with FLOPs used. FP32 inputs may be multiplied as TF32, and only the kernel shows that.
    pub fn precision(&self, call: &OperatorCall) -> Option<Precision> {
        let of_kernel = call.main.1.and_then(|traits| traits.precision);
        match self.cost(call).filter(|cost| cost.kind != KernelKind::Other)?.precision {
            None | Some(Precision::Single) => of_kernel,
            of_inputs => of_inputs,
        }
    }
}
