//! How many new nodes some blocked work takes: first fit, into the real rooms and then into new ones.

use std::{cmp::Reverse, collections::HashMap};

use tidewright_nomad::{GroupId, JobId, Node, Resources};

use super::{
    need::Need,
    room::{Room, size},
    shape::Shape,
};

/// Rooms are passed over so many at a time, if none of them has enough free.
const SHELF: usize = 64;

/// The blocked allocations of one group.
pub struct Waiting<'a> {
    pub need: Need<'a>,
    pub count: u32,
}

#[derive(Default)]
pub struct Packing {
    /// The allocations that found a place, and what they take together.
    pub placed: u32,
    pub size: Resources,
    pub new_nodes: u32,
}

struct Shelves<'a> {
    rooms: Vec<Room<'a>>,
    /// For each shelf, the most of each resource that any of its rooms has free.
    most_free: Vec<Resources>,
}

impl<'a> Shelves<'a> {
    fn push(&mut self, room: Room<'a>) {
        self.most_free.resize(self.rooms.len() / SHELF + 1, Resources::default());
        let most = &mut self.most_free[self.rooms.len() / SHELF];
        *most = most.max(room.free);
        self.rooms.push(room);
    }

    fn first_fit(&self, need: &Need<'a>, from: usize) -> Option<usize> {
        let shelves =
            (from / SHELF..self.most_free.len()).filter(|shelf| self.most_free[*shelf].covers(need.group.ask));
        let mut indexes =
            shelves.flat_map(|shelf| (shelf * SHELF).max(from)..((shelf + 1) * SHELF).min(self.rooms.len()));
        indexes.find(|index| self.rooms[*index].free.covers(need.group.ask) && need.fits(&self.rooms[*index]).is_ok())
    }

    fn place(&mut self, need: &Need<'a>, index: usize) {
        need.place(&mut self.rooms[index]);
        let shelf = self.rooms.iter().skip(index / SHELF * SHELF).take(SHELF);
        self.most_free[index / SHELF] = shelf.map(|room| room.free).fold(Resources::default(), Resources::max);
    }
}

pub fn pack<'a>(mut all: Vec<Waiting<'a>>, real: Vec<Room<'a>>, shape: &'a Shape) -> Packing {
    let share = |need: &Need| {
        let parts = need.group.ask.parts().into_iter().zip(shape.node.capacity.parts());
        parts.map(|(needs, has)| needs.saturating_mul(1000) / has.max(1)).max()
    };
    // Those that take a node each go first, so that the rest can fill those nodes. Then the largest go first.
    all.sort_by_cached_key(|Waiting { need, .. }| Reverse((need.takes_a_node_each(), share(need))));
    let mut shelves = Shelves { rooms: Vec::new(), most_free: Vec::new() };
    real.into_iter().for_each(|room| shelves.push(room));
    let mut packing = Packing::default();
    let mut placed_of_job: HashMap<&JobId, Vec<(&GroupId, &Node)>> = HashMap::new();
    for Waiting { mut need, count } in all {
        let siblings = placed_of_job.entry(&need.id.job).or_default();
        siblings.iter().for_each(|(group, node)| need.tally(group, node, 1));
        let mut index = 0;
        for _ in 0..count {
            index = match shelves.first_fit(&need, index) {
                Some(index) => index,
                None if need.fits(&shape.room()).is_err() => break,
                None => {
                    shelves.push(shape.room());
                    packing.new_nodes += 1;
                    shelves.rooms.len() - 1
                }
            };
            shelves.place(&need, index);
            let node = shelves.rooms[index].node;
            need.tally(need.id, node, 1);
            siblings.push((need.id, node));
            packing.placed += 1;
            packing.size = packing.size + size(need.group, shape.node.mhz_per_core);
        }
    }
    packing
}
