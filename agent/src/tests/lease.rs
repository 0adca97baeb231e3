//! Two agents and one lease.

use std::{cell::Cell, rc::Rc, time::Duration};

use tidewright_decision::Direction;
use tidewright_nomad::Error;
use tokio::{sync::watch, time::timeout};

use super::bench::{Bench, Running, pass, paused};
use crate::{
    control::PauseChange,
    lease::{Items, Store, Variable},
};

pub const HIGH_AVAILABILITY: &str = r#"high_availability {
  enabled = true
  lock_ttl = "20s"
  lock_delay = "5s"
}"#;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Trouble {
    #[default]
    None,
    Cut,
    /// Writes land, and their replies do not come.
    LosesReplies,
}

/// One agent's way to the variable.
#[derive(Clone, Default)]
pub struct Line {
    variable: watch::Sender<Variable>,
    pub trouble: Rc<Cell<Trouble>>,
}

impl Line {
    pub fn another(&self) -> Self {
        Self { variable: self.variable.clone(), trouble: Rc::default() }
    }

    fn fail_if(&self, trouble: Trouble) -> Result<(), Error> {
        if self.trouble.get() == trouble { Err(Error::Unreachable("no reply".into())) } else { Ok(()) }
    }
}

impl Store for Line {
    async fn read(&self, after: u64, wait: Duration) -> Result<Variable, Error> {
        if after > 0 {
            let _ = timeout(wait, self.variable.subscribe().wait_for(|variable| variable.modify_index > after)).await;
        }
        self.fail_if(Trouble::Cut)?;
        Ok(self.variable.borrow().clone())
    }

    async fn write(&self, index: u64, items: Items) -> Result<u64, Error> {
        self.fail_if(Trouble::Cut)?;
        if self.variable.borrow().modify_index != index {
            return Err(Error::Refused { call: "PUT".into(), status: 409, text: String::new() });
        }
        self.variable.send_replace(Variable { modify_index: index + 1, items: Some(items), lock: None });
        self.fail_if(Trouble::LosesReplies).map(|()| index + 1)
    }
}

struct Pair {
    leader: Running,
    leaders_line: Line,
    standby: Running,
}

async fn pair(bench: &Bench) -> Pair {
    bench.config(HIGH_AVAILABILITY, "");
    bench.policy("a", &[r#"evaluation_interval = "5s""#, r#"cooldown = "5m""#]);
    let leaders_line = Line::default();
    let leader = bench.start_as("first", Some(leaders_line.clone())).await;
    pass(1).await;
    let standby = bench.start_as("second", Some(leaders_line.another())).await;
    pass(1).await;
    assert!(leader.control().is_some() && standby.control().is_none());
    Pair { leader, leaders_line, standby }
}

#[test]
fn a_leader_that_is_cut_off_stops_before_the_standby_starts_with_its_cooldown() {
    paused(async |bench| {
        let Pair { leader, leaders_line, standby } = pair(&bench).await;
        bench.world().value = 4.0;
        pass(10).await;
        leaders_line.trouble.set(Trouble::Cut);
        bench.world().value = 6.0;
        pass(19).await;
        assert!(leader.control().is_none() && standby.control().is_none());
        assert!(bench.world().permit_until < bench.now());
        pass(8).await;
        assert!(standby.control().is_some());
        pass(240).await;
        assert_eq!(bench.counts(), [4]);
        pass(60).await;
        assert_eq!(bench.world().calls.iter().map(|call| call.agent).collect::<Vec<_>>(), ["first", "second"]);
    });
}

#[test]
fn a_leader_that_stops_hands_over_at_once_with_its_pauses() {
    paused(async |bench| {
        let Pair { leader, standby, .. } = pair(&bench).await;
        let pause = PauseChange { policy: None, directions: vec![Direction::Out], is_pausing: true, until: None };
        leader.control().unwrap().change_pauses(pause).await;
        leader.stop().await;
        bench.world().value = 4.0;
        pass(1).await;
        assert_eq!(standby.agent.overview().await.unwrap().pauses.len(), 1);
        pass(60).await;
        assert_eq!(bench.counts(), [0; 0]);
    });
}

#[test]
fn lost_replies_do_not_end_a_lease() {
    paused(async |bench| {
        let Pair { leader, leaders_line, .. } = pair(&bench).await;
        leaders_line.trouble.set(Trouble::LosesReplies);
        for second in 0..60 {
            if second == 8 {
                leaders_line.trouble.set(Trouble::None);
            }
            pass(1).await;
            assert!(leader.control().is_some(), "after {second} s");
        }
    });
}

#[test]
fn nobody_is_ready_while_a_crashed_leaders_lease_runs_out() {
    paused(async |bench| {
        let Pair { leaders_line, standby, .. } = &pair(&bench).await;
        for _ in 0..60 {
            pass(1).await;
            assert_eq!(standby.agent.readiness().await, Ok(()));
        }
        leaders_line.trouble.set(Trouble::Cut);
        let restarted = bench.start_as("first", Some(leaders_line.another())).await;
        pass(1).await;
        assert!(restarted.agent.readiness().await.unwrap_err().contains("an earlier run of this agent, is silent"));
        pass(9).await;
        let status = standby.agent.status().await;
        assert!(status.leader.is_none() && status.problems[0].contains("first, is silent"), "{status:?}");
        assert!(standby.agent.readiness().await.unwrap_err().contains("a takeover is due at"));
    });
}
