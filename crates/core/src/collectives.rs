//! Collective operations: their names, their sizes, and how the recorder passes on what NCCL says of one.
//!
//! The recorder puts a [`Call`] after the name of NCCL's range, behind [`SEPARATOR`]. So it stays with the range
//! in the table of open ranges, in a capped log and in a graph's capture. Each field is a capital letter and a
//! hexadecimal number, so that fields can be added.

pub const NCCL_DOMAIN: &str = "NCCL";
pub const SEPARATOR: u8 = 0x1f;
/// The most bytes that [`Call::encode`] writes.
pub const MAX_ENCODED: usize = 1 + 6 * 17;
const REDUCTIONS: [&str; 5] = ["sum", "product", "max", "min", "average"];

/// The order gives their numbers in logs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    /// Several different ones that were launched as one.
    #[default]
    Group,
    AllReduce,
    AllGather,
    ReduceScatter,
    AllToAll,
    Broadcast,
    Reduce,
    Gather,
    Scatter,
    Send,
    Recv,
    SendRecv,
}

const KINDS: [(Kind, &str); 12] = [
    (Kind::Group, "Group"),
    (Kind::AllReduce, "AllReduce"),
    (Kind::AllGather, "AllGather"),
    (Kind::ReduceScatter, "ReduceScatter"),
    (Kind::AllToAll, "AllToAll"),
    (Kind::Broadcast, "Broadcast"),
    (Kind::Reduce, "Reduce"),
    (Kind::Gather, "Gather"),
    (Kind::Scatter, "Scatter"),
    (Kind::Send, "Send"),
    (Kind::Recv, "Recv"),
    (Kind::SendRecv, "SendRecv"),
];

impl Kind {
    pub fn name(self) -> &'static str {
        KINDS[self as usize].1
    }

    /// The reverse of [`Kind::name`].
    pub fn named(name: &str) -> Option<Self> {
        KINDS.iter().find(|(_, known)| *known == name).map(|(kind, _)| *kind)
    }

    pub fn from_number(number: u64) -> Self {
        KINDS.get(number as usize).map_or(Self::Group, |(kind, _)| *kind)
    }

    /// From the name of NCCL's call or kernel, or PyTorch's for a collective, such as `_allgather_base`.
    pub fn in_name(name: &str) -> Option<Self> {
        let letters = name.to_ascii_lowercase().replace('_', "").replace("bcast", "broadcast");
        let found = KINDS[1..].iter().filter(|(_, known)| letters.contains(&known.to_ascii_lowercase()));
        found.max_by_key(|(_, known)| known.len()).map(|(kind, _)| *kind)
    }

    pub fn is_between_two(self) -> bool {
        matches!(self, Self::Send | Self::Recv | Self::SendRecv)
    }

    /// Whether no rank can leave it before every rank has entered.
    pub fn ends_together(self) -> bool {
        matches!(self, Self::AllReduce | Self::AllGather | Self::ReduceScatter | Self::AllToAll)
    }

    /// The bytes of a rank's input and output, from the size in NCCL's payload.
    pub fn buffers(self, message_bytes: i64, ranks: Option<u32>) -> [Option<i64>; 2] {
        let of_all = ranks.and_then(|ranks| message_bytes.checked_mul(ranks.into()));
        match self {
            Self::AllGather | Self::Gather => [Some(message_bytes), of_all],
            Self::ReduceScatter | Self::Scatter => [of_all, Some(message_bytes)],
            Self::AllToAll => [of_all; 2],
            _ => [Some(message_bytes); 2],
        }
    }

    /// The size by which bandwidth is measured, which is that of the larger buffer.
    pub fn size(self, [input, output]: [Option<i64>; 2]) -> Option<i64> {
        match self {
            Self::AllGather | Self::Gather => output,
            Self::Recv => output.max(input),
            _ => input,
        }
    }

    /// What makes its algorithm bandwidth into the bandwidth of each rank's link.
    pub fn bus_factor(self, ranks: Option<u32>) -> Option<f64> {
        let others = ranks.filter(|&ranks| ranks > 0).map(|ranks| 1.0 - 1.0 / f64::from(ranks));
        match self {
            Self::Group => None,
            Self::AllReduce => Some(2.0 * others?),
            Self::AllGather | Self::ReduceScatter | Self::AllToAll | Self::Gather | Self::Scatter => others,
            _ => Some(1.0),
        }
    }
}

/// One of NCCL's calls, or all the calls of a group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Call {
    pub kind: Kind,
    /// It is the same on all ranks. NCCL gives it from 2.25 on.
    pub communicator: Option<u64>,
    /// Counts the communicator's collectives from 1.
    pub sequence: Option<u64>,
    pub message_bytes: Option<u64>,
    pub reduction: Option<u64>,
    /// The root, or the other side of a send.
    pub peer: Option<u64>,
}

impl Call {
    #[inline]
    pub fn encode(&self, room: &mut [u8; MAX_ENCODED]) -> usize {
        let fields = [
            (b'K', Some(self.kind as u64)),
            (b'G', self.communicator),
            (b'S', self.sequence),
            (b'M', self.message_bytes),
            (b'R', self.reduction),
            (b'P', self.peer),
        ];
        room[0] = SEPARATOR;
        let mut length = 1;
        for (letter, value) in fields {
            let Some(value) = value else { continue };
            room[length] = letter;
            length += 1;
            for place in (0..=value.max(1).ilog2() / 4).rev() {
                room[length] = b"0123456789abcdef"[(value >> (4 * place)) as usize & 15];
                length += 1;
            }
        }
        length
    }

    /// Parts the name of one of NCCL's ranges from the call that follows it, if one does.
    pub fn split(name: &[u8]) -> (&[u8], Option<Self>) {
        let Some(end) = name.iter().position(|&byte| byte == SEPARATOR) else { return (name, None) };
        let mut call = Self::default();
        for field in name[end + 1..].chunk_by(|_, next| !next.is_ascii_uppercase()) {
            let value = str::from_utf8(&field[1..]).ok().and_then(|it| u64::from_str_radix(it, 16).ok());
            match field[0] {
                b'K' => call.kind = Kind::from_number(value.unwrap_or(0)),
                b'G' => call.communicator = value,
                b'S' => call.sequence = value,
                b'M' => call.message_bytes = value,
                b'R' => call.reduction = value,
                b'P' => call.peer = value,
                _ => {}
            }
        }
        (&name[..end], Some(call))
    }

    pub fn reduction_name(&self) -> &'static str {
        self.reduction.map_or("", |number| REDUCTIONS.get(number as usize).unwrap_or(&"custom"))
    }
}

/// How a communicator is shown.
pub fn group_name(communicator: u64) -> String {
    format!("{communicator:#018x}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_comes_back_from_behind_a_name() {
        let most = Some(u64::MAX);
        let full = Call {
            kind: Kind::SendRecv,
            communicator: most,
            sequence: most,
            message_bytes: most,
            reduction: most,
            peer: Some(0),
        };
        for call in [full, Call::default()] {
            let mut room = [0; MAX_ENCODED];
            let length = call.encode(&mut room);
            assert_eq!(Call::split(&[b"ncclSend", &room[..length]].concat()), (&b"ncclSend"[..], Some(call)));
        }
    }

    #[test]
    fn every_spelling_of_an_operation_is_known() {
        let names =
            ["_reduce_scatter_base", "ncclBcast", "all_to_allv", "ncclDevKernel_SendRecv", "nccl:all_reduce"];
        let kinds = [Kind::ReduceScatter, Kind::Broadcast, Kind::AllToAll, Kind::SendRecv, Kind::AllReduce];
        assert_eq!(names.map(Kind::in_name), kinds.map(Some));
        assert_eq!(Kind::in_name("ncclGroupEnd"), None);
    }
}
