//! The inputs of one use of an operator.

use warplight_core::tensors::{self, Size};

#[derive(Default)]
pub struct Inputs {
    sizes: Vec<Size>,
    types: Vec<String>,
    values: Vec<String>,
}

/// As a float, so that no product overflows.
pub fn elements(dimensions: &[u64]) -> f64 {
    dimensions.iter().map(|&size| size as f64).product()
}

impl Inputs {
    /// `None` if the shapes are malformed.
    pub fn parse(shapes: &str, types: &str, values: &str) -> Option<Self> {
        let strings = |text| tensors::strings(text).map(str::to_owned).collect();
        Some(Self { sizes: tensors::sizes(shapes)?, types: strings(types), values: strings(values) })
    }

    /// The dimensions of an argument, if it is a tensor that has any.
    pub fn tensor(&self, place: usize) -> Option<&[u64]> {
        match self.sizes.get(place)? {
            Size::Tensor(dimensions) if !dimensions.is_empty() => Some(dimensions),
            _ => None,
        }
    }

    /// Each such argument, with its place.
    pub fn tensors(&self) -> impl Iterator<Item = (usize, &[u64])> {
        (0..self.sizes.len()).filter_map(|place| Some((place, self.tensor(place)?)))
    }

    pub fn has_lists(&self) -> bool {
        self.sizes.iter().any(|size| matches!(size, Size::List(_)))
    }

    pub fn type_name(&self, place: usize) -> &str {
        self.types.get(place).map_or("", String::as_str)
    }

    pub fn flag(&self, place: usize) -> Option<bool> {
        self.flags(place)?.first().copied()
    }

    pub fn flags(&self, place: usize) -> Option<Vec<bool>> {
        self.list(place, |word| match word {
            "True" | "1" => Some(true),
            "False" | "0" => Some(false),
            _ => None,
        })
    }

    pub fn numbers(&self, place: usize) -> Option<Vec<f64>> {
        self.list(place, |word| word.parse::<u32>().ok().map(f64::from))
    }

    fn list<T>(&self, place: usize, parse: impl Fn(&str) -> Option<T>) -> Option<Vec<T>> {
        self.values.get(place)?.trim_matches(['[', ']']).split(',').map(|word| parse(word.trim())).collect()
    }
}
