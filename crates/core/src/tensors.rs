//! The shapes and types of an operator's inputs, as PyTorch writes them.

const MAX_DEPTH: usize = 8;

/// An argument's size. A list of tensors has several, and anything that is no tensor has none.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Size {
    Tensor(Vec<u64>),
    List(Vec<Size>),
}

/// From a text such as `[[32, 64], [], [[3], [4]]]`. `None` if it is malformed.
pub fn sizes(text: &str) -> Option<Vec<Size>> {
    let mut rest = text.trim();
    match size(&mut rest, 0)? {
        _ if !rest.is_empty() => None,
        Size::List(sizes) => Some(sizes),
        Size::Tensor(dimensions) => dimensions.is_empty().then(Vec::new),
    }
}

fn size(rest: &mut &str, depth: usize) -> Option<Size> {
    *rest = rest.strip_prefix('[').filter(|_| depth < MAX_DEPTH)?;
    let (mut dimensions, mut list) = (Vec::new(), Vec::new());
    loop {
        *rest = rest.trim_start_matches([',', ' ']);
        if let Some(after) = rest.strip_prefix(']') {
            *rest = after;
            return match (&dimensions[..], &list[..]) {
                (_, []) => Some(Size::Tensor(dimensions)),
                ([], _) => Some(Size::List(list)),
                _ => None,
            };
        } else if rest.starts_with('[') {
            list.push(size(rest, depth + 1)?);
        } else {
            let (number, after) = rest.split_at(rest.find([',', ' ', ']'])?);
            dimensions.push(number.parse().ok()?);
            *rest = after;
        }
    }
}

/// The strings of a text such as `["float", "", "[1, 1]"]`.
pub fn strings(text: &str) -> impl Iterator<Item = &str> {
    text.split('"').skip(1).step_by(2)
}

/// An operator's own name and its inputs' shapes, from a range of `emit_nvtx` such as
/// `aten::mm, op_id = 7, sizes = [[2, 3], [3, 4]], input_op_ids = [(1,0), (2,0)]`.
pub fn operator_and_shapes(range: &str) -> (&str, &str) {
    let name =
        range.split_once(" = ").and_then(|(before, _)| before.rsplit_once(", ")).map_or(range, |it| it.0);
    let shapes = range.split_once(", sizes = ").map_or("", |(_, after)| after);
    (name, shapes.split_once(", input_op_ids").map_or(shapes, |(shapes, _)| shapes))
}

/// The bytes of an element, by the name of its type in C++ or in PyTorch.
pub fn element_bytes(name: &str) -> Option<u32> {
    let name = name.trim_start_matches("c10::").to_ascii_lowercase();
    Some(match &*name {
        "bool" | "byte" | "char" | "unsigned char" | "signed char" => 1,
        "half" | "bfloat16" | "short" | "short int" | "uint16" | "short unsigned int" => 2,
        "float" | "int" | "uint32" | "unsigned int" => 4,
        "double" | "long" | "long int" | "uint64" | "long unsigned int" | "complexfloat"
        | "complex<float>" => 8,
        "complexdouble" | "complex<double>" => 16,
        _ if name.starts_with("float8") || name.starts_with("float4") => 1,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_and_malformed_ones_refused() {
        let tensor = |dimensions: &[u64]| Size::Tensor(dimensions.to_vec());
        let expected = vec![tensor(&[32, 64]), tensor(&[]), Size::List(vec![tensor(&[3]), tensor(&[4])])];
        assert_eq!(sizes("[[32, 64], [], [[3],[4]]]"), Some(expected));
        for text in ["[[1, 2]", "[[-1]]", "[[1, [2]]]", "[1]", "[[1e3]]", "[[]]]", "", &"[".repeat(100_000)] {
            assert_eq!(sizes(text), None);
        }
    }

    #[test]
    fn a_range_gives_its_operator_and_its_shapes() {
        let range = "aten::mm, seq = 1, op_id = 7, sizes = [[2, 3], [3, 4]], input_op_ids = [(1,0), (2,0)]";
        assert_eq!(operator_and_shapes(range), ("aten::mm", "[[2, 3], [3, 4]]"));
        assert_eq!(operator_and_shapes("aten::mm, op_id = 7"), ("aten::mm", ""));
        assert_eq!(operator_and_shapes("aten::mm"), ("aten::mm", ""));
    }
}
