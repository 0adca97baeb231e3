//! Whether nodes can be emptied without leaving a service unplaced.
//!
//! That *some* arrangement fits is not enough: Nomad places one allocation at a time, in no set order, on nodes of its
//! own choosing, and never repacks. So each group must be sure of a place however all the others have landed.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use tidewright_nomad::{Cluster, Group, GroupId, Node, NodeStatus, Resources};

use super::{
    ask::{Ask, blocked_groups},
    obstacle::Obstacle,
    rivals::{Lot, Rivals},
    room::{Room, size},
    volumes,
};
use crate::Pool;

/// Roughly, the nodes and groups that one check may look at. It then refuses, and a later evaluation takes more.
const EFFORT: usize = 1_500_000;

/// The allocations of one group that need a place.
#[derive(Clone, Default)]
struct Moving<'a> {
    count: u64,
    size: Resources,
    /// Where they are now. Blocked ones are nowhere.
    from: Vec<&'a Node>,
    /// Whether the nodes that we remove bear on it. If not, it only competes for room.
    ours: bool,
}

pub struct DrainCheck<'a> {
    cluster: &'a Cluster,
    staying: Vec<Room<'a>>,
    asks: BTreeMap<&'a GroupId, Ask<'a>>,
    moving: BTreeMap<&'a GroupId, Moving<'a>>,
    mhz_per_core: u64,
    effort: usize,
}

impl<'a> DrainCheck<'a> {
    /// Runs `check` on the pool's serving nodes. Work that is blocked, or on a draining or `doomed` node, is already on
    /// the move.
    pub fn with<T>(
        pool: &Pool,
        cluster: &Cluster,
        doomed: &BTreeSet<String>,
        check: impl FnOnce(DrainCheck) -> T,
    ) -> T {
        let blocked = blocked_groups(cluster);
        // A stopping allocation keeps its room until it has ended.
        let staying = pool.nodes(cluster).filter(|node| node.is_serving() && !doomed.contains(&node.id));
        let staying = Room::of(staying, cluster, |_| true);
        let mhz_per_core = staying.iter().map(|room| room.node.mhz_per_core).max().unwrap_or(0);
        let mut this =
            DrainCheck { cluster, staying, asks: BTreeMap::new(), moving: BTreeMap::new(), mhz_per_core, effort: 0 };
        for (id, count) in &blocked {
            this.add(id, u64::from(*count), Resources::default(), None);
        }
        let is_emptying =
            |node: &&Node| (node.draining || doomed.contains(&node.id)) && node.status == NodeStatus::Ready;
        for node in pool.nodes(cluster).filter(is_emptying) {
            for alloc in cluster.allocs_on(&node.id).filter(|alloc| alloc.must_move()) {
                this.add(&alloc.group, 1, alloc.resources, Some(node));
            }
        }
        this.moving
            .retain(|id, _| this.asks.get(id).is_none_or(|ask| this.staying.iter().any(|room| might_fit(ask, room))));
        check(this)
    }

    /// Adds the node to those that go, if that is safe. Otherwise it says why not, and nothing changes.
    pub fn remove(&mut self, node: &str) -> Result<(), String> {
        let index = self.staying.iter().position(|room| room.node.id == node).ok_or("it is not serving")?;
        let (room, before) = (self.staying.swap_remove(index), self.moving.clone());
        // It bears on what could have moved there, and on all that its own services compete with.
        let competes = self.cluster.allocs_on(node).any(|alloc| alloc.must_move());
        for (id, moving) in &mut self.moving {
            let ask = self.asks.get(id);
            // Nothing could make blocked work that is unjudged sure of a place, so it would hold every node.
            if moving.from.is_empty() && ask.is_some_and(|ask| ask.group.unjudged.is_some()) {
                continue;
            }
            moving.ours |= competes || ask.is_some_and(|ask| might_fit(ask, &room));
        }
        for alloc in self.cluster.allocs_on(node).filter(|alloc| alloc.must_move()) {
            self.add(&alloc.group, 1, alloc.resources, Some(room.node)).ours = true;
        }
        let ours: Vec<_> = self.moving.iter().filter(|(_, moving)| moving.ours).map(|(id, _)| *id).collect();
        let verdict = ours.into_iter().try_for_each(|id| self.sure_of_a_place(id).map_err(|why| format!("{id} {why}")));
        if verdict.is_err() {
            self.moving = before;
            self.staying.push(room);
        }
        verdict
    }

    pub fn is_exhausted(&self) -> bool {
        self.effort > EFFORT
    }

    fn add(&mut self, id: &'a GroupId, count: u64, has: Resources, from: Option<&'a Node>) -> &mut Moving<'a> {
        if !self.asks.contains_key(id) {
            self.asks.extend(Ask::new(id, self.cluster).map(|ask| (id, ask)));
        }
        let asked = self.asks.get(id).map(|ask| size(ask.group, self.mhz_per_core)).unwrap_or_default();
        let moving = self.moving.entry(id).or_default();
        moving.count += count;
        moving.size = moving.size.max(has).max(asked);
        moving.from.extend(from);
        moving
    }

    fn sure_of_a_place(&mut self, id: &'a GroupId) -> Result<(), String> {
        self.effort += self.moving.len() * 8;
        if self.is_exhausted() {
            return Err("is more than one evaluation can check".into());
        }
        let mut ask = self.asks.remove(id).ok_or("has a job that cannot be read")?;
        // Its own place is freed as it moves. Its siblings may not have moved yet.
        let alone =
            self.moving.iter().filter(|(other, _)| other.job == id.job).map(|(_, moving)| moving.count).sum::<u64>()
                == 1;
        let freed = self.moving.get(id).and_then(|moving| moving.from.first().copied()).filter(|_| alone);
        freed.into_iter().for_each(|node| ask.tally(id, node, -1));
        let (verdict, looked_at) = self.contest(&ask);
        freed.into_iter().for_each(|node| ask.tally(id, node, 1));
        self.effort += looked_at;
        self.asks.insert(id, ask);
        verdict
    }

    /// The verdict for the last allocation of `ask` to be placed, and the number of rooms that it took.
    fn contest(&self, ask: &Ask<'a>) -> (Result<(), String>, usize) {
        let size = self.moving.get(ask.id).map(|moving| moving.size).unwrap_or_default();
        let rivals = self.rivals_of(ask);
        let mut properties = ask.spreads.iter().filter(|spread| !spread.is_by_host());
        let property = properties.next().filter(|_| rivals.spoilers > 0);
        if property.is_some() && properties.next().is_some() {
            return (Err("has several distinct_property constraints, which cannot be judged together".into()), 0);
        }

        let (mut spare, mut values, mut obstacle) = (Vec::new(), HashSet::new(), None);
        let (mut unfillable, mut needed) = (0, 0);
        for (index, room) in self.staying.iter().enumerate() {
            match ask.fits(room) {
                Err(found @ Obstacle::Unjudged(..)) => obstacle = Some(found),
                Err(found) => obstacle = obstacle.or(Some(found)),
                // One sibling can use up a property's value, so each value is worth one room.
                Ok(())
                    if room.free.covers(size)
                        && property.is_none_or(|spread| values.insert(spread.value(room.node))) =>
                {
                    let left = room.free.less(size);
                    match rivals.needed_to_fill(left) {
                        None => unfillable += 1,
                        Some(count) => needed += count,
                    }
                    if unfillable > rivals.spoilers || (rivals.spoilers == 0 && needed > rivals.count) {
                        return (Ok(()), index);
                    }
                    spare.push(left);
                }
                Ok(()) => {}
            }
        }
        let verdict = match obstacle {
            _ if rivals.cannot_fill(&spare) => Ok(()),
            _ if !spare.is_empty() => Err("might find the nodes that stay filled by the other work that moves".into()),
            Some(obstacle) => Err(format!("would not fit on the nodes that stay: {obstacle}")),
            None => Err("would have no node to move to".into()),
        };
        (verdict, self.staying.len() + spare.len() * 4)
    }

    fn rivals_of(&self, ask: &Ask<'a>) -> Rivals {
        let mut spoilers = 0;
        let mut sizes = Vec::new();
        for (id, other) in &self.moving {
            let is_sibling = *id == ask.id;
            let count = other.count - u64::from(is_sibling);
            let theirs = if is_sibling { Some(ask) } else { self.asks.get(id) };
            let spoils = theirs.is_none_or(|theirs| clash(ask.group, theirs.group))
                || ask.spreads.iter().any(|spread| spread.covers(ask.id, id));
            if spoils {
                spoilers += count;
            } else if count > 0 {
                sizes.push(Lot { size: other.size, count });
            }
        }
        Rivals::new(spoilers, sizes)
    }
}

fn might_fit<'a>(ask: &Ask<'a>, room: &Room<'a>) -> bool {
    !ask.fits(room).is_err_and(|obstacle| obstacle.is_certain())
}

/// Whether one allocation of `theirs` could keep ours off a node, however much room is left there.
fn clash(ours: &Group, theirs: &Group) -> bool {
    let shares_a_port = ours.static_ports().any(|port| theirs.static_ports().any(|other| other == port));
    let both_use_devices = !ours.devices.is_empty() && !theirs.devices.is_empty();
    shares_a_port || both_use_devices || volumes::exclude_each_other(ours, theirs)
}
