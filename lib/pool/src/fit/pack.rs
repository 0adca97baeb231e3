//! Finds blocked work a place: by first fit in the real rooms, and then in new nodes.

use std::{cmp::Reverse, collections::HashMap};

use tidewright_nomad::{GroupId, JobId, Node, Resources};

use super::{
    market,
    need::Need,
    room::Room,
    source::{RunnerUp, Sourcing},
};

/// Rooms are passed over so many at a time, if none of them has enough free.
const SHELF: usize = 64;

/// The blocked allocations of one group.
pub struct Waiting<'a> {
    pub need: Need<'a>,
    pub count: u32,
    /// For each source, whether its new nodes could run them.
    pub runs_on: Vec<bool>,
}

#[derive(Default)]
pub struct Packing {
    /// The allocations that found a place, and what they take together.
    pub placed: u32,
    pub size: Resources,
    /// Those that need a node which no source can bring now.
    pub stranded: u32,
    /// The source of each node that is needed, whether it is coming already or must be ordered.
    pub nodes: Vec<usize>,
    pub is_cut_to_fit: bool,
    pub runner_up: Option<RunnerUp>,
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

struct Packer<'a> {
    sourcing: &'a Sourcing,
    work: Vec<Waiting<'a>>,
    shelves: Shelves<'a>,
    /// For each source, the nodes taken from it.
    taken: Vec<u32>,
    /// Where each job's allocations have been put, and for each of `work`, how many of those its need knows of.
    placed_of_job: HashMap<&'a JobId, Vec<(&'a GroupId, &'a Node)>>,
    tallied: Vec<usize>,
    packing: Packing,
}

pub fn pack<'a>(mut work: Vec<Waiting<'a>>, real: Vec<Room<'a>>, sourcing: &'a Sourcing, most_new: u32) -> Packing {
    // What needs a special group goes first, then what takes a node each, so that the rest can fill those nodes.
    work.sort_by_cached_key(|waiting| {
        let first = waiting.runs_on.iter().position(|runs| *runs);
        let shape = first.and_then(|source| sourcing.sources[source].shapes.first());
        let parts =
            waiting.need.group.ask.parts().into_iter().zip(shape.iter().flat_map(|shape| shape.node.capacity.parts()));
        let share = parts.map(|(needs, has)| needs.saturating_mul(1000) / has.max(1)).max();
        Reverse((first, waiting.need.takes_a_node_each(), share))
    });
    let mut packer = Packer {
        sourcing,
        shelves: Shelves { rooms: Vec::new(), most_free: Vec::new() },
        taken: vec![0; sourcing.sources.len()],
        placed_of_job: HashMap::new(),
        tallied: vec![0; work.len()],
        work,
        packing: Packing::default(),
    };
    real.into_iter().for_each(|room| packer.shelves.push(room));
    if sourcing.by_price && sourcing.sources.len() > 1 {
        (0..packer.work.len()).for_each(|item| packer.first_fit(item, false));
        packer.buy_the_cheapest_mix(most_new);
    }
    // The mix knows only sizes, so some of it may not have fitted.
    (0..packer.work.len()).for_each(|item| packer.first_fit(item, true));
    packer.packing
}

impl<'a> Packer<'a> {
    fn first_fit(&mut self, item: usize, may_add_nodes: bool) {
        let mut room = 0;
        while self.work[item].count > 0 {
            self.tally(item);
            let found = self.shelves.first_fit(&self.work[item].need, room);
            match found.or_else(|| may_add_nodes.then(|| self.add_a_node_for(item)).flatten()) {
                Some(found) => room = found,
                None => return,
            }
            self.place(item, room);
        }
    }

    /// One that is coming, else one of the first source that can launch.
    fn add_a_node_for(&mut self, item: usize) -> Option<usize> {
        let sources = &self.sourcing.sources;
        let waiting = &self.work[item];
        let fits = |source: &usize| {
            waiting.runs_on[*source]
                && sources[*source].shapes.first().is_some_and(|shape| waiting.need.fits(&shape.room()).is_ok())
        };
        let fitting: Vec<usize> = (0..sources.len()).filter(fits).collect();
        let coming = fitting.iter().find(|source| self.taken[**source] < sources[**source].coming);
        let may_order = |source: &&usize| {
            self.taken[**source] < sources[**source].supply() && market::may_order(**source, &waiting.runs_on, sources)
        };
        match coming.or(fitting.iter().find(may_order)) {
            Some(source) => self.add_a_node(*source),
            None => {
                self.packing.stranded += if fitting.is_empty() { 0 } else { waiting.count };
                None
            }
        }
    }

    fn add_a_node(&mut self, source: usize) -> Option<usize> {
        self.shelves.push(self.sourcing.sources[source].shapes.first()?.room());
        self.taken[source] += 1;
        self.packing.nodes.push(source);
        Some(self.shelves.rooms.len() - 1)
    }

    fn buy_the_cheapest_mix(&mut self, most_new: u32) {
        let sources = &self.sourcing.sources;
        let items =
            self.work.iter().map(|waiting| market::item(&waiting.need, waiting.count, &waiting.runs_on, sources));
        let purchase = market::purchase(items.collect(), sources, most_new);
        self.packing.is_cut_to_fit = purchase.is_cut_to_fit;
        self.packing.runner_up = purchase.runner_up;
        for load in purchase.loads {
            let Some(empty) = self.sourcing.sources[load.product].shapes.first().map(|shape| shape.room()) else {
                continue;
            };
            let mut room = None;
            for item in load.items {
                self.tally(item);
                if self.work[item].need.fits(room.map_or(&empty, |room| &self.shelves.rooms[room])).is_ok() {
                    room = room.or_else(|| self.add_a_node(load.product));
                    room.into_iter().for_each(|room| self.place(item, room));
                }
            }
        }
    }

    /// Tells the item's need where its job's allocations have been put since it was last told.
    fn tally(&mut self, item: usize) {
        let need = &mut self.work[item].need;
        if let Some(placed) = self.placed_of_job.get(&need.id.job) {
            placed[self.tallied[item]..].iter().for_each(|(group, node)| need.tally(group, node, 1));
            self.tallied[item] = placed.len();
        }
    }

    fn place(&mut self, item: usize, room: usize) {
        let Waiting { need, count, .. } = &mut self.work[item];
        self.shelves.place(need, room);
        let room = &self.shelves.rooms[room];
        self.placed_of_job.entry(&need.id.job).or_default().push((need.id, room.node));
        self.packing.placed += 1;
        self.packing.size = self.packing.size + room.size_of(need.group);
        *count -= 1;
    }
}
