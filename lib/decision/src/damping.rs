//! Stabilization windows and rate limits: opt-in brakes on what the checks ask for.

use std::{collections::VecDeque, time::Duration};

use jiff::Timestamp;

use crate::{
    Direction, Reason,
    duration::{after, between},
    number::round_up,
};

/// An evaluation that is later than this, as after a freeze or a long `Scale`, has left a gap in its window.
const LONGEST_DELAY: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Amount {
    Count(u32),
    /// Of the count at the start of the period; rounded up, and at least 1.
    Percentage(f64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RateLimit {
    pub direction: Direction,
    pub amount: Amount,
    pub period: Duration,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Damping {
    pub scale_in_stabilization: Duration,
    pub scale_out_stabilization: Duration,
    pub limits: Vec<RateLimit>,
}

/// The recommendations and actions that are young enough to matter.
#[derive(Clone, Debug, Default)]
pub(crate) struct Recent {
    /// Since when recommendations have been recorded without a gap.
    since: Option<Timestamp>,
    /// Each run of one recommendation, with the last time that it was made.
    recommended: VecDeque<(Timestamp, u32)>,
    changes: VecDeque<(Timestamp, i64)>,
}

impl Recent {
    pub fn interrupt(&mut self) {
        self.since = None;
    }

    pub fn recommend(&mut self, damping: &Damping, interval: Duration, count: u32, now: Timestamp) {
        let keep = damping.scale_in_stabilization.max(damping.scale_out_stabilization);
        if keep.is_zero() {
            return self.interrupt();
        }
        if self.recommended.back().is_some_and(|(last, _)| between(*last, now) > interval.saturating_add(LONGEST_DELAY))
        {
            self.interrupt();
        }
        self.since.get_or_insert(now);
        while self.recommended.pop_front_if(|(at, _)| between(*at, now) > keep).is_some() {}
        self.recommended.pop_back_if(|(_, last)| *last == count);
        self.recommended.push_back((now, count));
    }

    pub fn changed(&mut self, damping: &Damping, from: u32, to: u32, now: Timestamp) {
        let keep = damping.limits.iter().map(|limit| limit.period).max().unwrap_or_default();
        self.changes.push_back((now, i64::from(to) - i64::from(from)));
        self.changes.retain(|(at, _)| between(*at, now) < keep);
    }

    /// The count to go to instead of `wanted`, if the window holds a safer one.
    pub fn stabilize(&self, damping: &Damping, count: u32, wanted: u32, now: Timestamp) -> Option<(u32, Reason)> {
        let direction = Direction::between(count, wanted)?;
        let window = match direction {
            Direction::Out => damping.scale_out_stabilization,
            Direction::In => damping.scale_in_stabilization,
        };
        if window.is_zero() {
            return None;
        }
        let full_at = after(self.since?, window);
        let within = self.recommended.iter().filter(|(at, _)| between(*at, now) <= window).map(|(_, count)| *count);
        let safest = match direction {
            Direction::In if now < full_at => return Some((count, Reason::WindowFilling { window, until: full_at })),
            Direction::In => within.max()?.min(count),
            Direction::Out => within.min()?.max(count),
        };
        (safest != wanted).then_some((safest, Reason::Stabilized { direction, window, safest }))
    }

    /// The count to go to instead of `wanted`, if the strictest limit allows less.
    pub fn limit_rate(&self, damping: &Damping, count: u32, wanted: u32, now: Timestamp) -> Option<(u32, Reason)> {
        let direction = Direction::between(count, wanted)?;
        let usage = |limit: &RateLimit| {
            let changes = self.changes.iter().filter(|(at, _)| between(*at, now) < limit.period).map(|(_, by)| *by);
            let allowed = match limit.amount {
                Amount::Count(allowed) => allowed,
                Amount::Percentage(share) => {
                    round_up((i64::from(count) - changes.clone().sum::<i64>()) as f64 * share / 100.0).max(1)
                }
            };
            let used: u64 =
                changes.filter(|by| (*by > 0) == (direction == Direction::Out)).map(i64::unsigned_abs).sum();
            (allowed, u32::try_from(used).unwrap_or(u32::MAX), limit.period)
        };
        let limits = damping.limits.iter().filter(|limit| limit.direction == direction).map(usage);
        let (allowed, used, period) = limits.min_by_key(|(allowed, used, _)| allowed.saturating_sub(*used))?;
        let left = allowed.saturating_sub(used);
        (left < count.abs_diff(wanted)).then(|| {
            let reached = if direction == Direction::Out { count + left } else { count - left };
            (reached, Reason::RateLimited { direction, allowed, used, period })
        })
    }
}
