//! The blocks of a policy that say when and how fast it may scale.

use jiff::tz::TimeZone;
use tidewright_decision::{
    Amount, Bounds, Cron, Damping, Direction, End, Fallback, RateLimit, Schedule, ScheduledLimits,
};

use crate::syntax::Body;

fn schedule(body: &Body) -> Option<Schedule> {
    let cron = |key| body.parsed(key, |text| text.parse::<Cron>().map_err(|error| error.to_string()));
    body.require("start", "a cron expression, such as start = \"0 7 * * 1-5\"");
    let start = cron("start");
    let end = cron("end");
    let length = body.duration("duration");
    let zone = body
        .parsed("timezone", |name| TimeZone::get(name).map_err(|_| "write a name such as \"Europe/Berlin\"".into()));
    let end = match (end, length) {
        (Some(end), None) => End::At(end),
        (None, Some(length)) => End::After(length),
        _ => {
            body.error("end", "a schedule needs one of `end` and a `duration` above zero");
            return None;
        }
    };
    Some(Schedule { start: start?, end, zone: zone.unwrap_or(TimeZone::UTC) })
}

pub fn whole_schedule(body: &Body) -> Option<Schedule> {
    let schedule = schedule(body);
    body.finish(|_| None);
    schedule
}

/// A limit that is left out is the policy's own.
pub fn scheduled_limits(
    name: String,
    body: &Body,
    own: Option<Bounds>,
    is_a_job_group: bool,
) -> Option<ScheduledLimits> {
    let min = body.count("min");
    let max = body.count("max");
    let schedule = schedule(body);
    body.finish(|_| None);
    let own = own?;
    let low = min.unwrap_or(own.min());
    let high = max.unwrap_or(own.max());
    if !body.has("min") && !body.has("max") {
        body.error("", "these limits change nothing; add `min` or `max`");
    } else if low > high {
        body.error("min", format!("min {low} is above max {high}; set both here"));
    } else if is_a_job_group && (low < own.min() || high > own.max()) {
        body.error("", "Nomad refuses counts outside the scaling block's own min and max; widen those");
    }
    Some(ScheduledLimits { name, bounds: Bounds::new(low, high)?, schedule: schedule? })
}

pub fn damping(policy: &Body) -> Damping {
    let limit = |direction, body: Body| {
        let percentage = |text: &str| {
            text.parse()
                .ok()
                .filter(|share: &f64| *share > 0.0 && share.is_finite())
                .ok_or("write a number above 0".into())
        };
        let count = body.count("count");
        let percentage = body.parsed("percentage", percentage);
        let period = body.duration("period");
        body.finish(|_| None);
        match (count, percentage, period) {
            (Some(count), None, Some(period)) => {
                return Some(RateLimit { direction, amount: Amount::Count(count), period });
            }
            (None, Some(share), Some(period)) => {
                return Some(RateLimit { direction, amount: Amount::Percentage(share), period });
            }
            // A value that cannot be read has been reported.
            (None, None, _) if body.has("count") || body.has("percentage") => {}
            _ => body.error("", "a rate limit needs a `period`, and one of `count` and `percentage`"),
        }
        None
    };
    let blocks = [(Direction::Out, "scale_out_limit"), (Direction::In, "scale_in_limit")];
    Damping {
        scale_in_stabilization: policy.duration("scale_in_stabilization").unwrap_or_default(),
        scale_out_stabilization: policy.duration("scale_out_stabilization").unwrap_or_default(),
        limits: blocks
            .into_iter()
            .flat_map(|(direction, key)| policy.blocks(key).into_iter().filter_map(move |body| limit(direction, body)))
            .collect(),
    }
}

pub fn fallback(body: &Body) -> Option<Fallback> {
    body.require("after", "how long to wait for data, such as after = \"5m\"");
    body.require("count", "the count to rise to, such as count = 4");
    let after = body.duration("after").unwrap_or_default();
    let count = body.count("count");
    body.finish(|_| None);
    Some(Fallback { after, count: count? })
}
