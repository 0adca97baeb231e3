//! How many nodes a pool needs: more for blocked work that a new node could run, fewer when nodes could be emptied.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use jiff::Timestamp;
use tidewright_nomad::{Alloc, Cluster, GroupId, Node, Resources};
use tidewright_sdk::{duration::between, target::Reach};

use super::{
    ask::{Ask, blocked_groups},
    drain::DrainCheck,
    obstacle::Obstacle,
    room::{Room, size},
};
use crate::{
    Pool,
    select::{cost_to_move, is_protected},
};

const MOST_SHAPES: usize = 16;
const MOST_NOTES: usize = 12;
/// How long the scheduler gets to use a node that was bought on trial.
const TRIAL: Duration = Duration::from_secs(30);

/// What a pool's blocked work asks of it.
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

/// A node that a new one would be like, and the system allocations that it would get.
struct Shape {
    node: Node,
    system: Vec<Alloc>,
}

impl Shape {
    fn room(&self) -> Room<'_> {
        Room::new(&self.node, self.system.iter())
    }
}

/// One node, bought for work that the model cannot judge.
#[derive(Clone, Copy)]
struct Trial {
    /// The job's modify index and the group's live allocations. If the job changes or some of it places, it may try again.
    work: (u64, usize),
    /// The number of serving nodes, and the highest create index among them, when it began.
    pool: (usize, u64),
    arrived: Option<Timestamp>,
    failed: bool,
}

/// The memory of one group in a pool: the last shapes that it had, and what it has tried.
#[derive(Default)]
pub struct Planner {
    /// Foreign nodes are room for work, and nothing else: not counted, not spare, and no likeness of a new node.
    pub reach: Reach,
    /// Newest first.
    shapes: Vec<Shape>,
    trials: HashMap<GroupId, Trial>,
    own_alloc: Option<String>,
}

enum Prospect {
    Sure,
    Doubtful(String),
    None(String),
}

impl Planner {
    /// `own_alloc` is the agent's allocation. No target takes its node, so to count that as spare would cost another.
    pub fn new(own_alloc: Option<String>) -> Self {
        Self { own_alloc, ..Self::default() }
    }

    /// The serving nodes plus those that blocked work needs; with no such work, less those that could be emptied.
    pub fn required_nodes(&mut self, pool: &Pool, cluster: &Cluster, now: Timestamp) -> (u32, Vec<String>) {
        let Demand { serving, blocked, new_nodes, mut notes, .. } = self.demand(pool, cluster, now);
        let foreign =
            pool.nodes(cluster).filter(|node| node.is_serving() && self.reach.foreign.contains(&node.id)).count();
        notes.extend(
            (foreign > 0).then(|| format!("{foreign} nodes of the pool are not the target's, and count only as room")),
        );
        if blocked > 0 {
            return (serving + new_nodes, notes);
        }
        let (spare, obstacle) = self.spare_nodes(pool, cluster);
        notes.insert(0, format!("{spare} of {serving} serving nodes could be emptied"));
        notes.extend(obstacle);
        (serving - spare, notes)
    }

    pub fn demand(&mut self, pool: &Pool, cluster: &Cluster, now: Timestamp) -> Demand {
        self.learn_shapes(pool, cluster);
        let serving: Vec<&Node> = pool.nodes(cluster).filter(|node| node.is_serving()).collect();
        let own = || serving.iter().filter(|node| self.counts(node));
        let pool_now = (own().count(), own().map(|node| node.create_index).max().unwrap_or(0));
        let mut demand = Demand {
            serving: pool_now.0 as u32,
            node_size: self.shapes.first().map(|shape| shape.node.capacity),
            ..Demand::default()
        };
        let (blocked, mut old_trials) = (blocked_groups(cluster), std::mem::take(&mut self.trials));
        let (mut sure, mut trial_nodes, mut trials) = (Vec::new(), 0, HashMap::new());

        for (ask, count) in blocked.iter().filter_map(|(id, count)| Some((Ask::new(id, cluster)?, *count))) {
            let waiting = format!("{count} of {} blocked", ask.id);
            let live = cluster.allocs_of(ask.id).filter(|alloc| alloc.is_wanted()).count();
            let work = (cluster.job(&ask.id.job).map_or(0, |job| job.job_modify_index), live);
            let trial = old_trials.remove(ask.id).filter(|trial| trial.work.0 == work.0 && trial.work.1 >= live);
            let failed = trial.filter(|trial| trial.failed);
            trials.extend(failed.map(|trial| (ask.id.clone(), trial)));
            match self.prospect(pool, &ask) {
                // Once the nodes that did not help are gone, an older kind is the newest again.
                Prospect::Sure if failed.is_some() => {
                    demand.notes.push(format!("{waiting}, and a new node did not help"))
                }
                Prospect::Sure => sure.push((ask, count)),
                Prospect::None(why) => demand.notes.push(format!("{waiting}, and no new node could run it: {why}")),
                Prospect::Doubtful(why) => {
                    let mut trial = trial.unwrap_or(Trial { work, pool: pool_now, arrived: None, failed: false });
                    if pool_now.0 > trial.pool.0 || pool_now.1 > trial.pool.1 {
                        trial.arrived.get_or_insert(now);
                    }
                    trial.failed = trial.arrived.is_some_and(|arrived| between(arrived, now) > TRIAL);
                    if trial.failed {
                        demand.notes.push(format!("{waiting}, and a new node did not help: {why}"));
                    } else {
                        trial_nodes |= u32::from(trial.arrived.is_none());
                        demand.add(&ask, 1, self.shapes.first());
                        demand.notes.push(format!("{waiting}; trying one node, since {why}"));
                    }
                    trials.insert(ask.id.clone(), trial);
                }
            }
        }
        if let Some(shape) = self.shapes.first().filter(|_| !sure.is_empty()) {
            demand.pack(sure, Room::of(serving.into_iter(), cluster, Alloc::is_wanted), shape);
        }
        demand.new_nodes = demand.new_nodes.max(trial_nodes);
        if let Some(more) = demand.notes.len().checked_sub(MOST_NOTES).filter(|more| *more > 0) {
            demand.notes.truncate(MOST_NOTES);
            demand.notes.push(format!("and {more} more blocked groups"));
        }
        self.trials = trials;
        demand
    }

    /// How many serving nodes could be emptied, cheapest first, and why the next could not.
    fn spare_nodes(&self, pool: &Pool, cluster: &Cluster) -> (u32, Option<String>) {
        let own = pool.nodes(cluster).filter(|node| self.counts(node));
        let mut nodes: Vec<_> = own.map(|node| (cost_to_move(cluster, node), node)).collect();
        nodes.sort_by_key(|(cost, _)| *cost);
        let all = nodes.len() as u32;
        DrainCheck::with(pool, cluster, &self.reach.doomed, |mut check| {
            let (mut spare, mut obstacle) = (0, None);
            for ([batch, services, _], node) in nodes {
                let verdict = match batch {
                    0 if is_protected(node) => Err("it is protected".into()),
                    0 if self.reach.kept.contains(&node.id) => Err("the target will not remove it".into()),
                    0 if cluster.allocs_on(&node.id).any(|alloc| Some(&*alloc.id) == self.own_alloc.as_deref()) => {
                        Err("the agent runs there".into())
                    }
                    // No target checks a move to zero, so two groups could each leave their services to the other.
                    0 if services > 0 && spare + 1 == all => Err("it is the last one, and runs services".into()),
                    0 => check.remove(&node.id),
                    _ => Err("batch work runs there".into()),
                };
                match verdict {
                    Ok(()) => spare += 1,
                    Err(why) => drop(obstacle.get_or_insert_with(|| format!("{} stays: {why}", node.name))),
                }
                if check.is_exhausted() {
                    break;
                }
            }
            (spare, obstacle)
        })
    }

    fn owns(&self, node: &Node) -> bool {
        self.reach.owns(&node.id, node.create_index)
    }

    /// Whether the target counts it as serving.
    fn counts(&self, node: &Node) -> bool {
        node.is_serving() && self.owns(node) && !self.reach.doomed.contains(&node.id)
    }

    fn learn_shapes(&mut self, pool: &Pool, cluster: &Cluster) {
        let own = || pool.nodes(cluster).filter(|node| self.owns(node));
        let any_serving = own().any(Node::is_serving);
        if !any_serving && !self.shapes.is_empty() {
            return;
        }
        let system_of = |node: &Node| -> Vec<&Alloc> {
            cluster.allocs_on(&node.id).filter(|alloc| alloc.is_system() && alloc.is_wanted()).collect()
        };
        // For each kind of node: the newest's index, and the one with most system jobs, since a new one has none yet.
        let mut kinds: BTreeMap<_, (u64, usize, &Node)> = BTreeMap::new();
        for node in own().filter(|node| node.is_serving() || !any_serving) {
            let system = system_of(node).len();
            let kind = kinds
                .entry((&node.computed_class, node.capacity.cpu, node.capacity.memory, node.capacity.slots))
                .or_insert((0, system, node));
            *kind = if (system, node.create_index) > (kind.1, kind.2.create_index) {
                (kind.0, system, node)
            } else {
                *kind
            };
            kind.0 = kind.0.max(node.create_index);
        }
        let mut kinds: Vec<_> = kinds.into_values().collect();
        kinds.sort_by_key(|(newest, ..)| Reverse(*newest));
        let shape = |(_, _, node): (u64, usize, &Node)| Shape {
            node: node.clone(),
            system: system_of(node).into_iter().cloned().collect(),
        };
        self.shapes = kinds.into_iter().take(MOST_SHAPES).map(shape).collect();
    }

    fn prospect<'a>(&'a self, pool: &Pool, ask: &Ask<'a>) -> Prospect {
        let Some((newest, older)) = self.shapes.split_first() else {
            let by_class = pool.class.as_deref().map_or(Ok(()), |class| ask.may_run_on_class(class));
            return match ask.may_run_in(pool.datacenter.as_deref(), pool.node_pool.as_deref()).and(by_class) {
                Ok(()) => Prospect::Doubtful("no node of this pool has been seen yet".into()),
                Err(obstacle) => Prospect::None(obstacle.to_string()),
            };
        };
        match ask.fits(&newest.room()) {
            Ok(()) => Prospect::Sure,
            Err(obstacle @ Obstacle::Unjudged(..)) => Prospect::Doubtful(obstacle.to_string()),
            Err(_)
                if older
                    .iter()
                    .any(|shape| matches!(ask.fits(&shape.room()), Ok(()) | Err(Obstacle::Unjudged(..)))) =>
            {
                Prospect::Doubtful("only some of the pool's kinds of node could run it".into())
            }
            Err(obstacle) => Prospect::None(obstacle.to_string()),
        }
    }
}

impl Demand {
    fn add(&mut self, ask: &Ask, count: u32, shape: Option<&Shape>) {
        let each = size(ask.group, shape.map_or(0, |shape| shape.node.mhz_per_core));
        self.blocked += count;
        self.blocked_size = self.blocked_size + each.times(count.into());
    }

    /// First fit, largest first: into the real rooms, then into as many new ones as it takes.
    fn pack<'a>(&mut self, mut asks: Vec<(Ask<'a>, u32)>, mut rooms: Vec<Room<'a>>, shape: &'a Shape) {
        let share = |ask: &Ask| {
            let parts = ask.group.ask.parts().into_iter().zip(shape.node.capacity.parts());
            parts.map(|(needs, has)| needs.saturating_mul(1000) / has.max(1)).max()
        };
        // Those that take a node each go first, so that the rest can fill those nodes.
        asks.sort_by_cached_key(|(ask, _)| Reverse((ask.takes_a_node_each(), share(ask))));
        let real = rooms.len();
        let mut spread_over: Vec<(&GroupId, &Node)> = Vec::new();
        for (mut ask, count) in asks {
            if !ask.spreads.is_empty() {
                spread_over.iter().for_each(|(group, node)| ask.tally(group, node, 1));
            }
            let (mut index, mut placed) = (0, 0);
            while placed < count {
                if index == rooms.len() {
                    if ask.fits(&shape.room()).is_err() {
                        break;
                    }
                    rooms.push(shape.room());
                }
                let room = &mut rooms[index];
                if !room.free.covers(ask.group.ask) || ask.fits(room).is_err() {
                    index += 1;
                    continue;
                }
                ask.place(room);
                placed += 1;
                if !ask.spreads.is_empty() {
                    ask.tally(ask.id, room.node, 1);
                    spread_over.push((ask.id, room.node));
                }
            }
            self.add(&ask, placed, Some(shape));
        }
        self.new_nodes = (rooms.len() - real) as u32;
        self.notes.insert(0, format!("{} blocked allocations need {} new nodes", self.blocked, self.new_nodes));
    }
}
