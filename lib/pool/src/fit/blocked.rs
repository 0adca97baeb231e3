//! The work that waits for room.

use std::collections::BTreeMap;

use tidewright_nomad::{Cluster, GroupId, JobKind};

/// How many allocations of each group wait. An evaluation stays blocked for a moment after its work is placed, so its
/// number is capped by what the group is really short of. System jobs wait for no new node.
pub fn blocked_groups(cluster: &Cluster) -> BTreeMap<GroupId, u32> {
    let mut waiting = BTreeMap::new();
    for evaluation in cluster.blocked() {
        let Some(job) = cluster.job(&evaluation.job) else { continue };
        if job.stop || !matches!(job.kind, JobKind::Service | JobKind::Batch) {
            continue;
        }
        for (name, unplaced) in &evaluation.groups {
            let Some(group) = job.group(name) else { continue };
            let id = GroupId { job: evaluation.job.clone(), name: name.clone() };
            let live = cluster.allocs_of(&id).filter(|alloc| alloc.fills_a_place_of(job)).count() as u32;
            let short = group.count.saturating_sub(live).min(*unplaced);
            let most: &mut u32 = waiting.entry(id).or_default();
            *most = short.max(*most);
        }
    }
    waiting.retain(|_, count| *count > 0);
    waiting
}
