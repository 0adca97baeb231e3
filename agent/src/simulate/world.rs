//! The simulated pool: nodes take time to boot and to drain, and are paid for throughout.

use std::{collections::VecDeque, time::Duration};

use jiff::Timestamp;
use tidewright_decision::{
    Capacity,
    duration::{after, between},
};

use super::load::Load;

pub struct World {
    pub now: Timestamp,
    /// Each change of the serving count, oldest first. Never empty.
    pub serving: Vec<(Timestamp, u32)>,
    /// When each batch is ready or gone, and its size.
    booting: VecDeque<(Timestamp, u32)>,
    draining: VecDeque<(Timestamp, u32)>,
}

#[derive(Default)]
pub struct Totals {
    pub node_seconds: f64,
    pub short_seconds: f64,
}

fn size(batches: &VecDeque<(Timestamp, u32)>) -> u32 {
    batches.iter().fold(0, |sum, (_, size)| sum.saturating_add(*size))
}

impl World {
    pub fn new(now: Timestamp, count: u32) -> Self {
        Self { now, serving: vec![(now, count)], booting: VecDeque::new(), draining: VecDeque::new() }
    }

    pub fn serving_at(&self, time: Timestamp) -> u32 {
        self.serving[self.serving.partition_point(|(since, _)| *since <= time).saturating_sub(1)].1
    }

    pub fn capacity(&self) -> Capacity {
        let leaving = size(&self.draining);
        Capacity { serving: self.serving_at(self.now), starting: size(&self.booting), leaving, retiring: leaving }
    }

    fn serve(&mut self, count: u32) {
        if count != self.serving_at(self.now) {
            self.serving.push((self.now, count));
        }
    }

    /// As a pool does it: draining nodes are taken back before new ones are asked for.
    pub fn scale(&mut self, to: u32, boot: Duration, drain: Duration) {
        let capacity = self.capacity();
        if let Some(fewer) = capacity.count().checked_sub(to).map(|fewer| fewer.min(capacity.serving)) {
            self.draining.push_back((after(self.now, drain), fewer));
            return self.serve(capacity.serving - fewer);
        }
        let mut missing = to - capacity.count();
        let mut serving = capacity.serving;
        for (_, size) in self.draining.iter_mut().rev() {
            let back = missing.min(*size);
            *size -= back;
            missing -= back;
            serving += back;
        }
        self.booting.push_back((after(self.now, boot), missing));
        self.serve(serving);
    }

    /// Moves on to `until`, exactly, from one change to the next.
    pub fn advance(&mut self, until: Timestamp, load: &Load, per_node: f64, totals: &mut Totals) {
        loop {
            while let Some((_, ready)) = self.booting.pop_front_if(|(at, _)| *at <= self.now) {
                self.serve(self.serving_at(self.now).saturating_add(ready));
            }
            self.draining.retain(|(at, _)| *at > self.now);
            if self.now >= until {
                return;
            }
            let (demand, changes) = load.at(self.now);
            let capacity = self.capacity();
            let next = [&self.booting, &self.draining]
                .into_iter()
                .filter_map(|batches| Some(batches.front()?.0))
                .fold(changes.min(until), Timestamp::min);
            let seconds = between(self.now, next).as_secs_f64();
            totals.node_seconds += seconds * (f64::from(capacity.count()) + f64::from(capacity.leaving));
            totals.short_seconds += if demand > f64::from(capacity.serving) * per_node { seconds } else { 0.0 };
            self.now = next;
        }
    }
}

#[test]
fn booting_and_draining_nodes_cost_but_do_not_serve() {
    let time = |second| Timestamp::from_second(second).unwrap();
    let minute = Duration::from_secs(60);
    let load = Load::new(
        [(0, 250.0), (100, 50.0), (999, 50.0)]
            .map(|(second, value)| tidewright_sdk::Point { time: time(second), value })
            .to_vec(),
    )
    .unwrap();
    let mut world = World::new(time(0), 2);
    let mut totals = Totals::default();
    for (count, until) in [(3, 100), (1, 130), (2, 200)] {
        world.scale(count, minute, minute);
        world.advance(time(until), &load, 100.0, &mut totals);
    }
    assert_eq!((totals.short_seconds, totals.node_seconds), (60.0, 3.0 * 160.0 + 2.0 * 40.0));
    assert_eq!(world.serving, [(time(0), 2), (time(60), 3), (time(100), 1), (time(130), 2)]);
}
