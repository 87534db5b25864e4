//! Which of a job's ranks the inputs lack.

use warplight_core::{CauseId, RankSet};

use super::Party;
use crate::Problem;
use crate::job::Roll;

pub(super) fn ranks(party: &Party<'_>) -> Option<Problem> {
    let rolls = party.sources.iter().filter_map(|source| source.roll.clone());
    let roll = rolls.reduce(|all, more| Roll {
        seated: all.seated.with(&more.seated),
        finished: all.finished.with(&more.finished),
        ..all
    });
    let [absent, unfinished] =
        [Roll::absent, Roll::unfinished].map(|ranks| roll.as_ref().map(ranks).unwrap_or_default());
    let present: RankSet = party.members.iter().filter_map(|member| member.process.rank).collect();
    let expected = match (party.sources.iter().find_map(|source| source.chosen.clone()), &roll) {
        // A report for each rank holds only its own.
        (Some(_), None) if party.sources[0].job.is_some() => RankSet::default(),
        (Some(chosen), _) => chosen,
        // With nothing recorded at all, the cause is not a rank's.
        (None, Some(roll)) if !present.is_empty() && present.without(&roll.seated).is_empty() => {
            roll.seated.clone()
        }
        // One launcher has started several ranks, and only a gap shows that there was another.
        (None, _) if party.sources.len() == 1 => present.filled(),
        (None, _) => RankSet::default(),
    };
    let silent = expected.without(&present).without(&absent).without(&unfinished);
    let findings = [
        (absent, "never joined"),
        (unfinished, "joined and did not finish (killed along with warplight, or still running)"),
        (silent, "recorded nothing"),
    ];
    let findings = findings.iter().filter(|(ranks, _)| !ranks.is_empty());
    let findings: Vec<String> =
        findings.map(|(ranks, what)| format!("{} {what}", ranks.in_words())).collect();
    let job = roll.map(|Roll { job, .. }| match job.size {
        Some(size) => format!("of the {size} ranks of {}, ", job.launcher),
        None => format!("in {}, ", job.launcher),
    });
    (!findings.is_empty())
        .then(|| Problem::new(CauseId::RankMissing, job.unwrap_or_default() + &findings.join("; ")))
}
