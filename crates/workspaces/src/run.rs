//! One run of `reconcile` or `sync`, over every workspace or one.

use std::sync::Arc;

use cellfence_core::{
    Check, Reason,
    api::{
        broker::{Outcome, Report},
        workspaces::Request,
    },
    workspace,
};
use cellfence_google::http::shorten;
use cellfence_service::runs::Journal;
use tracing::Instrument;

use crate::{now, render::Locations, roster::roster, service::Service, visit::Visit};

/// If the service must stop, the run ends with no report, and the caller asks again.
pub(crate) async fn run(service: Arc<Service>, request: Request, actor: String, journal: Journal) {
    let span = tracing::info_span!("run", mode = ?request.mode, actor);
    if let Some(report) = report(&service, &request, &journal).instrument(span).await {
        journal.end(Report { broker_commit: Some(service.image.bake.commit.clone()), ..report });
    }
}

async fn report(service: &Service, request: &Request, journal: &Journal) -> Option<Report> {
    let commit = Check::equal("commit", Reason::WrongCommit, &service.image.bake.commit, &request.commit);
    if !commit.passed() {
        return Some(Report::new(Outcome::Refused, Reason::WrongCommit, commit.to_string()));
    }
    // Two runs of this process would only find each other's leases.
    let _turn = journal.stop.run_until_cancelled(service.turn.lock()).await?;
    let records = match service.records.all().await {
        Ok(records) => records,
        Err(error) => return Some(Report::new(Outcome::Refused, Reason::StorageUnavailable, format!("{error:#}"))),
    };
    let mut roster = roster(service, records, now());
    let claimed = roster.entries.iter().map(|entry| &entry.stored.record);
    let locations: Locations = claimed.map(|record| (record.desired.claim.clone(), record.state.clone())).collect();
    if let Some(name) = &request.workspace {
        roster.entries.retain(|entry| entry.stored.record.desired.answers_to(name));
        roster.invalid.retain(|_| roster.entries.is_empty());
        if roster.entries.is_empty() && roster.invalid.is_empty() {
            let message = format!("There is no workspace {}. Give the name of its claim.", shorten(name));
            return Some(Report::new(Outcome::Refused, Reason::NotFound, message));
        }
    }
    let mut standings = roster.invalid;
    for entry in roster.entries {
        let visit = Visit { service, request, locations: &locations, journal, entry, operation: None, touched: false };
        standings.push(visit.standing().await);
        if journal.stop.is_cancelled() {
            return None;
        }
    }
    Some(workspace::report(&standings))
}
