//! What a pool's blocked work asks of a policy's groups.

use std::{collections::HashMap, sync::Arc};

use jiff::Timestamp;
use tidewright_nomad::{Alloc, Cluster, GroupId, Node, Resources};
use tidewright_sdk::{number::counted, target::Reach};

use super::{
    blocked::blocked_groups,
    need::Need,
    pack::{Waiting, pack},
    prospect::{Outlook, may_run_in, outlook},
    remarks::Remarks,
    room::{Room, size},
    shape::Shape,
    source::{Basis, Source, Sourcing},
    trial::{Fleet, Progress, Trial, Trials},
};
use crate::Pool;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Demand {
    /// Those of the target's own groups.
    pub serving: u32,
    /// The blocked allocations that this pool can make room for, and what they would take.
    pub blocked: u32,
    pub blocked_size: Resources,
    /// Those that it could run, if only some group could launch.
    pub stranded: u32,
    /// The blocked groups that no new node could run.
    pub hopeless: u32,
    /// Whether the pool's own keys would let any of those in.
    pub is_some_hopeless_work_ours: bool,
    /// For each new node, the index of its source. The nodes that are hardest to do without come first.
    pub orders: Vec<usize>,
    /// The cheapest mix has more nodes than were allowed, so this one has larger ones.
    pub is_cut_to_fit: bool,
    /// The target's count with those nodes.
    pub count: u32,
    /// Why those sources were chosen, if there was a choice.
    pub choice: Option<String>,
    /// What a new node would have, if that is known.
    pub node_size: Option<Resources>,
    /// The first sums them up, if some work is `blocked` or `stranded`.
    pub notes: Vec<String>,
}

/// What is remembered for one target in a pool: its groups, and what it has tried.
#[derive(Default)]
pub struct Planner {
    /// Foreign nodes are room for work, and nothing else: not counted, not spare, and no likeness of a new node.
    pub reach: Reach,
    /// As of the target's last status. Without it, all that is within reach is taken for one group.
    pub sourcing: Option<Arc<Sourcing>>,
    /// When the target's policy last asked for `required_nodes`.
    pub asked_what_fits: Option<Timestamp>,
    /// At the last look, some blocked work was beyond every shape.
    pub has_hopeless_work: bool,
    /// Of that one group, newest first.
    last_shapes: Arc<[Shape]>,
    trials: HashMap<GroupId, Trials>,
}

impl Planner {
    pub fn demand(&mut self, pool: &Pool, cluster: &Cluster, now: Timestamp) -> Demand {
        self.demand_within(u32::MAX, pool, cluster, now)
    }

    /// It tries to make do with `most_new` nodes.
    pub fn demand_within(&mut self, most_new: u32, pool: &Pool, cluster: &Cluster, now: Timestamp) -> Demand {
        let sourcing = self.sourcing.clone().unwrap_or_else(|| self.sourcing_by_reach(pool, cluster));
        let sources = &sourcing.sources;
        let first_shape = sources.iter().find_map(|source| source.shapes.first());
        let mut demand = Demand {
            serving: pool.nodes(cluster).filter(|node| self.counts(node)).count() as u32,
            node_size: first_shape.map(|shape| shape.node.capacity),
            ..Demand::default()
        };
        let blocked = blocked_groups(cluster);
        let mut before = std::mem::take(&mut self.trials);
        let mut sure = Vec::new();
        let mut remarks = Remarks::default();
        // The sources whose node is awaited.
        let mut on_trial = Vec::new();
        let mut awaiting_a_trial = 0;
        for (id, count) in &blocked {
            let Some(need) = Need::new(id, cluster) else { continue };
            let mut trials = Trials::resume(before.remove(id), progress_of(id, cluster));
            let is_tried =
                |source: &&Source| trials.under_way.as_ref().is_some_and(|trial| trial.edition == source.edition);
            if let Some(source) = sources.iter().find(is_tried) {
                trials.update(source.fleet, now);
            }
            let outlook = outlook(&need, sources, pool, &mut trials);
            let under_way = trials.under_way.take();
            match outlook {
                Outlook::Sure(runs_on) => sure.push(Waiting { need, count: *count, runs_on }),
                Outlook::Hopeless(why) => {
                    demand.hopeless += 1;
                    demand.is_some_hopeless_work_ours |= may_run_in(pool, &need).is_ok();
                    remarks.add_hopeless(id, *count, &why);
                }
                Outlook::Trial { source: index, why } => {
                    let source = &sources[index];
                    let trial = under_way.filter(|trial| trial.edition == source.edition);
                    let trial = trials.under_way.insert(trial.unwrap_or(Trial::begin(&source.edition, source.fleet)));
                    if trial.awaits_its_node() && source.supply() == 0 {
                        demand.stranded += count;
                    } else {
                        on_trial.extend(trial.awaits_its_node().then_some(index));
                        awaiting_a_trial += count;
                        demand.blocked += 1;
                        let mhz_per_core = first_shape.map_or(0, |shape| shape.node.mhz_per_core);
                        demand.blocked_size = demand.blocked_size + size(need.group, mhz_per_core);
                    }
                    let of = if sources.len() > 1 { format!(" of {}", source.name) } else { String::new() };
                    remarks.add(id, *count, format!("; trying one node{of}, since {why}"));
                }
            }
            self.trials.insert(id.clone(), trials);
        }
        self.has_hopeless_work = demand.hopeless > 0;

        let rooms = roomy(&sure, pool, cluster);
        let packing = pack(sure, rooms, &sourcing, most_new);
        let sure_need = (packing.placed > 0).then(|| need_sentence(packing.placed, packing.nodes.len()));
        let mut nodes = packing.nodes;
        // All trials share one node, in one group at a time.
        let trial = on_trial.into_iter().min_by_key(|index| (sources[*index].coming == 0, *index));
        nodes.extend(trial.filter(|index| !nodes.contains(index)));
        demand.blocked += packing.placed;
        demand.blocked_size = demand.blocked_size + packing.size;
        demand.stranded += packing.stranded;
        demand.is_cut_to_fit = packing.is_cut_to_fit;
        demand.order(&nodes, sources);
        demand.choice = sourcing.explain(&demand.orders, packing.runner_up.as_ref());
        demand.notes = [demand.summary(sure_need, awaiting_a_trial), remarks.sentences()].concat();
        demand
    }

    /// A copy of what has been tried for a blocked group.
    pub(super) fn trials_of(&self, id: &GroupId, cluster: &Cluster) -> Trials {
        Trials::resume(self.trials.get(id).cloned(), progress_of(id, cluster))
    }

    /// Whether the target counts it as serving.
    pub fn counts(&self, node: &Node) -> bool {
        node.is_serving() && self.owns(node) && !self.reach.doomed.contains(&node.id)
    }

    fn owns(&self, node: &Node) -> bool {
        self.reach.owns(&node.id, node.create_index)
    }

    fn sourcing_by_reach(&mut self, pool: &Pool, cluster: &Cluster) -> Arc<Sourcing> {
        let own: Vec<&Node> = pool.nodes(cluster).filter(|node| self.owns(node)).collect();
        let serving = || own.iter().copied().filter(|node| node.is_serving());
        let is_live = serving().next().is_some();
        if is_live {
            self.last_shapes = Shape::all_of(serving(), cluster).into();
        } else if self.last_shapes.is_empty() {
            self.last_shapes = Shape::all_of(own.iter().copied(), cluster).into();
        }
        let counted = || serving().filter(|node| self.counts(node)).map(|node| node.create_index);
        let source = Source {
            shapes: self.last_shapes.clone(),
            basis: if is_live { Basis::Nodes } else { Basis::Unconfirmed },
            fleet: Fleet { serving: counted().count(), newest_create_index: counted().max().unwrap_or(0) },
            headroom: u32::MAX,
            ..Source::default()
        };
        Arc::new(Sourcing { sources: vec![source], by_price: false })
    }
}

impl Demand {
    /// `nodes` has the source of each node that the work needs. Those that are coming need no order.
    fn order(&mut self, nodes: &[usize], sources: &[Source]) {
        let mut coming: Vec<u32> = sources.iter().map(|source| source.coming).collect();
        for source in nodes {
            match &mut coming[*source] {
                0 => self.orders.push(*source),
                coming => *coming -= 1,
            }
        }
        let serving: u32 = sources.iter().map(|source| source.fleet.serving as u32).sum();
        let starting: u32 = sources.iter().map(|source| source.starting).sum();
        // A starting node of the wrong shape still counts, and so must not stand in for a new one.
        self.count =
            serving + if self.orders.is_empty() { nodes.len() as u32 } else { starting + self.orders.len() as u32 };
    }

    fn summary(&self, sure_need: Option<String>, awaiting_a_trial: u32) -> Vec<String> {
        let waiting = |count: u32, what: &str| {
            let subject = counted(count, "blocked allocation waits", "blocked allocations wait");
            (count > 0).then(|| format!("{subject} for {what}"))
        };
        let causes: Vec<String> = sure_need.into_iter().chain(waiting(awaiting_a_trial, "a node on trial")).collect();
        let cause = (!causes.is_empty()).then(|| causes.join(", and "));
        let stranded = waiting(self.stranded, "a group that is backed off or full");
        [cause, self.choice.clone(), stranded].into_iter().flatten().collect()
    }
}

fn need_sentence(allocations: u32, nodes: usize) -> String {
    let subject = counted(allocations, "blocked allocation needs", "blocked allocations need");
    format!("{subject} {}", counted(nodes, "new node", "new nodes"))
}

/// The serving nodes that might hold some of the work.
fn roomy<'a>(work: &[Waiting], pool: &Pool, cluster: &'a Cluster) -> Vec<Room<'a>> {
    let smallest = work.iter().map(|waiting| waiting.need.group.ask).reduce(|a, b| a.zip(b, u64::min));
    let Some(smallest) = smallest else { return Vec::new() };
    let roomy = cluster.loads().filter(|(node, load)| node.capacity.less(*load).covers(smallest));
    let serving = roomy.map(|(node, _)| node).filter(|node| node.is_serving() && pool.has(node));
    Room::of(serving, cluster, Alloc::is_wanted)
}

fn progress_of(id: &GroupId, cluster: &Cluster) -> Progress {
    Progress {
        job_modify_index: cluster.job(&id.job).map_or(0, |job| job.job_modify_index),
        live_allocs: cluster.allocs_of(id).filter(|alloc| alloc.is_wanted()).count(),
    }
}
