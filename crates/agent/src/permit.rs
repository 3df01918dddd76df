//! The permit: the file in which the agent tells the service whether it may serve, and until when.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use cellfence_core::{
    Incarnation, Reason,
    api::director::{HeartbeatAnswer, Refusal},
    millis,
    ownership::{
        keys::Keys,
        permit::LONGEST_TERM,
        restore::{Position, Seen, SeenPermit},
    },
};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep_until};

use crate::{
    clock::{Moment, Uptime},
    files,
    report::MAX_BYTES,
};

const VERSION: u32 = 1;
/// All that is kept of a permit whose end is known only on the wall clock. It is enough for one heartbeat.
const UNVERIFIED_TERM: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Permit {
    version: u32,
    incarnation: Option<Incarnation>,
    serve: bool,
    /// Unix time. The service checks it itself, so the permit ends even if the agent dies.
    serve_until_ms: i64,
    /// The same moment on a clock that cannot step back.
    serve_until: Option<Uptime>,
    admitting: bool,
    #[serde(flatten)]
    keys: Keys,
    refusal: Option<Refusal>,
    last_grant: Option<Grant>,
}

/// The last permit on this machine, whichever incarnation had it.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Grant {
    /// A position means nothing to another director, or for another cell.
    source: String,
    incarnation: Incarnation,
    position: Position,
}

pub(super) struct PermitFile {
    path: PathBuf,
    permit: Permit,
    ends: Instant,
}

impl PermitFile {
    /// Takes over an earlier agent's permit, so that restarting the agent does not interrupt the service.
    pub(super) fn open(path: PathBuf) -> Result<Self> {
        let earlier = files::read(&path, 4 * MAX_BYTES).ok().and_then(|it| serde_json::from_slice::<Permit>(&it).ok());
        let permit =
            earlier.filter(|it| it.version == VERSION).unwrap_or(Permit { version: VERSION, ..Permit::default() });
        let now = Moment::now();
        let left = match now.uptime.as_ref().zip(permit.serve_until.as_ref()) {
            Some((uptime, end)) => uptime.until(end).min(LONGEST_TERM),
            None => {
                let on_wall_clock = permit.serve_until_ms.saturating_sub(now.unix_ms).try_into().unwrap_or(0);
                Duration::from_millis(on_wall_clock).min(UNVERIFIED_TERM)
            }
        };
        let mut file = Self { path, permit, ends: now.instant };
        if file.permit.serve {
            file.count_from(&now, left);
        }
        file.write().context("--permit must be in a directory that exists and that the agent may write to")?;
        Ok(file)
    }

    pub(super) fn incarnation(&self) -> Option<&Incarnation> {
        self.permit.incarnation.as_ref()
    }

    pub(super) fn is_held_by(&self, incarnation: &Incarnation) -> bool {
        self.permit.serve && self.incarnation() == Some(incarnation) && Instant::now() < self.ends
    }

    /// What to tell `source` with a heartbeat of `incarnation`.
    pub(super) fn seen(&self, source: &str, incarnation: &Incarnation) -> Option<Seen> {
        let last = self.permit.last_grant.as_ref().filter(|last| last.source == source)?;
        let permit = match () {
            () if last.incarnation != *incarnation => SeenPermit::Earlier,
            () if self.is_held_by(incarnation) => SeenPermit::Running,
            () => SeenPermit::Ended,
        };
        Some(Seen { generation: last.position.generation, serial: last.position.serial, permit })
    }

    /// The permit counts from when the heartbeat was `sent`, so that it ends before the director's record of it does.
    pub(super) fn grant(&mut self, source: &str, incarnation: &Incarnation, answer: HeartbeatAnswer, sent: &Moment) {
        self.address_to(incarnation);
        let (source, position) = (source.to_owned(), answer.position);
        self.permit.last_grant = Some(Grant { source, incarnation: incarnation.clone(), position });
        self.count_from(sent, Duration::from_millis(answer.permit_ms));
        if self.ends <= Instant::now() {
            return self.lapse();
        }
        if !self.permit.serve {
            tracing::info!(%incarnation, "the service may serve");
        }
        self.permit.serve = true;
        self.permit.admitting = answer.admitting;
        self.permit.keys.release = answer.release;
        self.permit.refusal = None;
        self.publish();
    }

    pub(super) fn refuse(&mut self, incarnation: &Incarnation, refusal: Refusal) {
        self.address_to(incarnation);
        self.withdraw(refusal);
    }

    /// For a service that is gone. Only the position of its last permit is kept.
    pub(super) fn clear(&mut self) -> Result<()> {
        self.permit = Permit { version: VERSION, last_grant: self.permit.last_grant.take(), ..Permit::default() };
        self.write()
    }

    pub(super) fn keys(&self) -> &Keys {
        &self.permit.keys
    }

    /// Changes the lists of keys. If they cannot be written, they stay as they are on disk.
    pub(super) fn change_keys<T>(&mut self, change: impl FnOnce(&mut Keys) -> T) -> Result<T> {
        let before = self.permit.keys.clone();
        let result = change(&mut self.permit.keys);
        if self.permit.keys != before {
            self.write().inspect_err(|_| self.permit.keys = before)?;
        }
        Ok(result)
    }

    /// Runs `work`, and withdraws the permit on time however long that takes.
    pub(super) async fn during<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        loop {
            tokio::select! {
                biased;
                () = sleep_until(self.ends), if self.permit.serve => self.lapse(),
                done = &mut work => return done,
            }
        }
    }

    fn count_from(&mut self, start: &Moment, term: Duration) {
        let term = term.min(LONGEST_TERM);
        self.ends = start.instant + term;
        self.permit.serve_until_ms = start.unix_ms.saturating_add_unsigned(millis(term));
        self.permit.serve_until = start.uptime.as_ref().map(|uptime| uptime.plus(term));
    }

    fn address_to(&mut self, incarnation: &Incarnation) {
        if self.incarnation() != Some(incarnation) {
            let (incarnation, last_grant) = (Some(incarnation.clone()), self.permit.last_grant.take());
            self.permit = Permit { version: VERSION, incarnation, last_grant, ..Permit::default() };
        }
    }

    fn lapse(&mut self) {
        self.withdraw(Refusal {
            reason: Reason::DirectorUnavailable,
            message: "no heartbeat was answered in time".to_owned(),
            advice: "Stop serving until one is. A stale report stops the heartbeats. The agent's log has the cause."
                .to_owned(),
        });
    }

    fn withdraw(&mut self, refusal: Refusal) {
        if self.permit.refusal.as_ref() != Some(&refusal) {
            let Refusal { reason, message, advice } = &refusal;
            tracing::warn!(%reason, detail = message, advice, "the service must not serve");
        }
        self.permit.serve = false;
        (self.permit.serve_until_ms, self.permit.serve_until) = (0, None);
        self.permit.admitting = false;
        self.permit.keys.release.clear();
        self.permit.refusal = Some(refusal);
        self.publish();
    }

    /// If this fails, the permit on disk runs out by itself.
    fn publish(&self) {
        if let Err(error) = self.write() {
            tracing::error!(error = format!("{error:#}"), "cannot update the permit");
        }
    }

    pub(super) fn write(&self) -> Result<()> {
        files::replace(&self.path, &serde_json::to_vec(&self.permit)?)
    }
}
