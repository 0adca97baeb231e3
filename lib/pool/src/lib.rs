//! Node pools for any cloud: who belongs, what fits, which nodes can go, and how they are retired.
//!
//! A cloud implements [`Cloud`] and [`Provider`], and serves [`PoolTarget`]. Everything but `engine`, `nomad` and
//! `target` is pure.

mod census;
mod cloud;
mod definition;
mod engine;
pub mod fit;
mod mark;
mod memory;
mod nomad;
mod paced;
mod permits;
mod report;
mod retirement;
mod select;
mod settings;
mod target;
pub mod usage;

pub use cloud::{Activities, Cloud, CloudError, Group, Instance, Lifecycle, Survey, Vacancy};
pub use definition::Pool;
pub use engine::Engine;
pub use memory::Memory;
pub use nomad::{Drain, Nomad};
pub use settings::Settings;
pub use target::{PoolTarget, Provider};
