//! Statuses, explanations and histories in words. The CLI and the page share them.

use std::time::Duration;

use jiff::Timestamp;
use tidewright_decision::{
    Decision, Pause, Vote, duration,
    number::{metric, money},
};
use tidewright_sdk::{
    log::one_line,
    target::{GroupReport, Retirement},
};

use crate::{
    agent::status::{RoleName, Status},
    control::explanation::{Explanation, Retiring},
    history::Run,
};

pub const GROUP_HEADS: [&str; 5] = ["Group", "A new node", "Price", "Nodes", "Backoff"];
/// Of each state, in an explanation. The JSON has them all.
const MOST_NODES: usize = 10;

fn span(length: Duration) -> String {
    match length.as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds => format!("{}h", seconds / 3600),
    }
}

pub fn ago(time: Timestamp, now: Timestamp) -> String {
    format!("{} ago", span(duration::between(time, now)))
}

/// Aligns columns. Those in `right` are aligned to the right, and an empty one takes no room.
pub fn table(rows: &[Vec<String>], right: &[usize]) -> Vec<String> {
    let rows: Vec<Vec<String>> = rows.iter().map(|row| row.iter().map(|cell| one_line(cell)).collect()).collect();
    let width = |column: usize| {
        rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max().unwrap_or(0)
    };
    let widths: Vec<usize> = (0..rows.iter().map(Vec::len).max().unwrap_or(0)).map(width).collect();
    let cell = |(column, (text, width)): (usize, (&String, &usize))| {
        let width = (*width).min(200);
        (width > 0).then(|| if right.contains(&column) { format!("{text:>width$}") } else { format!("{text:width$}") })
    };
    rows.iter()
        .map(|row| {
            row.iter().zip(&widths).enumerate().filter_map(cell).collect::<Vec<_>>().join("  ").trim_end().into()
        })
        .collect()
}

pub fn capacity(decision: &Decision) -> String {
    let others =
        [(decision.starting, "starting"), (decision.leaving, "leaving")].into_iter().filter(|(count, _)| *count > 0);
    match decision.count {
        Some(_) => [(decision.serving, "serving")]
            .into_iter()
            .chain(others)
            .map(|(count, state)| format!("{count} {state}"))
            .collect::<Vec<_>>()
            .join(", "),
        None => "no count".into(),
    }
}

pub fn vote(vote: Vote, decision: &Decision) -> String {
    match vote {
        Vote::Count(count) => format!("wants {count}"),
        Vote::Hold => format!("wants {}", decision.count.unwrap_or_default()),
        Vote::NoData => "no data".into(),
        Vote::OffSchedule => "off schedule".into(),
    }
}

/// The reasons, and after the first of them, where the deciding check's answer would change.
pub fn sentences(explanation: &Explanation) -> Vec<String> {
    let decision = &explanation.decision;
    let mut sentences = decision.reasons.sentences();
    let deciding = decision
        .checks
        .iter()
        .zip(&explanation.turning_points)
        .find(|(check, _)| decision.deciding_check.as_ref() == Some(&check.name));
    let (Some((check, turning)), Some(count)) = (deciding, decision.count) else { return sentences };
    let current = if let Vote::Count(wanted) = check.vote { wanted } else { count };
    // An answer that the limits would undo is no change.
    let limited = |count: u32| count.clamp(decision.min, decision.max.max(decision.min));
    let edges = [(turning.below, "below"), (turning.above, "above")]
        .into_iter()
        .filter_map(|(edge, side)| Some((edge.filter(|edge| limited(edge.count) != limited(current))?, side)));
    let turns: Vec<_> = edges
        .map(|(edge, side)| {
            format!(
                "{} {} at {} or {side}",
                if edge.count < count { "allow" } else { "want" },
                edge.count,
                metric(edge.value)
            )
        })
        .collect();
    if !turns.is_empty() {
        let own_reason = decision.reasons.iter().rposition(|reason| reason.check() == Some(&check.name)).unwrap_or(0);
        sentences.insert((own_reason + 1).min(sentences.len()), format!("It would {}.", turns.join(", and ")));
    }
    sentences
}

pub fn retirement_detail(Retiring { retirement, cause }: &Retiring, now: Timestamp) -> String {
    let Retirement { waiting_for, since, deadline, .. } = retirement;
    let more = waiting_for
        .len()
        .checked_sub(5)
        .filter(|more| *more > 0)
        .map(|more| format!(" and {more} more"))
        .unwrap_or_default();
    let parts = [
        Some(cause.to_string()),
        since.map(|since| format!("began {}", ago(since, now))),
        deadline
            .filter(|deadline| *deadline > now)
            .map(|deadline| format!("deadline in {}", span(duration::between(now, deadline)))),
        (!waiting_for.is_empty())
            .then(|| format!("waiting for {}{more}", waiting_for[..waiting_for.len().min(5)].join(", "))),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
}

/// The cells of a group's row, under [`GROUP_HEADS`].
pub fn group(group: &GroupReport, now: Timestamp) -> Vec<String> {
    let others = [(group.starting, "starting"), (group.leaving, "leaving"), (group.unfilled, "unfilled")];
    let counts = [(group.serving, "serving")].into_iter().chain(others.into_iter().filter(|(count, _)| *count > 0));
    let shape = if group.shape.is_empty() { "unknown; it will come" } else { &format!("{},", group.shape) };
    vec![
        group.name.clone(),
        format!("{shape} from {}", group.shape_from),
        group.price.map_or("no price".into(), |price| format!("{} an hour", money(price))),
        counts.map(|(count, state)| format!("{count} {state}")).collect::<Vec<_>>().join(", "),
        group
            .backoff_until
            .map(|until| format!("backed off for {}", span(duration::between(now, until))))
            .unwrap_or_default(),
    ]
}

pub fn explanation(explanation: &Explanation, now: Timestamp) -> Vec<String> {
    let Explanation { policy, target, decision, since, retirements, nodes, groups, .. } = explanation;
    let when = since.map_or(format!("checked {}", ago(decision.at, now)), |since| {
        format!("the same from {since:.0} to {:.0}", decision.at)
    });
    let mut lines = vec![format!(
        "{policy}  {target}  {} ({})  min {}, max {}  {when}",
        decision.headline(),
        capacity(decision),
        decision.min,
        decision.max
    )];
    let rows = decision.checks.iter().map(|check| {
        let decides = if decision.deciding_check.as_ref() == Some(&check.name) { " <- decides" } else { "" };
        let value = check.value.map(metric);
        let target = check.target.map(|target| format!("target {target}"));
        vec![
            check.name.clone(),
            value.unwrap_or_default(),
            target.unwrap_or_default(),
            vote(check.vote, decision),
            decides.into(),
        ]
    });
    lines.extend(table(&rows.collect::<Vec<_>>(), &[1]).into_iter().map(|row| format!("  {row}")));
    lines.extend(sentences(explanation));
    for check in &decision.checks {
        let unsaid = Some(&check.why).filter(|_| {
            check.vote == Vote::NoData && !decision.reasons.iter().any(|reason| reason.check() == Some(&check.name))
        });
        lines.extend(unsaid.into_iter().chain(&check.notes).map(|note| format!("{}: {note}", check.name)));
    }

    if !groups.is_empty() {
        lines.push("Groups:".into());
        let rows: Vec<_> = groups.iter().map(|each| group(each, now)).collect();
        for (row, group) in table(&rows, &[]).into_iter().zip(groups) {
            lines.push(format!("  {row}"));
            lines.extend(group.notes.iter().map(|note| format!("    {note}")));
        }
    }

    let mut rows: Vec<_> = retirements
        .iter()
        .map(|it| {
            let Retirement { state, node, instance, .. } = it.retirement.clone();
            vec![state, node, instance, retirement_detail(it, now)]
        })
        .collect();
    for state in ["serving", "starting", "leaving", "left_out"] {
        let members: Vec<_> = nodes
            .iter()
            .filter(|node| node.state == state && !retirements.iter().any(|it| it.retirement.instance == node.instance))
            .collect();
        rows.extend(
            members
                .iter()
                .take(MOST_NODES)
                .map(|node| vec![state.replace('_', " "), node.node.clone(), node.instance.clone(), node.why.clone()]),
        );
        rows.extend(
            (members.len() > MOST_NODES)
                .then(|| vec![state.replace('_', " "), format!("{} more", members.len() - MOST_NODES)]),
        );
    }
    if !rows.is_empty() {
        lines.push("Nodes:".into());
        lines.extend(table(&rows, &[]).into_iter().map(|row| format!("  {row}")));
    }
    lines.iter().map(|line| one_line(line)).collect()
}

pub fn pause(pause: &Pause) -> String {
    let until = pause.until.map_or("resumed".into(), |until| format!("{until:.0}"));
    format!(
        "Scale-{} of {} is paused until {until}.",
        pause.direction,
        pause.policy.as_deref().unwrap_or("every policy")
    )
}

/// What an operator should know beside the list of policies.
pub fn notices(status: &Status) -> Vec<String> {
    let role = match (status.role, &status.leader) {
        (RoleName::Standby, Some(leader)) => Some(format!("This agent is a standby. The leader is {leader}.")),
        (RoleName::Standby, None) => Some("This agent is a standby.".into()),
        _ if status.policies.is_empty() => {
            Some("No policy is running. Put one in the policy directory, or a scaling block in a job.".into())
        }
        _ => status.dry_run.then(|| "This agent is a dry run: it changes nothing.".into()),
    };
    let failed = status
        .last_reload
        .iter()
        .filter(|reload| !reload.applied)
        .map(|reload| format!("The reload at {:.0} changed nothing: {}", reload.at, reload.problems.join("; ")));
    role.into_iter()
        .chain(status.pauses.iter().map(pause))
        .chain(failed)
        .chain(status.problems.iter().map(|problem| format!("Problem: {problem}")))
        .collect()
}

pub fn status(status: &Status, now: Timestamp) -> Vec<String> {
    let rows = status.policies.iter().map(|line| {
        let count = line.count.map_or("-".into(), |count| count.to_string());
        let count = line
            .desired
            .filter(|desired| line.count != Some(*desired))
            .map_or(count.clone(), |desired| format!("{count} -> {desired}"));
        vec![
            line.name.clone(),
            count,
            line.outcome.map_or("starting".into(), |outcome| outcome.to_string()),
            line.at.map_or("-".into(), |at| ago(at, now)),
            line.reason.clone(),
        ]
    });
    let warnings =
        status.policies.iter().flat_map(|line| line.warnings.iter().map(|warning| format!("{}: {warning}", line.name)));
    let head = (!status.policies.is_empty())
        .then(|| ["POLICY", "COUNT", "OUTCOME", "CHECKED", "REASON"].map(String::from).to_vec());
    table(&head.into_iter().chain(rows).collect::<Vec<_>>(), &[])
        .into_iter()
        .chain(notices(status).into_iter().chain(warnings).map(|notice| one_line(&notice)))
        .collect()
}

pub fn history(runs: &[Run]) -> Vec<String> {
    let row = |run: &Run| {
        vec![
            format!("{:.0}", run.since),
            run.evaluations.to_string(),
            run.decision.headline() + if run.decision.dry_run { " (dry run)" } else { "" },
            run.decision.reasons.first_sentence(),
        ]
    };
    table(
        &[["SINCE", "TIMES", "DECISION", "REASON"].map(String::from).to_vec()]
            .into_iter()
            .chain(runs.iter().map(row))
            .collect::<Vec<_>>(),
        &[1],
    )
}
