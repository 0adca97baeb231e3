//! The parts of one decision.

use tidewright_decision::{CheckReport, Decision, Vote, number::metric};

use super::layout::counts;
use crate::control::{Edge, explanation::Explanation};

pub fn headline(decision: &Decision) -> String {
    decision.headline() + if decision.dry_run { " (dry run)" } else { "" }
}

pub fn capacity(decision: &Decision) -> String {
    match decision.count {
        Some(_) => counts(decision.serving, &[(decision.starting, "starting"), (decision.leaving, "leaving")]),
        None => "no count".into(),
    }
}

/// It gives the check's own count, and says so where that is not the count that its vote stands for.
pub fn vote(check: &CheckReport, decision: &Decision) -> String {
    // Beside a value that has no target, a bare count would read as another such value.
    let wants = |count: u32| match check.target {
        Some(_) => format!("wants {count}"),
        None => format!("wants {}", decision.counted(count)),
    };
    match (check.vote, check.answer) {
        (Vote::NoData, _) => "no data".into(),
        (Vote::OffSchedule, _) => "off schedule".into(),
        (Vote::Count(count), _) => wants(count),
        (Vote::Hold, None) => "wants no change".into(),
        (Vote::Hold, Some(own)) if Some(own) == decision.count => wants(own),
        (Vote::Hold, Some(own)) if own < decision.serving => format!("{}, but not while others retire", wants(own)),
        (Vote::Hold, Some(own)) => format!("{}, so no more", wants(own)),
    }
}

/// The reasons, and after the deciding check's, where its metric would change the policy's answer.
pub fn sentences(explanation: &Explanation) -> Vec<String> {
    let decision = &explanation.decision;
    let mut sentences = decision.reasons.sentences();
    let mut checks = decision.checks.iter().zip(&explanation.turning_points);
    let deciding = checks.find(|(check, _)| decision.deciding_check.as_ref() == Some(&check.name));
    let Some((check, turning)) = deciding else { return sentences };
    let sides = [(turning.below, "below"), (turning.above, "above")];
    let turns: Vec<String> = sides.into_iter().filter_map(|(edge, side)| Some(turn(edge?, side, decision))).collect();
    if !turns.is_empty() {
        let own_reason = decision.reasons.iter().rposition(|reason| reason.check() == Some(&check.name)).unwrap_or(0);
        sentences.insert((own_reason + 1).min(sentences.len()), format!("It would {}.", turns.join(", and ")));
    }
    sentences
}

fn turn(edge: Edge, side: &str, decision: &Decision) -> String {
    let verb = if Some(edge.count) < decision.count { "allow" } else { "want" };
    let values = match edge.ends_at {
        Some(end) => format!("from {} until {}", metric(edge.value), metric(end)),
        None => format!("at {} or {side}", metric(edge.value)),
    };
    format!("{verb} {} {values}", edge.count)
}
