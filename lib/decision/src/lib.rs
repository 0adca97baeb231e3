//! The policy model and the rules that turn observations into a decision.
//!
//! Nothing here does I/O or reads a clock, so the agent, `plan` and `simulate` all run the same rules.

mod damping;
mod decide;
mod decision;
pub mod duration;
mod memory;
pub mod number;
mod policy;
mod reason;
mod schedule;
mod vote;

pub use damping::{Amount, Damping, RateLimit};
pub use decide::{Capacity, Situation, decide};
pub use decision::{CheckReport, Decision, Direction, Outcome};
pub use memory::{Cooldowns, Memory, Pause, TargetMemory};
pub use policy::{Aggregate, Bounds, Check, Fallback, Keys, Kind, OnError, PluginUse, Policy, ScheduledLimits, Window};
pub use reason::Reason;
pub use schedule::{Cron, End, Schedule};
pub use vote::{Answer, Finding, Vote};
