//! Runs of equal decisions.

use tidewright_decision::{Decision, Reason, number::plain};

use super::{decision::headline, layout::table};
use crate::{agent::status::unsaid_gaps, history::Run};

/// The values of the check at this index, such as `30.5 to 41`.
pub fn range(run: &Run, index: usize) -> Option<String> {
    let range = run.range(index)?;
    let lowest = plain(range.lowest);
    let highest = plain(range.highest);
    Some(if lowest == highest { lowest } else { format!("{lowest} to {highest}") })
}

/// What a list must show beside a decision's first reason: warnings, retirements, pauses and checks without data.
/// Those that the row before it in time has too are left out.
pub fn remarks(runs: &[Run], index: usize) -> Vec<String> {
    let earlier = index.checked_sub(1).map(|index| all_remarks(&runs[index].decision)).unwrap_or_default();
    all_remarks(&runs[index].decision).into_iter().filter(|remark| !earlier.contains(remark)).collect()
}

fn all_remarks(decision: &Decision) -> Vec<String> {
    // A warning about a check is among the gaps.
    let is_news = |reason: &&Reason| {
        (reason.is_warning() && reason.check().is_none()) || ["retiring", "paused"].contains(&reason.code())
    };
    let gaps = unsaid_gaps(decision).map(|gap| format!("Warning: {gap}."));
    decision.reasons.iter().skip(1).filter(is_news).map(Reason::to_string).chain(gaps).collect()
}

pub fn history(runs: &[Run]) -> Vec<String> {
    let mut rows = vec![["SINCE", "UNTIL", "TIMES", "DECISION", "VALUES", "LAST REASON"].map(String::from).to_vec()];
    for (index, run) in runs.iter().enumerate() {
        let checks = run.decision.checks.iter().enumerate();
        let values = checks.filter_map(|(index, check)| Some(format!("{} {}", check.name, range(run, index)?)));
        rows.push(vec![
            format!("{:.0}", run.since),
            if run.evaluations > 1 { format!("{:.0}", run.decision.at) } else { "-".into() },
            run.evaluations.to_string(),
            headline(&run.decision),
            values.collect::<Vec<_>>().join(", "),
            run.decision.reasons.first_sentence(),
        ]);
        rows.extend(remarks(runs, index).into_iter().map(|remark| [vec![String::new(); 5], vec![remark]].concat()));
    }
    table(&rows, &[2])
}
