//! The database. One set of queries serves SQLite and Postgres; only [`Dialect`] differs.
//!
//! Every change takes the row of exactly one cell first. So changes to a cell happen one after another, on any
//! number of directors, and no two transactions can wait for each other.

mod attempts;
mod audit;
mod cell;
mod closing;
mod evidence;
mod heartbeats;
mod overview;
mod work;

use std::time::Duration;

use cellfence_core::{CellId, Environment, Time};
pub use overview::Overview;
use serde::de::DeserializeOwned;
use sqlx::{
    Any, AnyPool, Executor, Row, SqlSafeStr, Transaction,
    any::{AnyPoolOptions, AnyRow},
    migrate::{Migration, MigrationType, Migrator},
};

use self::{audit::Author, cell::CellRow};
use crate::Error;

/// The version of the JSON in every `record` column.
const RECORD_FORMAT: i64 = 1;
const CONNECT_DEADLINE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub struct Terms {
    pub environment: Environment,
    pub stale_after: Duration,
    pub attempt_lifetime: Duration,
    /// How long an ended attempt is kept.
    pub retention: Duration,
}

struct Dialect {
    connections: u32,
    set_up: &'static str,
    begin: &'static str,
    now: &'static str,
    lock_cell: &'static str,
    audit_table: &'static str,
}

impl Dialect {
    /// Append only: a released migration never changes.
    fn migrations(&self) -> Vec<Migration> {
        let all = [
            ("ledger", include_str!("../../migrations/0001_ledger.sql")),
            ("evidence", include_str!("../../migrations/0002_evidence.sql")),
            ("audit", self.audit_table),
        ];
        let migration = |(version, (name, sql)): (i64, (&'static str, &'static str))| {
            Migration::new(version, name.into(), MigrationType::Simple, sql.into_sql_str(), false)
        };
        (1..).zip(all).map(migration).collect()
    }
}

const SQLITE: Dialect = Dialect {
    connections: 1,
    set_up: "PRAGMA busy_timeout = 10000; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;",
    begin: "BEGIN IMMEDIATE",
    now: "SELECT CAST(unixepoch('subsec') * 1000 AS INTEGER)",
    lock_cell: "SELECT * FROM cells WHERE id = $1",
    audit_table: include_str!("../../migrations/0003_audit.sqlite.sql"),
};

const POSTGRES: Dialect = Dialect {
    connections: 10,
    // A director that freezes inside a transaction must not keep a cell locked.
    set_up: "SET statement_timeout = '15s'; SET idle_in_transaction_session_timeout = '10s';",
    begin: "BEGIN ISOLATION LEVEL READ COMMITTED",
    now: "SELECT CAST(EXTRACT(EPOCH FROM clock_timestamp()) * 1000 AS BIGINT)",
    lock_cell: "SELECT * FROM cells WHERE id = $1 FOR UPDATE",
    audit_table: include_str!("../../migrations/0003_audit.postgres.sql"),
};

#[derive(Clone)]
pub struct Store {
    pool: AnyPool,
    dialect: &'static Dialect,
    terms: Terms,
    /// Whom the audit trail names for what is done through this handle.
    author: Author,
}

/// A transaction that holds one cell's row, with the time at which it got it.
struct Locked {
    db: Transaction<'static, Any>,
    now: Time,
    row: Option<CellRow>,
}

impl Store {
    /// Connects, and brings the schema up to date.
    pub async fn open(url: &str, terms: Terms) -> Result<Self, sqlx::Error> {
        sqlx::any::install_default_drivers();
        let (dialect, url) = match url.starts_with("sqlite:") {
            true if !url.contains('?') => (&SQLITE, format!("{url}?mode=rwc")),
            true => (&SQLITE, url.to_owned()),
            false => (&POSTGRES, url.to_owned()),
        };
        let pool = AnyPoolOptions::new()
            .max_connections(dialect.connections)
            .acquire_timeout(CONNECT_DEADLINE)
            .after_connect(|db, _| Box::pin(async { db.execute(dialect.set_up).await.map(drop) }))
            .connect(&url)
            .await?;
        // During an upgrade the older director restarts on the newer schema.
        Migrator::with_migrations(dialect.migrations()).set_ignore_missing(true).run(&pool).await?;
        Ok(Self { pool, dialect, terms, author: Author::default() })
    }

    pub async fn ping(&self) -> Result<(), Error> {
        self.now().await.map(drop)
    }

    async fn now(&self) -> Result<Time, Error> {
        Ok(Time::from_millis(sqlx::query_scalar(self.dialect.now).fetch_one(&self.pool).await?))
    }

    async fn lock(&self, cell: &CellId) -> Result<Locked, Error> {
        let mut db = self.pool.begin_with(self.dialect.begin).await?;
        let row = sqlx::query(self.dialect.lock_cell).bind(cell.as_str()).fetch_optional(&mut *db).await?;
        let now = Time::from_millis(sqlx::query_scalar(self.dialect.now).fetch_one(&mut *db).await?);
        Ok(Locked { db, now, row: row.as_ref().map(CellRow::read).transpose()? })
    }

    /// A heartbeat must be later than this to be fresh.
    fn stale_at(&self, now: Time) -> Time {
        now.minus(self.terms.stale_after)
    }
}

impl Locked {
    fn known(&self) -> Result<CellRow, Error> {
        self.row.clone().ok_or_else(cell::unknown)
    }

    async fn commit(self) -> Result<(), Error> {
        Ok(self.db.commit().await?)
    }
}

/// The JSON in a row's `record` column.
fn record<T: DeserializeOwned>(row: &AnyRow) -> Result<T, Error> {
    let format: i64 = row.try_get("format")?;
    if format != RECORD_FORMAT {
        return Err(Error::Unavailable(format!("a record has format {format}; upgrade this director")));
    }
    serde_json::from_str(&row.try_get::<String, _>("record")?)
        .map_err(|error| Error::Unavailable(format!("a stored record is damaged: {error}")))
}

fn millis(span: Duration) -> u64 {
    u64::try_from(span.as_millis()).unwrap_or(u64::MAX)
}
