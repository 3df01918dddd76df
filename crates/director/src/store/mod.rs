//! The database. One set of queries serves SQLite and Postgres; only [`Dialect`] differs.
//!
//! Every change takes the row of exactly one cell first. So changes to a cell happen one after another, on any
//! number of directors, and no two transactions can wait for each other. Only a batch of heartbeats takes many rows,
//! and it waits for none.

mod attempts;
mod audit;
mod batches;
mod cell;
mod closing;
mod evidence;
mod heartbeats;
mod overview;
mod work;

use std::{sync::Arc, time::Duration};

use cellfence_core::{CellId, Environment, Time};
pub use overview::{Census, Overview};
use serde::de::DeserializeOwned;
use sqlx::{
    Any, AnyPool, Connection, Executor, Row, SqlSafeStr, Transaction,
    any::{AnyPoolOptions, AnyRow},
    migrate::{Migration, MigrationType, Migrator},
};
use tokio::sync::Semaphore;

use self::{audit::Author, batches::Batches, cell::CellRow};
use crate::Error;

/// The version of the JSON in every `record` column.
const RECORD_FORMAT: i64 = 1;
const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
/// A connection that has rested this long is tried before it is used.
const TRUSTED_IDLE: Duration = Duration::from_secs(1);
const LONE_HEARTBEATS_AT_ONCE: usize = 3;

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
    batches: batches::Statements,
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

macro_rules! sqlite_now {
    () => {
        "SELECT CAST(unixepoch('subsec') * 1000 AS INTEGER)"
    };
}

macro_rules! postgres_now {
    () => {
        "SELECT CAST(EXTRACT(EPOCH FROM clock_timestamp()) * 1000 AS BIGINT)"
    };
}

const SQLITE: Dialect = Dialect {
    connections: 1,
    set_up: "PRAGMA busy_timeout = 10000; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;",
    begin: "BEGIN IMMEDIATE",
    now: sqlite_now!(),
    lock_cell: "SELECT * FROM cells WHERE id = $1",
    batches: batches::statements!(beats: "json_each($1)", lock: "", now: sqlite_now!()),
    audit_table: include_str!("../../migrations/0003_audit.sqlite.sql"),
};

const POSTGRES: Dialect = Dialect {
    // Enough for all bulkheads of the routes at once, a batch, the lone heartbeats and a probe.
    connections: 20,
    // A director that freezes inside a transaction must not keep a cell locked. Compiling a query
    // takes longer than running any of ours.
    set_up: "SET statement_timeout = '15s'; SET idle_in_transaction_session_timeout = '10s'; SET jit = off;",
    begin: "BEGIN ISOLATION LEVEL READ COMMITTED",
    now: postgres_now!(),
    lock_cell: "SELECT * FROM cells WHERE id = $1 FOR UPDATE",
    batches: batches::statements!(
        beats: "jsonb_array_elements(CAST($1 AS jsonb))",
        lock: "FOR UPDATE SKIP LOCKED",
        now: postgres_now!()
    ),
    audit_table: include_str!("../../migrations/0003_audit.postgres.sql"),
};

#[derive(Clone)]
pub struct Store {
    pool: AnyPool,
    dialect: &'static Dialect,
    terms: Terms,
    /// Whom the audit trail names for what is done through this handle.
    author: Author,
    batches: Batches,
    lone_heartbeats: Arc<Semaphore>,
    probes: Arc<Semaphore>,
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
            .test_before_acquire(false)
            .before_acquire(|db, it| {
                Box::pin(
                    async move { if it.idle_for < TRUSTED_IDLE { Ok(true) } else { db.ping().await.map(|()| true) } },
                )
            })
            .after_connect(|db, _| Box::pin(async { db.execute(dialect.set_up).await.map(drop) }))
            .connect(&url)
            .await?;
        // During an upgrade the older director restarts on the newer schema.
        Migrator::with_migrations(dialect.migrations()).set_ignore_missing(true).run(&pool).await?;
        Ok(Self {
            batches: Batches::start(pool.clone(), dialect),
            lone_heartbeats: Arc::new(Semaphore::new(LONE_HEARTBEATS_AT_ONCE)),
            probes: Arc::new(Semaphore::new(1)),
            pool,
            dialect,
            terms,
            author: Author::default(),
        })
    }

    pub async fn ping(&self) -> Result<(), Error> {
        self.probe(async |store| store.now().await.map(drop)).await
    }

    /// What needs no token gets one connection in all, however many ask or hang up.
    async fn probe<T: Send + 'static, F>(&self, read: impl FnOnce(Self) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        let (slot, reading) = (self.probes.clone().acquire_owned().await, read(self.clone()));
        tokio::spawn(async move {
            let _slot = slot;
            tokio::time::timeout(CONNECT_DEADLINE, reading).await.map_err(|_| sqlx::Error::PoolTimedOut)?
        })
        .await?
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
