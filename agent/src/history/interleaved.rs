//! Puts the runs that are still in memory in their places among those that are read from the disk, newest first.

use std::{collections::BTreeMap, ops::ControlFlow, sync::Arc};

pub struct Interleaved<F> {
    /// By when they began.
    in_memory: BTreeMap<i64, Arc<[u8]>>,
    visit: F,
    flow: ControlFlow<()>,
}

impl<F: FnMut(&[u8]) -> ControlFlow<()>> Interleaved<F> {
    pub fn new(in_memory: BTreeMap<i64, Arc<[u8]>>, visit: F) -> Self {
        Self { in_memory, visit, flow: ControlFlow::Continue(()) }
    }

    /// Takes the next older run of the disk. One that is in memory too is newer there.
    pub fn stored(&mut self, since: i64, json: &[u8]) -> ControlFlow<()> {
        let newer = self.in_memory.split_off(&since);
        newer.values().rev().for_each(|json| self.show(json));
        if !newer.contains_key(&since) {
            self.show(json);
        }
        self.flow
    }

    pub fn finish(mut self) {
        std::mem::take(&mut self.in_memory).values().rev().for_each(|json| self.show(json));
    }

    fn show(&mut self, json: &[u8]) {
        if self.flow.is_continue() {
            self.flow = (self.visit)(json);
        }
    }
}
