//! What the broker needs to sign an attempt's evidence, and the evidence once it is signed.

use cellfence_core::{
    AttemptId, CellId, Reason, Status,
    api::audit::{Action, Event, History},
};
use serde_json::Value;

use super::{RECORD_FORMAT, Store, attempts, record};
use crate::Error;

/// What one run signs besides its own attempt. The next run takes the rest.
const MAX_UNSIGNED: i64 = 8;

impl Store {
    /// That of `wanted`, and those of the cell's ended attempts whose evidence is not signed yet.
    pub async fn histories(&self, cell: &CellId, wanted: Option<&AttemptId>) -> Result<Vec<History>, Error> {
        let select = sqlx::query(
            "SELECT * FROM attempts a WHERE cell = $1 AND (id = $2 OR (status IN ('completed', 'aborted')
                 AND NOT EXISTS (SELECT 1 FROM evidence e WHERE e.attempt = a.id)))
             ORDER BY id = $2 DESC, ended_at DESC LIMIT $3",
        );
        let select = select.bind(cell.as_str()).bind(wanted.map_or("", AttemptId::as_str)).bind(MAX_UNSIGNED + 1);
        let mut histories = Vec::new();
        for row in select.fetch_all(&self.pool).await? {
            let attempt = attempts::read(&row)?;
            let (entries, evidence) = (self.entries_of(&attempt).await?, self.kept(&attempt.id).await?);
            histories.push(History { attempt, entries, evidence });
        }
        Ok(histories)
    }

    /// The first to be stored stays, and is returned.
    pub async fn keep_evidence(&self, id: &AttemptId, evidence: &Value) -> Result<Value, Error> {
        let attempt = self.attempt(id).await?;
        if !matches!(attempt.status, Status::Completed | Status::Aborted) {
            return Err(Error::refused(Reason::Conflict, format!("a {} attempt has no evidence", attempt.status)));
        }
        let cell = &attempt.binding.cell;
        let mut locked = self.lock(cell).await?;
        let insert = sqlx::query(
            "INSERT INTO evidence (attempt, cell, signed_at, format, record) VALUES ($1, $2, $3, $4, $5)
             ON CONFLICT DO NOTHING",
        );
        let insert = insert.bind(id.as_str()).bind(cell.as_str()).bind(locked.now.millis()).bind(RECORD_FORMAT);
        if insert.bind(evidence.to_string()).execute(&mut *locked.db).await?.rows_affected() > 0 {
            let event = Event { attempt: Some(id.clone()), ..Event::new(Action::Signed, Some(cell), "") };
            self.append(&mut locked.db, locked.now, event).await?;
        }
        locked.commit().await?;
        self.evidence(id).await
    }

    pub async fn evidence(&self, id: &AttemptId) -> Result<Value, Error> {
        let missing = format!("attempt {id} has no signed evidence; if it has ended, `resume` for its cell signs it");
        self.kept(id).await?.ok_or_else(|| Error::refused(Reason::NotFound, missing))
    }

    /// Evidence outlives its attempt, so the fence's own record says which attempt it was.
    pub(crate) async fn latest_evidence(&self, cell: &CellId) -> Result<Value, Error> {
        let select =
            sqlx::query("SELECT * FROM fences WHERE cell = $1 AND kind = 'fenced' ORDER BY created_at DESC LIMIT 1");
        let row = select.bind(cell.as_str()).fetch_optional(&self.pool).await?;
        let fence: Value =
            record(&row.ok_or_else(|| Error::refused(Reason::NotFound, format!("{cell} has never been fenced")))?)?;
        let id = fence["attempt"]["id"].as_str().and_then(|id| id.parse().ok());
        self.evidence(&id.ok_or_else(|| Error::Unavailable(format!("the fence of {cell} names no attempt")))?).await
    }

    async fn kept(&self, id: &AttemptId) -> Result<Option<Value>, Error> {
        let select = sqlx::query("SELECT * FROM evidence WHERE attempt = $1").bind(id.as_str());
        select.fetch_optional(&self.pool).await?.as_ref().map(record).transpose()
    }
}
