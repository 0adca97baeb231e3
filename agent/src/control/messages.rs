//! What can be asked of the supervisor, and the handle that asks it.

use std::sync::Arc;

use jiff::Timestamp;
use tidewright_decision::{Direction, Pause};
use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};

use super::{
    evaluation::{Evaluation, PolicyState},
    ledger::{Acted, Acting, Assignment, Serial, Surroundings},
    pauses::PauseChange,
};
use crate::{config::Workers, host::PermitTerms, policy::Spec, saved::Saved};

type Reply<T> = oneshot::Sender<T>;

/// Each has a method of the same name in the ledger.
pub enum Message {
    Assignment { serial: Serial, reply: Reply<Assignment> },
    Surroundings { serial: Serial, last_event: Option<Timestamp>, reply: Reply<Option<Surroundings>> },
    ActingOnTargetOf { serial: Serial, reply: Reply<Option<Acting>> },
    BeginAction { serial: Serial, direction: Direction, reply: Reply<Option<Acting>> },
    ClearAction { serial: Serial, spec: Arc<Spec>, direction: Direction, reply: Reply<Result<u32, &'static str>> },
    EndAction { serial: Serial, acted: Option<Acted> },
    PermitTerms { serial: Serial, reply: Reply<Option<PermitTerms>> },
    SetDue { serial: Serial, due: Option<Instant> },
    Show { serial: Serial, evaluation: Arc<Evaluation>, is_finished: bool },
    Policies { reply: Reply<Overview> },
    Find { policy: String, reply: Reply<Result<PolicyState, String>> },
    Pauses { reply: Reply<Vec<Pause>> },
    ChangePauses { change: PauseChange, reply: Reply<Vec<Pause>> },
    Saved { reply: Reply<Saved> },
}

pub struct Overview {
    pub policies: Vec<PolicyState>,
    pub pauses: Vec<Pause>,
    pub busy_workers: Workers,
}

/// Every answer is None once the term has ended.
#[derive(Clone)]
pub struct Control(pub(super) mpsc::UnboundedSender<Message>);

impl Control {
    pub(super) fn tell(&self, message: Message) {
        let _ = self.0.send(message);
    }

    pub(super) async fn ask<T>(&self, message: impl FnOnce(Reply<T>) -> Message) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.tell(message(reply));
        answer.await.ok()
    }

    pub async fn overview(&self) -> Option<Overview> {
        self.ask(|reply| Message::Policies { reply }).await
    }

    /// By name or ID. The error says what to try.
    pub async fn find(&self, policy: &str) -> Option<Result<PolicyState, String>> {
        self.ask(|reply| Message::Find { policy: policy.into(), reply }).await
    }

    pub async fn pauses(&self) -> Option<Vec<Pause>> {
        self.ask(|reply| Message::Pauses { reply }).await
    }

    /// Returns the pauses that hold from then on.
    pub async fn change_pauses(&self, change: PauseChange) -> Option<Vec<Pause>> {
        self.ask(|reply| Message::ChangePauses { change, reply }).await
    }

    pub async fn saved(&self) -> Option<Saved> {
        self.ask(|reply| Message::Saved { reply }).await
    }
}
