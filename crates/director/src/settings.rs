//! The director's settings.

use std::time::Duration;

use cellfence_client::endpoint::Endpoint;
use cellfence_core::ownership::{failover::Failover, permit::LONGEST_TERM};
use cellfence_google::token::GOOGLE_KEYS_URL;
use cellfence_process::settings::{Settings, list, variable};

use crate::{auth::Roles, store::Terms};

pub struct DirectorSettings {
    pub database_url: String,
    pub terms: Terms,
    pub(crate) audiences: Vec<String>,
    pub(crate) keys_url: Endpoint,
    pub(crate) roles: Roles,
}

impl DirectorSettings {
    pub fn from_environment() -> anyhow::Result<Self> {
        Settings::read(|read| {
            let database_url = database_url(read);
            let audience = read.required::<String>("CELLFENCE_AUDIENCE", "https://director-123.us-east1.run.app");
            let stale_after = read.duration("CELLFENCE_STALE_AFTER", "45s");
            let permit_term = permit_term(read, stale_after);
            let failover = failover(read);
            let roles = Roles::from_environment(read);
            Some(Self {
                keys_url: read.or("CELLFENCE_GOOGLE_JWKS_URL", GOOGLE_KEYS_URL)?,
                terms: Terms {
                    environment: read.required("CELLFENCE_ENVIRONMENT", "production")?,
                    stale_after: stale_after?,
                    attempt_lifetime: read.duration("CELLFENCE_ATTEMPT_LIFETIME", "60m")?,
                    retention: read.duration("CELLFENCE_RETENTION", "2160h")?,
                    // From here on each can fail with no example to go on with, so they come last.
                    permit_term: permit_term?,
                    failover: failover?,
                },
                database_url: database_url?,
                audiences: audience.map(|_| list("CELLFENCE_AUDIENCE"))?,
                roles: roles?,
            })
        })
    }
}

fn permit_term(read: &mut Settings, stale_after: Option<Duration>) -> Option<Duration> {
    const NAME: &str = "CELLFENCE_PERMIT_TERM";
    if variable(NAME).is_none() {
        return stale_after;
    }
    match read.duration(NAME, "150s")? {
        term if term > LONGEST_TERM => {
            read.problem(format!("{NAME} must be at most 24h, which is all that an agent takes"))
        }
        term => Some(term),
    }
}

fn failover(read: &mut Settings) -> Option<Failover> {
    const NAME: &str = "CELLFENCE_FAILOVER";
    let parsed = read.or::<String>(NAME, "manual")?.parse().ok();
    parsed.or_else(|| read.problem(format!("{NAME} must be `manual` or `permit`")))
}

fn database_url(read: &mut Settings) -> Option<String> {
    const NAME: &str = "CELLFENCE_DATABASE_URL";
    let url: String = read.or(NAME, "sqlite:cellfence.db")?;
    match url.split(':').next() {
        Some("postgres" | "postgresql") => Some(url),
        Some("sqlite") if variable("K_SERVICE").is_none() => Some(url),
        Some("sqlite") => read.problem(format!("Cloud Run has no lasting disk, so set {NAME} to a postgres:// URL")),
        _ => read.problem(format!("{NAME} must start with postgres:// or sqlite:")),
    }
}
