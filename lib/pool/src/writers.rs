//! One writer at a time for each pool, whichever group and policy it writes for.
//!
//! Two scale-ins at once would each count on the room that the other is taking away. And desired capacity must never be
//! raised during a terminate call.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tokio::sync::watch;

use crate::{Pool, Settings};

#[derive(Default)]
pub struct Writers {
    /// Those who write and those who wait, in the order that they came.
    queue: watch::Sender<Vec<Writer>>,
    tickets: AtomicU64,
}

struct Writer {
    ticket: u64,
    group: String,
    pool: Pool,
}

/// The right to write, until it is dropped.
pub struct Writing<'a> {
    writers: &'a Writers,
    ticket: u64,
}

impl Writers {
    /// Waits for every earlier writer that shares the group, or could share a node.
    pub async fn lock(&self, settings: &Settings) -> Writing<'_> {
        let ticket = self.tickets.fetch_add(1, Relaxed);
        let writing = Writing { writers: self, ticket };
        let writer = Writer { ticket, group: settings.group.clone(), pool: settings.pool.clone() };
        self.queue.send_modify(|queue| queue.push(writer));
        let is_in_the_way = |other: &Writer| other.group == settings.group || other.pool.may_overlap(&settings.pool);
        let is_next = |queue: &Vec<Writer>| !queue.iter().take_while(|other| other.ticket != ticket).any(is_in_the_way);
        let _ = self.queue.subscribe().wait_for(is_next).await;
        writing
    }
}

impl Drop for Writing<'_> {
    fn drop(&mut self) {
        self.writers.queue.send_modify(|queue| queue.retain(|writer| writer.ticket != self.ticket));
    }
}

#[test]
fn pools_that_could_share_a_node_share_a_writer() {
    use futures_util::FutureExt;

    let settings = |group, key, value| Settings::new(group, &<_>::default(), &[(key, value)].into()).unwrap();
    let writers = Writers::default();
    let may_write = |group, key, value| writers.lock(&settings(group, key, value)).now_or_never().is_some();
    let first = writers.lock(&settings("a", "node_class", "work")).now_or_never();
    assert!(may_write("b", "node_class", "other"));
    assert!(!may_write("b", "node_class", "work"));
    assert!(!may_write("b", "datacenter", "east"));
    assert!(!may_write("a", "node_class", "other"));
    drop(first);
    assert!(may_write("b", "node_class", "work"));
}
