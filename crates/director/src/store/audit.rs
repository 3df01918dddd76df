//! The audit trail. A change and its entry are written in one transaction.

use cellfence_core::{
    Attempt, CellId, Time,
    api::audit::{Entry, Event},
};
use serde_json::json;
use sqlx::{AnyConnection, Row, any::AnyRow};

use super::{Locked, RECORD_FORMAT, Store, record};
use crate::Error;

const PAGE: i64 = 200;
/// Of one attempt's entries, this many of the first and of the last are its history.
const HISTORY_END: i64 = 50;
const MAX_DETAIL_CHARS: usize = 2000;

#[derive(Clone, Default)]
pub(super) struct Author {
    account: String,
    actor: Option<String>,
}

impl Store {
    /// `actor` is the GitHub login for which the account acts.
    pub fn acting_as(&self, account: &str, actor: Option<String>) -> Self {
        Self { author: Author { account: account.to_owned(), actor }, ..self.clone() }
    }

    /// For what changes nothing else, such as a refusal.
    pub async fn audit(&self, event: Event) -> Result<Entry, Error> {
        let now = self.now().await?;
        self.append(&mut *self.pool.acquire().await?, now, event).await
    }

    /// One page, newest first.
    pub async fn audit_trail(&self, cell: Option<&CellId>, before: Option<i64>) -> Result<Vec<Entry>, Error> {
        let select = sqlx::query(match cell {
            Some(_) => "SELECT * FROM audit WHERE number < $1 AND cell = $3 ORDER BY number DESC LIMIT $2",
            None => "SELECT * FROM audit WHERE number < $1 ORDER BY number DESC LIMIT $2",
        });
        let select = select.bind(before.unwrap_or(i64::MAX)).bind(PAGE);
        let select = cell.into_iter().fold(select, |select, cell| select.bind(cell.as_str()));
        select.fetch_all(&self.pool).await?.iter().map(read).collect()
    }

    pub(super) async fn note(&self, locked: &mut Locked, event: Event) -> Result<(), Error> {
        self.append(&mut locked.db, locked.now, event).await.map(drop)
    }

    /// The entries of an attempt and of those that it continues, oldest first.
    pub(super) async fn entries_of(&self, attempt: &Attempt) -> Result<Vec<Entry>, Error> {
        let mut entries = Vec::new();
        for id in attempt.continues.iter().map(|earlier| &earlier.id).chain([&attempt.id]) {
            let select = sqlx::query(
                "SELECT * FROM (SELECT * FROM audit WHERE attempt = $1 ORDER BY number LIMIT $2) AS oldest UNION
                 SELECT * FROM (SELECT * FROM audit WHERE attempt = $1 ORDER BY number DESC LIMIT $2) AS newest",
            );
            for row in select.bind(id.as_str()).bind(HISTORY_END).fetch_all(&self.pool).await? {
                entries.push(read(&row)?);
            }
        }
        entries.sort_by_key(|entry| entry.number);
        Ok(entries)
    }

    async fn append(&self, db: &mut AnyConnection, at: Time, mut event: Event) -> Result<Entry, Error> {
        event.actor = event.actor.or_else(|| self.author.actor.clone());
        event.detail = event.detail.chars().take(MAX_DETAIL_CHARS).collect();
        let number: i64 = sqlx::query_scalar(
            "INSERT INTO audit (at, account, cell, attempt, format, record) VALUES ($1, $2, $3, $4, $5, $6)
             RETURNING number",
        )
        .bind(at.millis())
        .bind(&self.author.account)
        .bind(event.cell.as_ref().map(CellId::as_str))
        .bind(event.attempt.as_ref().map(|id| id.as_str()))
        .bind(RECORD_FORMAT)
        .bind(json!(event).to_string())
        .fetch_one(db)
        .await?;
        Ok(Entry { number: number.unsigned_abs(), at, account: self.author.account.clone(), event })
    }
}

fn read(row: &AnyRow) -> Result<Entry, Error> {
    Ok(Entry {
        number: row.try_get::<i64, _>("number")?.unsigned_abs(),
        at: Time::from_millis(row.try_get("at")?),
        account: row.try_get("account")?,
        event: record(row)?,
    })
}
