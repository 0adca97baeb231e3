//! The whole agent with time paused. Its plugins and its lease's variable are fakes, which fail on demand.

mod bench;
mod control;
mod faults;
mod lease;
mod plugins;
mod reloads;
