//! The step's outputs. Every run writes all of them, empty where it has no value.

use cellfence_core::api::broker::{AttemptSummary, Next, Outcome, Report};
use uuid::Uuid;

use super::task::Task;

pub(super) fn render(report: &Report, task: Option<&Task>) -> String {
    let again = task.filter(|task| task.fence().is_none() && report.result == Outcome::Unfinished).map(Task::mode_name);
    let of_attempt = |field: fn(&AttemptSummary) -> Option<String>| report.attempt.as_ref().and_then(field);
    let outputs = [
        ("result", Some(report.result.as_str().to_owned())),
        ("reason", Some(report.reason.to_string())),
        ("next", report.next.map(Next::as_str).or(again).map(str::to_owned)),
        ("attempt_id", of_attempt(|attempt| Some(attempt.id.to_string()))),
        ("attempt_status", of_attempt(|attempt| Some(attempt.status.to_string()))),
        ("incarnation", of_attempt(|attempt| Some(attempt.incarnation.to_string()))),
        ("plan_digest", of_attempt(|attempt| Some(attempt.plan_digest.to_string()))),
        ("operation", of_attempt(|attempt| attempt.operation.as_ref().map(ToString::to_string))),
        ("expires_at", of_attempt(|attempt| Some(attempt.expires_at.to_string()))),
        ("pull_request", report.pull_request.as_ref().map(|pull| pull.url.clone())),
        ("evidence", report.evidence.as_ref().map(ToString::to_string)),
    ];
    // No value can end itself early, because none can know the delimiter.
    let delimiter = format!("cellfence_{}", Uuid::new_v4().simple());
    outputs.map(|(name, value)| format!("{name}<<{delimiter}\n{}\n{delimiter}\n", value.unwrap_or_default())).concat()
}
