//! A strategy's look at a check before it runs, for `tidewright validate` and the agent's log.

use std::time::Duration;

use tidewright_proto::ext;
pub use tidewright_proto::ext::Advice;

use crate::{Config, Keys};

/// What a check will give its strategy. A field that is None could be anything.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Feed {
    /// Zero for an instant query.
    pub window: Duration,
    pub points: Option<u64>,
    pub lowest_value: Option<f64>,
    pub highest_value: Option<f64>,
    /// The value is a whole demand, such as a queue's length, and not each one's share of it.
    pub is_a_total: bool,
}

impl Feed {
    /// For hosts.
    pub fn to_wire(self, config: Keys) -> ext::ReviewRequest {
        let Self { window, points, lowest_value, highest_value, is_a_total } = self;
        ext::ReviewRequest { config, window_seconds: window.as_secs(), points, lowest_value, highest_value, is_a_total }
    }

    pub(crate) fn from_wire(wire: ext::ReviewRequest) -> (Config, Self) {
        let ext::ReviewRequest { config, window_seconds, points, lowest_value, highest_value, is_a_total } = wire;
        let feed =
            Self { window: Duration::from_secs(window_seconds), points, lowest_value, highest_value, is_a_total };
        (Config(config), feed)
    }
}
