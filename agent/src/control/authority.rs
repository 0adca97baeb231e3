//! How long this agent may act.

use std::time::Duration;

use jiff::Timestamp;
use tidewright_decision::duration::after;
use tokio::{sync::watch, time::Instant};

const PERMIT: Duration = Duration::from_secs(15);

pub enum Authority {
    /// `agent -dry-run`: no target is ever called to scale.
    Shadow,
    /// There is no high availability.
    Sole,
    /// It says when the lease ends.
    Leased(watch::Receiver<Instant>),
}

impl Authority {
    pub fn is_shadow(&self) -> bool {
        matches!(self, Self::Shadow)
    }

    /// The end of a permit granted now. None once the lease has run out.
    ///
    /// The caller has read the time of day first, so that a freeze between the two readings cannot lengthen the permit.
    pub fn permit_until(&self, now: Timestamp) -> Option<Timestamp> {
        let left = match self {
            Self::Shadow => Duration::ZERO,
            Self::Sole => PERMIT,
            Self::Leased(ends) => ends.borrow().saturating_duration_since(Instant::now()).min(PERMIT),
        };
        (!left.is_zero()).then(|| after(now, left))
    }
}
