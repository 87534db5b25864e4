//! How a library tells of long work without printing anything itself.

/// Is told how much is done, and how much there is in all.
pub type Progress<'a> = &'a (dyn Fn(u64, u64) + Sync);

/// Runs some work under a label, and shows its progress. It must call the work once.
#[derive(Clone, Copy)]
pub struct ProgressDisplay(pub fn(&str, Work<'_>));

pub type Work<'a> = &'a mut dyn FnMut(Progress<'_>);

impl ProgressDisplay {
    pub const HIDDEN: Self = Self(|_, work| work(&|_, _| {}));

    pub fn show<T>(self, label: &str, work: impl FnOnce(Progress<'_>) -> T) -> T {
        let mut work = Some(work);
        let mut result = None;
        (self.0)(label, &mut |progress| result = work.take().map(|work| work(progress)));
        result.expect("a display calls its work once")
    }
}
