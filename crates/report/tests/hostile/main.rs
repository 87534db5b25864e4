//! No input makes a reader panic. An input with which fuzzing makes one do so becomes a test here.

mod readers;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

#[test]
fn a_script_reaches_the_decoder_of_records() {
    // A thread begins, and makes a mark.
    assert_eq!(readers::log(&[0, 32, 0, 0, 1, 0, 7, 39, 0, 0, 2, 2, 5, 0, b'm']), Some(1));
}

#[test]
fn a_trace_reaches_the_tables() {
    let event = r#"{"ph":"X","cat":"kernel","name":"k","pid":0,"tid":7,"ts":1,"dur":2,"args":{"device":0,"stream":7}}"#;
    assert_eq!(readers::json(format!(r#"{{"traceEvents":[{event}]}}"#).as_bytes()), Some(1));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_log_gives_no_more_rows_than_it_has_records(script in prop::collection::vec(any::<u8>(), 0..2000)) {
        prop_assert!(readers::log(&script).unwrap_or(0) <= script.len());
    }
}
