//! Strategy plugins: points and a count in, a count out.

use std::{cmp::Ordering, process::ExitCode};

use jiff::Timestamp;
use tidewright_proto::{
    base::PluginType,
    shared::{ScalingAction, ScalingDirection},
    strategy::{
        self as v1,
        strategy_plugin_service_server::{StrategyPluginService, StrategyPluginServiceServer},
    },
};
use tonic::{Request, Response, service::Routes};

use crate::{
    Answer, Config, Error, Key, KeyType, Plugin, Point, Result,
    serve::{self, Reply, Served},
    wire,
};

#[derive(Clone, Default)]
pub struct Input {
    /// The keys of the check's `strategy` block.
    pub config: Config,
    /// Oldest first.
    pub points: Vec<Point>,
    /// The capacity that takes work now.
    pub count: u32,
    /// Each change of `count`, oldest first. Empty unless the description asks for it and the host has it.
    pub serving_history: Vec<(Timestamp, u32)>,
}

impl Input {
    /// An input with a point a second, for tests.
    pub fn of(config: impl Into<Config>, values: &[f64], count: u32) -> Self {
        let point = |(second, value): (i64, &f64)| Point {
            time: Timestamp::from_second(second).unwrap_or_default(),
            value: *value,
        };
        Self {
            config: config.into(),
            points: (0..).zip(values).map(point).collect(),
            count,
            serving_history: Vec::new(),
        }
    }

    /// The newest value.
    pub fn last(&self) -> Result<f64> {
        self.points
            .last()
            .map(|point| point.value)
            .filter(|value| value.is_finite())
            .ok_or_else(|| Error::failed("there is no metric to go by"))
    }

    /// `wanted`, held within `max_scale_up` and `max_scale_down` of the count. If that bites, `why` says so.
    pub fn limit_step(&self, wanted: u32, why: &mut String) -> Result<u32> {
        let step = |key| Ok::<_, Error>(self.config.count(key)?.unwrap_or(u32::MAX));
        let reached = wanted.clamp(
            self.count.saturating_sub(step("max_scale_down")?),
            self.count.saturating_add(step("max_scale_up")?),
        );
        if reached != wanted {
            why.push_str(if reached < wanted { ", held by max_scale_up" } else { ", held by max_scale_down" });
        }
        Ok(reached)
    }

    /// The keys that [`Self::limit_step`] reads.
    pub fn step_keys() -> [Key; 2] {
        ["max_scale_up", "max_scale_down"].map(|name| Key::policy(name, KeyType::Int))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Proposal {
    pub answer: Answer,
    /// The working, such as `2 x 36.6 / 70 = 1.05, rounded up`. It is shown for a hold too.
    pub why: String,
}

impl Proposal {
    pub fn hold(why: String) -> Self {
        Self { answer: Answer::Hold, why }
    }

    pub fn towards(wanted: u32, count: u32, why: String) -> Self {
        let answer = match wanted.cmp(&count) {
            Ordering::Greater => Answer::Up(wanted),
            Ordering::Less => Answer::Down(wanted),
            Ordering::Equal => Answer::Hold,
        };
        Self { answer, why }
    }

    fn into_wire(self) -> ScalingAction {
        let (direction, count, reason) = match self.answer {
            Answer::Up(count) => (ScalingDirection::Up, count, format!("scaling up because {}", self.why)),
            Answer::Down(count) => (ScalingDirection::Down, count, format!("scaling down because {}", self.why)),
            Answer::Hold => (ScalingDirection::None, 0, String::new()),
        };
        let meta = wire::meta_to(wire::Meta::from_iter([(wire::WHY.into(), self.why.into())]));
        ScalingAction { count: count.into(), reason, error: false, direction: direction.into(), meta }
    }

    /// For hosts. An absent action is a hold, and so is direction `NONE` whatever its count.
    pub fn from_wire(action: Option<ScalingAction>) -> Result<Self> {
        let Some(action) = action else { return Ok(Self::hold(String::new())) };
        if action.error {
            return Err(Error::Failed(action.reason));
        }
        let count = || {
            u32::try_from(action.count)
                .map_err(|_| Error::failed(format!("the strategy answered {}, which is not a count", action.count)))
        };
        let answer = match action.direction() {
            ScalingDirection::Up => Answer::Up(count()?),
            ScalingDirection::Down => Answer::Down(count()?),
            ScalingDirection::None => Answer::Hold,
            ScalingDirection::Unspecified => {
                return Err(Error::failed("the strategy gave no direction; \"no change\" is NONE (1)"));
            }
        };
        let meta = wire::meta_from(action.meta.as_ref())?;
        Ok(Self { answer, why: meta.get(wire::WHY).and_then(|why| why.as_str()).map_or(action.reason, String::from) })
    }
}

pub trait Strategy: Plugin {
    fn run(&self, input: &Input) -> Result<Proposal>;
}

pub fn serve<P: Strategy>() -> ExitCode {
    serve::run::<P>(PluginType::Strategy, |served| {
        Routes::new(
            StrategyPluginServiceServer::from_arc(served.clone()).max_decoding_message_size(wire::MESSAGE_LIMIT),
        )
    })
}

fn input(request: &v1::RunRequest) -> Result<Input> {
    let mut meta = wire::meta_from(request.action.as_ref().and_then(|action| action.meta.as_ref()))?;
    let history: Vec<(i64, u32)> =
        meta.remove(wire::SERVING_HISTORY).map(serde_json::from_value).transpose()?.unwrap_or_default();
    let strategy = request.check.as_ref().and_then(|check| check.strategy.as_ref());
    Ok(Input {
        config: Config(strategy.map(|strategy| strategy.config.clone()).unwrap_or_default()),
        points: wire::points_from(&request.timestamped_metric),
        count: request.count.try_into().map_err(|_| Error::failed(format!("{} is not a count", request.count)))?,
        serving_history: history
            .into_iter()
            .filter_map(|(second, count)| Some((Timestamp::from_second(second).ok()?, count)))
            .collect(),
    })
}

#[tonic::async_trait]
impl<P: Strategy> StrategyPluginService for Served<P> {
    async fn run(&self, request: Request<v1::RunRequest>) -> Reply<v1::RunResponse> {
        let request = request.into_inner();
        let plugin = self.current()?;
        let proposal = input(&request).and_then(|input| plugin.run(&input)).map_err(Error::into_status)?;
        Ok(Response::new(v1::RunResponse {
            action: Some(proposal.into_wire()),
            check: request.check,
            timestamped_metric: Vec::new(),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_reads_only_sensible_answers() {
        let read = |direction: i32, count| {
            Proposal::from_wire(Some(ScalingAction { direction, count, ..ScalingAction::default() }))
                .map(|p| p.answer)
                .ok()
        };
        assert_eq!(read(1, 0), Some(Answer::Hold));
        assert_eq!(read(1, -7), Some(Answer::Hold));
        assert_eq!(read(2, 0), Some(Answer::Down(0)));
        assert_eq!([read(0, 3), read(9, 3), read(2, -1), read(3, i64::MIN), read(3, i64::MAX)], [None; 5]);
    }
}
