//! The one validator: from a `policy` block, wherever it was written, to a [`Spec`].

use std::time::Duration;

use jiff::tz::TimeZone;
use tidewright_decision::{
    Aggregate, Amount, Bounds, Check, Cron, Damping, Direction, End, Fallback, Keys, Kind as PolicyKind, OnError,
    PluginUse, Policy, RateLimit, Schedule, ScheduledLimits, Window, duration,
};

use super::{Context, Mention, Spec, identity, lint};
use crate::{
    host::Kind,
    secrets,
    syntax::{Body, Report, suggest},
};

const ON_ERROR: [(&str, OnError); 2] = [("fail", OnError::Fail), ("ignore", OnError::Ignore)];
const AGGREGATES: [(&str, Aggregate); 5] = [
    ("last", Aggregate::Last),
    ("avg", Aggregate::Avg),
    ("min", Aggregate::Min),
    ("max", Aggregate::Max),
    ("p95", Aggregate::P95),
];
pub const KINDS: [(&str, PolicyKind); 2] = [("cluster", PolicyKind::Cluster), ("horizontal", PolicyKind::Horizontal)];
const CHECK_LIMIT: usize = 100;
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);

/// What stands outside the `policy` block, which each source spells in its own way.
pub struct Head {
    pub id: String,
    pub name: String,
    pub kind: PolicyKind,
    pub bounds: Option<Bounds>,
    /// A job's own `Namespace`, `Job` and `Group`.
    pub target: Option<Keys>,
}

pub struct Reader<'a> {
    pub context: Context<'a>,
    pub report: &'a Report,
    pub mentions: Vec<Mention>,
}

pub fn bounds(body: &Body, min_key: &'static str, max_key: &'static str) -> Option<Bounds> {
    body.require(max_key, "the highest count allowed, such as max = 10");
    let (min, max) = (body.count(min_key).unwrap_or(0), body.count(max_key)?);
    Bounds::new(min, max).or_else(|| {
        body.error(min_key, format!("min {min} is above max {max}; lower min or raise max"));
        None
    })
}

/// Advice on a key that is known, but in another block.
pub fn belongs_elsewhere(key: &str) -> Option<String> {
    let block = match key {
        "enabled" | "min" | "max" | "type" => "`scaling` block itself",
        "cooldown" | "cooldown_on_scale_up" | "evaluation_interval" | "on_check_error" | "check" => "`policy` block",
        "source" | "query" | "query_window" | "on_error" | "strategy" => "`check \"NAME\"` block, inside `policy`",
        "dry-run" | "node_class" | "node_drain_deadline" => "`target` block",
        "target" => {
            return Some(
                "a `target` block belongs in `policy`, and a target value in a check's `strategy` block".into(),
            );
        }
        _ => return None,
    };
    Some(format!("it belongs in the {block}"))
}

impl Reader<'_> {
    /// The result is whole only if no error was reported.
    pub fn policy(&mut self, head: Head, body: &Body) -> Option<Spec> {
        let config = self.context.config;
        let interval =
            body.duration("evaluation_interval").unwrap_or(config.span("policy.default_evaluation_interval"));
        if interval < SHORTEST_INTERVAL {
            body.error("evaluation_interval", "`evaluation_interval` is too short; write 100ms or more");
        }
        let cooldown = body.duration("cooldown").unwrap_or(config.span("policy.default_cooldown"));
        let cooldown_on_scale_up = body.duration("cooldown_on_scale_up").unwrap_or(cooldown);
        let on_error = body.choice("on_check_error", &ON_ERROR).unwrap_or(OnError::ForbidScaleIn);
        let target = self.target(&head, body);

        body.require("check", "a `check \"NAME\" { ... }` block with a query and a strategy");
        let blocks = body.labelled("check");
        if blocks.len() > CHECK_LIMIT {
            body.error("check", format!("a policy may have {CHECK_LIMIT} checks; combine their queries"));
        } else if blocks.is_empty() && self.report.errors() == 0 {
            body.error("check", "there is no check; add one");
        }
        let mut checks: Vec<Check> = Vec::with_capacity(blocks.len().min(CHECK_LIMIT));
        for (name, block) in blocks.into_iter().take(CHECK_LIMIT) {
            if checks.iter().any(|check| check.name == name) {
                block.warn(
                    "",
                    format!("two checks are named {name:?}; both run, but rename one so that they can be told apart"),
                );
            }
            checks.extend(self.check(name, &block, on_error, target.as_ref().map(|target| &target.keys)));
        }

        let schedule = body.block("schedule").and_then(|block| whole_schedule(&block));
        let scheduled_limits = body
            .labelled("scheduled_limits")
            .into_iter()
            .filter_map(|(name, block)| scheduled_limits(name, &block, &head))
            .collect();
        let (damping, fallback) = (damping(body), body.block("fallback").and_then(|block| fallback(&block)));
        body.finish(belongs_elsewhere);

        let target = target?;
        let dry_run = target.keys.get("dry-run").is_some_and(|word| word == "true");
        let (Head { id, name, kind, .. }, mut bounds) = (&head, head.bounds?);
        let is_blind_at_zero = |check: &Check| check.query.starts_with("node_percentage-allocated_");
        let can_return = fallback.is_some() || body.has("scheduled_limits") || !checks.iter().all(is_blind_at_zero);
        if bounds.min() == 0
            && !can_return
            && let Some(raised) = Bounds::new(1, bounds.max())
        {
            body.warn("", "min is raised to 1, since an empty pool has no percentage and would stay empty; to scale to 0, add a check on required_nodes");
            bounds = raised;
        }
        let (id, name, kind, identity) =
            (id.clone(), name.clone(), *kind, identity::target(&target.label, &target.keys));
        let policy = Policy {
            id,
            name,
            kind,
            bounds,
            scheduled_limits,
            interval,
            cooldown,
            cooldown_on_scale_up,
            schedule,
            damping,
            fallback,
            checks,
            target,
            dry_run,
        };
        Some(Spec { policy, target: identity })
    }

    fn target(&mut self, head: &Head, policy: &Body) -> Option<PluginUse> {
        let inherited = head.target.clone().unwrap_or_default();
        if !policy.has("target") && head.target.is_some() && head.kind == PolicyKind::Horizontal {
            policy.labelled("target");
            return Some(PluginUse { label: "nomad-target".into(), keys: inherited });
        }
        policy.require("target", "a block such as target \"aws-asg\" { ... }");
        let (mut target, block) = self.only_block(Kind::Target, policy)?;
        if head.target.is_some() && !self.context.config.flag("policy.trust_jobs") {
            confine(&target.keys, &inherited, &block);
        }
        for (key, value) in inherited {
            target.keys.entry(key).or_insert(value);
        }
        if target.keys.contains_key("Job") && self.context.driver(Kind::Target, &target.label) == "nomad-target" {
            let own = self.context.config.nomad_keys().remove("nomad_namespace").filter(|name| name != "*");
            target.keys.entry("Namespace".into()).or_insert(own.unwrap_or("default".into()));
        }
        // A slip here must not turn a rehearsal into the real thing.
        if let Some(slip) =
            target.keys.keys().find(|key| *key != "dry-run" && key.to_lowercase().replace(['_', '-'], "") == "dryrun")
        {
            block.error(slip, format!("`{slip}` would be ignored, and the target really scaled; write `dry-run`"));
        }
        if let Some(dry_run) = block.flag("dry-run") {
            target.keys.insert("dry-run".into(), dry_run.to_string());
        }
        Some(target)
    }

    /// The one `strategy` or `target` block of `parent`.
    fn only_block<'b>(&mut self, kind: Kind, parent: &Body<'b>) -> Option<(PluginUse, Body<'b>)> {
        let (word, errors) = (kind.word(), self.report.errors());
        let mut blocks = parent.labelled(word).into_iter();
        let Some((label, block)) = blocks.next() else {
            if parent.has(word) && errors == self.report.errors() {
                parent.error(word, format!("`{word}` is empty; name a plugin in it"));
            }
            return None;
        };
        blocks.for_each(|(_, again)| {
            again.error("", format!("there may be only one `{word}` block here; remove the others"))
        });
        let free = block.free_keys();
        let keys: Keys = free.iter().map(|(key, value, _)| (key.clone(), value.clone())).collect();
        secrets::hide_all(&keys);
        let places = free.into_iter().map(|(key, _, place)| (key, place)).collect();
        self.mention(Mention { kind, label: label.clone(), place: block.place(), keys: keys.clone(), places });
        Some((PluginUse { label, keys }, block))
    }

    fn mention(&mut self, mention: Mention) {
        let Mention { kind, label, place, .. } = &mention;
        if self.context.config.driver(*kind, label).is_none() {
            let labels = self
                .context
                .config
                .plugins()
                .keys()
                .filter(|(other, _)| other == kind)
                .map(|(_, label)| label.as_str());
            let guess = suggest(label, labels).map(|known| format!("write {known:?}, or ")).unwrap_or_default();
            let fix = format!("{guess}add `{kind} {label:?} {{ driver = \"...\" }}` to the agent's config");
            self.report.add(match self.context.knows_plugins {
                true => place.error(format!("no {kind} plugin is declared as {label:?}; {fix}")),
                false => place.warning(format!(
                    "{label:?} needs a block in the agent's config; pass -config to check that it has one"
                )),
            });
        }
        self.mentions.push(mention);
    }

    fn check(&mut self, name: String, body: &Body, on_error: OnError, target: Option<&Keys>) -> Option<Check> {
        let source = body.text("source").filter(|source| !source.is_empty()).unwrap_or("nomad-apm".into());
        let mut query = body.text("query").unwrap_or_default();
        let window = body.parsed("query_window", |text| match text {
            "instant" => Ok(Some(Window::Instant)),
            "" => Ok(None),
            _ => duration::parse(text)
                .map(|length| (!length.is_zero()).then_some(Window::Last(length)))
                .map_err(|error| format!("{error}, or \"instant\"")),
        });
        let (offset, aggregate) =
            (body.duration("query_window_offset").unwrap_or_default(), body.choice("aggregate", &AGGREGATES));
        let (group, on_error) =
            (body.text("group").unwrap_or_default(), body.choice("on_error", &ON_ERROR).unwrap_or(on_error));
        let (bypass_cooldown, schedule) = (
            body.flag("bypass_cooldown").unwrap_or(false),
            body.block("schedule").and_then(|block| whole_schedule(&block)),
        );
        body.require("strategy", "a block such as strategy \"target-value\" { target = 70 }");
        let strategy = self.only_block(Kind::Strategy, body);
        body.finish(belongs_elsewhere);
        let (strategy, strategy_block) = strategy?;

        let source_driver = self.context.driver(Kind::Apm, &source).to_string();
        let strategy_driver = self.context.driver(Kind::Strategy, &strategy.label).to_string();
        if strategy_driver == "fixed-value" {
            query.clear();
        } else if !body.has("query") || body.place_of("query").text() == "\"\"" {
            body.error("query", "`query` is missing; add one, since only fixed-value needs no metric");
        } else {
            let place = body.place_of("source");
            self.mention(Mention {
                kind: Kind::Apm,
                label: source.clone(),
                place,
                keys: Keys::new(),
                places: Default::default(),
            });
        }
        if let Some(target) = target.filter(|_| source_driver == "nomad-apm") {
            query =
                identity::long_query(query.trim(), target).map_err(|why| body.error("query", why)).unwrap_or_default();
        }
        let window = window.flatten().unwrap_or(Window::Last(Duration::from_secs(60)));
        let check = Check {
            name,
            source,
            query,
            window,
            offset,
            aggregate,
            group,
            on_error,
            bypass_cooldown,
            schedule,
            strategy,
        };
        lint::check(&check, (&source_driver, &strategy_driver), body, &strategy_block);
        Some(check)
    }
}

/// Whoever may submit a job must not thereby scale, with the agent's token, what is not theirs.
fn confine(written: &Keys, own: &Keys, block: &Body) {
    let names_another = |key: &&str| written.get(*key).is_some_and(|value| own.get(*key) != Some(value));
    let strays = ["Namespace", "Job"].into_iter().filter(names_another);
    for key in strays.chain(identity::POOL_KEYS.into_iter().filter(|key| written.contains_key(*key))).take(1) {
        let fix = "move the policy to a file, or set `trust_jobs` in the agent's `policy` block";
        block.error(key, format!("a job's policy may scale only that job, and `{key}` names something else; {fix}"));
    }
}

fn schedule(body: &Body) -> Option<Schedule> {
    let cron = |key| body.parsed(key, |text| text.parse::<Cron>().map_err(|error| error.to_string()));
    body.require("start", "a cron expression, such as start = \"0 7 * * 1-5\"");
    let (start, end, length) = (cron("start"), cron("end"), body.duration("duration"));
    let zone = body
        .parsed("timezone", |name| TimeZone::get(name).map_err(|_| "write a name such as \"Europe/Berlin\"".into()));
    let end = match (end, length) {
        (Some(end), None) => End::At(end),
        (None, Some(length)) => End::After(length),
        _ => {
            body.error("end", "a schedule needs one of `end` and a `duration` above zero");
            return None;
        }
    };
    Some(Schedule { start: start?, end, zone: zone.unwrap_or(TimeZone::UTC) })
}

fn whole_schedule(body: &Body) -> Option<Schedule> {
    let schedule = schedule(body);
    body.finish(|_| None);
    schedule
}

/// A limit that is left out is the policy's own.
fn scheduled_limits(name: String, body: &Body, head: &Head) -> Option<ScheduledLimits> {
    let (min, max, schedule) = (body.count("min"), body.count("max"), schedule(body));
    body.finish(|_| None);
    let own = head.bounds?;
    let (low, high) = (min.unwrap_or(own.min()), max.unwrap_or(own.max()));
    if !body.has("min") && !body.has("max") {
        body.error("", "these limits change nothing; add `min` or `max`");
    } else if low > high {
        body.error("min", format!("min {low} is above max {high}; set both here"));
    } else if head.target.is_some() && head.kind == PolicyKind::Horizontal && (low < own.min() || high > own.max()) {
        body.error("", "Nomad refuses counts outside the scaling block's own min and max; widen those");
    }
    Some(ScheduledLimits { name, bounds: Bounds::new(low, high)?, schedule: schedule? })
}

fn damping(policy: &Body) -> Damping {
    let limit = |direction, body: Body| {
        let percentage = |text: &str| {
            text.parse()
                .ok()
                .filter(|share: &f64| *share > 0.0 && share.is_finite())
                .ok_or("write a number above 0".into())
        };
        let (count, percentage, period) =
            (body.count("count"), body.parsed("percentage", percentage), body.duration("period"));
        body.finish(|_| None);
        match (count, percentage, period) {
            (Some(count), None, Some(period)) => {
                return Some(RateLimit { direction, amount: Amount::Count(count), period });
            }
            (None, Some(share), Some(period)) => {
                return Some(RateLimit { direction, amount: Amount::Percentage(share), period });
            }
            // A value that cannot be read has been reported.
            (None, None, _) if body.has("count") || body.has("percentage") => {}
            _ => body.error("", "a rate limit needs a `period`, and one of `count` and `percentage`"),
        }
        None
    };
    let blocks = [(Direction::Out, "scale_out_limit"), (Direction::In, "scale_in_limit")];
    Damping {
        scale_in_stabilization: policy.duration("scale_in_stabilization").unwrap_or_default(),
        scale_out_stabilization: policy.duration("scale_out_stabilization").unwrap_or_default(),
        limits: blocks
            .into_iter()
            .flat_map(|(direction, key)| policy.blocks(key).into_iter().filter_map(move |body| limit(direction, body)))
            .collect(),
    }
}

fn fallback(body: &Body) -> Option<Fallback> {
    body.require("after", "how long to wait for data, such as after = \"5m\"");
    body.require("count", "the count to rise to, such as count = 4");
    let (after, count) = (body.duration("after").unwrap_or_default(), body.count("count"));
    body.finish(|_| None);
    Some(Fallback { after, count: count? })
}
