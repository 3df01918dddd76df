//! A Postgres database of the test's own, behind a relay that can fail as Cloud SQL does in a failover.

use reqwest::Url;
use sqlx::{AssertSqlSafe, Connection, PgConnection};
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    sync::watch,
};

pub struct Database {
    /// Through the relay.
    pub url: String,
    server: Url,
    name: String,
    is_up: watch::Sender<bool>,
}

impl Database {
    pub async fn create() -> Self {
        let server: Url = std::env::var("CELLFENCE_TEST_POSTGRES_URL")
            .expect(
                "set CELLFENCE_TEST_POSTGRES_URL to a server on which tests may create databases, or run scripts/test",
            )
            .parse()
            .unwrap();
        let (listener, is_up) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), watch::Sender::new(true));
        let (mut url, name) = (server.clone(), format!("ownership_test_{}", uuid::Uuid::new_v4().simple()));
        url.set_host(Some("127.0.0.1")).unwrap();
        url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
        url.set_path(&name);
        let address = format!("{}:{}", server.host_str().unwrap(), server.port().unwrap_or(5432));
        tokio::spawn(relay(listener, address, is_up.subscribe()));
        let database = Self { url: url.into(), server, name, is_up };
        database.execute("CREATE DATABASE $db").await;
        database
    }

    /// Going down breaks every connection.
    pub fn set_up(&self, is_up: bool) {
        self.is_up.send_replace(is_up);
    }

    pub async fn back_up(&self) {
        self.set_up(false);
        self.execute("CREATE DATABASE $db_backup TEMPLATE $db").await;
        self.set_up(true);
    }

    pub async fn restore(&self) {
        self.set_up(false);
        self.execute("DROP DATABASE $db WITH (FORCE)").await;
        self.execute("ALTER DATABASE $db_backup RENAME TO $db").await;
        self.set_up(true);
    }

    pub async fn remove(&self) {
        self.execute("DROP DATABASE $db WITH (FORCE)").await;
    }

    async fn execute(&self, sql: &str) {
        let mut connection = PgConnection::connect(self.server.as_str()).await.unwrap();
        sqlx::raw_sql(AssertSqlSafe(sql.replace("$db", &self.name))).execute(&mut connection).await.unwrap();
    }
}

async fn relay(listener: TcpListener, address: String, is_up: watch::Receiver<bool>) {
    while let Ok((mut client, _)) = listener.accept().await {
        let (mut is_up, address) = (is_up.clone(), address.clone());
        let pass = async move {
            let mut server = TcpStream::connect(address).await?;
            client.set_nodelay(true).and(server.set_nodelay(true))?;
            copy_bidirectional(&mut client, &mut server).await
        };
        tokio::spawn(async move {
            tokio::select! {
                biased;
                _ = is_up.wait_for(|is_up| !is_up) => {}
                _ = pass => {}
            }
        });
    }
}
