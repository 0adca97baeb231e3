//! A count of the work that waits for a pool, for people. It changes nothing that the plan goes by.

use std::cell::LazyCell;

use tidewright_nomad::{Cluster, Node};
use tidewright_sdk::target::Backlog;

use super::{
    blocked::blocked_groups,
    demand::Planner,
    need::Need,
    prospect::{Outlook, may_run_in, outlook},
    remarks::Remarks,
    shape::Shape,
};
use crate::Pool;

#[derive(Default)]
pub struct Tally {
    pub backlog: Backlog,
    /// The details of the unplaceable work.
    pub warnings: Vec<String>,
}

pub fn tally(planner: &Planner, pool: &Pool, cluster: &Cluster) -> Tally {
    let Some(sourcing) = &planner.sourcing else { return Tally::default() };
    let is_anothers = |node: &&Node| node.is_serving() && !pool.has(node);
    let others = LazyCell::new(|| Shape::all_of(cluster.nodes().map(AsRef::as_ref).filter(is_anothers), cluster));
    let mut backlog = Backlog::default();
    let mut blocked = Remarks::default();
    let mut unplaceable = Remarks::default();
    for (id, count) in &blocked_groups(cluster) {
        let Some(need) = Need::new(id, cluster).filter(|need| may_run_in(pool, need).is_ok()) else { continue };
        match outlook(&need, &sourcing.sources, pool, &mut planner.trials_of(id, cluster)) {
            Outlook::Sure(_) | Outlook::Trial { .. } => {
                backlog.blocked += count;
                blocked.add(id, *count, String::new());
            }
            // It waits for another pool to grow.
            Outlook::Hopeless(_) if others.iter().any(|shape| need.fits(&shape.room()).is_ok()) => {}
            Outlook::Hopeless(why) => {
                backlog.unplaceable += count;
                unplaceable.add_hopeless(id, *count, &why);
            }
        }
    }
    let warnings = unplaceable.sentences();
    backlog.details = [warnings.clone(), blocked.sentences()].concat();
    Tally { backlog, warnings }
}
