//! What a process remembers of a group's termination hook.

use std::collections::HashMap;

use jiff::Timestamp;

#[derive(Default)]
pub struct Hooks {
    /// Whether the group has our hook, or why that is unknown, as of `checked_at`.
    pub exists: Option<Result<bool, String>>,
    pub checked_at: Option<Timestamp>,
    /// By instance.
    pub held: HashMap<String, Held>,
}

#[derive(Clone, Default)]
pub struct Held {
    pub last_heartbeat: Option<Timestamp>,
    /// Since when only system jobs have been left on its node.
    pub idle_since: Option<Timestamp>,
    /// We have released it, or it waits for another hook.
    pub is_done: bool,
}

impl Hooks {
    pub fn is_on(&self) -> bool {
        self.exists == Some(Ok(true))
    }
}
