//! Finding the steps of a program that marks none, from the way in which its launches repeat.
//!
//! Some launches come once in every step, so the same number of others lies between any two of them. A model's
//! layers repeat like that too, and so does logging every tenth step. Only a step has a copy to or from the host, or
//! several launches of its own.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use warplight_report::stacks::LineId;

use super::names::Name;
use super::steps::{Choice, Launch, Signs, Step, Steps, median, wait_for_the_gpu};
use super::stretches::Stretches;
use super::timeline::LoadedTimeline;
use super::work::{Kind, Op};

/// What stands for the name of the range that marks a step.
pub const PATTERN: &str = "(repeating launches)";

const MIN_STEPS: usize = 4;
/// Fewer repetitions than this are steps only if most take about the same time.
const MANY_STEPS: usize = 8;
/// Of so few, this share of the triples of launches must come again in the next one. By chance, hardly any do.
const MIN_REPEATED: f64 = 0.25;
/// A period may differ from the usual by this share of its launches.
const LEEWAY: f64 = 0.1;
/// The share of the periods that must be usual, and of all launches that must lie in those.
const MIN_REGULAR: f64 = 0.7;
const MIN_COVERED: f64 = 0.5;
/// So many different launches of one period make it a step, and not something that a step does now and then.
const MIN_OWN_LAUNCHES: usize = 3;
/// A quicker repetition is an inner loop. A single launch must be further apart still.
const MIN_STEP_NS: f64 = 200_000.0;
const MIN_STEP_OF_ONE_LAUNCH_NS: f64 = 2_000_000.0;

/// A launch that comes regularly.
struct Marker {
    /// Its places among the launches, from where it became regular.
    places: Vec<u32>,
    is_host_copy: bool,
}

pub fn find_steps(
    timeline: &LoadedTimeline,
    owner: usize,
    ops: &[Op],
    launches: &[Launch],
    choice: &Choice,
    filtered_out: &Stretches,
) -> Option<Steps> {
    match choice {
        Choice::None => return None,
        Choice::Only(wanted) if wanted != PATTERN => return None,
        _ => {}
    }
    // A graph's launch is one, however many nodes it has.
    let is_own = |op: &&Op| timeline.lane(op).process as usize == owner && timeline.lane(op).thread.is_some();
    let mut calls: Vec<&Op> = launches.iter().map(|&(_, op)| &ops[op as usize]).filter(is_own).collect();
    calls.dedup_by_key(|op| op.called);
    let cpu = &timeline.cpus[owner];
    let signs = Signs::of(cpu, &timeline.names);
    let choose_among = |mut candidates: Vec<Vec<u32>>| {
        candidates.retain(|places| matches!(choice, Choice::Only(_)) || !signs.fits_layers(places.len()));
        choose(markers(timeline, &calls, candidates))
            .filter(|(_, marker)| !is_chance(timeline, &calls, marker))
    };
    let (period, marker) =
        choose_among(by_launch(timeline, &calls)).or_else(|| choose_among(by_change(timeline, &calls)))?;
    let called = |place: u32| calls[place as usize].called;
    let mut times: Vec<(i64, i64)> =
        marker.places.windows(2).map(|pair| (called(pair[0]), called(pair[1]))).collect();
    // The last one ends with its own launches, if it has them all.
    let last = *marker.places.last()?;
    times.extend(calls.get(last as usize + period - 1).map(|op| (called(last), op.called + 1)));
    times.retain(|&(began, next)| !cpu.has_hole_in(began, next));
    let step = |((began, next), number)| Step {
        began,
        next,
        start: began,
        end: next,
        filtered_out: 0,
        number,
        is_doubtful: false,
    };
    let mut all: Vec<Step> = times.into_iter().zip(1..).map(step).collect();
    wait_for_the_gpu(&mut all, ops, launches);
    // It lacks the wait for the next one, which is most of a step if the CPU is what holds the program back.
    let usual = median(all.iter().map(|step| step.duration() as f64).collect());
    all.pop_if(|step| step.began == called(last) && (step.duration() as f64) < (1.0 - LEEWAY) * usual);
    let alike =
        all.iter().filter(|step| (usual / 2.0..=usual * 2.0).contains(&(step.duration() as f64))).count();
    if all.len() < MANY_STEPS && 2 * alike <= all.len() {
        return None;
    }
    let thread = timeline.lane(calls[last as usize]).thread? as usize;
    (all.len() >= MIN_STEPS - 1).then(|| Steps::new(PATTERN, thread, all, cpu, filtered_out))
}

/// What tells launches apart.
type Key = (Name, Option<LineId>);

fn key(timeline: &LoadedTimeline, op: &Op) -> Key {
    (timeline.shape(op).name, timeline.stacks.line_of(op.stack))
}

/// The places of equal launches.
fn by_launch(timeline: &LoadedTimeline, calls: &[&Op]) -> Vec<Vec<u32>> {
    let mut places: HashMap<Key, Vec<u32>> = HashMap::default();
    for (op, place) in calls.iter().zip(0..) {
        places.entry(key(timeline, op)).or_default().push(place);
    }
    places.into_values().collect()
}

/// For steps in which no launch comes just once: the places at which one follows a pause, or a certain other launch.
fn by_change(timeline: &LoadedTimeline, calls: &[&Op]) -> Vec<Vec<u32>> {
    let mut places: HashMap<(Key, Option<Key>), Vec<u32>> = HashMap::default();
    for (place, op) in calls.iter().enumerate() {
        let is_recent = |before: &&&Op| ((op.called - before.called) as f64) < MIN_STEP_OF_ONE_LAUNCH_NS;
        let before = calls[..place].last().filter(is_recent).map(|before| key(timeline, before));
        if before != Some(key(timeline, op)) {
            places.entry((key(timeline, op), before)).or_default().push(place as u32);
        }
    }
    places.into_values().collect()
}

/// Those of the candidates that come regularly, by their period in launches.
fn markers(
    timeline: &LoadedTimeline,
    calls: &[&Op],
    candidates: Vec<Vec<u32>>,
) -> BTreeMap<usize, Vec<Marker>> {
    let mut markers: BTreeMap<usize, Vec<Marker>> = BTreeMap::new();
    for mut places in candidates.into_iter().filter(|places| places.len() >= MIN_STEPS) {
        let period = median(places.windows(2).map(|pair| f64::from(pair[1] - pair[0])).collect()).floor();
        let is_usual = |pair: &[u32]| (f64::from(pair[1] - pair[0]) - period).abs() <= LEEWAY * period;
        let Some(first_usual) = places.windows(2).position(is_usual) else { continue };
        places.drain(..first_usual);
        let usual = places.windows(2).filter(|pair| is_usual(pair)).count() as f64;
        let apart = |pair: &[u32]| (calls[pair[1] as usize].called - calls[pair[0] as usize].called) as f64;
        let least_ns = if period < 2.0 { MIN_STEP_OF_ONE_LAUNCH_NS } else { MIN_STEP_NS };
        let on_gpu = |pair: &[u32]| (calls[pair[1] as usize].start - calls[pair[0] as usize].start) as f64;
        let lasts = |time: &dyn Fn(&[u32]) -> f64| median(places.windows(2).map(time).collect()) >= least_ns;
        if places.len() >= MIN_STEPS
            && usual >= MIN_REGULAR * (places.len() - 1) as f64
            && (usual + 1.0) * period >= MIN_COVERED * (calls.len() - places[0] as usize) as f64
            && (lasts(&apart) || period >= 2.0 && lasts(&on_gpu))
        {
            let kind = timeline.shape(calls[places[0] as usize]).kind;
            let is_host_copy = matches!(kind, Kind::Copy(copy) if copy.with_host);
            markers.entry(period as usize).or_default().push(Marker { places, is_host_copy });
        }
    }
    // What repeats only at the very end, such as saving a checkpoint, is not the program's loop.
    let time_from = |place: u32| calls[calls.len() - 1].called - calls[place as usize].called;
    let longest = markers.values().flatten().map(|marker| time_from(marker.places[0])).max().unwrap_or(0);
    for of_period in markers.values_mut() {
        of_period.retain(|marker| time_from(marker.places[0]) >= longest / 2);
    }
    markers.retain(|_, of_period| !of_period.is_empty());
    markers
}

/// Among many irregular launches, some come regularly a few times. What lies between them then differs.
fn is_chance(timeline: &LoadedTimeline, calls: &[&Op], marker: &Marker) -> bool {
    if marker.places.len() > MANY_STEPS {
        return false;
    }
    let triples = |period: &[u32]| -> HashSet<[Name; 3]> {
        let name = |place: usize| Some(timeline.shape(calls.get(place)?).name);
        let triple = |first: usize| Some([name(first)?, name(first + 1)?, name(first + 2)?]);
        (period[0] as usize..period[1] as usize).filter_map(triple).collect()
    };
    let periods: Vec<_> = marker.places.windows(2).map(triples).collect();
    let repeated: usize = periods.windows(2).map(|pair| pair[0].intersection(&pair[1]).count()).sum();
    let all: usize = periods[1..].iter().map(HashSet::len).sum();
    (repeated as f64) < MIN_REPEATED * all as f64
}

/// The period of a step, and the launch that begins one.
fn choose(mut markers: BTreeMap<usize, Vec<Marker>>) -> Option<(usize, Marker)> {
    let has_host_copy = markers.iter().find(|(_, it)| it.iter().any(|marker| marker.is_host_copy));
    let has_own_launches = markers.iter().rfind(|(_, it)| it.len() >= MIN_OWN_LAUNCHES);
    // Logging reads one value back now and then, which does not outweigh a whole step's launches.
    let has_host_copy = has_host_copy.filter(|(period, it)| {
        it.len() >= MIN_OWN_LAUNCHES || has_own_launches.is_none_or(|(other, _)| other > period)
    });
    let (&period, _) = has_host_copy.or(has_own_launches).or(markers.first_key_value())?;
    Some((period, markers.remove(&period)?.into_iter().min_by_key(|marker| marker.places[0])?))
}
