//! What a target is asked to do, and what it did.

use jiff::Timestamp;
use tidewright_proto::shared::{ScalingAction, ScalingDirection};

use crate::{Error, Result, wire};

/// What a `Scale` did.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scaled {
    AsAsked,
    /// It went only as far as this count.
    Partly {
        reached: u32,
        why: String,
    },
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Action {
    /// None in a dry run: change nothing.
    pub count: Option<u32>,
    pub reason: String,
    pub meta: wire::Meta,
    /// These four come only from Tidewright's agent.
    pub decided_on: Option<u32>,
    pub serving: Option<u32>,
    pub max: Option<u32>,
    pub permit_until: Option<Timestamp>,
}

impl Action {
    /// Declines an action that was decided on another count than `count`.
    pub fn check_count(&self, count: u32) -> Result<()> {
        match self.decided_on {
            Some(then) if then != count => {
                Err(Error::declined(format!("the count went from {then} to {count} while this was decided")))
            }
            _ => Ok(()),
        }
    }

    /// For hosts.
    pub fn into_wire(self) -> ScalingAction {
        let direction = match self.count.zip(self.decided_on) {
            Some((to, from)) if to > from => ScalingDirection::Up,
            Some((to, from)) if to < from => ScalingDirection::Down,
            _ => ScalingDirection::None,
        };
        let numbers = [
            (wire::DECIDED_ON, self.decided_on.map(i64::from)),
            (wire::SERVING, self.serving.map(i64::from)),
            (wire::MAX, self.max.map(i64::from)),
            (wire::PERMIT_UNTIL, self.permit_until.map(Timestamp::as_millisecond)),
        ];
        let mut meta = self.meta;
        meta.extend(numbers.into_iter().filter_map(|(key, number)| Some((key.into(), number?.into()))));
        ScalingAction {
            count: self.count.map_or(-1, i64::from),
            reason: self.reason,
            error: false,
            direction: direction.into(),
            meta: wire::meta_to(meta),
        }
    }

    pub(super) fn from_wire(action: Option<ScalingAction>) -> Result<Self> {
        let action = action.ok_or_else(|| Error::failed("the request has no action"))?;
        let mut meta = wire::meta_from(action.meta.as_ref())?;
        let mut number = |key| meta.remove(key).and_then(|value| value.as_i64());
        let count = |number: i64| u32::try_from(number).map_err(|_| Error::failed(format!("{number} is not a count")));
        Ok(Self {
            count: Some(action.count).filter(|count| *count != -1).map(count).transpose()?,
            decided_on: number(wire::DECIDED_ON).map(count).transpose()?,
            serving: number(wire::SERVING).map(count).transpose()?,
            max: number(wire::MAX).map(count).transpose()?,
            permit_until: number(wire::PERMIT_UNTIL).map(Timestamp::from_millisecond).transpose()?,
            reason: action.reason,
            meta,
        })
    }
}
