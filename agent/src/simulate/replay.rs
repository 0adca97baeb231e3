//! One policy against one load, evaluation by evaluation, as the agent's loop would run it.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use serde::Serialize;
use tidewright_decision::{
    Answer, Capacity, Check, Finding, Memory, Policy, Situation, TargetMemory, Window, decide,
    duration::{after, before, between},
    number::round_up,
};
use tidewright_sdk::{Error, Point, Result, apm::Series};

use super::{
    Options,
    load::Load,
    world::{Totals, World},
};
use crate::{
    control::{checks, long_window::LongWindow},
    host::{Host, Kind, Process},
    policy::Context,
};

const MOST_EVALUATIONS: f64 = 20e6;

#[derive(Serialize)]
pub struct Action {
    pub time: Timestamp,
    pub from: u32,
    pub to: u32,
}

#[derive(Serialize)]
pub struct Outcome {
    pub policy: String,
    pub node_hours: f64,
    pub cost: Option<f64>,
    pub short_seconds: f64,
    pub short_percent: f64,
    pub actions: usize,
    pub peak: u32,
    pub timeline: Vec<Action>,
    #[serde(skip)]
    pub serving: Vec<(Timestamp, u32)>,
}

/// What a check's query is taken to measure.
#[derive(Clone, Copy)]
enum Measure {
    /// Demand for each serving node.
    Utilisation,
    Total,
    /// The nodes that the demand fills.
    Count,
}

struct Probe<'a> {
    check: &'a Check,
    strategy: Arc<Process>,
    measure: Measure,
    /// Whether only the newest point is read, by the source or the strategy.
    newest_only: bool,
    long: LongWindow,
    /// The last request to a stateless strategy, and its finding.
    last: Option<(Vec<f64>, Capacity, Finding)>,
}

impl<'a> Probe<'a> {
    async fn new(host: &Host, context: Context<'_>, check: &'a Check) -> Result<Self> {
        let strategy = host.process(Kind::Strategy, &check.strategy.label).await?;
        let measure = match strategy.name.as_str() {
            "pass-through" => Measure::Count,
            _ if check.strategy.keys.get("metric").is_some_and(|metric| metric == "total") => Measure::Total,
            _ => Measure::Utilisation,
        };
        let reads_one = strategy.description.as_ref().is_some_and(|description| description.single_point)
            && check.aggregate.is_none();
        let gets_one =
            context.driver(Kind::Apm, &check.source) == "nomad-apm" && !checks::reads_the_past(check, &strategy);
        let newest_only = reads_one || gets_one || check.window == Window::Instant;
        Ok(Self { check, strategy, measure, newest_only, long: LongWindow::default(), last: None })
    }

    fn points(&mut self, world: &World, load: &Load, per_node: f64) -> Vec<Point> {
        let measure = self.measure;
        let point = |time| {
            let (demand, _) = load.at(time);
            let value = match measure {
                Measure::Utilisation => demand / f64::from(world.serving_at(time).max(1)),
                Measure::Total => demand,
                Measure::Count => round_up(demand / per_node).into(),
            };
            Point { time, value }
        };
        let to = before(world.now, self.check.offset);
        match (self.check.window, LongWindow::length_of(self.check)) {
            _ if self.check.query.is_empty() || to < load.start() => Vec::new(),
            (_, Some(length)) if !self.newest_only => {
                self.long.extend([point(to)], length);
                self.long.points.clone()
            }
            // A point a second, as the prometheus plugin gives.
            (Window::Last(length), None) if !self.newest_only => (0..=length.min(between(load.start(), to)).as_secs())
                .rev()
                .map(|age| point(before(to, Duration::from_secs(age))))
                .collect(),
            _ => vec![point(to)],
        }
    }

    async fn finding(&mut self, world: &World, load: &Load, per_node: f64) -> Result<Finding> {
        if self.check.schedule.as_ref().is_some_and(|schedule| !schedule.is_open(world.now)) {
            return Ok(Finding::OffSchedule);
        }
        let (points, capacity) = (self.points(world, load, per_node), world.capacity());
        let points = match checks::usable_points(self.check, &self.strategy, points) {
            Ok(points) => points,
            Err(why) => return Ok(Finding::NoData(why)),
        };
        let values: Vec<f64> = points.iter().map(|point| point.value).collect();
        if let Some((.., finding)) = self.last.as_ref().filter(|last| (&last.0, last.1) == (&values, capacity)) {
            return Ok(finding.clone());
        }
        let first_needed = points
            .first()
            .map_or(0, |first| world.serving.partition_point(|(time, _)| *time <= first.time).saturating_sub(1));
        let finding = checks::ask(
            self.check,
            &self.strategy,
            &Series { points, notes: Vec::new() },
            capacity,
            &world.serving[first_needed..],
        )
        .await;
        match (&finding, &self.strategy.description) {
            // The load has no gaps, so this is a fault in the policy, and the figures would mean nothing.
            (Finding::NoData(why), _) => {
                return Err(Error::failed(format!("the check {} failed at {:.0}: {why}", self.check.name, world.now)));
            }
            (_, Some(description)) if description.stateless && description.single_point => {
                self.last = Some((values, capacity, finding.clone()))
            }
            _ => {}
        }
        Ok(finding)
    }
}

/// The count that the policy's stateless checks settle on for the first demand, from the least that carries it.
async fn first_count(policy: &Policy, probes: &mut [Probe<'_>], load: &Load, per_node: f64) -> Result<u32> {
    let (bounds, least) = (policy.bounds_at(load.start()), round_up(load.at(load.start()).0 / per_node));
    let (world, mut count) = (World::new(load.start(), least), least);
    for probe in probes
        .iter_mut()
        .filter(|probe| probe.strategy.description.as_ref().is_some_and(|description| description.stateless))
    {
        if let Finding::Answered { answer: Answer::Up(wanted), .. } = probe.finding(&world, load, per_node).await? {
            count = count.max(wanted);
        }
        probe.long = LongWindow::default();
    }
    Ok(count.clamp(bounds.min(), bounds.max()))
}

pub async fn replay(
    host: &Host,
    context: Context<'_>,
    policy: &Policy,
    load: &Load,
    options: &Options,
    mut progress: impl FnMut(f64),
) -> Result<Outcome> {
    let (policy, length) = (&Policy { dry_run: false, ..policy.clone() }, between(load.start(), load.end()));
    if length.div_duration_f64(policy.interval) > MOST_EVALUATIONS {
        return Err(Error::failed(format!(
            "from {:.0} to {:.0} is over 20 million evaluations; check the load's times",
            load.start(),
            load.end()
        )));
    }
    // A strategy that remembers must not carry that from one policy to the next.
    host.stop().await;
    let mut probes = Vec::new();
    for check in &policy.checks {
        probes.push(Probe::new(host, context, check).await?);
    }
    let count = match options.count {
        Some(count) => count,
        None => first_count(policy, &mut probes, load, options.capacity).await?,
    };
    let (mut world, mut totals, scored_from) =
        (World::new(load.start(), count), Totals::default(), after(load.start(), options.warm_up));
    let (mut memory, mut target, mut timeline) = (Memory::default(), TargetMemory::default(), Vec::new());
    while world.now < load.end() {
        let (now, mut retry_at) = (world.now, None);
        if policy.is_on_schedule(now) {
            let mut findings = Vec::new();
            for probe in &mut probes {
                findings.push(probe.finding(&world, load, options.capacity).await?);
            }
            let situation = Situation {
                policy,
                now,
                capacity: world.capacity(),
                findings: &findings,
                shared_bounds: policy.bounds_at(now),
                target,
                pauses: &[],
            };
            let decision = decide(&situation, &mut memory);
            retry_at = decision.retry_at;
            if let Some((_, from, to)) = decision.action() {
                memory.acted(policy, &mut target, from, to, now);
                world.scale(to, options.boot_delay, options.drain_delay);
                timeline.extend((now >= scored_from).then_some(Action { time: now, from, to }));
            }
        } else {
            memory.saw_nothing();
        }
        let next = retry_at.into_iter().fold(after(now, policy.interval).min(load.end()), Timestamp::min);
        world.advance(next.min(scored_from), load, options.capacity, &mut Totals::default());
        world.advance(next, load, options.capacity, &mut totals);
        progress(between(load.start(), next).div_duration_f64(length));
    }
    let (node_hours, scored) = (totals.node_seconds / 3600.0, between(scored_from, load.end()).as_secs_f64());
    let peak = world
        .serving
        .iter()
        .filter(|(time, _)| *time >= scored_from)
        .map(|(_, serving)| *serving)
        .fold(world.serving_at(scored_from), u32::max);
    Ok(Outcome {
        policy: policy.name.clone(),
        node_hours,
        cost: options.price.map(|price| price * node_hours),
        short_seconds: totals.short_seconds,
        short_percent: totals.short_seconds * 100.0 / scored,
        actions: timeline.len(),
        peak,
        timeline,
        serving: world.serving,
    })
}
