//! Where each release of CPython keeps what a walk reads. `tests/programs/layout.c` has each field's C name, and
//! a test holds these numbers against the headers. Patch releases do not change them, nor does the processor.

/// Stands for a field that a release lacks.
pub const NO: u32 = u32::MAX;
/// The minor version of each column, and whether it is free-threaded.
pub const RELEASES: [(u32, bool); 10] = [
    (9, false),
    (10, false),
    (11, false),
    (12, false),
    (13, false),
    (13, true),
    (14, false),
    (14, true),
    (15, false),
    (15, true),
];

macro_rules! layouts {
    ($($field:ident: $($offset:expr)+;)*) => {
        #[derive(Clone, Copy, Debug)]
        pub struct Layout {
            pub minor: u32,
            $(pub $field: u32,)*
        }

        impl Layout {
            pub fn of(minor: u32, is_free_threaded: bool) -> Option<Self> {
                let column = RELEASES.iter().position(|release| *release == (minor, is_free_threaded))?;
                Some(Self { minor, $($field: [$($offset),+][column],)* })
            }


        }
    };
}

layouts! {
    //                       3.9  3.10  3.11  3.12  3.13 3.13t  3.14 3.14t  3.15 3.15t
    bytes_data:               32    32    32    32    32    48    32    48    32    48;
    c_frame_current:          NO    NO     8     0    NO    NO    NO    NO    NO    NO;
    cell_value:               16    16    16    16    16    32    16    32    16    32;
    code_arguments:           16    16    56    52    52    68    52    68    52    68;
    code_cells:               88    88    NO    NO    NO    NO    NO    NO    NO    NO;
    code_copies:              NO    NO    NO    NO    NO    NO    NO   224    NO   224;
    code_file:               104   104   112   112   112   128   112   128   112   128;
    code_first_line:          40    40    72    68    68    84    68    84    68    84;
    code_first_traceable:     NO    NO   168   176   184   200   192   208   192   208;
    code_full_name:          112   112   128   128   128   144   128   144   128   144;
    code_instructions:        NO    NO   184   192   200   216   208   232   208   232;
    code_lines:              120   120   136   136   136   152   136   152   136   152;
    code_local_count:         28    28    NO    NO    NO    NO    NO    NO    NO    NO;
    code_name:               112   112   120   120   120   136   120   136   120   136;
    code_variables:           72    72    96    96    96   112    96   112    96   112;
    code_version:             NO    NO    NO    92    92   108    92   108    92   108;
    frame_code:               32    32    32     0     0     0     0     0     0     0;
    frame_copy_index:         NO    NO    NO    NO    NO    NO    NO    72    NO    72;
    frame_instruction:       104    96    56    56    56    56    56    56    56    56;
    frame_locals:            360   352    72    72    72    72    80    80    80    80;
    frame_owner:              NO    NO    69    70    70    70    74    78    74    78;
    frame_previous:           24    24    48     8     8     8     8     8     8     8;
    interpreter_gil:          NO    NO    NO   384    16    16    16    16    16    16;
    interpreter_next:          0     0     0     0  7264  7264  7272  7272  7264  7264;
    interpreter_threads:       8     8    16    72  7344  7344  7344  7344  7336  7336;
    object_size:              16    16    16    16    16    32    16    32    16    32;
    object_type:               8     8     8     8     8    24     8    24     8    24;
    runtime_gil:             352   352   360    NO    NO    NO    NO    NO    NO    NO;
    runtime_interpreters:     32    32    40    40   632   632   808   808   936   936;
    string_ascii_bit:          6     6     6     6     6     6     6    12     6    12;
    string_ascii_data:        48    48    48    40    40    56    40    56    40    56;
    string_compact_bit:        5     5     5     5     5     5     5    11     5    11;
    string_kind_bit:           2     2     2     2     2     2     2     8     2     8;
    string_length:            16    16    16    16    16    32    16    32    16    32;
    string_state:             32    32    32    32    32    48    32    48    32    48;
    string_wide_data:         72    72    72    56    56    72    56    72    56    72;
    thread_frame:             24    24    56    56    72    72    72    72    72    72;
    thread_handle:           176   176   152   136   152   152   152   152   176   176;
    thread_id:                NO    NO   160   144   160   160   160   160   184   184;
    thread_next:               8     8     8     8     8     8     8     8     8     8;
    tuple_items:              24    24    24    24    24    40    32    48    32    48;
    type_name:                24    24    24    24    24    40    24    40    24    40;
}
