//! Replacement first: order, wait until the new nodes serve, and only then drain. One batch is under way at a time.

use std::collections::BTreeSet;

use tidewright_nomad::{Cluster, Node};
use tidewright_sdk::{
    duration::between,
    target::{Cause, Intent},
};

use super::{
    costly,
    hold::{Hold, Kept},
    order::{self, Shares},
    renewal::{Causes, REST, Renewal},
    scale::{self, Shrink},
    snapshot::Snapshot,
};
use crate::{
    census::Census,
    fit::{Basis, DrainCheck, Shape, Sourcing},
    mark::last_drained_by_us,
    member::{Member, Standing},
    retirement::Stage,
    rule::{Stay, Terms, may_go},
};

const LARGEST_BATCH: usize = 50;
/// A group's new nodes may be smaller than its old ones.
const MOST_FOR_ONE_NODE: u32 = 3;

/// A policy's pool at one moment.
#[derive(Clone, Copy)]
pub struct Scene<'a> {
    /// At least one.
    pub groups: &'a [Snapshot<'a>],
    pub sourcing: &'a Sourcing,
    pub cluster: &'a Cluster,
    pub own_node: Option<&'a str>,
    pub intent: Intent,
}

#[derive(Clone, Copy)]
pub struct Old<'a> {
    pub group: &'a Snapshot<'a>,
    pub member: &'a Member,
    pub node: &'a Node,
    pub cause: Cause,
}

/// The nodes that go, and those that must serve first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Batch {
    pub old: Causes,
    pub new: Shares,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Move {
    Nothing,
    Wait(Hold),
    Begin(Batch),
    Drain {
        old: Causes,
        most: u32,
    },
    /// The batch is over. Any new node that is left becomes ordinary capacity.
    End,
}

impl<'a> Scene<'a> {
    pub fn serving(&self) -> impl Iterator<Item = (&'a Snapshot<'a>, &'a Member, &'a Node)> + use<'a> {
        let members =
            self.groups.iter().flat_map(|group| group.census.members.iter().map(move |member| (group, member)));
        let serving = members.filter(|(_, member)| member.standing == Standing::Serving && !member.is_surge);
        serving.filter_map(|(group, member)| Some((group, member, member.node.as_deref()?)))
    }

    /// The most urgent first.
    pub fn due(&self) -> Vec<Old<'a>> {
        let due = |(group, member, node): (&'a Snapshot, &'a Member, &'a Node)| {
            Some(Old { group, member, node, cause: member.due(&group.settings.replacing, group.now)? })
        };
        let mut all: Vec<Old> = self.serving().filter_map(due).collect();
        all.sort_by_key(|old| (old.cause, old.node.create_index));
        all
    }

    pub fn may_go(&self, old: &Old) -> Result<(), Stay> {
        let terms = Terms::of_replacement(old.member, old.group.settings, self.own_node, old.cause);
        may_go(old.node, self.cluster.allocs_on(&old.node.id), terms)
    }

    /// How many more places `max` and `max_surge` allow.
    pub fn room_to_surge(&self) -> u32 {
        self.ceiling().saturating_sub(order::held(self.groups))
    }

    fn why_no_room(&self) -> Hold {
        let is_passing = scale::count(self.groups) > self.intent.max
            || self.groups.iter().any(|group| {
                group
                    .census
                    .retirements
                    .iter()
                    .any(|retirement| matches!(retirement.stage, Stage::Draining | Stage::Empty))
            });
        if is_passing { Hold::Leaving } else { Hold::NoRoomToSurge { ceiling: self.ceiling() } }
    }

    fn ceiling(&self) -> u32 {
        self.intent.max.saturating_add(self.groups[0].settings.max_surge)
    }

    pub fn doomed(&self) -> BTreeSet<String> {
        self.groups.iter().flat_map(|group| group.census.unsafe_room()).collect()
    }

    /// How many nodes the policy could do without.
    pub fn surplus(&self) -> Option<u32> {
        let count = scale::count(self.groups);
        let wanted = self.intent.wanted.filter(|_| self.intent.decided_on == Some(count))?;
        count.checked_sub(wanted.max(self.intent.min))
    }

    /// Forced retirements use it up too.
    fn budget_left(&self) -> Result<u32, Hold> {
        let budget = self.groups[0].settings.replacing.budget(scale::count(self.groups));
        let used: usize = self.groups.iter().map(|group| on_their_way_out(group.census)).sum();
        Some(budget.saturating_sub(used as u32)).filter(|left| *left > 0).ok_or(Hold::Budget(budget))
    }
}

fn on_their_way_out(census: &Census) -> usize {
    let going = census.retirements.iter().filter(|retirement| {
        retirement.mark.cause != Cause::Surplus && matches!(retirement.stage, Stage::Draining | Stage::Empty)
    });
    let held = census.waiting.iter().filter(|waiting| waiting.node.as_ref().is_some_and(|node| node.draining));
    going
        .map(|retirement| &retirement.mark.instance)
        .chain(held.map(|waiting| &waiting.instance))
        .collect::<BTreeSet<_>>()
        .len()
}

/// `may_search` allows the dear search for a cheaper pool.
pub fn next(scene: Scene, renewal: &Renewal, may_search: bool) -> Move {
    let next =
        if renewal.batch.is_empty() { begin(scene, renewal, may_search) } else { carry_on(scene, &renewal.batch) };
    next.unwrap_or_else(Move::Wait)
}

fn carry_on(scene: Scene, batch: &Causes) -> Result<Move, Hold> {
    let still_due = |(group, member, node): (&Snapshot, &Member, &Node)| {
        let cause = match batch.get(&node.id)? {
            Cause::Costly => Cause::Costly,
            _ => member.due(&group.settings.replacing, group.now)?,
        };
        Some((node.id.clone(), cause))
    };
    let old: Causes = scene.serving().filter_map(still_due).collect();
    if old.is_empty() || scene.groups.iter().any(surge_has_failed) {
        return Ok(Move::End);
    }
    for census in scene.groups.iter().map(|group| group.census) {
        match census.members.iter().find(|member| member.is_surge && member.standing != Standing::Serving) {
            Some(member) => return Err(Hold::Joining(Some(member.instance.id.clone()))),
            None if census.unfilled_surge > 0 => return Err(Hold::Joining(None)),
            None => {}
        }
    }
    let is_costly = old.values().any(|cause| *cause == Cause::Costly);
    if !scene.groups[0].settings.may_start || (is_costly && !costly::may_finish(scene, &old)) {
        return Ok(Move::End);
    }
    Ok(Move::Drain { old, most: scene.budget_left()? })
}

/// Some of it will never serve, or would have to be replaced in turn.
fn surge_has_failed(Snapshot { census, settings, memory, .. }: &Snapshot) -> bool {
    let Some(surge) = &memory.surge else { return false };
    let is_sound = |member: &&Member| {
        let is_lost = member.is_a_dud() || matches!(member.standing, Standing::Down | Standing::Forgotten);
        member.is_surge && !is_lost && !(settings.replacing.outdated && member.is_outdated)
    };
    census.members.iter().filter(is_sound).count() as u32 + census.unfilled_surge < surge.nodes
}

fn begin(scene: Scene, renewal: &Renewal, may_search: bool) -> Result<Move, Hold> {
    let Snapshot { settings, now, .. } = scene.groups[0];
    let mut due = scene.due();
    let closed = settings.replacing.closed_until(now);
    if due.is_empty() {
        let may_save = may_search && settings.replacing.costly && closed.is_none() && readiness(scene).is_ok();
        let rests = |old: &Old| rest_of(old, renewal).is_some();
        return Ok(may_save.then(|| costly::best_move(scene, rests)).flatten().map_or(Move::Nothing, Move::Begin));
    }
    if let Some(next) = closed {
        due.retain(|old| old.cause == Cause::Operator);
        due.first().ok_or(Hold::OffSchedule(next))?;
    }
    let rest = due.iter().find_map(|old| rest_of(old, renewal));
    due.retain(|old| rest_of(old, renewal).is_none());
    if let Some(rest) = rest.filter(|_| due.is_empty()) {
        return Err(rest);
    }
    plan_batch(scene, &due, readiness(scene)?).map(Move::Begin)
}

fn rest_of(old: &Old, renewal: &Renewal) -> Option<Hold> {
    let now = old.group.now;
    let was_taken_back = last_drained_by_us(old.node).is_some_and(|at| between(at, now) < REST);
    if was_taken_back && old.cause != Cause::Operator {
        return Some(Hold::NoNodeCanGo(vec![Kept { instance: old.member.instance.id.clone(), why: Stay::TakenBack }]));
    }
    renewal.resting.get(&old.node.id).filter(|rest| now < rest.until).map(|rest| rest.why.clone())
}

/// How many nodes a new batch may have.
pub fn readiness(scene: Scene) -> Result<u32, Hold> {
    let members = || scene.groups.iter().flat_map(|group| &group.census.members);
    let is_booting = |member: &&Member| matches!(member.standing, Standing::NotJoined | Standing::Initializing);
    if !scene.groups[0].settings.may_start {
        return Err(Hold::Paused);
    } else if let Some(dud) = members().find(|member| member.is_a_dud()) {
        return Err(Hold::NeverJoined(dud.instance.id.clone()));
    }
    // Those may be replacements that a crash has made us forget.
    if let Some(member) = members().find(is_booting) {
        return Err(Hold::Joining(Some(member.instance.id.clone())));
    } else if scene.groups.iter().any(|group| group.census.unfilled > group.census.stalled) {
        return Err(Hold::Joining(None));
    }
    if let Some(why) = scene.groups.iter().find_map(|group| group.census.group.unusable.clone()) {
        return Err(Hold::Cloud(why));
    }
    match scale::allow(scene.groups, &[], Shrink::by(scene.budget_left()?, true)) {
        Ok(shrink) => Ok(shrink.nodes),
        // The new node lifts its group above its minimum.
        Err(hold) if hold.is_only_of_minimum_sizes() => scene.budget_left(),
        Err(hold) => Err(hold),
    }
}

/// Takes the due nodes whose work would be sure of a place, each with as few new nodes as that needs.
pub fn plan_batch(scene: Scene, due: &[Old], most: u32) -> Result<Batch, Hold> {
    let mut kept = Vec::new();
    let mut movable = Vec::new();
    for old in due {
        match scene.may_go(old) {
            Ok(()) => movable.push(old),
            Err(why) => kept.push(Kept { instance: old.member.instance.id.clone(), why }),
        }
    }
    movable.truncate(LARGEST_BATCH);
    // Each source's shape, and then each old node's own.
    let of_sources = scene.sourcing.sources.iter().map(|source| source.shapes.first().cloned().unwrap_or_default());
    let of_nodes = movable.iter().flat_map(|old| Shape::all_of([old.node].into_iter(), scene.cluster));
    let shapes: Vec<Shape> = of_sources.chain(of_nodes).collect();

    let pool = &scene.groups[0].settings.pool;
    let mut draft = Draft { scene, batch: Batch::default(), surplus: scene.surplus().unwrap_or(0), hold: None };
    DrainCheck::with_shapes(pool, scene.cluster, &scene.doomed(), &shapes, |mut check| {
        for (index, old) in movable.iter().enumerate() {
            if draft.batch.old.len() < most as usize
                && let Err(why) = draft.add(old, scene.sourcing.sources.len() + index, &mut check)
            {
                kept.push(Kept { instance: old.member.instance.id.clone(), why });
            }
        }
    });
    if draft.batch.old.is_empty() { Err(draft.hold.unwrap_or(Hold::NoNodeCanGo(kept))) } else { Ok(draft.batch) }
}

struct Draft<'a> {
    scene: Scene<'a>,
    batch: Batch,
    /// So many more nodes may go with no order.
    surplus: u32,
    /// Why nothing could be ordered for some node.
    hold: Option<Hold>,
}

impl Draft<'_> {
    /// `own_shape` is the index of the shape of the node itself.
    fn add(&mut self, old: &Old, own_shape: usize, check: &mut DrainCheck) -> Result<(), Stay> {
        let Scene { groups, sourcing, .. } = self.scene;
        let needs_fit = old.group.settings.fit_check;
        let may_shrink = scale::above_minimum(old.group.census) > self.batch.old.len() as u32;
        if self.surplus > 0 && may_shrink && (!needs_fit || check.remove_one(&old.node.id).is_ok()) {
            self.surplus -= 1;
            self.batch.old.insert(old.node.id.clone(), old.cause);
            return Ok(());
        }
        let mut new = self.batch.new.clone();
        let mut verdict = Ok(());
        let is_added = check.attempt(|check| {
            for _ in 0..if self.batch.old.is_empty() { MOST_FOR_ONE_NODE } else { 1 } {
                if new.values().sum::<u32>() >= self.scene.room_to_surge() {
                    self.hold = Some(self.scene.why_no_room());
                    return false;
                }
                let index = order::source_for(old.node, old.group, groups, sourcing, &new);
                let is_own = |index: &usize| sourcing.sources[*index].name == old.group.settings.group;
                let Some(index) = index.filter(|index| may_shrink || is_own(index)) else {
                    self.hold = Some(order::why_no_more(groups));
                    return false;
                };
                let source = &sourcing.sources[index];
                *new.entry(source.name.clone()).or_default() += 1;
                // Until a new template's node has been seen, the old node is the better likeness.
                let is_seen = matches!(source.basis, Basis::Nodes | Basis::Remembered);
                check.suppose(if is_own(&index) && !is_seen { own_shape } else { index });
                verdict = if needs_fit { check.remove_one(&old.node.id).map_err(Stay::Misfit) } else { Ok(()) };
                if verdict.is_ok() {
                    return true;
                }
            }
            false
        });
        if is_added {
            self.batch.old.insert(old.node.id.clone(), old.cause);
            self.batch.new = new;
        }
        verdict
    }
}
