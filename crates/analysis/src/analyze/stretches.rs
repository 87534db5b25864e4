//! Stretches of time that are in order and apart from each other.

/// Each with the length of all before it.
#[derive(Default)]
pub struct Stretches(Vec<(i64, i64, i64)>);

impl Stretches {
    /// Joins stretches that come in any order.
    pub fn of(mut all: Vec<(i64, i64)>) -> Self {
        all.sort_unstable();
        let mut joined = Self::default();
        all.into_iter().for_each(|(from, to)| joined.push(from, to));
        joined
    }

    /// It begins no earlier than the last one did.
    pub fn push(&mut self, from: i64, to: i64) {
        match self.0.last_mut() {
            _ if from >= to => {}
            Some((_, end, _)) if from <= *end => *end = to.max(*end),
            Some(&mut (start, end, before)) => self.0.push((from, to, before + end - start)),
            None => self.0.push((from, to, 0)),
        }
    }

    /// How much of the time from `from` to `to` they cover.
    pub fn between(&self, from: i64, to: i64) -> i64 {
        let until = |time: i64| {
            let last = self.0[..self.0.partition_point(|it| it.0 < time)].last();
            last.map_or(0, |&(start, end, before)| before + end.min(time) - start)
        };
        (until(to) - until(from)).max(0)
    }

    /// Their parts in that time.
    pub fn within(&self, from: i64, to: i64) -> impl Iterator<Item = (i64, i64)> {
        let later = self.0[self.0.partition_point(|it| it.1 <= from)..].iter();
        later.take_while(move |it| it.0 < to && from < to).map(move |it| (it.0.max(from), it.1.min(to)))
    }

    /// Visits the parts of that time which they do not cover.
    #[inline]
    pub fn each_outside(&self, mut from: i64, to: i64, mut visit: impl FnMut(i64, i64)) {
        for (start, end) in self.within(from, to) {
            if from < start {
                visit(from, start);
            }
            from = end;
        }
        if from < to {
            visit(from, to);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_covered_and_what_is_not_make_the_whole() {
        let stretches = Stretches::of(vec![(20, 30), (0, 5), (4, 10), (40, 40)]);
        let mut outside = Vec::new();
        stretches.each_outside(3, 35, |from, to| outside.push((from, to)));
        assert_eq!((stretches.between(3, 35), outside), (17, vec![(10, 20), (30, 35)]));
    }
}
