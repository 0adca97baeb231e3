//! One policy: its latest decision, its pool, its charts and its recent past.

use axum::{
    extract::{Query, State, rejection::QueryRejection},
    response::Response,
};
use jiff::Timestamp;
use maud::{Markup, html};
use serde::Deserialize;
use tidewright_decision::{Pause, duration};

use super::{
    charts::charts,
    checks::why,
    controls::controls,
    decisions::recent,
    frame::{bad_address, badge_of, frame, link, refusal},
    listing::Listing,
    pool,
};
use crate::{
    agent::{Agent, status::runs_an_old_version},
    control::{PolicyState, explanation::Explanation},
    http::{Shared, api},
    text,
};

const RANGES: [&str; 5] = ["5m", "1h", "6h", "24h", "7d"];

#[derive(Deserialize)]
pub struct Address {
    id: String,
    range: Option<String>,
}

pub async fn policy(
    State(agent): Shared,
    address: Result<Query<Address>, QueryRejection>,
    listing: Result<Query<Listing>, QueryRejection>,
) -> Response {
    let (Ok(Query(address)), Ok(Query(listing))) = (address, listing) else {
        return bad_address("the address needs a policy's `id`, and `page` must be a number");
    };
    match api::find(&agent, &address.id).await {
        Ok(state) => frame(&state.spec.policy.name, content(&agent, &state, &address, &listing).await),
        Err(refused) => refusal(refused),
    }
}

async fn pauses_of(agent: &Agent, policy: &str) -> Option<Vec<Pause>> {
    let mut pauses = api::control(agent).ok()?.pauses().await?;
    pauses.retain(|pause| pause.holds(policy, agent.services.now()));
    Some(pauses)
}

async fn content(
    agent: &Agent,
    PolicyState { spec, latest, .. }: &PolicyState,
    address: &Address,
    listing: &Listing,
) -> Markup {
    let policy = &spec.policy;
    let explanation = match latest {
        Some(latest) => Some(Explanation::of_latest(&agent.services.host, latest).await),
        None => None,
    };
    let pauses = pauses_of(agent, &policy.name).await.unwrap_or_default();
    let broken = agent.loaded().outdated.get(&policy.id).cloned();
    let asked = address.range.as_deref().and_then(|range| duration::parse_with_days(range).ok());
    let range = RANGES.into_iter().find(|range| duration::parse_with_days(range).ok() == asked).unwrap_or("1h");
    let now = Timestamp::now();
    let from = duration::before(now, duration::parse_with_days(range).unwrap_or_default());
    html! {
        div #heading .heading { h1 { (policy.name) } @if let Some(latest) = latest { (badge_of(&latest.decision)) } }
        p #summary .quiet {
            (spec.target)
            @if let Some(decision) = latest.as_ref().map(|latest| &latest.decision) {
                " · " (text::capacity(decision)) " · min " (decision.min) ", max " (decision.max)
                " · checked " (text::ago(decision.at, now))
            }
        }
        div #notices {
            @if let Some(error) = broken { p.notice.problem { "Problem: " (runs_an_old_version(&error)) } }
            @if policy.dry_run { p.notice.rehearsal { "This policy is a dry run: it changes nothing." } }
            @for pause in text::pauses(&pauses) { p.notice { (pause) } }
        }
        (controls(&policy.id, !pauses.is_empty()))
        @if let Some(explanation) = &explanation {
            (why(&explanation.decision, &text::sentences(explanation), None))
            (pool::overall(&explanation.pool, now))
        } @else {
            p #why .notice { "It has not been evaluated yet." }
        }
        section #charts .card {
            div.heading {
                h2 { "Charts" }
                nav { @for other in RANGES {
                    a.chosen[other == range] href={ (link("policy", &[("id", &policy.id), ("range", other)])) "#charts" } { (other) }
                } }
            }
            (charts(&agent.services.history, policy, from, now).await)
        }
        (recent(&agent.services.history, &policy.id).await)
        @if let Some(explanation) = &explanation {
            (pool::nodes(&explanation.pool, listing, &[("id", &policy.id), ("range", range)], now))
        }
    }
}
