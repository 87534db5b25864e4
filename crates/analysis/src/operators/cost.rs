//! What an operator must do at least, by its shapes: its useful FLOPs, and the bytes that it reads and writes once.

use warplight_core::kernel_classes::{KernelKind, Precision};
use warplight_core::tensors::element_bytes;

use super::inputs::{Inputs, elements};

/// The backward pass of attention makes five matrix products, where the forward pass makes two.
const ATTENTION_BACKWARD: f64 = 2.5;

/// Operators that read each input once and write one result of the largest one's size.
const MAPS: &str = "\
    abs add addcdiv addcmul bitwise_and bitwise_not bitwise_or clamp clamp_max clamp_min cos div elu erf exp gelu \
    gelu_backward hardswish hardtanh leaky_relu lerp log masked_fill maximum minimum mul neg pow reciprocal relu rsqrt rsub \
    sigmoid sigmoid_backward silu silu_backward sin softplus sqrt sub tanh tanh_backward threshold threshold_backward where \
    _softmax _log_softmax _softmax_backward_data _log_softmax_backward_data native_dropout native_dropout_backward \
    native_layer_norm native_layer_norm_backward native_group_norm native_group_norm_backward _fused_rms_norm \
    native_batch_norm native_batch_norm_backward cudnn_batch_norm cudnn_batch_norm_backward";
/// Those whose result is small, or is one of their inputs that they do not read.
const WITHOUT_RESULT: &str =
    "all amax amin any argmax argmin copy fill linalg_vector_norm max mean min norm sum var zero";

#[derive(Clone, Copy, Debug)]
pub struct Cost {
    pub kind: KernelKind,
    pub flops: Option<f64>,
    pub bytes: Option<f64>,
    /// As its main input's type gives it.
    pub precision: Option<Precision>,
    /// For a matrix product: m, n and k.
    pub matrix: Option<[u64; 3]>,
}

/// One use of an operator, and what its neighbours tell of it.
pub struct Use<'a> {
    pub name: &'a str,
    pub inputs: &'a Inputs,
    /// Those of the operator that called it.
    pub outer: Option<&'a Inputs>,
    /// The shape of its result, if a later operator shows that.
    pub result: Option<&'a [u64]>,
    /// The bytes of an element, by its kernels' names, for inputs with no types.
    pub width: Option<u32>,
}

/// FLOPs, and the elements read and written.
type Work = (f64, f64);

impl Use<'_> {
    pub fn cost(&self) -> Option<Cost> {
        let name = self.name.strip_prefix("aten::")?.trim_end_matches('_');
        let (kind, main, (flops, moved), matrix) = if let Some((main, work, sizes)) = self.matrix(name) {
            (KernelKind::Matrix, main, work, Some(sizes))
        } else if is_convolution(self.name) {
            (KernelKind::Convolution, 1, self.convolution(name)?, None)
        } else if name.contains("attention") {
            (KernelKind::Attention, 0, self.attention(name)?, None)
        } else {
            let bytes = self.streamed_bytes(name);
            return bytes.map(|_| Cost {
                kind: KernelKind::Other,
                flops: None,
                bytes,
                precision: None,
                matrix: None,
            });
        };
        let bytes = self.width_of(main).map(|width| width * moved);
        let precision = Precision::of_type(self.inputs.type_name(main));
        flops.is_finite().then_some(Cost { kind, flops: Some(flops), bytes, precision, matrix })
    }

    fn width_of(&self, place: usize) -> Option<f64> {
        element_bytes(self.inputs.type_name(place)).or(self.width).map(f64::from)
    }

    /// With the place of the left matrix.
    fn matrix(&self, name: &str) -> Option<(usize, Work, [u64; 3])> {
        let left = match name {
            "mm" | "bmm" | "mv" | "dot" | "_scaled_mm" | "_int_mm" => 0,
            "addmm" | "baddbmm" | "addbmm" | "addmv" | "_addmm_activation" => 1,
            _ => return None,
        };
        let (a, b) = (self.inputs.tensor(left)?, self.inputs.tensor(left + 1)?);
        let (batch, m, n, k) = match (a, b) {
            (&[k], &[inner]) if k == inner => (1, 1, 1, k),
            (&[m, k], &[inner]) if k == inner => (1, m, 1, k),
            (&[m, k], &[inner, n]) if k == inner => (1, m, n, k),
            (&[batch, m, k], &[_, inner, n]) if k == inner => (batch, m, n, k),
            _ => return None,
        };
        let result = elements(&[if name == "addbmm" { 1 } else { batch }, m, n]);
        let mut work = (2.0 * elements(&[batch, m, n, k]), elements(a) + elements(b) + result);
        if left == 1 {
            work = (work.0 + result, work.1 + self.inputs.tensor(0).map_or(0.0, elements));
        }
        Some((left, work, [m, n, k]))
    }

    fn convolution(&self, name: &str) -> Option<Work> {
        let inputs = self.inputs;
        if !name.contains("backward") {
            let (input, weight) = (inputs.tensor(0)?, inputs.tensor(1)?);
            let (result, is_transposed) = self.result_of_convolution(name, input, weight)?;
            return convolution_work(elements(input), weight, result, is_transposed);
        }
        // These two of 2021 each lack a shape that the operator around them has.
        let (inputs, passes) = if name.ends_with("_input") || name.ends_with("_weight") {
            (self.outer?, 1)
        } else {
            (inputs, inputs.flags(10).map_or(2, |wanted| wanted.iter().take(2).filter(|&&it| it).count()))
        };
        let [first, second, weight] = [inputs.tensor(0)?, inputs.tensor(1)?, inputs.tensor(2)?];
        let (input, result) = if name.starts_with("cudnn") { (first, second) } else { (second, first) };
        let seems_transposed = result.get(1)? != weight.first()?
            || elements(result.get(2..)?) > elements(input.get(2..)?) && input.get(1) == weight.first();
        let is_transposed = name.contains("transpose")
            || inputs.flag(7).filter(|_| !name.starts_with("cudnn")).unwrap_or(seems_transposed);
        let (flops, moved) = convolution_work(elements(input), weight, elements(result), is_transposed)?;
        Some((flops * passes as f64, moved * passes as f64))
    }

    /// Its count of elements, and whether the convolution is a transposed one.
    fn result_of_convolution(&self, name: &str, input: &[u64], weight: &[u64]) -> Option<(f64, bool)> {
        let inputs = self.inputs;
        let is_general = matches!(name, "convolution" | "_convolution");
        let is_transposed = name.contains("transpose") || is_general && inputs.flag(6) == Some(true);
        let places = match name {
            "cudnn_convolution" => Some([3, 2, 4]),
            "convolution" | "_convolution" | "conv1d" | "conv2d" | "conv3d" => Some([3, 4, 5]),
            _ => None,
        };
        let by_values = || {
            let [stride, padding, dilation] =
                places.filter(|_| !is_transposed)?.map(|place| inputs.numbers(place));
            let (stride, padding, dilation) = (stride?, padding?, dilation?);
            let mut count = elements(&[*input.first()?, *weight.first()?]);
            for (axis, (&size, &kernel)) in input.get(2..)?.iter().zip(weight.get(2..)?).enumerate() {
                let at = |values: &[f64]| values.get(axis).or(values.first()).copied();
                let reach = size as f64 + 2.0 * at(&padding)? - at(&dilation)? * (kernel as f64 - 1.0) - 1.0;
                count *= (reach / at(&stride)?).floor().max(-1.0) + 1.0;
            }
            (input.len() == weight.len()).then_some(count)
        };
        // With no values, the general operators do not say which kind they are.
        let is_clear = !is_general || inputs.flag(6).is_some();
        let unknown = is_transposed.then_some(0.0);
        Some((by_values().or(self.result.filter(|_| is_clear).map(elements)).or(unknown)?, is_transposed))
    }

    fn attention(&self, name: &str) -> Option<Work> {
        // Where `is_causal` is. The operators that launch have the sequence before the heads.
        let (causal, heads_first) = match name {
            "scaled_dot_product_attention" => (5, true),
            "_scaled_dot_product_flash_attention" | "_scaled_dot_product_flash_attention_for_cpu" => {
                (4, true)
            }
            "_scaled_dot_product_efficient_attention" | "_scaled_dot_product_cudnn_attention" => (6, true),
            "_scaled_dot_product_flash_attention_backward" => (11, true),
            "_scaled_dot_product_flash_attention_for_cpu_backward" => (7, true),
            "_scaled_dot_product_efficient_attention_backward" => (11, true),
            "_scaled_dot_product_cudnn_attention_backward" => (14, true),
            "_flash_attention_forward" => (8, false),
            "_flash_attention_backward" => (11, false),
            "_efficient_attention_forward" => (9, false),
            "_efficient_attention_backward" => (14, false),
            _ => return None,
        };
        let first = usize::from(name.ends_with("backward"));
        let [query, key, value] = [first, first + 1, first + 2].map(|place| self.inputs.tensor(place));
        let (query, key, value) = (query?, key?, value?);
        let keys = match (heads_first, key) {
            (true, &[.., keys, _]) | (false, &[_, keys, _, _]) => keys as f64,
            _ => return None,
        };
        let (rows, depths) =
            (elements(&query[..query.len() - 1]), [*query.last()? as f64, *value.last()? as f64]);
        let queries =
            query[if heads_first { query.len().checked_sub(2)? } else { 1.min(query.len() - 1) }] as f64;
        // A causal mask hides half of a square.
        let is_halved = self.inputs.flag(causal) == Some(true) && queries == keys;
        let product = 2.0 * rows * keys * if is_halved { 0.5 } else { 1.0 };
        let moved = elements(query) + elements(key) + elements(value) + rows * depths[1];
        Some(match first {
            0 => (product * (depths[0] + depths[1]), moved),
            _ => (
                product * (ATTENTION_BACKWARD * (depths[0] + depths[1]) + (depths[0] - depths[1]) / 2.0),
                2.0 * moved,
            ),
        })
    }

    fn streamed_bytes(&self, name: &str) -> Option<f64> {
        let is_among = |names: &str| names.split(' ').any(|known| known == name);
        let has_result = is_among(MAPS);
        if !has_result && !is_among(WITHOUT_RESULT) || self.inputs.has_lists() {
            return None;
        }
        let sizes = self.inputs.tensors().map(|(place, it)| Some(elements(it) * self.width_of(place)?));
        let sizes: Vec<f64> = sizes.collect::<Option<_>>()?;
        let largest = sizes.iter().copied().reduce(f64::max)?;
        Some(sizes.iter().sum::<f64>() + if has_result { largest } else { 0.0 }).filter(|it| it.is_finite())
    }
}

pub fn is_convolution(operator: &str) -> bool {
    let name = operator.trim_start_matches("aten::").trim_start_matches('_');
    name.contains("convolution")
        || ["conv1d", "conv2d", "conv3d", "conv_"].iter().any(|start| name.starts_with(start))
}

/// Each element on the side of the weight's first dimension meets the rest of the weight once.
fn convolution_work(input: f64, weight: &[u64], result: f64, is_transposed: bool) -> Option<Work> {
    let met = if is_transposed { input } else { result };
    (weight.len() >= 3).then(|| (2.0 * met * elements(&weight[1..]), input + elements(weight) + result))
}
