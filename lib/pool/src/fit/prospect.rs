//! Which groups' new nodes could run one blocked group's work.

use super::{
    need::Need,
    obstacle::{Obstacle, Verdict},
    source::{Basis, Source},
    trial::Trials,
};
use crate::Pool;

enum Prospect<'a> {
    Sure,
    Doubtful(Why<'a>),
    None(Obstacle<'a>),
}

enum Why<'a> {
    Unjudged(Obstacle<'a>),
    Words(&'static str),
}

/// Sources go by their index.
pub enum Outlook {
    /// For each source, whether it could.
    Sure(Vec<bool>),
    Trial {
        source: usize,
        why: String,
    },
    /// The end of the sentence that says so.
    Hopeless(String),
}

impl std::fmt::Display for Why<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Unjudged(obstacle) => obstacle.fmt(f),
            Self::Words(words) => f.write_str(words),
        }
    }
}

/// Whether the keys that define the pool let the work in.
pub fn may_run_in<'a>(pool: &Pool, need: &Need<'a>) -> Verdict<'a> {
    let by_class = pool.class.as_deref().map_or(Ok(()), |class| need.may_run_on_class(class));
    need.may_run_in(pool.datacenter.as_deref(), pool.node_pool.as_deref()).and(by_class)
}

fn prospect<'a>(need: &Need<'a>, source: &'a Source, pool: &Pool, trials: &mut Trials) -> Prospect<'a> {
    if let Err(obstacle) = may_run_in(pool, need) {
        return Prospect::None(obstacle);
    }
    let Some((likeliest, others)) = source.shapes.split_first() else {
        return Prospect::Doubtful(Why::Words("no node of this kind has been seen yet"));
    };
    let might_fit = |verdict: Result<(), Obstacle>| !verdict.is_err_and(|obstacle| obstacle.is_certain());
    match need.fits(&likeliest.room()) {
        Ok(()) => Prospect::Sure,
        Err(obstacle @ Obstacle::Unjudged(..)) => Prospect::Doubtful(Why::Unjudged(obstacle)),
        Err(_) if others.iter().any(|shape| might_fit(need.fits(&shape.room()))) => {
            Prospect::Doubtful(Why::Words("only some of the group's kinds of node could run it"))
        }
        Err(_) if source.basis == Basis::Unconfirmed && !trials.ruled_out.contains(&source.edition) => {
            Prospect::Doubtful(Why::Words("the group may launch other nodes than its last"))
        }
        Err(obstacle) => {
            if source.basis == Basis::Nodes && !trials.ruled_out.contains(&source.edition) {
                trials.ruled_out.insert(source.edition.clone());
            }
            Prospect::None(obstacle)
        }
    }
}

pub fn outlook<'a>(need: &Need<'a>, sources: &'a [Source], pool: &Pool, trials: &mut Trials) -> Outlook {
    let prospects: Vec<Prospect> = sources.iter().map(|source| prospect(need, source, pool, trials)).collect();
    let untried = |index: &usize| !trials.failed.contains(&sources[*index].edition);
    let is_sure = |index: &usize| untried(index) && matches!(prospects[*index], Prospect::Sure);
    let doubt = |index: usize| match &prospects[index] {
        Prospect::Doubtful(why) if untried(&index) => Some(Outlook::Trial { source: index, why: why.to_string() }),
        _ => None,
    };
    let all = 0..sources.len();
    let able = all.clone().filter(|index| sources[*index].supply() > 0);
    if all.clone().any(|index| is_sure(&index)) {
        // A group that is liked better is worth one node, to learn its shape.
        let better = able.take_while(|index| !is_sure(index)).filter(|index| sources[*index].basis == Basis::Unknown);
        return better
            .filter_map(doubt)
            .next()
            .unwrap_or_else(|| Outlook::Sure(all.map(|index| is_sure(&index)).collect()));
    }
    let is_on_trial = |index: &usize| {
        trials
            .under_way
            .as_ref()
            .is_some_and(|trial| trial.edition == sources[*index].edition && !trial.awaits_its_node())
    };
    let trial = all.clone().filter(is_on_trial).chain(able).chain(all).find_map(doubt);
    trial.unwrap_or_else(|| Outlook::Hopeless(why_not(sources, &prospects)))
}

fn why_not(sources: &[Source], prospects: &[Prospect]) -> String {
    let mut obstacles: Vec<(&str, String)> = Vec::new();
    for (source, prospect) in sources.iter().zip(prospects) {
        match prospect {
            Prospect::Sure => return "a new node did not help".into(),
            Prospect::Doubtful(why) => return format!("a new node did not help: {why}"),
            Prospect::None(obstacle) => obstacles.push((&source.name, obstacle.to_string())),
        }
    }
    obstacles.dedup_by(|(_, a), (_, b)| a == b);
    let each: Vec<String> = match obstacles.as_slice() {
        [(_, only)] => vec![only.clone()],
        several => several.iter().take(3).map(|(name, obstacle)| format!("on {name} {obstacle}")).collect(),
    };
    format!("no new node could run it: {}", each.join("; "))
}
