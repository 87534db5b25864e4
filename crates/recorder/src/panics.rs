//! Our own panics. The program never sees one, and the log says where it happened.

use std::panic::PanicHookInfo;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use warplight_core::CauseId;
use warplight_log::format::Status;

use crate::list::List;
use crate::recorder::Recorder;

/// A fault that repeats must not fill the log.
const MAX_PLACES: usize = 4;

static PLACES: List<String> = List::new();
static LOGGED: AtomicUsize = AtomicUsize::new(0);

/// The hook belongs to our own copy of the standard library, not to the program's.
pub fn install_hook() {
    std::panic::set_hook(Box::new(remember));
}

/// The thread may hold the log's locks, so this cannot write to it. A formatted message could hold the
/// program's data, and is left out.
fn remember(panic: &PanicHookInfo<'_>) {
    let Some(location) = panic.location() else { return };
    let place = match panic.payload().downcast_ref::<&str>() {
        Some(message) => format!("it panicked at {location}: {message}"),
        None => format!("it panicked at {location}"),
    };
    if PLACES.len() < MAX_PLACES && PLACES.iter().all(|known| *known != place) {
        PLACES.push(place);
    }
}

/// Call it once a panic has been caught.
#[cold]
pub fn log(recorder: &Recorder) {
    recorder.log.add(Status::Abandoned, 1);
    let known = PLACES.len();
    let fresh = known.saturating_sub(LOGGED.fetch_max(known, Relaxed));
    for place in PLACES.iter().take(fresh) {
        let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            recorder.problem(CauseId::RecorderFault, place)
        }));
    }
}

#[cfg(test)]
mod tests {
    use warplight_core::config::Config;
    use warplight_log::records::Problem;
    use warplight_log::{LogReader, RAW_FOLDER};

    use super::*;

    #[test]
    fn a_panic_leaves_its_place_in_the_log_once_and_none_of_the_programs_data() {
        let folder = tempfile::tempdir().unwrap();
        let raw = folder.path().join(RAW_FOLDER);
        std::fs::create_dir(&raw).unwrap();
        let config = Box::leak(Box::new(Config::new(folder.path().to_owned())));
        let recorder = Recorder::start(config).unwrap();

        let usual_hook = std::panic::take_hook();
        install_hook();
        let line = line!() + 2;
        for secret in ["one", "two"] {
            std::panic::catch_unwind(|| panic!("{secret}")).unwrap_err();
            log(recorder);
        }
        std::panic::set_hook(usual_hook);

        let mut reader = LogReader::open(&raw.read_dir().unwrap().next().unwrap().unwrap().path()).unwrap();
        let (mut buffer, mut problems) = (Vec::new(), Vec::new());
        for chunk in reader.index().unwrap() {
            for record in reader.read(chunk, &mut buffer).unwrap() {
                problems.extend(
                    record.get::<Problem>().map(|(_, text)| String::from_utf8_lossy(text).into_owned()),
                );
            }
        }
        assert_eq!(problems, [format!("recorder-fault it panicked at {}:{line}:41", file!())]);
        assert_eq!(reader.status(Status::Abandoned), 2);
    }
}
