//! What a plan is made from.

use std::sync::Arc;

use jiff::Timestamp;
use tidewright_nomad::{Node, Work};

use crate::{Settings, census::Census, memory::GroupMemory};

/// One group at one moment.
#[derive(Clone, Copy)]
pub struct Snapshot<'a> {
    pub census: &'a Census,
    pub settings: &'a Settings,
    pub memory: &'a GroupMemory,
    pub now: Timestamp,
}

/// One node, read just before a write to it.
pub struct FreshNode {
    pub node: Arc<Node>,
    /// Without the allocations that have ended.
    pub work: Work,
}
