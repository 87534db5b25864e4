//! `warplight queue`: any command in its turn on a GPU's counters, and the state of the lines.

pub mod gpus;

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use serde_json::json;
use warplight_core::text::for_terminal;
use warplight_core::units::parse_duration;
use warplight_counters::Waiting;
use warplight_launch::queue::{self, open};
use warplight_launch::{Announcer, signals};
use warplight_output::json::pretty;
use warplight_queue::{GpuUuid, Line, Obstacle, Standing};

use crate::console;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The GPUs to take: a UUID, or an index as CUDA numbers them [default: all that are visible]
    #[arg(long, value_name = "INDEX|UUID,...", value_delimiter = ',')]
    gpu: Vec<String>,
    /// Exit with 125, and run nothing, if the turn has not come by then
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    queue_timeout: Option<Duration>,
    /// Show who is in line
    #[arg(long, group = "show")]
    status: bool,
    /// With --status, print JSON
    #[arg(long, requires = "status", conflicts_with_all = ["command", "list_gpus"])]
    json: bool,
    /// Print the index and UUID of each visible GPU
    #[arg(long, group = "show")]
    list_gpus: bool,
    /// The command to run, and its arguments
    #[arg(
        required_unless_present = "show",
        conflicts_with = "show",
        trailing_var_arg = true,
        value_name = "CMD"
    )]
    command: Vec<OsString>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    if args.command.is_empty() {
        // With no program's exit status to pass on, a failure is an ordinary one.
        let shown = if args.status { status(args) } else { gpus::print() };
        let shown = shown.inspect_err(|error| console::error(format_args!("{error:#}")));
        return Ok(u8::from(shown.is_err()).into());
    }
    let (queue, began) = (open()?, Instant::now());
    if let Some(limitation) = queue.place.limitation() {
        console::notice(limitation);
    }
    let mut gpus = gpus::resolve(&args.gpu)?;
    // Everybody takes them in this order, so nobody can wait for one while holding a later one.
    gpus.sort_by_key(|&gpu| Line::of(gpu));
    gpus.dedup_by_key(|gpu| Line::of(*gpu));
    let take = |gpu: GpuUuid| {
        let mut announcer = Announcer::default();
        let time_limit = args.queue_timeout.map(|timeout| timeout.saturating_sub(began.elapsed()));
        let taken = queue.take(gpu, time_limit, |obstacle| match obstacle {
            Obstacle::Ahead(count) => announcer.tell(gpu, Waiting::Behind(count), began.elapsed()),
            Obstacle::Foreign(lock) => {
                announcer.tell(gpu, Waiting::ForeignLock(lock.pid.unwrap_or(0)), began.elapsed())
            }
        });
        let waited = began.elapsed().as_secs_f64();
        taken.map_err(|refusal| anyhow!("gave up on {gpu} after {waited:.1} s: {}", queue.explain(&refusal)))
    };
    let turns = gpus.into_iter().map(take).collect::<Result<Vec<_>>>()?;
    Ok(match queue::run(&args.command, &queue.held.with(&turns).to_string(), turns)? {
        Ok(exit) => signals::exit_like(exit),
        Err(failure) => crate::closing::cannot_start(&failure),
    })
}

fn status(args: &Args) -> Result<()> {
    let queue = open()?;
    let (mut standings, foreign) =
        queue.standings().with_context(|| format!("cannot look at {}", queue.place.path.display()))?;
    // Locks name no GPU, so lines are told by the UUIDs that are known here.
    let known = if args.gpu.is_empty() { gpus::known() } else { gpus::resolve(&args.gpu)? };
    let mut lines: Vec<(Option<GpuUuid>, Option<Standing>)> = Vec::new();
    for gpu in known {
        let found = standings.iter().position(|standing| standing.line == Line::of(gpu));
        lines.push((Some(gpu), found.map(|index| standings.remove(index))));
    }
    lines
        .extend(standings.into_iter().filter(|_| args.gpu.is_empty()).map(|standing| (None, Some(standing))));

    let path = queue.place.path.to_string_lossy();
    let mut text = format!("queue file: {}\n", for_terminal(&path));
    text.extend(queue.place.limitation().map(|limitation| limitation + "\n"));
    text.extend(
        foreign
            .iter()
            .map(|lock| format!("{lock} is on that file, and stalls the queue until it is let go\n")),
    );
    text.extend(lines.is_empty().then_some("nobody is in line\n"));
    let mut objects = Vec::new();
    for (gpu, standing) in lines {
        let (held, ages) = standing.map(|it| (it.held, it.ages)).unwrap_or_default();
        let waiting = ages.get(usize::from(held)..).unwrap_or_default();
        let name = gpu.map_or("a GPU that is not visible here".into(), |gpu| gpu.to_string());
        text += &format!("{name}: {}, {} waiting\n", if held { "held" } else { "free" }, waiting.len());
        for (place, age) in (1..).zip(&ages) {
            let state = if held && place == 1 { "has the turn" } else { "waiting" };
            text += &format!("  {place:>3}  {state:<12}  joined {:.1} s ago\n", age.as_secs_f64());
        }
        let waits: Vec<f64> = waiting.iter().map(Duration::as_secs_f64).collect();
        objects.push(json!({"gpu": gpu.map(|gpu| gpu.to_string()), "held": held, "waited_seconds": waits}));
    }
    if args.json {
        let foreign: Vec<_> = foreign.iter().map(|lock| json!({"pid": lock.pid})).collect();
        text = pretty(
            &json!({"file": path, "shared": queue.place.shared, "gpus": objects, "foreign_locks": foreign}),
        );
    }
    crate::stdout::print(text).map(drop)
}
