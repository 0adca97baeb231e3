//! The `forecast` strategy: target-value, for the higher of the demand now and the demand soon.

mod model;

use std::time::Duration;

use model::Series;
use tidewright_sdk::{
    Advice, Config, Description, Error, Feed, Key, KeyType, Plugin, Result, Traits, duration,
    number::metric,
    strategy::{self, Input, Proposal, Strategy},
};
use tidewright_target_value::propose;

const LEAD_TIME: Duration = Duration::from_secs(15 * 60);

struct Forecast;

/// Utilisation is flat while scaling works, so the pattern is in utilisation times the nodes that served.
fn demand(input: &Input, is_total: bool) -> Series {
    let served = |time| {
        input
            .serving_history
            .partition_point(|(since, _)| *since <= time)
            .checked_sub(1)
            .map(|index| input.serving_history[index].1.max(1))
    };
    let points = input.points.iter().filter(|point| point.value.is_finite());
    Series::new(
        points
            .filter_map(|point| {
                Some((point.time.as_second(), point.value * f64::from(if is_total { 1 } else { served(point.time)? })))
            })
            .collect(),
    )
}

impl Strategy for Forecast {
    fn run(&self, input: &Input) -> Result<Proposal> {
        let is_total = tidewright_target_value::is_total(&input.config)?;
        let lead = input.config.duration("lead_time")?.unwrap_or(LEAD_TIME);
        if lead.as_secs() == 0 || lead.as_secs() > 12 * 3600 {
            return Err(Error::failed("`lead_time` must be from 1s to 12h"));
        }
        let nodes = f64::from(input.count.max(1));
        let last = input.last()?;
        // The host also asks with retiring nodes added, so demand is shared among the nodes that really served.
        let sharing = if is_total {
            nodes
        } else {
            input.serving_history.last().map_or(nodes, |(_, serving)| f64::from(*serving).max(1.0))
        };
        let now = if is_total { last / nodes } else { last };
        let (value, remark) = match demand(input, is_total).forecast(lead.as_secs() as i64) {
            Err(why) => (now, format!("no forecast, since {why}")),
            Ok(soon) => {
                let expected = soon.peak / sharing;
                (
                    expected.max(now),
                    format!(
                        "the {} pattern expects {} within {}",
                        soon.pattern,
                        metric(expected),
                        duration::format(lead)
                    ),
                )
            }
        };
        let proposal = propose(input, value)?;
        Ok(Proposal { why: format!("{}; {remark}", proposal.why), ..proposal })
    }
}

impl Plugin for Forecast {
    fn describe() -> Description {
        let own = [Key::policy("lead_time", KeyType::Duration).default(&duration::format(LEAD_TIME))];
        let description = Description::new("forecast", env!("CARGO_PKG_VERSION"))
            .with_keys(tidewright_target_value::keys())
            .with_keys(own);
        Description { stateless: true, wants_serving_history: true, ..description }
    }

    fn traits() -> Option<Traits> {
        Some(Traits { reviews_checks: true, ..Traits::default() })
    }

    fn review(keys: &Config, feed: Feed) -> Vec<Advice> {
        let message = "a forecast learns from the query window, and needs over two days; set query_window = \"360h\"";
        let is_too_short = feed.window <= Duration::from_secs(48 * 3600);
        let on_the_window = is_too_short.then(|| Advice { key: "query_window".into(), message: message.into() });
        on_the_window.into_iter().chain(tidewright_target_value::review(keys, feed)).collect()
    }

    async fn configure(_: Config, _: Option<&Self>) -> Result<Self> {
        Ok(Self)
    }
}

fn main() -> std::process::ExitCode {
    strategy::serve::<Forecast>()
}

#[test]
fn it_never_asks_for_less_than_target_value() {
    use tidewright_sdk::{Answer, Point};
    let mut raised = 0;
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let count = random.u32(0..30);
        let time = |step: i64| jiff::Timestamp::from_second(step * 600).unwrap();
        let point = |step| Point {
            time: time(step),
            value: 70.0 + 50.0 * (step as f64 / 144.0 * std::f64::consts::TAU).sin() + random.f64(),
        };
        let input = Input {
            points: (0..500 + seed as i64).map(point).collect(),
            serving_history: vec![(time(0), count)],
            ..Input::of([("target", "70")], &[], count)
        };
        let wanted = |proposal: Result<Proposal>| match proposal.unwrap().answer {
            Answer::Up(count) | Answer::Down(count) => count,
            Answer::Hold => count,
        };
        let ours = wanted(Forecast.run(&input));
        let plain = wanted(propose(&input, input.last().unwrap()));
        assert!(ours >= plain, "seed {seed}");
        raised += u32::from(ours > plain);
    }
    assert!(raised > 10);
}
