//! The promise of fit, checked without the engine's model: by placing the work as a scheduler might.

use std::collections::BTreeMap;

use fastrand::Rng;
use tidewright_nomad::NodeStatus;

use crate::world::World;

/// The pool as a policy last listed it, and our drains since then, whichever policy sent them.
#[derive(Clone, Default)]
pub struct Account {
    /// By node ID.
    serving: BTreeMap<String, Host>,
    moving: Vec<Service>,
}

#[derive(Clone)]
struct Host {
    free: u64,
    services: Vec<u64>,
}

#[derive(Clone)]
struct Service {
    size: u64,
    is_moved_by_us: bool,
}

impl Account {
    pub fn of(world: &World) -> Self {
        let mut account = Self::default();
        for client in world.clients.values() {
            let services = client.allocs().filter(|alloc| alloc.must_move()).map(|alloc| alloc.resources.cpu);
            if client.node.is_serving() {
                let host = Host { free: client.free_cpu(), services: services.collect() };
                account.serving.insert(client.node.id.clone(), host);
            } else if client.node.draining && client.node.status == NodeStatus::Ready {
                account.moving.extend(services.map(|size| Service { size, is_moved_by_us: false }));
            }
        }
        account
    }

    pub fn drain(&mut self, node: &str) {
        let services = self.serving.remove(node).into_iter().flat_map(|host| host.services);
        self.moving.extend(services.map(|size| Service { size, is_moved_by_us: true }));
    }

    /// Places all that moves, in any order and on any node with room.
    pub fn strands_our_work(&self, random: &mut Rng) -> bool {
        let mut free: Vec<u64> = self.serving.values().map(|host| host.free).collect();
        let mut moving = self.moving.clone();
        random.shuffle(&mut moving);
        for service in moving {
            let open: Vec<_> = free.iter_mut().filter(|free| **free >= service.size).collect();
            match random.choice(open) {
                Some(free) => *free -= service.size,
                None if service.is_moved_by_us => return true,
                None => {}
            }
        }
        false
    }
}
