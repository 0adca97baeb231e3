//! A model of Nomad's placement rules. What it cannot judge it names, and never assumes to fit.

mod ask;
mod constraint;
mod demand;
mod drain;
mod room;
mod version;

use std::collections::BTreeSet;

pub use demand::{Demand, Planner};
pub use drain::DrainCheck;
use tidewright_nomad::{Alloc, Cluster, GroupId, JobId};

use crate::Pool;

/// The jobs that must be loaded before the model is asked about this pool.
pub fn missing_jobs(pool: &Pool, cluster: &Cluster) -> BTreeSet<JobId> {
    let services = pool.nodes(cluster).flat_map(|node| cluster.allocs_on(&node.id)).filter(|alloc| alloc.must_move());
    let jobs = services.map(|alloc| &alloc.group.job).chain(cluster.blocked().map(|evaluation| &evaluation.job));
    jobs.filter(|job| cluster.job(job).is_none()).cloned().collect()
}

/// Whether one more allocation of a group could be placed in the pool now. None if the model cannot tell.
pub fn has_room_for(group: &GroupId, pool: &Pool, cluster: &Cluster) -> Option<bool> {
    let (ask, rooms) = (
        ask::Ask::new(group, cluster)?,
        room::Room::of(pool.nodes(cluster).filter(|node| node.is_serving()), cluster, Alloc::is_wanted),
    );
    let mut verdict = Some(false);
    for room in &rooms {
        match ask.fits(room) {
            Ok(()) => return Some(true),
            Err(ask::Obstacle::Unjudged(..)) => verdict = None,
            Err(_) => {}
        }
    }
    verdict
}
