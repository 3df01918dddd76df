//! The permit: the file in which the agent tells the service whether it may serve, and until when.

use std::{collections::BTreeSet, path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use cellfence_core::{
    Incarnation, Reason, WorkKey,
    api::director::{HeartbeatAnswer, Refusal},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep_until};

use super::report::{MAX_BYTES, Report};
use crate::files;

const VERSION: u32 = 1;
/// Keeps the arithmetic on an answer's term in range.
const LONGEST_TERM: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Permit {
    version: u32,
    incarnation: Option<Incarnation>,
    serve: bool,
    /// Unix time. The service checks it itself, so the permit ends even if the agent dies.
    serve_until_ms: i64,
    admitting: bool,
    release: Vec<WorkKey>,
    acknowledged: BTreeSet<WorkKey>,
    refusal: Option<Refusal>,
}

/// When a heartbeat left. A permit counts from then, so that it ends before the director calls the cell stale.
#[derive(Clone, Copy)]
pub(super) struct Sent {
    instant: Instant,
    unix_ms: i64,
}

impl Sent {
    pub(super) fn now() -> Self {
        Self { instant: Instant::now(), unix_ms: Timestamp::now().as_millisecond() }
    }
}

pub(super) struct PermitFile {
    path: PathBuf,
    permit: Permit,
    ends: Instant,
}

impl PermitFile {
    /// Takes over an earlier agent's permit, so that restarting the agent does not interrupt the service.
    pub(super) fn open(path: PathBuf) -> Result<Self> {
        let earlier = files::read(&path, 2 * MAX_BYTES).ok().and_then(|it| serde_json::from_slice::<Permit>(&it).ok());
        let permit =
            earlier.filter(|it| it.version == VERSION).unwrap_or(Permit { version: VERSION, ..Permit::default() });
        let now = Sent::now();
        let left = Duration::from_millis(permit.serve_until_ms.saturating_sub(now.unix_ms).try_into().unwrap_or(0));
        let file = Self { path, permit, ends: now.instant + left.min(LONGEST_TERM) };
        file.write().context("--permit must be in a directory that exists and that the agent may write to")?;
        Ok(file)
    }

    pub(super) fn incarnation(&self) -> Option<&Incarnation> {
        self.permit.incarnation.as_ref()
    }

    pub(super) fn grant(&mut self, incarnation: &Incarnation, answer: HeartbeatAnswer, sent: Sent) {
        let term = Duration::from_millis(answer.stale_after_ms).min(LONGEST_TERM);
        self.ends = sent.instant + term;
        self.address_to(incarnation);
        if self.ends <= Instant::now() {
            return self.lapse();
        }
        if !self.permit.serve {
            tracing::info!(%incarnation, "the service may serve");
        }
        self.permit.serve = true;
        self.permit.serve_until_ms = sent.unix_ms.saturating_add(term.as_millis().try_into().unwrap_or(0));
        self.permit.admitting = answer.admitting;
        self.permit.release = answer.release;
        self.permit.refusal = None;
        self.publish();
    }

    pub(super) fn refuse(&mut self, incarnation: &Incarnation, refusal: Refusal) {
        self.address_to(incarnation);
        self.withdraw(refusal);
    }

    /// The keys that the service has released and the director has not confirmed.
    pub(super) fn unacknowledged(&self, report: &Report) -> Vec<WorkKey> {
        report.released.difference(&self.permit.acknowledged).cloned().collect()
    }

    pub(super) fn acknowledge(&mut self, keys: Vec<WorkKey>) {
        self.permit.release.retain(|key| !keys.contains(key));
        self.permit.acknowledged.extend(keys);
        self.publish();
    }

    /// A key that the service no longer lists may be taken up, and released, again.
    pub(super) fn forget_unlisted(&mut self, report: &Report) {
        self.permit.acknowledged.retain(|key| report.released.contains(key));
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

    fn address_to(&mut self, incarnation: &Incarnation) {
        if self.incarnation() != Some(incarnation) {
            self.permit = Permit { version: VERSION, incarnation: Some(incarnation.clone()), ..Permit::default() };
        }
    }

    fn lapse(&mut self) {
        self.withdraw(Refusal {
            reason: Reason::DirectorUnavailable,
            message: "no heartbeat was answered in time".to_owned(),
            advice: "Stop serving until one is. The agent's log has the cause.".to_owned(),
        });
    }

    fn withdraw(&mut self, refusal: Refusal) {
        if self.permit.refusal.as_ref() != Some(&refusal) {
            let Refusal { reason, message, advice } = &refusal;
            tracing::warn!(%reason, detail = message, advice, "the service must not serve");
        }
        self.permit.serve = false;
        self.permit.serve_until_ms = 0;
        self.permit.admitting = false;
        self.permit.release.clear();
        self.permit.refusal = Some(refusal);
        self.publish();
    }

    /// If this fails, the permit on disk runs out by itself.
    fn publish(&self) {
        if let Err(error) = self.write() {
            tracing::error!(error = format!("{error:#}"), "cannot update the permit");
        }
    }

    fn write(&self) -> Result<()> {
        files::replace(&self.path, &serde_json::to_vec(&self.permit)?)
    }
}
