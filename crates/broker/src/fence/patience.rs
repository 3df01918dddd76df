//! The bounds of a run: how long it waits, and how often it tries.

use std::time::Duration;

use cellfence_core::{AttemptRef, Reason, next::Obstacle};
use tokio::time::Instant;

use crate::settings::Waits;

/// A clean fence takes five steps.
const MAX_STEPS: u32 = 60;
const MAX_SETBACKS: u32 = 3;
const SHORTEST_PAUSE: Duration = Duration::from_millis(150);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// A machine goes and a heartbeat stales within this. Until then the pause stays short enough to record the fence within
/// a second, and long enough to spare Compute's quota.
const USUAL_WAIT: Duration = Duration::from_secs(180);
const LONGEST_EAGER_PAUSE: Duration = Duration::from_millis(400);
const REPEAT_NEWS_AFTER: Duration = Duration::from_secs(15);

pub(super) struct Patience {
    waits: Waits,
    steps: u32,
    setbacks: u32,
    attempt: Option<AttemptRef>,
    /// When the attempt last moved or a step last worked.
    progress_at: Instant,
    outage_since: Option<Instant>,
    told: Option<(Obstacle, Instant)>,
}

impl Patience {
    pub(super) fn new(waits: Waits) -> Self {
        Self {
            waits,
            steps: 0,
            setbacks: 0,
            attempt: None,
            progress_at: Instant::now(),
            outage_since: None,
            told: None,
        }
    }

    /// Another run's progress counts as ours.
    pub(super) fn saw(&mut self, attempt: Option<AttemptRef>) {
        if std::mem::replace(&mut self.attempt, attempt) != self.attempt {
            self.progress_at = Instant::now();
        }
    }

    pub(super) fn waited(&self) -> Duration {
        self.progress_at.elapsed()
    }

    pub(super) fn after_step(&mut self) -> Result<Duration, Obstacle> {
        (self.progress_at, self.outage_since) = (Instant::now(), None);
        self.count_step(Obstacle::new(Reason::KeepsChanging, format!("no end after {MAX_STEPS} steps")))
    }

    pub(super) fn after_setback(&mut self, obstacle: Obstacle) -> Result<Duration, Obstacle> {
        // Losing a race is no fault: the next look shows who won.
        self.setbacks += u32::from(![Reason::KeepsChanging, Reason::LeaseBusy].contains(&obstacle.reason));
        if self.setbacks >= MAX_SETBACKS || obstacle.reason == Reason::GateStoppedWrite {
            return Err(obstacle);
        }
        self.count_step(obstacle).map(|_| jittered(SHORTEST_PAUSE * (1 << self.setbacks)))
    }

    pub(super) fn after_wait(&mut self, obstacle: Obstacle) -> Result<Duration, Obstacle> {
        self.outage_since = (!obstacle.settles()).then(|| self.outage_since.unwrap_or_else(Instant::now));
        let outage_too_long = self.outage_since.is_some_and(|since| since.elapsed() >= self.waits.outage);
        let other = if obstacle.reason == Reason::LeaseBusy { self.waits.terraform } else { self.waits.outage };
        if outage_too_long || self.waited() >= self.waits.settle.max(other) {
            return Err(obstacle);
        }
        let is_due = obstacle.settles() && obstacle.reason != Reason::LeaseBusy && self.waited() < USUAL_WAIT;
        Ok(jittered(
            (self.waited() / 50).clamp(SHORTEST_PAUSE, if is_due { LONGEST_EAGER_PAUSE } else { LONGEST_PAUSE }),
        ))
    }

    /// Whether the log should mention this wait.
    pub(super) fn is_news(&mut self, obstacle: &Obstacle) -> bool {
        // The counts of a drain are its progress. Other messages differ only in how long ago something was.
        let same = |told: &Obstacle| match obstacle.reason.ends_with_drain() {
            true => told.message == obstacle.message,
            false => told.reason == obstacle.reason,
        };
        let said = |(told, at): &(Obstacle, Instant)| same(told) && at.elapsed() < REPEAT_NEWS_AFTER;
        let news = !self.told.as_ref().is_some_and(said);
        if news {
            self.told = Some((obstacle.clone(), Instant::now()));
        }
        news
    }

    fn count_step(&mut self, otherwise: Obstacle) -> Result<Duration, Obstacle> {
        self.steps += 1;
        if self.steps < MAX_STEPS { Ok(Duration::ZERO) } else { Err(otherwise) }
    }
}

fn jittered(pause: Duration) -> Duration {
    pause.mul_f64(1.0 + rand::random::<f64>() / 2.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_whose_steps_never_end_gives_up() {
        let long = Duration::from_secs(3600);
        let waits = Waits { lease_term: long, call: long, resize: long, outage: long, settle: long, terraform: long };
        let mut patience = Patience::new(waits);
        let ended = (0..MAX_STEPS).find_map(|_| patience.after_step().err());
        assert_eq!(ended.unwrap().reason, Reason::KeepsChanging);
    }
}
