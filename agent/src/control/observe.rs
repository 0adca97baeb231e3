//! The reading half of an evaluation: the target's status, then every check at once. It changes nothing.

use std::time::Duration;

use futures_util::future::join_all;
use jiff::Timestamp;
use tidewright_decision::{
    Check, Finding, Policy, Reason, Window,
    duration::{before, between},
};
use tidewright_sdk::{
    Error, Point, Result,
    apm::{Range, Series},
    target::{Reach, Status},
};
use tokio::time::{Instant, timeout_at};

use super::{
    checks::{self, FRESH, ServingHistory},
    long_window::LongWindow,
};
use crate::{
    host::{Host, Kind, Process},
    telemetry::Telemetry,
};

/// It keeps no time: any step may wait for seconds, and the next must not ask about the moment before that wait.
pub struct Observer<'a> {
    pub host: &'a Host,
    pub telemetry: &'a Telemetry,
    pub policy: &'a Policy,
    /// No part of a long window's past is asked for after this long. The next evaluation carries on.
    pub fetching_time: Duration,
}

impl Observer<'_> {
    /// The status of a ready target, or the reason that there is no count.
    pub async fn status(&self) -> Result<Status, Reason> {
        let (Self { host, policy, .. }, now) = (self, Timestamp::now());
        if let Some(schedule) = policy.schedule.as_ref().filter(|_| !policy.is_on_schedule(now)) {
            return Err(Reason::OffSchedule { next: schedule.next_start(now) });
        }
        let call = async { host.process(Kind::Target, &policy.target.label).await?.status(policy, false).await };
        match self.timed("plugin.target.status.invoke_ms", "status", &policy.target.label, call).await {
            Ok(Status { not_ready: Some(why), .. }) => Err(Reason::NotReady { why }),
            Ok(status) => Ok(status),
            Err(error) => Err(Reason::StatusFailed { error: format!("{}: {error}", policy.target.label) }),
        }
    }

    /// For each check, its finding and the points that its strategy was given. `windows` has one entry for each.
    pub async fn findings(
        &self,
        status: &Status,
        windows: &mut [LongWindow],
        history: &ServingHistory,
    ) -> (Vec<Finding>, Vec<Vec<Point>>) {
        let (all, capacity, now) = (&self.policy.checks, status.capacity(), Timestamp::now());
        let is_due = |check: &Check| check.schedule.as_ref().is_none_or(|schedule| schedule.is_open(now));
        // Checks with one query share one answer, so that an up rule and a down rule see the same points.
        let same = |a: &Check, b: &Check| {
            (&a.source, &a.query, a.window, a.offset) == (&b.source, &b.query, b.window, b.offset)
        };
        let asker = |check: &Check| all.iter().position(|other| is_due(other) && same(check, other));
        let fetches = all.iter().zip(&mut *windows).enumerate().map(|(index, (check, window))| async move {
            if asker(check) != Some(index) || check.query.is_empty() {
                return Ok(Series::default());
            }
            self.timed("plugin.apm.query.invoke_ms", "query", &check.source, self.fetch(check, &status.reach, window))
                .await
        });
        let fetched = &join_all(fetches).await;

        let judged = all.iter().zip(windows).map(|(check, window)| async move {
            let Some(index) = asker(check).filter(|_| is_due(check)) else { return (Finding::OffSchedule, Vec::new()) };
            let judged = async {
                let Series { mut points, notes } =
                    fetched[index].clone().map_err(|error| format!("{}: {error}", check.source))?;
                let strategy = self
                    .host
                    .process(Kind::Strategy, &check.strategy.label)
                    .await
                    .map_err(|error| error.to_string())?;
                if let Some(length) = gathered_window(self.host, check).await.filter(|_| !points.is_empty()) {
                    window.extend(points, length);
                    points = window.points.clone();
                }
                let with_notes =
                    |why| std::iter::once(why).chain(notes.iter().cloned()).collect::<Vec<String>>().join("; ");
                let series =
                    Series { points: checks::usable_points(check, &strategy, points).map_err(with_notes)?, notes };
                let asked = async {
                    match checks::ask(check, &strategy, &series, capacity, history).await {
                        Finding::NoData(why) => Err(why),
                        finding => Ok(finding),
                    }
                };
                Ok((
                    self.timed("plugin.strategy.run.invoke_ms", "strategy", &check.strategy.label, asked).await?,
                    series.points,
                ))
            };
            judged.await.unwrap_or_else(|why| (Finding::NoData(why), Vec::new()))
        });
        join_all(judged).await.into_iter().unzip()
    }

    async fn fetch(&self, check: &Check, reach: &Reach, window: &mut LongWindow) -> Result<Series> {
        let apm = self.host.process(Kind::Apm, &check.source).await?;
        let to = before(Timestamp::now(), check.offset);
        let from = if let Window::Last(length) = check.window { before(to, length) } else { to };
        let query = |from, to| apm.query(&check.query, Range { from, to }, reach);
        let composes = apm.description.as_ref().is_some_and(|description| description.ranges_compose);
        let Some(length) = LongWindow::length_of(check).filter(|_| composes) else {
            let series = query(from, to).await?;
            return checks::ended(&series.points, to, composes).map_or(Ok(series), |why| Err(Error::Failed(why)));
        };

        let recent = before(to, FRESH);
        let fresh = query(recent, to).await?;
        if fresh.points.is_empty() {
            return Ok(fresh);
        }
        self.fetch_past(&apm, &check.query, window, Range { from, to: recent }, length).await?;
        window.extend(fresh.points, length);
        Ok(Series { points: window.points.clone(), notes: fresh.notes })
    }

    async fn fetch_past(
        &self,
        apm: &Process,
        query: &str,
        window: &mut LongWindow,
        past: Range,
        length: Duration,
    ) -> Result<()> {
        let stop_at = Instant::now() + self.fetching_time;
        while let Some(part) = window.next_part(past, length) {
            let unfinished = || {
                let share = between(past.from, part.from).div_duration_f64(length) * 100.0;
                Error::failed(format!("the window is being fetched in parts, and {share:.0}% of it has come"))
            };
            if Instant::now() > stop_at {
                return Err(unfinished());
            }
            // The gap since the last evaluation is no load, and need not queue behind first fetches.
            let _slot = match between(part.from, past.to) > self.policy.interval * 2 {
                true => Some(timeout_at(stop_at, apm.long_queries.acquire()).await.map_err(|_| unfinished())?),
                false => None,
            };
            let fetched = apm.query_spaced(query, part, LongWindow::spacing(length)).await;
            let series = fetched.inspect_err(|_| window.part_failed())?;
            window.add_part(part, series.points, length);
        }
        Ok(())
    }

    async fn timed<T, E>(
        &self,
        timer: &'static str,
        stage: &'static str,
        plugin: &str,
        call: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let started = std::time::Instant::now();
        let outcome = call.await;
        self.telemetry.time(timer, &[("plugin_name", plugin), ("policy_id", &self.policy.id)], started.elapsed());
        if outcome.is_err() {
            self.telemetry.policy_error(self.policy, stage);
        }
        outcome
    }
}

/// The window's length, if the check reads the past and its APM knows only the present. The agent then keeps the points.
pub async fn gathered_window(host: &Host, check: &Check) -> Option<Duration> {
    let Window::Last(length) = check.window else { return None };
    let strategy = host.process(Kind::Strategy, &check.strategy.label).await.ok()?;
    (!check.query.is_empty() && checks::reads_the_past(check, &strategy)).then_some(())?;
    host.process(Kind::Apm, &check.source).await.ok()?.description.as_ref()?.single_point.then_some(length)
}
