//! What a standby can say of the leader, from the last write of the lease that it saw.

use std::time::Duration;

use jiff::Timestamp;
use tidewright_sdk::duration::after;
use tokio::time::Instant;

use super::variable::Contact;

pub struct Sighting {
    leader: Contact,
    /// From then on, the leader has missed a renewal.
    pub silent_at: Instant,
    takeover: Timestamp,
    is_an_earlier_run: bool,
}

impl Sighting {
    /// `is_an_earlier_run` says that the lease was found under this agent's own name, so its holder has ended.
    pub fn now(leader: Contact, ttl: Duration, delay: Duration, is_an_earlier_run: bool) -> Self {
        let patience = if is_an_earlier_run { Duration::ZERO } else { ttl * 3 / 8 + Duration::from_secs(1) };
        Self {
            leader,
            silent_at: Instant::now() + patience,
            takeover: after(Timestamp::now(), ttl + delay),
            is_an_earlier_run,
        }
    }

    /// The leader, or why there is none to ask.
    pub fn news(&self) -> Result<Contact, String> {
        if Instant::now() < self.silent_at {
            return Ok(self.leader.clone());
        }
        let who = if self.is_an_earlier_run { "an earlier run of this agent" } else { &self.leader.name };
        Err(format!(
            "the leader, {who}, is silent, so nothing is being scaled; a takeover is due at {:.0}",
            self.takeover
        ))
    }
}
