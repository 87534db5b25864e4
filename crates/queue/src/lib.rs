//! Taking turns on a GPU's counters, with no daemon, no writable file and no stale lock.
//!
//! The queue is made of read locks on one file that every container shares with its host. They belong
//! to an open file description, so the kernel drops them when their owner dies. Nothing is ever read
//! from the file or written to it, and the locks lie far beyond its end.
//!
//! ```text
//! offset   | 0 | nested:1 | line:23 | slot:39 |
//! line     FNV-1a of the GPU's UUID, folded. A nested line comes from the offset of its holder's ticket.
//! slot 0   locked by whoever has the turn
//! slot N   a ticket: hundredths of a second since 1970, or one more than the last ticket
//! ```
//!
//! Whoever finds no ticket before its own locks slot 0, and has the turn if nobody else holds that too.
//! Different releases of warplight meet here, so this layout can never change.

mod file;
mod held;
mod line;
mod locks;
mod uuid;

use std::fs::File;
use std::io;
use std::time::{Duration, Instant};

pub use file::Place;
pub use held::Held;
pub use line::{Foreign, Line, Standing};
pub use uuid::GpuUuid;

pub mod variable {
    /// Names the file to lock, in place of a search.
    pub const FILE: &str = "WARPLIGHT_QUEUE_FILE";
    /// The turns that a command's ancestors hold for it.
    pub const HELD: &str = "WARPLIGHT_QUEUE_HELD";
}

/// The longest wait for a GPU while holding one that comes later in the order of taking.
pub const OUT_OF_ORDER_TIMEOUT: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(4);

pub struct Queue {
    pub place: Place,
    pub held: Held,
}

/// The GPU's counters are the owner's until this is dropped.
pub struct Turn {
    file: File,
    ticket: u64,
}

/// What a waiter is waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// This many are ahead, the one that has the turn included.
    Ahead(u32),
    Foreign(Foreign),
}

#[derive(Debug)]
pub enum Refusal {
    TimedOut(Obstacle),
    /// Waiting any longer could deadlock, because an ancestor holds another GPU.
    OutOfOrder,
    /// The file cannot be opened or locked.
    Broken(io::Error),
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        Self::Broken(error)
    }
}

impl Queue {
    pub fn from_environment() -> Self {
        Self { place: Place::from_environment(), held: Held::from_environment() }
    }

    /// Waits for the turn, and tells `waiting` why at every look. Several GPUs must be taken in the
    /// order of [`Line::of`]. Under an ancestor's turn, it waits only for that ancestor's other descendants.
    pub fn take(
        &self,
        gpu: GpuUuid,
        time_limit: Option<Duration>,
        mut waiting: impl FnMut(Obstacle),
    ) -> Result<Turn, Refusal> {
        let (began, file) = (Instant::now(), self.place.open()?);
        let (line, in_order) = self.held.line_for(Line::of(gpu), &file)?;
        let (mut ticket, mut unclaimed) = (None, None);
        loop {
            if ticket.is_none() {
                ticket = line.draw(&file)?;
            }
            let obstacle = match (line.try_turn(&file, ticket, &mut unclaimed)?, ticket) {
                (None, Some(ticket)) => return Ok(Turn { file, ticket }),
                (obstacle, _) => obstacle,
            };
            // With no obstacle, two drew the same ticket, and will draw again at different times.
            let Some(obstacle) = obstacle else {
                std::thread::sleep(Duration::from_micros(began.elapsed().subsec_nanos() as u64 % 997));
                continue;
            };
            let refusal = match began.elapsed() {
                waited if time_limit.is_some_and(|time_limit| waited >= time_limit) => {
                    Refusal::TimedOut(obstacle)
                }
                waited if !in_order && waited >= OUT_OF_ORDER_TIMEOUT => Refusal::OutOfOrder,
                _ => {
                    waiting(obstacle);
                    std::thread::sleep(POLL);
                    continue;
                }
            };
            let _ = locks::release_all(&file);
            return Err(refusal);
        }
    }

    /// A refusal in words.
    pub fn explain(&self, refusal: &Refusal) -> String {
        let path = self.place.path.display();
        match refusal {
            Refusal::TimedOut(Obstacle::Ahead(count)) => format!("{count} still ahead in the queue"),
            Refusal::TimedOut(Obstacle::Foreign(lock)) => format!("{lock} on {path} stalls the queue"),
            Refusal::OutOfOrder => "an outer `warplight queue` holds another GPU, so that waiting longer \
                                    could deadlock; give it this GPU too"
                .into(),
            Refusal::Broken(error) => format!("the queue cannot lock {path}: {error}"),
        }
    }

    /// Every line that has anybody in it, but for nested ones, and the foreign locks on the file.
    pub fn standings(&self) -> io::Result<(Vec<Standing>, Vec<Foreign>)> {
        line::standings(&self.place.open()?)
    }
}

impl Drop for Turn {
    /// Closing is not enough: a child forked meanwhile shares the description.
    fn drop(&mut self) {
        let _ = locks::release_all(&self.file);
    }
}
