//! What a pool's blocked work asks of one of its groups.

use std::collections::HashMap;

use jiff::Timestamp;
use tidewright_nomad::{Alloc, Cluster, GroupId, Node, Resources};
use tidewright_sdk::target::Reach;

use super::{
    blocked::blocked_groups,
    need::Need,
    obstacle::Obstacle,
    pack::{Waiting, pack},
    room::{Room, size},
    shape::Shape,
    trial::{Fleet, Progress, Trial},
};
use crate::Pool;

const MOST_NOTES: usize = 12;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Demand {
    /// Those of the target's own group.
    pub serving: u32,
    /// The blocked allocations that this pool could run, and what they would take.
    pub blocked: u32,
    pub blocked_size: Resources,
    pub new_nodes: u32,
    /// What a new node would have, if that is known.
    pub node_size: Option<Resources>,
    pub notes: Vec<String>,
}

/// What is remembered of one group in a pool: the last shapes that it had, and what it has tried.
#[derive(Default)]
pub struct Planner {
    /// Foreign nodes are room for work, and nothing else: not counted, not spare, and no likeness of a new node.
    pub reach: Reach,
    /// Newest first.
    shapes: Vec<Shape>,
    trials: HashMap<GroupId, Trial>,
}

enum Prospect {
    Sure,
    Doubtful(String),
    None(String),
}

impl Planner {
    pub fn demand(&mut self, pool: &Pool, cluster: &Cluster, now: Timestamp) -> Demand {
        self.learn_shapes(pool, cluster);
        let own: Vec<u64> =
            pool.nodes(cluster).filter(|node| self.counts(node)).map(|node| node.create_index).collect();
        let fleet = Fleet { serving: own.len(), newest_create_index: own.into_iter().max().unwrap_or(0) };
        let mut demand = Demand {
            serving: fleet.serving as u32,
            node_size: self.shapes.first().map(|shape| shape.node.capacity),
            ..Demand::default()
        };
        let blocked = blocked_groups(cluster);
        let mut trials = HashMap::new();
        let mut sure = Vec::new();
        for (id, count) in &blocked {
            let Some(need) = Need::new(id, cluster) else { continue };
            let progress = progress_of(id, cluster);
            let trial = self.trials.get(id).copied().filter(|trial| trial.still_applies(progress));
            let failed = trial.filter(|trial| trial.has_failed);
            trials.extend(failed.map(|trial| (id.clone(), trial)));
            let remark = match self.prospect(pool, &need) {
                // Once the nodes that did not help are gone, an older kind is the newest again.
                Prospect::Sure if failed.is_some() => ", and a new node did not help".into(),
                Prospect::Sure => {
                    sure.push(Waiting { need, count: *count });
                    continue;
                }
                Prospect::None(why) => format!(", and no new node could run it: {why}"),
                Prospect::Doubtful(why) => {
                    let trial = trials.entry(id.clone()).or_insert(trial.unwrap_or(Trial::begin(progress, fleet)));
                    trial.update(fleet, now);
                    if trial.has_failed {
                        format!(", and a new node did not help: {why}")
                    } else {
                        self.add_trial(&mut demand, &need, trial);
                        format!("; trying one node, since {why}")
                    }
                }
            };
            demand.notes.push(format!("{count} of {id} blocked{remark}"));
        }
        self.add_sure(&mut demand, sure, pool, cluster);
        if let Some(more) = demand.notes.len().checked_sub(MOST_NOTES).filter(|more| *more > 0) {
            demand.notes.truncate(MOST_NOTES);
            demand.notes.push(format!("and {more} more blocked groups"));
        }
        self.trials = trials;
        demand
    }

    /// Whether the target counts it as serving.
    pub fn counts(&self, node: &Node) -> bool {
        node.is_serving() && self.owns(node) && !self.reach.doomed.contains(&node.id)
    }

    fn owns(&self, node: &Node) -> bool {
        self.reach.owns(&node.id, node.create_index)
    }

    /// All trials share one node.
    fn add_trial(&self, demand: &mut Demand, need: &Need, trial: &Trial) {
        let mhz_per_core = self.shapes.first().map_or(0, |shape| shape.node.mhz_per_core);
        demand.blocked += 1;
        demand.blocked_size = demand.blocked_size + size(need.group, mhz_per_core);
        demand.new_nodes = demand.new_nodes.max(trial.awaits_its_node().into());
    }

    fn add_sure<'a>(&'a self, demand: &mut Demand, sure: Vec<Waiting<'a>>, pool: &Pool, cluster: &'a Cluster) {
        let smallest = sure.iter().map(|waiting| waiting.need.group.ask).reduce(|a, b| a.zip(b, u64::min));
        let Some((shape, smallest)) = self.shapes.first().zip(smallest) else { return };
        let roomy = cluster.loads().filter(|(node, load)| node.capacity.less(*load).covers(smallest));
        let serving = roomy.map(|(node, _)| node).filter(|node| node.is_serving() && pool.has(node));
        let packing = pack(sure, Room::of(serving, cluster, Alloc::is_wanted), shape);
        demand.blocked += packing.placed;
        demand.blocked_size = demand.blocked_size + packing.size;
        demand.new_nodes = demand.new_nodes.max(packing.new_nodes);
        demand.notes.insert(0, format!("{} blocked allocations need {} new nodes", demand.blocked, packing.new_nodes));
    }

    fn learn_shapes(&mut self, pool: &Pool, cluster: &Cluster) {
        let own = || pool.nodes(cluster).filter(|node| self.owns(node));
        if own().any(Node::is_serving) {
            self.shapes = Shape::all_of(own().filter(|node| node.is_serving()), cluster);
        } else if self.shapes.is_empty() {
            self.shapes = Shape::all_of(own(), cluster);
        }
    }

    fn prospect<'a>(&'a self, pool: &Pool, need: &Need<'a>) -> Prospect {
        let Some((newest, older)) = self.shapes.split_first() else {
            let by_class = pool.class.as_deref().map_or(Ok(()), |class| need.may_run_on_class(class));
            return match need.may_run_in(pool.datacenter.as_deref(), pool.node_pool.as_deref()).and(by_class) {
                Ok(()) => Prospect::Doubtful("no node of this pool has been seen yet".into()),
                Err(obstacle) => Prospect::None(obstacle.to_string()),
            };
        };
        match need.fits(&newest.room()) {
            Ok(()) => Prospect::Sure,
            Err(obstacle @ Obstacle::Unjudged(..)) => Prospect::Doubtful(obstacle.to_string()),
            Err(_)
                if older
                    .iter()
                    .any(|shape| matches!(need.fits(&shape.room()), Ok(()) | Err(Obstacle::Unjudged(..)))) =>
            {
                Prospect::Doubtful("only some of the pool's kinds of node could run it".into())
            }
            Err(obstacle) => Prospect::None(obstacle.to_string()),
        }
    }
}

fn progress_of(id: &GroupId, cluster: &Cluster) -> Progress {
    Progress {
        job_modify_index: cluster.job(&id.job).map_or(0, |job| job.job_modify_index),
        live_allocs: cluster.allocs_of(id).filter(|alloc| alloc.is_wanted()).count(),
    }
}
