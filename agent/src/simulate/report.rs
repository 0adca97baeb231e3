//! The simulator's figures side by side, and as one HTML file that needs nothing else.

use maud::{DOCTYPE, PreEscaped, html};
use tidewright_decision::{Direction, duration};

use super::{Options, load::Load, replay::Outcome};
use crate::chart::{Chart, Line, Mark, STYLE};

/// More would be a smear.
const MOST_MARKS: usize = 150;
const MOST_POINTS: usize = 2000;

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

pub fn html(outcomes: &[Outcome], load: &Load, options: &Options) -> String {
    let span = (load.start().as_second(), load.end().as_second());
    // Thinning keeps each stretch's peak, since that is what capacity must cover.
    let peaks = load
        .points
        .chunks(load.points.len().div_ceil(MOST_POINTS))
        .filter_map(|chunk| chunk.iter().max_by(|a, b| a.value.total_cmp(&b.value)));
    let demand: Vec<_> = peaks.map(|point| (point.time.as_second(), Some(point.value / options.capacity))).collect();
    let chart = |outcome: &Outcome| {
        let serving = outcome
            .serving
            .iter()
            .map(|(time, count)| (time.as_second(), *count))
            .chain(outcome.serving.last().map(|(_, count)| (span.1, *count)));
        let marks = outcome.timeline.iter().filter(|_| outcome.timeline.len() <= MOST_MARKS).filter_map(|action| {
            let title = format!("{:.0}: from {} to {}", action.time, action.from, action.to);
            Some(Mark {
                time: action.time.as_second(),
                value: action.to.into(),
                direction: Direction::between(action.from, action.to)?,
                title,
            })
        });
        let lines = vec![
            Line {
                name: "serving".into(),
                class: "b",
                stepped: true,
                points: serving.map(|(time, count)| (time, Some(count.into()))).collect(),
            },
            Line { name: "demand, in nodes".into(), class: "c", stepped: true, points: demand.clone() },
        ];
        Chart { title: outcome.policy.clone(), span, lines, marks: marks.collect() }.render()
    };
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
                section.card { table { @for (index, row) in rows.iter().enumerate() { tr { @for (column, cell) in row.iter().enumerate() {
                    @if index == 0 { th.number[column > 0] { (cell) } } @else { td.number[column > 0] { (cell) } }
                } } } } }
                section.card { @for outcome in outcomes { (chart(outcome)) } }
            } }
        }
    };
    page.into_string()
}
