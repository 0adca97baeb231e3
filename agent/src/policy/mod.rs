//! Policies from files and from jobs, through one validator.

pub mod catalog;
pub mod files;
mod identity;
pub mod jobs;
pub mod lint;
mod read;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use tidewright_decision::{Keys, Policy};

use crate::{config::Config, host::Kind, syntax::Place};

/// From both sources together.
pub const POLICY_LIMIT: usize = 100_000;

/// A policy that is ready to run.
#[derive(Clone, Debug, PartialEq)]
pub struct Spec {
    pub policy: Policy,
    /// Equal for policies that scale the same thing, such as `aws-asg/work`.
    pub target: String,
}

/// A place where a policy names a plugin.
#[derive(Clone, Debug)]
pub struct Mention {
    pub kind: Kind,
    pub label: String,
    pub place: Place,
    pub keys: Keys,
    pub places: BTreeMap<String, Place>,
}

/// One `scaling` block, as read.
pub struct Reading {
    pub id: String,
    pub place: Place,
    pub state: State,
    pub mentions: Vec<Mention>,
}

pub enum State {
    Valid(Box<Spec>),
    Disabled,
    Invalid,
}

impl Reading {
    pub fn spec(&self) -> Option<&Spec> {
        if let State::Valid(spec) = &self.state { Some(spec) } else { None }
    }
}

/// What a policy is read against.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub config: &'a Config,
    /// False when no config was given, so that a label may well be declared somewhere.
    pub knows_plugins: bool,
}

impl<'a> Context<'a> {
    pub fn of(config: &'a Config) -> Self {
        Self { config, knows_plugins: true }
    }

    /// An undeclared label is taken for its driver.
    pub fn driver(self, kind: Kind, label: &'a str) -> &'a str {
        self.config.driver(kind, label).unwrap_or(label)
    }
}
