//! Which of a job's ranks the inputs lack.

use warplight_core::{CauseId, RankSet};

use super::RecordedJob;
use crate::Problem;
use crate::job::JobRanks;

pub(super) fn ranks(recorded: &RecordedJob<'_>) -> Option<Problem> {
    let rolls = recorded.sources.iter().filter_map(|source| source.job_ranks.clone());
    let job_ranks = rolls.reduce(|all, more| JobRanks {
        joined: all.joined.with(&more.joined),
        finished: all.finished.with(&more.finished),
        ..all
    });
    let [absent, unfinished] = [JobRanks::absent, JobRanks::unfinished]
        .map(|ranks| job_ranks.as_ref().map(ranks).unwrap_or_default());
    let present: RankSet = recorded.members.iter().filter_map(|member| member.process.rank).collect();
    let expected = match (recorded.sources.iter().find_map(|source| source.chosen.clone()), &job_ranks) {
        // A report for each rank holds only its own.
        (Some(_), None) if recorded.sources[0].job.is_some() => RankSet::default(),
        (Some(chosen), _) => chosen,
        // With nothing recorded at all, the cause is not a rank's.
        (None, Some(job_ranks)) if !present.is_empty() && present.without(&job_ranks.joined).is_empty() => {
            job_ranks.joined.clone()
        }
        // One launcher has started several ranks, and only a gap shows that there was another.
        (None, _) if recorded.sources.len() == 1 => present.filled(),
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
    let job = job_ranks.map(|JobRanks { job, .. }| match job.size {
        Some(size) => format!("of the {size} ranks of {}, ", job.launcher),
        None => format!("in {}, ", job.launcher),
    });
    (!findings.is_empty())
        .then(|| Problem::new(CauseId::RankMissing, job.unwrap_or_default() + &findings.join("; ")))
}
