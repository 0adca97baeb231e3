//! The simulator's figures side by side, and as one HTML file that needs nothing else.

use maud::{DOCTYPE, PreEscaped, html};
use tidewright_decision::{Direction, duration};

use super::{Options, load::Load, replay::Outcome};
use crate::web::{CHARTS_SCRIPT, Chart, Line, Look, STYLE, Sample};

/// More would be a smear.
const MOST_MARKS: usize = 150;

pub fn rows(outcomes: &[Outcome]) -> Vec<Vec<String>> {
    let priced = outcomes.iter().any(|outcome| outcome.cost.is_some());
    let head =
        ["POLICY", "NODE-HOURS", if priced { "COST" } else { "" }, "MINUTES SHORT", "OF THE TIME", "ACTIONS", "PEAK"]
            .map(String::from)
            .to_vec();
    let row = |outcome: &Outcome| {
        let Outcome { policy, node_hours, cost, short_seconds, short_percent, actions, peak, .. } = outcome;
        let cost = cost.map(|cost| format!("{cost:.2}")).unwrap_or_default();
        vec![
            policy.clone(),
            format!("{node_hours:.1}"),
            cost,
            format!("{:.1}", short_seconds / 60.0),
            format!("{short_percent:.2}%"),
            actions.to_string(),
            peak.to_string(),
        ]
    };
    std::iter::once(head).chain(outcomes.iter().map(row)).collect()
}

fn chart(outcome: &Outcome, load: &Load, options: &Options) -> Chart {
    let demand =
        load.points.iter().map(|point| Sample { time: point.time, value: Some(point.value / options.capacity) });
    let at_the_end = outcome.serving.last().map(|(_, count)| (load.end(), *count));
    let serving = outcome
        .serving
        .iter()
        .copied()
        .chain(at_the_end)
        .map(|(time, count)| Sample { time, value: Some(count.into()) });
    let marks = |direction| {
        let shown = outcome.timeline.iter().filter(|_| outcome.timeline.len() <= MOST_MARKS);
        let alike = shown.filter(|action| Direction::between(action.from, action.to) == Some(direction));
        alike.map(|action| Sample { time: action.time, value: Some(action.to.into()) }).collect()
    };
    let lines = vec![
        Line { name: "demand, in nodes", look: Look::Serving, samples: demand.collect() },
        Line { name: "serving", look: Look::Count, samples: serving.collect() },
        Line { name: "scaled out", look: Look::Out, samples: marks(Direction::Out) },
        Line { name: "scaled in", look: Look::In, samples: marks(Direction::In) },
    ];
    Chart { title: outcome.policy.clone(), from: load.start(), to: load.end(), lines }
}

pub fn html(outcomes: &[Outcome], load: &Load, options: &Options) -> String {
    let rows = rows(outcomes);
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head { meta charset="utf-8"; meta name="viewport" content="width=device-width, initial-scale=1"; title { "Simulation · Tidewright" } style { (PreEscaped(STYLE)) } }
            body { main {
                h1 { "Simulation" }
                p.quiet {
                    (format!("{:.0} to {:.0}", load.start(), load.end())) " · a node carries " (options.capacity) " · boots in " (duration::format(options.boot_delay))
                    " · drains in " (duration::format(options.drain_delay))
                    @if !options.warm_up.is_zero() { " · the first " (duration::format(options.warm_up)) " are not scored" }
                }
                section.card.wide { table { @for (index, row) in rows.iter().enumerate() { tr { @for (column, cell) in row.iter().enumerate() {
                    @if index == 0 { th.number[column > 0] { (cell) } } @else { td.number[column > 0] { (cell) } }
                } } } } }
                section.card { @for (index, outcome) in outcomes.iter().enumerate() {
                    (chart(outcome, load, options).render(&format!("chart{index}")))
                } }
            } script { (PreEscaped(CHARTS_SCRIPT)) } }
        }
    };
    page.into_string()
}
