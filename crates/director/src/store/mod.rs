//! The database. One set of queries serves SQLite and Postgres; only [`Dialect`] differs.
//!
//! Every change takes the row of exactly one cell first. So changes to a cell happen one after another, on any
//! number of directors, and no two transactions can wait for each other. Only a recovery and a batch of heartbeats take
//! many rows, and the batch waits for none. The rules are in `cellfence_core`: SQL stores and does not decide.

mod alarms;
mod attempts;
mod audit;
mod batches;
mod cell;
mod closing;
mod evidence;
mod failover;
mod heartbeats;
mod listening;
mod overview;
mod placing;
mod recovery;
mod releases;
mod runs;
mod work;

use std::{sync::Arc, time::Duration};

use cellfence_core::{
    Attempt, CellId, Environment, Time, millis,
    ownership::{failover::Failover, restore::Generation},
};
pub use heartbeats::Call;
pub use overview::Overview;
use serde::de::DeserializeOwned;
use sqlx::{
    Any, AnyPool, Connection, Executor, Row, SqlSafeStr, Transaction,
    any::{AnyArguments, AnyPoolOptions, AnyRow},
    migrate::{Migration, MigrationType, Migrator},
    query::Query,
};
use tokio::sync::Semaphore;

use self::{audit::Author, batches::Batches, cell::CellRow, listening::Listening};
use crate::Error;

/// The version of the JSON of audit entries, evidence and runs.
const RECORD_FORMAT: i64 = 1;
/// That of attempts and fences.
const ATTEMPT_FORMAT: i64 = Attempt::VERSION as i64;
const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
/// A connection that has rested this long is tried before it is used.
const TRUSTED_IDLE: Duration = Duration::from_secs(1);
const LONE_HEARTBEATS_AT_ONCE: usize = 3;

#[derive(Clone, Debug)]
pub struct Terms {
    pub environment: Environment,
    pub stale_after: Duration,
    pub permit_term: Duration,
    pub failover: Failover,
    pub attempt_lifetime: Duration,
    /// How long an ended attempt is kept.
    pub retention: Duration,
}

struct Dialect {
    connections: u32,
    set_up: &'static str,
    begin: &'static str,
    generation: &'static str,
    heard: &'static str,
    lock_cell: &'static str,
    /// Taken before room is counted. Assignments share it, and a migration takes it alone.
    lock_room_to_assign: &'static str,
    lock_room_to_migrate: &'static str,
    heartbeats: heartbeats::Statements,
    releases: releases::Statements,
    audit_table: &'static str,
    loads_table: &'static str,
    epochs_table: &'static str,
    next_epoch: &'static str,
    /// Raises the epochs to at least `$1`.
    raise_epochs: &'static str,
}

impl Dialect {
    /// Append only: a released migration never changes.
    fn migrations(&self) -> Vec<Migration> {
        let all = [
            ("ledger", include_str!("../../migrations/0001_ledger.sql")),
            ("evidence", include_str!("../../migrations/0002_evidence.sql")),
            ("audit", self.audit_table),
            ("ownership", include_str!("../../migrations/0004_ownership.sql")),
            ("loads", self.loads_table),
            ("life", include_str!("../../migrations/0006_life.sql")),
            ("failover", include_str!("../../migrations/0007_failover.sql")),
            ("epochs", self.epochs_table),
            ("retired", include_str!("../../migrations/0009_retired.sql")),
        ];
        let migration = |(version, (name, sql)): (i64, (&'static str, &'static str))| {
            Migration::new(version, name.into(), MigrationType::Simple, sql.into_sql_str(), false)
        };
        (1..).zip(all).map(migration).collect()
    }
}

/// Whether the cell `t` may be given keys, where `$stale` is the time by which a heartbeat is stale. Admission is on
/// only while a cell is open.
macro_rules! takes_work {
    ($stale:literal) => {
        concat!("t.admitting = 1 AND t.ownerless = 0 AND t.heartbeat_at > ", $stale)
    };
}
use takes_work;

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
    generation: concat!("SELECT *, (", sqlite_now!(), ") AS now FROM generation"),
    heard: concat!("SELECT heard_at, (", sqlite_now!(), ") FROM listening"),
    lock_cell: "SELECT * FROM cells WHERE id = $1",
    lock_room_to_assign: "",
    lock_room_to_migrate: "",
    heartbeats: heartbeats::statements!(beats: "json_each($1)", lock: "", now: sqlite_now!()),
    releases: releases::statements!(keys: "json_each($2)"),
    audit_table: include_str!("../../migrations/0003_audit.sqlite.sql"),
    loads_table: include_str!("../../migrations/0005_loads.sqlite.sql"),
    epochs_table: include_str!("../../migrations/0008_epochs.sqlite.sql"),
    next_epoch: "UPDATE epochs SET last_value = last_value + 1 RETURNING last_value",
    raise_epochs: "UPDATE epochs SET last_value = MAX(last_value, $1)",
};

const POSTGRES: Dialect = Dialect {
    // Enough for all bulkheads of the routes at once, a batch, the lone heartbeats, the note of listening and a probe.
    // The sweep takes whichever is free. One more would not fit the smallest database.
    connections: 21,
    // A director that freezes inside a transaction must not keep a cell locked. Compiling a query
    // takes longer than running any of ours.
    set_up: "SET statement_timeout = '15s'; SET idle_in_transaction_session_timeout = '10s'; SET jit = off;",
    begin: "BEGIN ISOLATION LEVEL READ COMMITTED",
    generation: concat!("SELECT *, (", postgres_now!(), ") AS now FROM generation"),
    heard: concat!("SELECT heard_at, (", postgres_now!(), ") FROM listening"),
    lock_cell: "SELECT * FROM cells WHERE id = $1 FOR UPDATE",
    lock_room_to_assign: "SELECT pg_advisory_xact_lock_shared(hashtext('cellfence room'))",
    lock_room_to_migrate: "SELECT pg_advisory_xact_lock(hashtext('cellfence room'))",
    heartbeats: heartbeats::statements!(
        beats: "jsonb_array_elements(CAST($1 AS jsonb))",
        lock: "FOR UPDATE SKIP LOCKED",
        now: postgres_now!()
    ),
    releases: releases::statements!(keys: "jsonb_array_elements_text(CAST($2 AS jsonb))"),
    audit_table: include_str!("../../migrations/0003_audit.postgres.sql"),
    loads_table: include_str!("../../migrations/0005_loads.postgres.sql"),
    epochs_table: include_str!("../../migrations/0008_epochs.postgres.sql"),
    next_epoch: "SELECT nextval('epochs')",
    raise_epochs: "SELECT setval('epochs', GREATEST(nextval('epochs'), $1))",
};

#[derive(Clone)]
pub struct Store {
    pool: AnyPool,
    dialect: &'static Dialect,
    terms: Terms,
    listening: Listening,
    /// Whom the audit trail names for what is done through this handle.
    author: Author,
    batches: Batches,
    lone_heartbeats: Arc<Semaphore>,
    probes: Arc<Semaphore>,
}

/// A transaction that holds one cell's row, with the time at which it got it.
struct Locked {
    db: Transaction<'static, Any>,
    cell: CellId,
    now: Time,
    generation: Generation,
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
        let make_key = sqlx::query("UPDATE generation SET position_key = $1 WHERE position_key IS NULL");
        make_key.bind(format!("{:032x}", rand::random::<u128>())).execute(&pool).await?;
        Ok(Self {
            batches: Batches::start(pool.clone(), dialect),
            lone_heartbeats: Arc::new(Semaphore::new(LONE_HEARTBEATS_AT_ONCE)),
            probes: Arc::new(Semaphore::new(1)),
            pool,
            dialect,
            listening: Listening::default(),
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
        Ok(self.generation().await?.0)
    }

    async fn lock(&self, cell: &CellId) -> Result<Locked, Error> {
        let mut db = self.pool.begin_with(self.dialect.begin).await?;
        let row = sqlx::query(self.dialect.lock_cell).bind(cell.as_str()).fetch_optional(&mut *db).await?;
        let (now, generation) = read_generation(&sqlx::query(self.dialect.generation).fetch_one(&mut *db).await?)?;
        let row = row.map(|row| CellRow::read(&row, self.terms.stale_after)).transpose()?;
        Ok(Locked { db, cell: cell.clone(), now, generation, row })
    }

    async fn generation(&self) -> Result<(Time, Generation), Error> {
        read_generation(&sqlx::query(self.dialect.generation).fetch_one(&self.pool).await?)
    }

    /// Greater than every epoch before it.
    async fn new_epoch(&self, locked: &mut Locked) -> Result<i64, Error> {
        Ok(sqlx::query_scalar(self.dialect.next_epoch).fetch_one(&mut *locked.db).await?)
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

    /// A statement whose `$1` is this cell.
    fn query(&self, sql: &'static str) -> Query<'static, Any, AnyArguments> {
        sqlx::query(sql).bind(self.cell.as_str())
    }

    async fn commit(self) -> Result<(), Error> {
        Ok(self.db.commit().await?)
    }
}

/// The columns of `generation`, and the time.
fn read_generation(row: &AnyRow) -> Result<(Time, Generation), Error> {
    let generation = Generation {
        number: row.try_get::<i64, _>("generation")?.unsigned_abs(),
        restored_at: row.try_get::<Option<i64>, _>("restored_at")?.map(Time::from_millis),
        work_resumes_at: Time::from_millis(row.try_get("work_resumes_at")?),
    };
    Ok((Time::from_millis(row.try_get("now")?), generation))
}

/// The JSON in a row's `record` column.
fn record<T: DeserializeOwned>(row: &AnyRow) -> Result<T, Error> {
    let format: i64 = row.try_get("format")?;
    if !(RECORD_FORMAT..=ATTEMPT_FORMAT).contains(&format) {
        return Err(Error::Unavailable(format!("a record has format {format}; upgrade this director")));
    }
    serde_json::from_str(&row.try_get::<String, _>("record")?)
        .map_err(|error| Error::Unavailable(format!("a stored record is damaged: {error}")))
}
