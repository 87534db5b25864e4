//! Writes docs/troubleshooting.md from the catalogue, and fails if the committed page differs.

use std::{env, fs};

use warplight_core::causes::{CATALOGUE, Entry};
use warplight_host::advice::{Setting, narrower_fixes};
use warplight_host::logs::shows_as;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/troubleshooting.md");
const UPDATE: &str = "UPDATE_DOCS=1 cargo test -p warplight-host --test troubleshooting";

const OPENING: &str = "\
Run `warplight doctor` on the machine, or `warplight explain LOG` on any profiler's output. Each names a cause from this page and
gives the fix that suits your platform and driver; [doctor.md](doctor.md) describes both. `warplight profile` ends with one too.

There are three separate permissions. Tracing needs none, except on a Jetson. Counters need a grant. CPU sampling needs
`perf_event_open`, and never explains missing GPU rows. So `--privileged`, `SYS_PTRACE`, `--fakeroot` and a lower
`perf_event_paranoid` do not bring back an empty timeline.

The fixes come from NVIDIA's manuals, its open kernel modules and public bug reports. None has been tried on a real GPU by this
project. Those that install CUPTI are shown for a CUDA 13 driver; on CUDA 12 the wheel is `nvidia-cuda-cupti-cu12`.
";

fn fixes(entry: &Entry) -> Vec<(String, String)> {
    let narrower = narrower_fixes().filter(|it| it.id == entry.id).map(|it| {
        (format!("With {}", it.when.iter().map(|tag| tag.label()).collect::<Vec<_>>().join(" and ")), it.fix)
    });
    let all = std::iter::once(("Fix".to_owned(), entry.fix)).chain(narrower);
    all.map(|(when, fix)| (when, Setting::default().filled(entry.id, fix))).collect()
}

fn page() -> String {
    let mut page =
        format!("# Troubleshooting\n\n<!-- Generated from the catalogue: {UPDATE} -->\n\n{OPENING}");
    page += "\n| Cause | Meaning |\n|---|---|\n";
    page.extend(
        CATALOGUE.iter().map(|Entry { id, meaning, .. }| format!("| [`{id}`](#{id}) | {meaning} |\n")),
    );
    for entry in CATALOGUE {
        page += &format!("\n## {}\n\nMeaning: {}.\n", entry.id, entry.meaning);
        let mut signs = shows_as(entry.id);
        signs.dedup();
        if !signs.is_empty() {
            page += &format!("\nIn a log:\n\n- {}\n", signs.join("\n- "));
        }
        page.extend(fixes(entry).iter().map(|(when, fix)| format!("\n{when}:\n\n```text\n{fix}\n```\n")));
    }
    page
}

#[test]
fn the_troubleshooting_page_says_what_the_catalogue_says() {
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write(PAGE, page()).unwrap();
    }
    assert!(fs::read_to_string(PAGE).unwrap() == page(), "the page is out of date; run: {UPDATE}");
}

#[test]
fn every_fix_belongs_to_a_cause_and_has_its_words_filled_in() {
    let unfilled = regex::bytes::Regex::new(r"(?-u)\{[a-z]+\}|--privileged").unwrap();
    for (when, fix) in CATALOGUE.iter().flat_map(fixes) {
        assert!(!fix.is_empty() && !unfilled.is_match(fix.as_bytes()), "{when}: {fix}");
    }
}
