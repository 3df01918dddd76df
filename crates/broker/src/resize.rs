//! Sending the one resize, so that sending it twice is sending it once.

use std::time::Duration;

use cellfence_core::{Attempt, Reason, RequestId, Resize, Stage, ledger::Move, next::Obstacle};
use cellfence_google::{Error, compute::Compute};
use cellfence_service::director::Director;
use tokio::time::{Instant, sleep};

use crate::outage::{compute_unknown, director_obstacle};

const FIRST_POLL: Duration = Duration::from_millis(50);
/// The pause grows with the wait, so that polling adds at most this share to it.
const POLLS_PER_WAIT: u32 = 40;

#[derive(Clone)]
pub(crate) struct Resizer {
    pub director: Director,
    pub compute: Compute,
    /// How long to wait for an operation.
    pub deadline: Duration,
}

impl Resizer {
    /// Sends request `id` unless its operation is known. The director lets it only while the attempt is started.
    pub(crate) async fn send(&self, attempt: &Attempt, id: &RequestId) -> Result<Stage, Obstacle> {
        let current = self.record(attempt, id, &Stage::Sent).await?;
        if let Some(known) = current.resizes().find(|resize| resize.id == *id && resize.stage != Stage::Sent) {
            return Ok(known.stage.clone());
        }
        let sent = self.compute.resize_to_zero(&attempt.binding.group.link, id).await;
        let stage = sent.map_err(|error| match error {
            Error::Status { status: 400..=407 | 409..=428, .. } => {
                Obstacle::new(Reason::ResizeFailed, compute_unknown(error))
            }
            unclear => compute_unknown(unclear).into(),
        })?;
        self.record(attempt, id, &stage).await?;
        Ok(stage)
    }

    /// Sends the attempt's own request and waits for its operation, up to the resize deadline.
    pub(crate) async fn complete(&self, attempt: &Attempt) -> Result<(), Obstacle> {
        let (id, began) = (&attempt.resize.id, Instant::now());
        let mut stage = self.send(attempt, id).await?;
        while let Stage::Running { operation } = &stage {
            if began.elapsed() >= self.deadline {
                return Err(Obstacle::new(Reason::ResizeRunning, format!("{operation} is still running")));
            }
            sleep(FIRST_POLL.max(began.elapsed() / POLLS_PER_WAIT)).await;
            stage = self.compute.operation(&attempt.binding.group.link, operation).await.map_err(compute_unknown)?;
        }
        if let Stage::Failed { operation, error } = &stage {
            self.record(attempt, id, &stage).await?;
            return Err(Obstacle::new(Reason::ResizeFailed, format!("{operation}: {error}")));
        }
        // Terraform need not wait for this. If it is lost, the next look finds the operation done and records that.
        let (resizer, attempt) = (self.clone(), attempt.clone());
        tokio::spawn(async move { resizer.record(&attempt, &attempt.resize.id, &stage).await });
        Ok(())
    }

    async fn record(&self, attempt: &Attempt, id: &RequestId, stage: &Stage) -> Result<Attempt, Obstacle> {
        let advance =
            Move::Advance { attempt: attempt.id.clone(), resize: Resize { id: id.clone(), stage: stage.clone() } };
        self.director.make_move(&attempt.binding.cell, &advance).await.map_err(director_obstacle)
    }
}
