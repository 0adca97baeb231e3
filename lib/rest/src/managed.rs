//! A pool's [`Cloud`], made from four calls: read, resize, delete, and ask after an operation.

use std::{
    borrow::Cow,
    collections::BTreeMap,
    sync::{Mutex, PoisonError},
    time::Duration,
};

use jiff::Timestamp;
use tidewright_pool::{Activities, Cloud, CloudError, Fingerprint, Group, Provider, Records, Survey, Vacancy};
use tidewright_sdk::{Config, Description, Result, duration::between};

use crate::ledger::{Ledger, Operation, Write};

/// An operation that has not ended by then is taken to have failed.
const LONGEST_OPERATION: Duration = Duration::from_secs(2 * 3600);

/// By the group's full name. It belongs to the process, since operations go on through a reload.
static LEDGERS: Mutex<BTreeMap<String, Ledger>> = Mutex::new(BTreeMap::new());

fn ledger<T>(name: &str, work: impl FnOnce(&mut Ledger) -> T) -> T {
    work(LEDGERS.lock().unwrap_or_else(PoisonError::into_inner).entry(name.into()).or_default())
}

/// A group with all its instances. Maps are by instance ID.
#[derive(Default)]
pub struct Reading {
    /// Its instances leave out the duds.
    pub group: Group,
    /// With their `tidewright/` names.
    pub tags: BTreeMap<String, String>,
    /// Places that have failed to launch and have never run, each with the reason.
    pub duds: BTreeMap<String, String>,
    /// What a deletion calls each instance and dud.
    pub handles: BTreeMap<String, String>,
    /// Why the cloud is replacing the instances itself, if it is.
    pub rollout: Option<String>,
}

pub enum Progress {
    UnderWay,
    Done,
    Failed(String),
}

/// A write returns the link of its operation, unless it is done at once. The constants are as in [`Provider`].
pub trait Manager: Send + Sync + Sized + 'static {
    const GROUP_KEY: &str;
    const NAMES_KEY: &str;
    /// The attributes that name an instance, for messages.
    const INSTANCE_ATTRIBUTE: &str;

    fn describe() -> Description;

    fn connect(config: &Config) -> Result<Self>;

    fn full_name(name: &str, keys: &Config) -> Result<String>;

    fn instance_of(node: Fingerprint<'_>) -> Option<String>;

    fn read(&self, name: &str) -> impl Future<Output = Result<Reading, CloudError>> + Send;

    fn resize(&self, name: &str, size: u32) -> impl Future<Output = Result<Option<String>, CloudError>> + Send;

    /// The group's size falls by their number.
    fn delete(&self, name: &str, handles: &[String])
    -> impl Future<Output = Result<Option<String>, CloudError>> + Send;

    fn progress(&self, link: &str) -> impl Future<Output = Result<Progress, CloudError>> + Send;
}

pub struct Managed<M>(M);

impl<M: Manager> Managed<M> {
    /// Operations are asked after first, so that the reading shows what the ended ones did.
    async fn read(&self, name: &str) -> Result<Reading, CloudError> {
        for Operation { link, began, .. } in ledger(name, |ledger| ledger.under_way.clone()) {
            let failure = match self.0.progress(&link).await {
                Ok(Progress::Done) => None,
                Ok(Progress::Failed(why)) => Some(why),
                // It may be gone, or beyond our rights. The group itself shows what it does.
                Err(CloudError::Refused(_)) => None,
                _ if between(began, Timestamp::now()) > LONGEST_OPERATION => Some("the operation never ended".into()),
                Ok(Progress::UnderWay) | Err(_) => continue,
            };
            ledger(name, |ledger| ledger.end(&link, failure, Timestamp::now()));
        }
        let reading = self.0.read(name).await?;
        ledger(name, |ledger| ledger.note(reading.handles.clone(), &reading.duds, Timestamp::now()));
        Ok(reading)
    }

    async fn write(&self, name: &str, write: Write) -> Result<(), CloudError> {
        if ledger(name, |ledger| ledger.covers(&write)) {
            return Ok(());
        }
        let link = match &write {
            Write::Resize(size) => self.0.resize(name, *size).await?,
            Write::Delete(instances) => {
                let handles =
                    ledger(name, |ledger| instances.iter().map(|id| ledger.handles.get(id).cloned()).collect());
                let handles: Option<Vec<String>> = handles;
                self.0
                    .delete(name, &handles.ok_or(CloudError::Busy("the group no longer lists the instance".into()))?)
                    .await?
            }
        };
        ledger(name, |ledger| ledger.begin(write, link, Timestamp::now()));
        Ok(())
    }
}

impl<M: Manager> Provider for Managed<M> {
    const GROUP_KEY: &str = M::GROUP_KEY;
    const NAMES_KEY: Option<&str> = Some(M::NAMES_KEY);

    fn describe() -> Description {
        M::describe()
    }

    fn full_name(name: &str, keys: &Config) -> Result<String> {
        M::full_name(name, keys)
    }

    async fn connect(config: &Config) -> Result<Self> {
        M::connect(config).map(Self)
    }
}

impl<M: Manager> Cloud for Managed<M> {
    const INSTANCE_ATTRIBUTE: &str = M::INSTANCE_ATTRIBUTE;
    const CAN_WITHDRAW: bool = true;

    fn instance_of(node: Fingerprint<'_>) -> Option<Cow<'_, str>> {
        M::instance_of(node).map(Cow::Owned)
    }

    async fn group(&self, name: &str) -> Result<Group, CloudError> {
        Ok(self.read(name).await?.group)
    }

    async fn survey(&self, name: &str) -> Result<Survey, CloudError> {
        let Reading { group, tags, duds, .. } = self.read(name).await?;
        let mut survey = Survey::from(group);
        survey.tags = tags;
        survey.failed_places = Some(duds.into_keys().collect());
        survey.failed_terminations = ledger(name, |ledger| ledger.failed_deletions.clone());
        Ok(survey)
    }

    async fn activities(&self, name: &str) -> Result<Activities, CloudError> {
        Ok(self.records(name).await?.activities)
    }

    async fn records(&self, name: &str) -> Result<Records, CloudError> {
        Ok(ledger(name, |ledger| ledger.records()))
    }

    async fn rollout(&self, name: &str) -> Result<Option<String>, CloudError> {
        Ok(self.read(name).await?.rollout)
    }

    async fn raise_desired(&self, name: &str, desired: u32) -> Result<(), CloudError> {
        self.write(name, Write::Resize(desired)).await
    }

    /// It deletes the duds of the reading that the pool has just judged. To lower the size would let the cloud pick victims.
    async fn withdraw(&self, name: &str, _desired: u32) -> Result<(), CloudError> {
        let duds = ledger(name, |ledger| ledger.duds().cloned().collect::<Vec<_>>());
        if duds.is_empty() {
            return Err(CloudError::Refused(
                "the failed order left no instance to delete; lower the group's size yourself".into(),
            ));
        }
        self.write(name, Write::Delete(duds)).await
    }

    /// The place is always closed. If it is still wanted, the policy orders it again.
    async fn terminate_in(&self, name: &str, instance: &str, _: Vacancy) -> Result<(), CloudError> {
        self.write(name, Write::Delete(vec![instance.into()])).await
    }
}
