//! An operator's holds on scaling.

use jiff::Timestamp;
use tidewright_decision::{Direction, Pause};

pub struct PauseChange {
    /// A policy's name. None for every policy.
    pub policy: Option<String>,
    pub directions: Vec<Direction>,
    /// False to resume.
    pub is_pausing: bool,
    pub until: Option<Timestamp>,
}

impl PauseChange {
    pub fn apply_to(&self, pauses: &mut Vec<Pause>) {
        let resumes_all = !self.is_pausing && self.policy.is_none();
        pauses.retain(|pause| {
            !(self.directions.contains(&pause.direction) && (pause.policy == self.policy || resumes_all))
        });
        if self.is_pausing {
            let pause =
                |direction: &Direction| Pause { policy: self.policy.clone(), direction: *direction, until: self.until };
            pauses.extend(self.directions.iter().map(pause));
        }
    }
}
