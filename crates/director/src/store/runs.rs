//! Admission, and the runs that it races with. What may happen to a run is decided by [`cellfence_core::fences::stops`].

use cellfence_core::{
    CellId,
    api::{
        audit::Action,
        director::{Admission, AdmissionSet},
    },
    fences::{
        stops::{self, RunEvent, RunNote, Runs},
        target::Proof,
        way_back::{self, WayBack},
    },
};
use serde_json::json;

use super::{Locked, RECORD_FORMAT, Store, record};
use crate::Error;

impl Store {
    pub async fn note_run(&self, cell: &CellId, note: &RunNote) -> Result<(), Error> {
        let mut locked = self.lock(cell).await?;
        let ledger = self.read_ledger(&mut locked, &[]).await?;
        let runs = stops::apply(&ledger, note)?;
        save(&mut locked, &runs).await?;
        let stopped = match note.event {
            RunEvent::Cancelled => Some(format!("run {} was cancelled", note.run.id())),
            RunEvent::Aborts => Some(format!("run {} aborts every earlier one", note.run.id())),
            RunEvent::Began | RunEvent::Ended => None,
        };
        if let Some(detail) = stopped.filter(|_| runs != ledger.runs) {
            self.note(&mut locked, Action::Stopped, &detail).await?;
        }
        locked.commit().await
    }

    /// An operator who switches it on stops the runs that would switch it off again.
    pub async fn set_admission(
        &self,
        cell: &CellId,
        Admission { admitting, run, restore }: &Admission,
    ) -> Result<AdmissionSet, Error> {
        let mut locked = self.lock(cell).await?;
        let row = locked.known()?;
        let mut ledger = self.read_ledger(&mut locked, &[]).await?;
        stops::require_unstopped(&ledger, run.as_ref())?;
        restore.iter().try_for_each(|attempt| way_back::require_last_step(&ledger, attempt))?;
        if *admitting {
            row.require_open()?;
        }
        // After an operator's word, no restore may overrule it.
        if let Some(way_back) = ledger.way_back().filter(|_| run.is_none() && row.require_open().is_ok()) {
            ledger.runs.way_back = Some(way_back.used(*admitting));
            save(&mut locked, &ledger.runs).await?;
        }
        let has_no_agent = ledger.attempt.as_ref().is_some_and(|it| it.binding.target.proof != Proof::Heartbeat);
        let admitting = *admitting && !(restore.is_some() && has_no_agent);
        let update = locked.query("UPDATE cells SET admitting = $2 WHERE id = $1");
        update.bind(i64::from(admitting)).execute(&mut *locked.db).await?;
        if row.record.admitting != admitting {
            let action = if admitting { Action::AdmissionOn } else { Action::AdmissionOff };
            self.note(&mut locked, action, "").await?;
        }
        let stopped = if admitting && restore.is_none() { ledger.runs.under_way.clone() } else { Vec::new() };
        if !stopped.is_empty() {
            save(&mut locked, &ledger.runs.overruled(&self.author.account, ledger.now)).await?;
            let detail = Vec::from_iter(stopped.iter().map(ToString::to_string)).join(", ");
            self.note(&mut locked, Action::Stopped, &detail).await?;
        }
        locked.commit().await?;
        Ok(AdmissionSet { admitting, stopped })
    }
}

pub(super) async fn load(locked: &mut Locked) -> Result<Runs, Error> {
    let select = locked.query("SELECT * FROM runs WHERE cell = $1");
    select.fetch_optional(&mut *locked.db).await?.as_ref().map_or_else(|| Ok(Runs::default()), record)
}

pub(super) async fn set_way_back(locked: &mut Locked, way_back: Option<WayBack>) -> Result<(), Error> {
    let known = load(locked).await?;
    save(locked, &Runs { way_back, ..known }).await
}

pub(super) async fn save(locked: &mut Locked, runs: &Runs) -> Result<(), Error> {
    let upsert = locked.query(
        "INSERT INTO runs (cell, format, record) VALUES ($1, $2, $3) ON CONFLICT (cell) DO UPDATE SET record = $3",
    );
    upsert.bind(RECORD_FORMAT).bind(json!(runs).to_string()).execute(&mut *locked.db).await?;
    Ok(())
}
