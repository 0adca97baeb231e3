//! A client for Nomad's HTTP API, and a watched in-memory view of a cluster.
//!
//! A client holds a few connections, however many calls are made through it.

mod access;
mod alloc;
mod client;
mod cluster;
mod connect;
mod events;
mod items;
mod job;
mod node;
mod resources;
mod view;

pub use access::Sight;
pub use alloc::{Alloc, Blocked, ClientStatus};
pub use client::{Client, Error, Indexed};
pub use cluster::Cluster;
pub use connect::keys;
pub use events::Events;
pub use job::{Constraint, Group, GroupId, Job, JobId, JobKind, Volume};
pub use node::{Attributes, Device, DrainStatus, LastDrain, Node, NodeEvent, NodeStatus};
pub use resources::Resources;
pub use view::{Scope, View};

/// Go writes an empty list or map as `null`.
fn or_default<'de, D: serde::Deserializer<'de>, T: Default + serde::Deserialize<'de>>(from: D) -> Result<T, D::Error> {
    Ok(<Option<T> as serde::Deserialize>::deserialize(from)?.unwrap_or_default())
}
