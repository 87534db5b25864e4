//! The reader against `serde_json`, and on what only it accepts.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// Gives a few bytes at a time, so that every token meets the end of the buffer.
struct Trickle<'a>(&'a [u8], usize);

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        self.0.read(&mut buffer[..self.1])
    }
}

fn scalars(json: &[u8], step: usize) -> Result<Vec<String>> {
    let mut reader = Reader::new(Path::new("t"), Box::new(Trickle(json, step)));
    let (mut all, mut text) = (Vec::new(), Vec::new());
    reader
        .array(|reader| reader.scalar(&mut text).map(|()| all.push(String::from_utf8_lossy(&text).into())))?;
    reader.finish().map(|()| all)
}

#[test]
fn what_profilers_get_wrong_is_read() {
    let json = b"[NaN, -inf, {\"a\": , \"b\": [1,],},, \"C:\\Users\\us\tx\", \"\\ud800!\",]";
    assert_eq!(scalars(json, 3).unwrap(), ["", "-inf", "", "C:\\Users\\us\tx", "\u{fffd}!"]);
}

#[test]
fn a_name_keeps_the_quotes_that_were_not_escaped() {
    let names = [
        r#"{"mode": "fast"}(7): build"#,
        r#"{"a": "b", "c": {"d": "e"}}, x"#,
        r#"say "hi""#,
        r#"""#,
        "plain",
    ];
    for (name, step) in names.into_iter().flat_map(|name| [(name, 1), (name, 999)]) {
        let json = format!(r#"{{"name":"{name}", "pid": 1}}"#);
        let mut reader = Reader::new(Path::new("t"), Box::new(Trickle(json.as_bytes(), step)));
        let (mut found, mut text) = (Vec::new(), Vec::new());
        let visit = |reader: &mut Reader<'_>, _: &[u8]| {
            reader
                .loose_value(Some(&mut text), &["pid"])
                .map(|()| found.push(String::from_utf8_lossy(&text).into_owned()))
        };
        reader.object(visit).unwrap();
        assert_eq!(found, [name, "1"]);
    }
}

#[test]
fn an_error_gives_the_line() {
    let error = scalars(b"[1,\n2\n3]", 2).unwrap_err().to_string();
    assert!(error.ends_with("at line 3, byte 6: expected a comma or `]`, found `3`"), "{error}");
}

#[test]
fn numbers_keep_every_digit() {
    for (number, expected) in [
        ("1695835542514261.001", Some(1_695_835_542_514_261_001)),
        ("1.695835542514261e+15", Some(1_695_835_542_514_261_000)),
        ("2.5599999999999996", Some(2560)),
        ("-0.25", Some(-250)),
        ("1e-90", Some(0)),
        ("1e90", None),
        ("-", None),
        ("-inf", None),
        ("", None),
    ] {
        assert_eq!(scaled(number.as_bytes(), 3), expected, "{number}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn strings_are_read_as_written_and_a_cut_is_always_noticed(
        strings in prop::collection::vec(any::<Vec<char>>().prop_map(String::from_iter), 0..5),
        step in 1..40_usize,
        cut: prop::sample::Index,
    ) {
        let json = serde_json::to_vec(&strings)?;
        prop_assert_eq!(&scalars(&json, step)?, &strings);
        let escaped = |text: &String| text.encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect::<String>();
        let all_escaped: Vec<String> = strings.iter().map(|text| format!("\"{}\"", escaped(text))).collect();
        prop_assert_eq!(&scalars(format!("[{}]", all_escaped.join(",")).as_bytes(), step)?, &strings);
        let error = scalars(&json[..cut.index(json.len())], step).unwrap_err();
        prop_assert!(error.to_string().contains("truncated"));
    }

    #[test]
    fn no_text_makes_it_panic_or_hang(text in r#"[\[\]{}",:\\u0-9.eE \-]{0,40}"#, step in 1..9_usize) {
        let _ = (scalars(text.as_bytes(), step), scaled(text.as_bytes(), 3));
    }
}
