//! A cloud whose reads slow down, all together, while it says that it is busy.

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::time::Instant;

use crate::{Activities, Cloud, CloudError, Group, Survey, Vacancy};

const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub struct Paced<C> {
    cloud: C,
    pace: Mutex<Pace>,
}

#[derive(Default)]
struct Pace {
    /// It doubles with each refusal, and halves with each answer.
    pause: Duration,
    hold: Option<Hold>,
}

struct Hold {
    since: Instant,
    until: Instant,
    why: String,
}

impl Pace {
    /// When a hold ends, one read goes ahead as a probe and the others go on waiting.
    fn admit(&mut self, now: Instant) -> Result<(), CloudError> {
        let Some(hold) = &mut self.hold else { return Ok(()) };
        if now < hold.until {
            return Err(CloudError::Busy(format!("{}; reads are slowed down until it answers", hold.why)));
        }
        hold.until = now + self.pause;
        Ok(())
    }

    fn refused(&mut self, why: &str, asked: Instant, now: Instant) {
        // Reads that were under way together are one refusal.
        if self.hold.as_ref().is_some_and(|hold| asked <= hold.since) {
            return;
        }
        self.pause = (self.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        let until = now + self.pause.mul_f64(1.0 + fastrand::f64() / 4.0);
        self.hold = Some(Hold { since: now, until, why: why.into() });
    }

    fn answered(&mut self, asked: Instant) {
        if self.hold.as_ref().is_none_or(|hold| asked > hold.since) {
            self.pause /= 2;
            self.hold = None;
        }
    }
}

impl<C> Paced<C> {
    pub fn new(cloud: C) -> Self {
        Self { cloud, pace: Mutex::default() }
    }

    fn pace(&self) -> MutexGuard<'_, Pace> {
        self.pace.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn read<T>(&self, call: impl Future<Output = Result<T, CloudError>>) -> Result<T, CloudError> {
        let asked = Instant::now();
        self.pace().admit(asked)?;
        let answer = call.await;
        match &answer {
            Err(CloudError::Busy(why)) => self.pace().refused(why, asked, Instant::now()),
            Err(CloudError::Unsure(_)) => {}
            Ok(_) | Err(CloudError::Refused(_)) => self.pace().answered(asked),
        }
        answer
    }
}

/// Writes need no pace of their own: each follows a read.
impl<C: Cloud> Cloud for Paced<C> {
    const INSTANCE_ATTRIBUTE: &str = C::INSTANCE_ATTRIBUTE;

    async fn group(&self, name: &str) -> Result<Group, CloudError> {
        self.read(self.cloud.group(name)).await
    }

    async fn survey(&self, name: &str) -> Result<Survey, CloudError> {
        self.read(self.cloud.survey(name)).await
    }

    async fn has_terminated(&self, name: &str, instance: &str) -> Result<bool, CloudError> {
        self.read(self.cloud.has_terminated(name, instance)).await
    }

    async fn activities(&self, name: &str) -> Result<Activities, CloudError> {
        self.read(self.cloud.activities(name)).await
    }

    async fn rollout(&self, name: &str) -> Result<Option<String>, CloudError> {
        self.read(self.cloud.rollout(name)).await
    }

    async fn raise_desired(&self, name: &str, desired: u32) -> Result<(), CloudError> {
        self.cloud.raise_desired(name, desired).await
    }

    async fn terminate(&self, instance: &str, vacancy: Vacancy) -> Result<(), CloudError> {
        self.cloud.terminate(instance, vacancy).await
    }
}

#[test]
fn ten_readers_make_one_call_in_each_pause_and_all_go_on_once_it_is_answered() {
    let mut pace = Pace::default();
    let start = Instant::now();
    let mut calls = Vec::new();
    for second in 0..200 {
        let now = start + Duration::from_secs(second);
        let admitted = (0..10).filter(|_| pace.admit(now).is_ok()).count();
        for _ in 0..admitted {
            if second < 120 { pace.refused("throttled", now, now) } else { pace.answered(now) }
        }
        calls.push(admitted);
    }
    assert_eq!(calls[0], 10);
    assert!((1..=2).contains(&calls[20..60].iter().sum::<usize>()), "{calls:?}");
    assert_eq!(calls[160..], [10; 40]);
}
