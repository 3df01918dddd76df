//! The report: what the service says about itself, in a file or at a loopback URL.

use std::{collections::BTreeSet, path::PathBuf, str::FromStr, time::Duration};

use anyhow::{Context, Result, ensure};
use cellfence_client::endpoint::Endpoint;
use cellfence_client::http::{Http, shorten};
use cellfence_core::{Incarnation, WorkKey};
use serde::Deserialize;

use crate::files;

const VERSION: u32 = 1;
pub(super) const MAX_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Report {
    version: u32,
    /// The service picks it, because only the service knows when it began a new life.
    pub incarnation: Incarnation,
    pub leases: Option<u32>,
    pub connections: Option<u32>,
    pub capacity: Option<u32>,
    pub assignments: Option<u32>,
    #[serde(default)]
    pub released: BTreeSet<WorkKey>,
    /// Keys that it wants to take up. `None` from a service that confirms none.
    pub confirm: Option<BTreeSet<WorkKey>>,
    /// This incarnation has stopped all work for good.
    #[serde(default)]
    pub stopping: bool,
}

impl Report {
    fn parse(bytes: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let malformed = |error: serde_json::Error| anyhow::anyhow!("it is malformed: {}", shorten(&error.to_string()));
        let Versioned { version } = serde_json::from_slice(bytes).map_err(malformed)?;
        ensure!(version == VERSION, "it has version {version}, and this agent reads version {VERSION}");
        serde_json::from_slice(bytes).map_err(malformed)
    }
}

pub(super) enum Reading {
    Fresh(Report),
    /// A file that the service has stopped rewriting.
    Stale(Incarnation),
}

#[derive(Clone, Debug)]
pub(super) enum Source {
    File(PathBuf),
    Url(Endpoint),
}

impl FromStr for Source {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if !text.contains("://") {
            return Ok(Self::File(text.into()));
        }
        let url = text.parse().ok().filter(Endpoint::is_loopback);
        url.map(Self::Url).ok_or("expected a file, or a loopback URL such as http://127.0.0.1:9000/report")
    }
}

impl Source {
    pub(super) async fn read(&self, http: &Http, max_age: Duration) -> Result<Reading> {
        match self {
            Self::Url(url) => {
                let answer = http.send(&http.client.get(url.0.clone()), MAX_BYTES).await?;
                ensure!(answer.status.is_success(), answer.error());
                Report::parse(&answer.body).map(Reading::Fresh)
            }
            Self::File(path) => {
                // The age comes first, so that it is never that of a newer file than the one that is read.
                let written = path.metadata().and_then(|it| it.modified()).context(path.display().to_string())?;
                let age = written.elapsed().unwrap_or_else(|ahead| ahead.duration());
                let report = Report::parse(&files::read(path, MAX_BYTES)?)?;
                Ok(if age > max_age { Reading::Stale(report.incarnation) } else { Reading::Fresh(report) })
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_that_is_left_out_or_null_is_unknown() {
        let report = Report::parse(br#"{"version": 1, "incarnation": "a", "leases": null}"#).unwrap();
        assert_eq!([report.leases, report.connections, report.capacity, report.assignments], [None; 4]);
    }

    #[test]
    fn a_bad_report_is_refused_with_its_cause() {
        for (text, cause) in [
            (r#"{"version": 2, "counts": {}}"#, "version 2"),
            (r#"{"version": 1}"#, "incarnation"),
            (r#"{"version": 1, "incarnation": "a", "lease": 0}"#, "`lease`"),
            (r#"{"version": 1, "incarnation": "a", "leases": -1}"#, "-1"),
            (r#"{"version": 1, "incarnation": "a", "released": ["a b"]}"#, "work key"),
            (r#"{"version": 1, "incarn"#, "malformed"),
        ] {
            let error = Report::parse(text.as_bytes()).unwrap_err().to_string();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }

    #[test]
    fn a_url_must_be_on_this_machine() {
        assert!("https://relay.example.com/report".parse::<Source>().is_err());
        assert!(matches!("http://127.0.0.1:9000/report".parse(), Ok(Source::Url(_))));
    }
}
