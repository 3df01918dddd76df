//! One run of `reconcile` or `sync`, over every workspace or one.

use std::sync::Arc;

use cellfence_client::http::shorten;
use cellfence_core::{
    Check, Reason,
    api::{
        broker::{Outcome, Report},
        workspaces::Request,
    },
    workspaces,
};
use cellfence_service::runs::Reporter;
use tracing::Instrument;

use crate::{now, reconciler::Reconciler, render::Locations, service::Service, work_list::work_list};

/// If the service must stop, the run ends with no report, and the caller asks again.
pub(crate) async fn run(service: Arc<Service>, request: Request, actor: String, reporter: Reporter) {
    let span = tracing::info_span!("run", mode = ?request.mode, actor);
    if let Some(report) = report(&service, &request, &reporter).instrument(span).await {
        reporter.end(Report { broker_commit: Some(service.image.bake.commit.clone()), ..report });
    }
}

async fn report(service: &Service, request: &Request, reporter: &Reporter) -> Option<Report> {
    let commit = Check::equal("commit", Reason::WrongCommit, &service.image.bake.commit, &request.commit);
    if !commit.passed() {
        return Some(Report::new(Outcome::Refused, Reason::WrongCommit, commit.to_string()));
    }
    // Two runs of this process would only find each other's leases.
    let _turn = reporter.stop.run_until_cancelled(service.turn.lock()).await?;
    let records = match service.records.all().await {
        Ok(records) => records,
        Err(error) => return Some(Report::new(Outcome::Refused, Reason::StorageUnavailable, format!("{error:#}"))),
    };
    let mut work_list = work_list(service, records, now());
    let claimed = work_list.entries.iter().map(|entry| &entry.stored.record);
    let locations: Locations = claimed.map(|record| (record.desired.claim.clone(), record.state.clone())).collect();
    if let Some(name) = &request.workspace {
        work_list.entries.retain(|entry| entry.stored.record.desired.answers_to(name));
        work_list.invalid.retain(|_| work_list.entries.is_empty());
        if work_list.entries.is_empty() && work_list.invalid.is_empty() {
            let message = format!("There is no workspace {}. Give the name of its claim.", shorten(name));
            return Some(Report::new(Outcome::Refused, Reason::NotFound, message));
        }
    }
    let mut standings = work_list.invalid;
    for entry in work_list.entries {
        let reconciler =
            Reconciler { service, request, locations: &locations, reporter, entry, operation: None, touched: false };
        standings.push(reconciler.standing().await);
        if reporter.stop.is_cancelled() {
            return None;
        }
    }
    Some(workspaces::report(&standings))
}
