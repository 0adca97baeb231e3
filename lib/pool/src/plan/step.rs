//! The writes that a plan can ask for. Each reads as a line of the log.

use std::{collections::BTreeSet, fmt, sync::Arc};

use tidewright_nomad::Node;

use super::hold::Hold;
use crate::{
    Drain, HookAnswer, Vacancy,
    mark::{Claim, Mark, claim},
    rule::Stay,
};

#[derive(Clone, Debug)]
pub enum Step {
    Raise {
        group: String,
        from: u32,
        to: u32,
    },
    Withdraw {
        group: String,
        from: u32,
        to: u32,
        /// The instances to delete, on a cloud that keeps one for each failed launch.
        places: Option<BTreeSet<String>>,
    },
    /// The first write of a retirement, and its only cordon.
    StartDrain {
        node: Arc<Node>,
        drain: Drain,
        mark: Mark,
    },
    RepeatDrain {
        node: Arc<Node>,
        drain: Drain,
        mark: Mark,
    },
    /// Records that the node's instance is in a warm pool.
    Park {
        node: Arc<Node>,
        drain: Drain,
        mark: Mark,
    },
    CancelDrain {
        node: Arc<Node>,
        mark: Mark,
        why: Comeback,
    },
    MakeEligible {
        node: Arc<Node>,
        instance: String,
        why: Comeback,
    },
    /// `copying` has the allocations whose disk copies have run out of time.
    Terminate {
        node: Arc<Node>,
        instance: String,
        copying: Vec<String>,
        vacancy: Vacancy,
    },
    Hook {
        hook: String,
        instance: String,
        answer: HookAnswer,
    },
    ClearRequest {
        node: Arc<Node>,
    },
    /// Terminates an instance that never joined, and has its place filled again.
    Replace {
        instance: String,
    },
    Purge {
        node: Arc<Node>,
        instance: String,
    },
}

/// Why a retirement is undone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Comeback {
    Needed,
    Unfinished,
    BackFromWarmPool,
    MayNotGo(Stay),
    Held(Hold),
}

impl Step {
    /// The next write that undoes a retirement. None if it is forced, or someone else has taken the node over.
    ///
    /// It takes two, because only the eligibility call makes Nomad retry blocked work. The first leaves a mark that says
    /// so, in case we die between them.
    pub fn to_take_back(node: Arc<Node>, group: &str, why: Comeback) -> Option<Self> {
        let Claim::Ours(mark) = claim(&node, group) else { return None };
        if mark.cause.is_forced() && !mark.parked {
            return None;
        }
        Some(match node.draining {
            true => Self::CancelDrain { node, mark: Mark { returning: true, ..mark }, why },
            false => Self::MakeEligible { node, instance: mark.instance, why },
        })
    }

    /// Whether an operator should look at it.
    pub fn is_a_warning(&self) -> bool {
        matches!(self, Self::Replace { .. }) || matches!(self, Self::Terminate { copying, .. } if !copying.is_empty())
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Raise { group, from, to } => write!(f, "raised the desired capacity of {group} from {from} to {to}"),
            Self::Withdraw { group, from, to, .. } => {
                write!(f, "withdrew the failed order of {group}: its desired capacity went from {from} to {to}")
            }
            Self::StartDrain { node, mark, .. } => {
                write!(f, "draining {} ({}): {}", node.name, mark.instance, mark.cause)
            }
            Self::Hook { hook, instance, answer: HookAnswer::Release } => {
                write!(f, "released {instance} from the hook {hook}")
            }
            Self::Hook { hook, instance, .. } => write!(f, "the hook {hook} holds {instance} while it drains"),
            Self::RepeatDrain { node, .. } => {
                write!(f, "sent the drain of {} again, since its work has ended and Nomad has not ended it", node.name)
            }
            Self::Park { node, .. } => {
                write!(f, "{} stays ineligible while its instance is in the warm pool", node.name)
            }
            Self::CancelDrain { node, mark, .. } => write!(f, "ended the drain of {} ({})", node.name, mark.instance),
            Self::MakeEligible { node, instance, why } => write!(f, "took back {} ({instance}): {why}", node.name),
            Self::Terminate { node, instance, copying, .. } => {
                write!(f, "terminating {instance}, whose node {} has drained", node.name)?;
                if !copying.is_empty() {
                    write!(f, "; node_disk_copy_timeout ran out: {} may lose the disk", copying.join(", "))?;
                }
                Ok(())
            }
            Self::ClearRequest { node } => {
                write!(f, "cleared the request to retire {}, which has been answered", node.name)
            }
            Self::Replace { instance } => write!(f, "replacing {instance}, which never joined Nomad"),
            Self::Purge { node, instance } => write!(f, "purged {}, whose instance {instance} is gone", node.name),
        }
    }
}

impl fmt::Display for Comeback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Needed => write!(f, "the pool needs it again"),
            Self::Unfinished => write!(f, "it was being taken back"),
            Self::BackFromWarmPool => write!(f, "its instance is back from the warm pool"),
            Self::MayNotGo(why) => why.fmt(f),
            Self::Held(why) => why.fmt(f),
        }
    }
}
