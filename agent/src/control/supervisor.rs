//! The owner of the ledger. It answers messages, starts a task for each policy, and starts it again if it panics.

use std::{collections::HashMap, convert::Infallible, sync::Arc};

use tidewright_decision::{Decision, Reason};
use tokio::{
    sync::{mpsc, watch},
    task::{self, JoinError, JoinSet},
};

use super::{
    authority::Authority,
    evaluation::{Evaluation, Seen},
    ledger::{Ledger, Serial, Start},
    messages::{Control, Message, Overview},
    runner::Runner,
    services::Services,
    term::Term,
};
use crate::{config::Workers, policy::Spec, saved::Saved};

/// The policies that should run.
#[derive(Clone, Default)]
pub struct Roster {
    pub specs: Arc<[Arc<Spec>]>,
    /// How many reloads have been applied.
    pub reloads: u64,
}

/// To drop it is to cut off every policy, in whatever it is doing.
pub struct Supervisor {
    term: Arc<Term>,
    ledger: Ledger,
    inbox: mpsc::UnboundedReceiver<Message>,
    roster: watch::Receiver<Roster>,
    reloads: u64,
    tasks: JoinSet<()>,
    serials: HashMap<task::Id, Serial>,
    /// Sent whenever there is something new to save.
    unsaved: watch::Sender<()>,
}

impl Supervisor {
    pub fn new(
        services: Arc<Services>,
        authority: Authority,
        workers: Workers,
        mut roster: watch::Receiver<Roster>,
        saved: Saved,
    ) -> Self {
        let (sender, inbox) = mpsc::unbounded_channel();
        roster.mark_changed();
        Self {
            term: Arc::new(Term::new(services, Control(sender), authority, workers)),
            ledger: Ledger::new(saved),
            inbox,
            roster,
            reloads: 0,
            tasks: JoinSet::new(),
            serials: HashMap::new(),
            unsaved: watch::Sender::new(()),
        }
    }

    pub fn control(&self) -> Control {
        self.term.control.clone()
    }

    pub fn unsaved(&self) -> watch::Receiver<()> {
        self.unsaved.subscribe()
    }

    /// Dropping the future loses nothing.
    pub async fn run(&mut self) -> Infallible {
        loop {
            tokio::select! {
                // A question that follows a reload must find it applied.
                biased;
                Ok(()) = self.roster.changed() => self.apply_roster(),
                Some(message) = self.inbox.recv() => self.answer(message),
                Some(ended) = self.tasks.join_next_with_id() => self.task_ended(ended.map(|(id, ())| id)),
            }
        }
    }

    /// Cuts off every policy, and returns what the next leader needs.
    pub fn end(mut self) -> Saved {
        while let Ok(message) = self.inbox.try_recv() {
            if matches!(message, Message::EndAction { .. }) {
                self.answer(message);
            }
        }
        self.ledger.saved(self.term.services.now())
    }

    fn apply_roster(&mut self) {
        let Roster { specs, reloads } = self.roster.borrow_and_update().clone();
        let rehearsal = |spec: &Arc<Spec>| {
            let mut spec = Spec::clone(spec);
            spec.policy.dry_run = true;
            Arc::new(spec)
        };
        let specs = if self.term.authority.is_shadow() { specs.iter().map(rehearsal).collect() } else { specs };
        let is_reload = std::mem::replace(&mut self.reloads, reloads) != reloads;
        for start in self.ledger.apply(&specs, is_reload, self.term.services.now()) {
            self.spawn(start);
        }
    }

    fn spawn(&mut self, start: Start) {
        let serial = start.serial;
        let task = self.tasks.spawn(Box::pin(Runner::new(self.term.clone(), start).run()));
        self.serials.insert(task.id(), serial);
    }

    fn task_ended(&mut self, ended: Result<task::Id, JoinError>) {
        let services = self.term.services.clone();
        let now = services.now();
        let Some(serial) = self.serials.remove(&ended.as_ref().map_or_else(JoinError::id, |id| *id)) else { return };
        if ended.is_err() {
            self.unsaved.send_replace(());
            if let Some((spec, start)) = self.ledger.recover(serial, now) {
                let decision = Arc::new(Decision::without_count(&spec.policy, now, Reason::Crashed));
                tracing::error!("{}", decision.summary(&spec.policy.name));
                services.history.record(&spec.policy.id, decision.clone());
                services.telemetry.policy_error(&spec.policy, "agent");
                self.ledger.show(serial, Evaluation::new(spec, decision, Seen::default()), true);
                return self.spawn(start);
            }
        }
        if let Some(policy) = self.ledger.close_post(serial, now) {
            services.history.close(&policy);
            services.telemetry.forget(&policy);
        }
    }

    fn answer(&mut self, message: Message) {
        /// Whoever asked may have gone.
        fn send<T>(reply: tokio::sync::oneshot::Sender<T>, answer: T) {
            let _ = reply.send(answer);
        }
        let ledger = &mut self.ledger;
        let now = self.term.services.now();
        match message {
            Message::Assignment { serial, reply } => send(reply, ledger.assignment(serial)),
            Message::Surroundings { serial, last_event, reply } => {
                send(reply, ledger.surroundings(serial, last_event, now))
            }
            Message::ActingOnTargetOf { serial, reply } => send(reply, ledger.acting_on_target_of(serial)),
            Message::BeginAction { serial, direction, reply } => {
                send(reply, ledger.begin_action(serial, direction, now))
            }
            Message::ClearAction { serial, spec, direction, reply } => {
                send(reply, ledger.clear_action(serial, &spec, direction, now))
            }
            Message::EndAction { serial, acted } => {
                self.unsaved.send_if_modified(|()| acted.is_some());
                ledger.end_action(serial, acted);
            }
            Message::PermitTerms { serial, reply } => send(reply, ledger.permit_terms(serial, now)),
            Message::SetDue { serial, due } => ledger.set_due(serial, due),
            Message::Show { serial, evaluation, is_finished } => ledger.show(serial, evaluation, is_finished),
            Message::Policies { reply } => {
                let busy_workers = self.term.busy_workers();
                send(
                    reply,
                    Overview { policies: ledger.policies().collect(), pauses: ledger.pauses(now), busy_workers },
                )
            }
            Message::Find { policy, reply } => send(reply, ledger.find(&policy)),
            Message::Pauses { reply } => send(reply, ledger.pauses(now)),
            Message::ChangePauses { change, reply } => {
                ledger.change_pauses(&change);
                self.unsaved.send_replace(());
                send(reply, ledger.pauses(now))
            }
            Message::Saved { reply } => send(reply, ledger.saved(now)),
        }
    }
}
