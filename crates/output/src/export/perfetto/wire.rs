//! The numbers of the fields of Perfetto's that we write.

pub mod trace {
    pub const PACKET: u32 = 1;
}

pub mod packet {
    pub const TIMESTAMP: u32 = 8;
    pub const SEQUENCE: u32 = 10;
    pub const TRACK_EVENT: u32 = 11;
    pub const INTERNED_DATA: u32 = 12;
    pub const SEQUENCE_FLAGS: u32 = 13;
    pub const COMPRESSED_PACKETS: u32 = 50;
    pub const TRACK_DESCRIPTOR: u32 = 60;
    /// A value of the flags.
    pub const STATE_CLEARED: u64 = 1;
}

pub mod track {
    pub const UUID: u32 = 1;
    pub const NAME: u32 = 2;
    pub const PROCESS: u32 = 3;
    pub const THREAD: u32 = 4;
    pub const PARENT: u32 = 5;
    pub const COUNTER: u32 = 8;
    pub const CHILD_ORDERING: u32 = 11;
    pub const RANK: u32 = 12;
    /// A value of the ordering.
    pub const BY_RANK: u64 = 3;
    // Within a counter.
    pub const UNIT_NAME: u32 = 6;

    // Within a process or thread.
    pub const PID: u32 = 1;
    pub const TID: u32 = 2;
    pub const THREAD_NAME: u32 = 5;
    pub const PROCESS_NAME: u32 = 6;
}

pub mod event {
    pub const CATEGORY_ID: u32 = 3;
    pub const ARGUMENT: u32 = 4;
    pub const TYPE: u32 = 9;
    pub const NAME_ID: u32 = 10;
    pub const TRACK: u32 = 11;
    pub const CATEGORY: u32 = 22;
    pub const NAME: u32 = 23;
    pub const COUNTER_VALUE: u32 = 44;
    pub const FLOW: u32 = 47;
    // Values of the type.
    pub const BEGIN: u8 = 1;
    pub const END: u8 = 2;
    pub const INSTANT: u8 = 3;
    pub const COUNTER: u8 = 4;
}

pub mod argument {
    pub const NAME_ID: u32 = 1;
    pub const UINT: u32 = 3;
    pub const INT: u32 = 4;
    pub const DOUBLE: u32 = 5;
    pub const STRING: u32 = 6;
    pub const NAME: u32 = 10;
    pub const STRING_ID: u32 = 17;
}

pub mod interned {
    pub const CATEGORIES: u32 = 1;
    pub const NAMES: u32 = 2;
    pub const ARGUMENT_NAMES: u32 = 3;
    pub const ARGUMENT_STRINGS: u32 = 29;
    // Within an entry.
    pub const ID: u32 = 1;
    pub const TEXT: u32 = 2;
}
