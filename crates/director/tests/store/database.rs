//! A fresh database for each test.

use std::time::Duration;

use cellfence_core::ownership::failover::Failover;
use cellfence_director::store::{Store, Terms};
use sqlx::{AnyConnection, AssertSqlSafe, Connection};

const MINUTE: Duration = Duration::from_secs(60);
/// So long that nothing goes stale or expires unless a test moves it into the past.
pub const STALE_AFTER: Duration = MINUTE.saturating_mul(10);
pub const LIFETIME: Duration = MINUTE.saturating_mul(60);
pub const RETENTION: Duration = MINUTE.saturating_mul(600);

#[derive(Clone)]
pub struct Database {
    pub url: String,
}

impl Database {
    pub async fn open(&self) -> Store {
        self.open_with(STALE_AFTER, Failover::Manual).await
    }

    pub async fn open_with(&self, permit_term: Duration, failover: Failover) -> Store {
        let environment = "production".parse().unwrap();
        let terms = Terms {
            environment,
            stale_after: STALE_AFTER,
            permit_term,
            failover,
            attempt_lifetime: LIFETIME,
            retention: RETENTION,
        };
        Store::open(&self.url, terms).await.unwrap()
    }

    async fn connect(&self) -> AnyConnection {
        sqlx::any::install_default_drivers();
        AnyConnection::connect(&self.url).await.unwrap()
    }

    pub async fn execute(&self, sql: &str) {
        self.try_execute(sql).await.unwrap();
    }

    pub async fn try_execute(&self, sql: &str) -> Result<(), sqlx::Error> {
        sqlx::raw_sql(AssertSqlSafe(sql.to_owned())).execute(&mut self.connect().await).await.map(drop)
    }

    /// `rows` is what follows `FROM`.
    pub async fn count(&self, rows: &str) -> i64 {
        let select = sqlx::query_scalar(AssertSqlSafe(format!("SELECT COUNT(*) FROM {rows}")));
        select.fetch_one(&mut self.connect().await).await.unwrap()
    }

    pub fn is_sqlite(&self) -> bool {
        self.url.starts_with("sqlite:")
    }
}

pub async fn on_sqlite<F: Future<Output = ()>>(test: impl FnOnce(Database) -> F) {
    let dir = tempfile::tempdir().unwrap();
    test(Database { url: format!("sqlite://{}/director.db?mode=rwc", dir.path().display()) }).await;
}

pub async fn on_postgres<F: Future<Output = ()> + Send + 'static>(test: impl FnOnce(Database) -> F) {
    let url = std::env::var("CELLFENCE_TEST_POSTGRES_URL")
        .expect("set CELLFENCE_TEST_POSTGRES_URL to a server on which tests may create databases, or run scripts/test");
    let (server, name) = (Database { url }, format!("store_test_{}", uuid::Uuid::new_v4().simple()));
    server.execute(&format!("CREATE DATABASE {name}")).await;
    let joiner = if server.url.contains('?') { '&' } else { '?' };
    // A task of its own, so that the database is dropped after a failure too.
    let ended = tokio::spawn(test(Database { url: format!("{}{joiner}dbname={name}", server.url) })).await;
    server.execute(&format!("DROP DATABASE {name} WITH (FORCE)")).await;
    ended.unwrap();
}
