//! The web page, rendered here. `maud` escapes every value, so names and reasons stay text.

use std::time::Duration;

use axum::{
    extract::{Query, State},
    http::StatusCode,
    response::{Html, IntoResponse, Response},
};
use jiff::Timestamp;
use maud::{DOCTYPE, Markup, html};
use serde::Deserialize;
use tidewright_decision::{Change, Decision, Outcome, duration, number::metric};
use tidewright_sdk::target::GroupReport;

use super::{Shared, api};
use crate::{
    chart::{Chart, Line, Mark},
    control::explanation::{Explanation, Retiring},
    history::Run,
    text,
};

const MOST_ROWS: usize = 200;
const RANGES: [&str; 5] = ["5m", "1h", "6h", "24h", "168h"];

#[derive(Deserialize)]
pub struct View {
    #[serde(default)]
    id: String,
    #[serde(default)]
    find: String,
    range: Option<String>,
}

fn frame(status: StatusCode, title: &str, content: Markup) -> Response {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · Tidewright" }
                link rel="icon" href="data:,";
                link rel="stylesheet" href="style.css";
                script src="live.js" defer {}
            }
            body {
                header { a.brand href="./" { "Tidewright" } span #live .live role="status" { "live" } }
                main { (content) }
            }
        }
    };
    (status, Html(page.into_string())).into_response()
}

fn link(id: &str, range: &str) -> String {
    format!(
        "policy?{}",
        form_urlencoded::Serializer::new(String::new()).extend_pairs([("id", id), ("range", range)]).finish()
    )
}

fn badge(outcome: Option<Outcome>, words: &str) -> Markup {
    html! { span class={ "badge " (outcome.unwrap_or(Outcome::Hold)) } { (words) } }
}

pub async fn overview(State(agent): Shared, Query(view): Query<View>) -> Response {
    let mut status = agent.status().await;
    let now = Timestamp::now();
    let total = status.policies.len();
    status.policies.retain(|line| line.name.contains(&view.find) || line.target.contains(&view.find));
    status.policies.sort_by_key(|line| line.outcome != Some(Outcome::Error));
    let content = html! {
        div.heading {
            h1 { "Policies" }
            @if total > 10 { form { input name="find" type="search" value=(view.find) placeholder="Find a policy" aria-label="Find a policy"; } }
        }
        @for notice in text::notices(&status).iter().take(20) { p.notice { (notice) } }
        @if !status.policies.is_empty() {
            section.card { table {
                thead { tr { th { "Policy" } th { "Now" } th { "Why" } th.number { "Checked" } } }
                tbody { @for line in status.policies.iter().take(MOST_ROWS) { tr {
                    td { a href=(link(&line.id, "1h")) { (line.name) } div.quiet { (line.target) } }
                    td { (badge(line.outcome, &line.headline)) }
                    td { (line.reason) @for warning in &line.warnings { div.quiet { (warning) } } }
                    td.number.quiet { @if let Some(at) = line.at { (text::ago(at, now)) } }
                } } }
            } }
        }
        @if status.policies.len() > MOST_ROWS { p.quiet { "The first " (MOST_ROWS) " of " (status.policies.len()) ", failing ones first." } }
    };
    frame(StatusCode::OK, "Policies", content)
}

pub async fn policy(State(agent): Shared, Query(view): Query<View>) -> Response {
    let found = async {
        let latest = api::find(&agent, &view.id).await?.latest;
        let latest = latest.ok_or(api::Refusal::new(StatusCode::OK, "It has not been evaluated yet."))?;
        Ok(Explanation::of_latest(&agent.services.host, &latest).await)
    };
    let explanation = match found.await {
        Ok(explanation) => explanation,
        Err(api::Refusal { status, error }) => return frame(status, "Policy", html! { p.notice { (error) } }),
    };
    let range = RANGES.into_iter().find(|range| view.range.as_deref() == Some(range)).unwrap_or("1h");
    let now = Timestamp::now();
    let from = duration::before(now, duration::parse(range).unwrap_or_default());
    let runs = agent.services.history.between(&explanation.id, from, now, 2000).await;
    let Explanation { policy, id, target, decision, retirements, nodes, groups, .. } = &explanation;
    let content = html! {
        div.heading { h1 { (policy) } (badge(Some(decision.outcome), &decision.headline())) }
        p.quiet { (target) " · " (text::capacity(decision)) " · min " (decision.min) ", max " (decision.max) " · checked " (text::ago(decision.at, now)) }
        section.card #why {
            @for (index, sentence) in text::sentences(&explanation).iter().enumerate() { p.lead[index == 0] { (sentence) } }
            @if !decision.checks.is_empty() { (checks(decision)) }
        }
        @if !groups.is_empty() { section.card #groups { h2 { "Groups" } (group_table(groups, now)) } }
        section.card #charts {
            nav { @for other in RANGES { a.chosen[other == range] href=(link(id, other)) { (if other == "168h" { "7d" } else { other }) } } }
            (charts(&runs, decision, from, now))
        }
        @if !nodes.is_empty() || !retirements.is_empty() { section.card #nodes {
            h2 { "Nodes" }
            table { tbody {
                @for retirement in retirements.iter().take(MOST_ROWS) { (retiring(retirement, now)) }
                @for node in nodes.iter().filter(|node| !retirements.iter().any(|it| it.retirement.instance == node.instance)).take(MOST_ROWS) {
                    tr { (machine(&node.node, &node.instance)) td { span class={ "badge " (node.state) } { (node.state.replace('_', " ")) } } td { (node.why) } }
                }
            } }
            @if nodes.len() > MOST_ROWS { p.quiet { "The first " (MOST_ROWS) " of " (nodes.len()) "." } }
        } }
        section.card #history {
            h2 { "Recent decisions" }
            table { tbody { @for run in runs.iter().rev().take(12) { tr {
                td.quiet.time { (run.since.strftime("%m-%d %H:%M:%S")) }
                td { (badge(Some(run.decision.outcome), &run.decision.headline())) }
                td { (run.decision.reasons.first_sentence()) }
                td.number.quiet { @if run.evaluations > 1 { (run.evaluations) "×" } }
            } } } }
        }
    };
    frame(StatusCode::OK, policy, content)
}

fn checks(decision: &Decision) -> Markup {
    html! { table {
        thead { tr { th { "Check" } th.number { "Value" } th.number { "Target" } th { "Vote" } th { "Working" } } }
        tbody { @for check in &decision.checks {
            @let decides = decision.deciding_check.as_ref() == Some(&check.name);
            tr.decides[decides] {
                td { (check.name) @if decides { " " span.tag { "decides" } } }
                td.number { (check.value.map(metric).unwrap_or_default()) }
                td.number { (check.target.map(|target| target.to_string()).unwrap_or_default()) }
                td.time { (text::vote(check.vote, decision)) }
                td.quiet { (check.why) @for note in &check.notes { div { (note) } } }
            }
        } }
    } }
}

fn group_table(groups: &[GroupReport], now: Timestamp) -> Markup {
    html! { table {
        thead { tr { @for head in text::GROUP_HEADS { th { (head) } } } }
        tbody { @for group in groups {
            tr { @for cell in text::group(group, now) { td { (cell) } } }
            @for note in &group.notes { tr { td {} td.quiet colspan="4" { (note) } } }
        } }
    } }
}

/// The node by the short ID that Nomad's own commands show and take.
fn machine(node: &str, instance: &str) -> Markup {
    html! { td.time title=(node) { (node.get(..8).unwrap_or(node)) } td.time.quiet { (instance) } }
}

fn retiring(retiring: &Retiring, now: Timestamp) -> Markup {
    let retirement = &retiring.retirement;
    let span = |from, to| duration::between(from, to).as_secs();
    html! { tr {
        (machine(&retirement.node, &retirement.instance))
        td { span.badge.leaving { (retirement.state) } }
        td {
            @if let Some((since, deadline)) = retirement.since.zip(retirement.deadline).filter(|_| retirement.state == "draining") {
                progress value=(span(since, now)) max=(span(since, deadline).max(1)) aria-label="Time until the drain's deadline" {}
            }
            (text::retirement_detail(retiring, now))
        }
    } }
}

/// One chart for each check, then the count, all on one time axis.
fn charts(runs: &[Run], latest: &Decision, from: Timestamp, now: Timestamp) -> Markup {
    // A young policy fills the width.
    let start =
        runs.first().map_or(from, |run| run.since.max(from)).min(duration::before(now, Duration::from_secs(30)));
    let span = (start.as_second(), now.as_second());
    let seconds = |time: Timestamp| time.as_second();
    let steps = |value: &dyn Fn(&Decision) -> Option<f64>| -> Vec<(i64, Option<f64>)> {
        runs.iter()
            .flat_map(|run| [run.since, run.decision.at].map(|time| (seconds(time), value(&run.decision))))
            .collect()
    };
    let check_chart = |name: &String| {
        let samples = runs.iter().flat_map(|run| {
            let index = run.decision.checks.iter().position(|check| check.name == *name);
            let sampled = run
                .samples
                .iter()
                .map(move |(time, values)| (*time, index.and_then(|index| *values.get(index)?).map(f64::from)));
            sampled.chain([(seconds(run.decision.at), index.and_then(|index| run.decision.checks[index].value))])
        });
        let target = steps(&|decision| decision.checks.iter().find(|check| check.name == *name)?.target);
        let lines = vec![
            Line { name: "value".into(), class: "a", stepped: false, points: samples.collect() },
            Line { name: "target".into(), class: "goal", stepped: true, points: target },
        ];
        Chart { title: name.clone(), span, lines, marks: Vec::new() }.render()
    };
    let mark = |run: &Run| {
        let Change { direction, to, .. } = run.decision.action()?;
        Some(Mark {
            time: seconds(run.since),
            value: to.into(),
            direction,
            title: format!("{:.0}: {}", run.since, run.decision.headline()),
        })
    };
    let lines = vec![
        Line {
            name: "count".into(),
            class: "b",
            stepped: true,
            points: steps(&|decision| if decision.dry_run { decision.count } else { decision.desired }.map(f64::from)),
        },
        Line {
            name: "serving".into(),
            class: "c",
            stepped: true,
            points: steps(&|decision| decision.count.map(|_| decision.serving.into())),
        },
    ];
    html! {
        @for check in latest.checks.iter().filter(|check| check.value.is_some() || check.target.is_some()).take(8) { (check_chart(&check.name)) }
        (Chart { title: "Capacity".into(), span, lines, marks: runs.iter().filter_map(mark).collect() }.render())
    }
}
