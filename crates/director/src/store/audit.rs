//! The audit trail. A change and its entry are written in one transaction.

use std::time::Duration;

use cellfence_core::{
    Attempt, CellId, Time,
    api::audit::{Action, Entry, Event},
};
use serde_json::json;
use sqlx::{AnyConnection, Row, any::AnyRow};

use super::{Locked, RECORD_FORMAT, Store, record};
use crate::Error;

const PAGE: i64 = 200;
/// Of one attempt's entries, this many of the first and of the last are its history.
const HISTORY_END: i64 = 50;
/// A run that waits for a deploy is refused every two seconds.
const REPEAT_AFTER: Duration = Duration::from_secs(60);
const MAX_DETAIL_CHARS: usize = 2000;

#[derive(Clone, Default)]
pub(super) struct Author {
    pub account: String,
    actor: Option<String>,
}

impl Store {
    /// `actor` is the GitHub login for which the account acts.
    pub fn acting_as(&self, account: &str, actor: Option<String>) -> Self {
        Self { author: Author { account: account.to_owned(), actor }, ..self.clone() }
    }

    /// For what changes nothing else, such as a refusal. A caller that repeats itself gets one entry.
    pub async fn audit(&self, event: Event) -> Result<Entry, Error> {
        let (now, event) = (self.now().await?, self.completed(event));
        let is_repeat = |last: &Entry| {
            (&last.account, &last.event) == (&self.author.account, &event) && now.since(last.at) < REPEAT_AFTER
        };
        match self.page(event.cell.as_ref(), None, 1).await?.pop().filter(is_repeat) {
            Some(last) => Ok(last),
            None => self.append(&mut *self.pool.acquire().await?, now, event).await,
        }
    }

    /// One page, newest first.
    pub async fn audit_trail(&self, cell: Option<&CellId>, before: Option<i64>) -> Result<Vec<Entry>, Error> {
        self.page(cell, before, PAGE).await
    }

    async fn page(&self, cell: Option<&CellId>, before: Option<i64>, size: i64) -> Result<Vec<Entry>, Error> {
        let select = sqlx::query(match cell {
            Some(_) => "SELECT * FROM audit WHERE number < $1 AND cell = $3 ORDER BY number DESC LIMIT $2",
            None => "SELECT * FROM audit WHERE number < $1 ORDER BY number DESC LIMIT $2",
        });
        let select = select.bind(before.unwrap_or(i64::MAX)).bind(size);
        let select = cell.into_iter().fold(select, |select, cell| select.bind(cell.as_str()));
        select.fetch_all(&self.pool).await?.iter().map(read).collect()
    }

    pub(super) async fn note(&self, locked: &mut Locked, action: Action, detail: &str) -> Result<(), Error> {
        self.append(&mut locked.db, locked.now, Event::new(action, Some(&locked.cell), detail)).await.map(drop)
    }

    /// The entries of an attempt, oldest first, after those of the drain that led up to it.
    pub(super) async fn entries_of(&self, attempt: &Attempt) -> Result<Vec<Entry>, Error> {
        let own = self.own_entries(attempt).await?;
        let select = sqlx::query("SELECT * FROM audit WHERE cell = $1 AND number < $2 ORDER BY number DESC LIMIT $3");
        let select = select.bind(attempt.binding.cell.as_str()).bind(own.first().map_or(0, |it| it.number as i64));
        let earlier = select.bind(HISTORY_END).fetch_all(&self.pool).await?;
        let earlier = earlier.iter().map(read).collect::<Result<Vec<_>, _>>()?.into_iter();
        let mut drain: Vec<Entry> = earlier
            .take_while(|entry| {
                !matches!(
                    entry.event.action,
                    Action::AdmissionOn | Action::Reopened | Action::Fenced | Action::Restored
                )
            })
            .filter(|entry| matches!(entry.event.action, Action::AdmissionOff | Action::Migration))
            .collect();
        drain.reverse();
        Ok([drain, own].concat())
    }

    /// A started attempt's go back to the attempt that did start.
    async fn own_entries(&self, attempt: &Attempt) -> Result<Vec<Entry>, Error> {
        let select = sqlx::query(
            "WITH last AS (SELECT MAX(number) AS number FROM audit WHERE attempt = $2),
             start AS (SELECT * FROM audit WHERE cell = $1 AND is_start = 1 AND $4 = 1
                 AND number <= (SELECT number FROM last) ORDER BY number DESC LIMIT 1),
             first AS (SELECT MIN(number) AS number FROM audit WHERE attempt IN ($3, (SELECT attempt FROM start))),
             span AS (SELECT * FROM audit WHERE cell = $1 AND attempt IS NOT NULL
                 AND number BETWEEN (SELECT number FROM first) AND (SELECT number FROM last))
             SELECT * FROM start
             UNION SELECT * FROM (SELECT * FROM span ORDER BY number LIMIT $5) AS oldest
             UNION SELECT * FROM (SELECT * FROM span ORDER BY number DESC LIMIT $5) AS newest
             ORDER BY number",
        );
        let prepared = attempt.continues.first().map_or(&attempt.id, |earlier| &earlier.id);
        let select = select.bind(attempt.binding.cell.as_str()).bind(attempt.id.as_str()).bind(prepared.as_str());
        let select = select.bind(i64::from(attempt.started_at.is_some())).bind(HISTORY_END);
        select.fetch_all(&self.pool).await?.iter().map(read).collect()
    }

    fn completed(&self, event: Event) -> Event {
        let actor = event.actor.or_else(|| self.author.actor.clone());
        Event { actor, detail: event.detail.chars().take(MAX_DETAIL_CHARS).collect(), ..event }
    }

    pub(super) async fn append(&self, db: &mut AnyConnection, at: Time, event: Event) -> Result<Entry, Error> {
        let event = self.completed(event);
        let number: i64 = sqlx::query_scalar(
            "INSERT INTO audit (at, account, cell, attempt, format, record, is_start)
             VALUES ($1, $2, $3, $4, $5, $6, $7) RETURNING number",
        )
        .bind(at.millis())
        .bind(&self.author.account)
        .bind(event.cell.as_ref().map(CellId::as_str))
        .bind(event.attempt.as_ref().map(|id| id.as_str()))
        .bind(RECORD_FORMAT)
        .bind(json!(event).to_string())
        .bind(i64::from(event.action == Action::Started))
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
