//! What is remembered of one group: our writes that the cloud is still working on, and what came of the others.

use std::collections::BTreeMap;

use jiff::Timestamp;
use tidewright_pool::{Activities, Records};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Write {
    Resize(u32),
    /// By instance ID.
    Delete(Vec<String>),
}

#[derive(Clone)]
pub struct Operation {
    pub link: String,
    pub write: Write,
    pub began: Timestamp,
}

#[derive(Clone)]
struct Failure {
    why: String,
    at: Timestamp,
}

#[derive(Default)]
pub struct Ledger {
    pub under_way: Vec<Operation>,
    /// By instance ID, with the reason.
    pub failed_deletions: BTreeMap<String, String>,
    /// As of the last reading: what a deletion calls each instance, by its ID.
    pub handles: BTreeMap<String, String>,
    duds: BTreeMap<String, Failure>,
    failed_resize: Option<Failure>,
}

impl Ledger {
    /// Whether an operation under way already does this. The group may not show it yet.
    pub fn covers(&self, write: &Write) -> bool {
        self.under_way.iter().any(|operation| match (&operation.write, write) {
            // To send the smaller size would shrink the group, and the cloud would pick the victims.
            (Write::Resize(ordered), Write::Resize(wanted)) => ordered >= wanted,
            (Write::Delete(going), Write::Delete(wanted)) => wanted.iter().all(|instance| going.contains(instance)),
            _ => false,
        })
    }

    pub fn begin(&mut self, write: Write, link: Option<String>, now: Timestamp) {
        match &write {
            Write::Resize(_) => self.failed_resize = None,
            Write::Delete(instances) => self.failed_deletions.retain(|instance, _| !instances.contains(instance)),
        }
        self.under_way.extend(link.map(|link| Operation { link, write, began: now }));
    }

    pub fn end(&mut self, link: &str, failure: Option<String>, now: Timestamp) {
        let Some(index) = self.under_way.iter().position(|operation| operation.link == link) else { return };
        match (self.under_way.remove(index).write, failure) {
            (_, None) => {}
            (Write::Resize(_), Some(why)) => self.failed_resize = Some(Failure { why, at: now }),
            (Write::Delete(instances), Some(why)) => {
                self.failed_deletions.extend(instances.into_iter().map(|id| (id, why.clone())))
            }
        }
    }

    /// `duds` has the reason for each place that has failed to launch.
    pub fn note(&mut self, handles: BTreeMap<String, String>, duds: &BTreeMap<String, String>, now: Timestamp) {
        let first_seen = |id: &String| self.duds.get(id).map_or(now, |failure| failure.at);
        self.duds =
            duds.iter().map(|(id, why)| (id.clone(), Failure { why: why.clone(), at: first_seen(id) })).collect();
        self.failed_deletions.retain(|instance, _| handles.contains_key(instance));
        self.handles = handles;
    }

    pub fn duds(&self) -> impl Iterator<Item = &String> {
        self.duds.keys()
    }

    pub fn records(&self) -> Records {
        let failure = self.duds.values().max_by_key(|failure| failure.at).or(self.failed_resize.as_ref());
        let describe = |operation: &Operation| match &operation.write {
            Write::Resize(size) => format!("resizing to {size}"),
            Write::Delete(instances) => format!("deleting {}", instances.join(", ")),
        };
        let mut records = Records::from(Activities {
            last_event: None,
            unfinished: self.under_way.iter().map(describe).collect(),
            launch_failure: failure.map(|failure| failure.why.clone()),
        });
        records.launch_failed_at = failure.map(|failure| failure.at);
        records
    }
}

#[test]
fn a_write_under_way_is_not_sent_again_and_never_undercut() {
    let mut ledger = Ledger::default();
    let delete = |id: &str| Write::Delete(vec![id.into()]);
    ledger.begin(Write::Resize(10), Some("a".into()), Timestamp::UNIX_EPOCH);
    ledger.begin(delete("vm_10"), Some("b".into()), Timestamp::UNIX_EPOCH);
    let writes = [Write::Resize(6), Write::Resize(11), delete("vm_10"), delete("vm_1")];
    assert_eq!(writes.each_ref().map(|write| ledger.covers(write)), [true, false, true, false]);
    ledger.end("b", Some("no".into()), Timestamp::UNIX_EPOCH);
    assert!(!ledger.covers(&delete("vm_10")) && ledger.failed_deletions.contains_key("vm_10"));
}
