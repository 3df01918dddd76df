//! `fixtures/released/` holds what releases wrote or read in their sandbox. Never edit one to make a test pass.
//!
//! The director's database is in `crates/director/tests/store/upgrade.rs`.

#![allow(clippy::unwrap_used, reason = "a test's helpers fail by panicking")]

use std::{collections::HashMap, fs, path::Path, time::Duration};

use axum::{
    Json, Router,
    extract::Query,
    routing::{get, post},
};
use cellfence_client::{http::Http, metadata::Metadata};
use cellfence_core::{
    Status, Time,
    api::workspaces::Mode,
    workspaces::{
        self, Record, Situation, Work,
        policy::{Decision, Operation},
    },
};
use cellfence_engine::lease::{Lease, Taking};
use cellfence_formats::{bake, evidence};
use cellfence_google::{Api, storage::Storage};
use cellfence_workspaces::claims::Claims;
use serde_json::{Value, json};
use tokio::{net::TcpListener, process::Command, sync::watch, time};

const DEADLINE: Duration = Duration::from_secs(60);
const COMMIT: &str = "9f30716d9e7f001505493bb3ab95cb6f985a44d4";

fn file(name: &str) -> Vec<u8> {
    fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/released").join(name)).unwrap()
}

/// The host of a server that has these routes and a machine's metadata.
async fn serve(routes: Router) -> String {
    let account = Router::new()
        .route("/token", get(async || Json(json!({"access_token": "token", "expires_in": 3600}))))
        .route("/identity", get(async || "eyJhbGciOiJSUzI1NiJ9.eyJleHAiOjB9.c2ln"));
    let routes = routes
        .nest("/computeMetadata/v1/instance/service-accounts/default", account)
        .route("/computeMetadata/v1/instance/id", get(async || "101"));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let host = listener.local_addr().unwrap().to_string();
    tokio::spawn(axum::serve(listener, routes).into_future());
    host
}

#[test]
fn evidence_verifies_and_says_what_it_said() {
    let (envelope, key) = (evidence::read(&file("evidence.json")), evidence::read_key(&file("evidence.pub")));
    let signed = evidence::verify(&envelope.unwrap(), &[key.unwrap()]).unwrap().predicate;
    let bound = &signed.attempt.binding;
    assert_eq!((signed.result.as_str(), signed.attempt.status, signed.adopted), ("fenced", Status::Completed, false));
    assert_eq!((bound.cell.as_str(), bound.fence_commit.as_str()), ("cell-2", COMMIT));
    assert_eq!(signed.operation.unwrap().as_str(), "operation-1798218175429-3ed5edbbae0e4");
    assert_eq!(signed.review.unwrap().approvers, ["sandbox-reviewer"]);
    assert_eq!((signed.guards.len(), signed.checks.len()), (15, 17));
}

#[test]
fn a_version_1_attempt_is_written_back_with_its_route_in_the_target() {
    let mut old = serde_json::from_slice::<Value>(&file("evidence.json")).unwrap()["attempt"].take();
    let mut again = json!(serde_json::from_value::<cellfence_core::Attempt>(old.clone()).unwrap());
    let target = again["binding"].as_object_mut().unwrap().remove("target").unwrap();
    let mut route = old["binding"].as_object_mut().unwrap().remove("route").unwrap();
    route["kind"] = json!("host-rule");
    assert_eq!((again, &target["route"]), (old, &route));
    assert_eq!(["group", "proof"].map(|part| &target[part]["kind"]), ["zonal", "heartbeat"]);
}

#[test]
fn a_baked_image_keeps_its_commit_and_review() {
    let bake = bake::read(&file("bake.json")).unwrap();
    assert_eq!((bake.commit.as_str(), bake.pull_request), (COMMIT, 2));
    assert_eq!(bake.approvers, ["sandbox-reviewer"]);
}

fn record(name: &str) -> Record {
    let record: Record = serde_json::from_slice(&file(name)).unwrap();
    assert_eq!(record.version, 1);
    record
}

fn work_at(record: &Record, now: Time) -> Work {
    let (mode, backoff, state_has_resources) = (Mode::Reconcile, Duration::from_secs(300), record.applied.is_some());
    let situation = Situation { mode, now, claimed: true, named: false, sync_due: false, state_has_resources, backoff };
    workspaces::work(record, situation)
}

#[test]
fn an_applied_workspace_keeps_its_state_and_its_unchanged_claim_is_not_applied_again() {
    let (mut record, mut claims) = (record("record-applied.json"), Claims::default());
    claims.read("claim.yaml", file("claim.yaml").as_slice()).unwrap();
    let desired = claims.valid[0].desired(Path::new(".")).unwrap();
    assert_eq!(record.desired, desired);
    record.see(&desired);
    assert_eq!(work_at(&record, record.last_run.unwrap()), Work::Idle);
    assert_eq!(record.state.state_object(), "claims/dns/default.tfstate");
}

#[test]
fn an_upgrade_applies_no_defaults_file_until_somebody_asks() {
    let dir = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &[u8]| std::fs::write(dir.path().join(name), text).unwrap();
    std::fs::create_dir_all(dir.path().join("claims/.config")).unwrap();
    write("claims/claim.yaml", &file("claim.yaml"));
    let config = b"environment = \"production\"\n[workspaces]\nclaims = [\"claims\"]\nstate = { bucket = \"b\" }";
    let (config, records) = (cellfence_formats::config::read(config).unwrap(), [record("record-applied.json")]);
    let step = |named| {
        let claims = cellfence_workspaces::claims::Repository::read(dir.path(), &config).unwrap();
        let facts = claims.facts(named, &[], records[0].first_seen);
        cellfence_core::workspaces::run_plan::RunPlan::new(&records, &facts).steps.remove(0)
    };
    assert_eq!((step(None).hold, work_at(&step(None).record, records[0].first_seen)), (None, Work::Idle));
    assert_eq!(step(None).record.state, records[0].state);
    write(
        "claims/.config/claims_defaults.yaml",
        b"TFWorkspaceClaim: {providers: {terraform: {files: [{source: claim.yaml, destination: a}]}}}",
    );
    assert!(step(None).hold.unwrap().why.contains("reads differently"));
    assert_eq!(
        work_at(&step(Some("dns")).record, records[0].first_seen),
        Work::Run(Operation::Updated, Decision::Apply)
    );
}

#[test]
fn a_failed_workspace_keeps_its_place_in_the_retries() {
    let record = record("record-failed.json");
    let failed_at = record.last_run.unwrap();
    let due = failed_at.plus(Duration::from_secs(600));
    assert_eq!(work_at(&record, failed_at), Work::AwaitRetry(Some(due)));
    assert_eq!(work_at(&record, due), Work::Run(Operation::Created, Decision::Apply));
}

#[tokio::test]
async fn a_lease_keeps_its_holder_and_counts_on() {
    const OBJECT: &str = r#"{"name": "lease.json", "generation": "1"}"#;
    for (name, is_taken, next_counter) in [("lease-free.json", false, 5), ("lease-held.json", true, 4)] {
        let read = async move |Query(query): Query<HashMap<String, String>>| match query.contains_key("alt") {
            true => file(name),
            false => OBJECT.into(),
        };
        let bucket = Router::new().route("/storage/v1/b/private/o/lease.json", get(read));
        let host = serve(bucket.route("/upload/storage/v1/b/private/o", post(async || OBJECT))).await;
        let http = Http::new(DEADLINE).unwrap();
        let api = Api::new(&http, &Metadata::new(http.clone(), &host), &format!("http://{host}").parse().unwrap());
        let lease = Lease::new(Storage(api).bucket("private"), "lease.json", Duration::from_millis(1));
        assert_eq!(lease.is_taken().await.unwrap(), is_taken, "{name}");
        let outwait_the_holder = async {
            loop {
                if let Taking::Taken(held) = lease.try_take().await.unwrap() {
                    return held.lease_guard.counter;
                }
            }
        };
        assert_eq!(time::timeout(DEADLINE, outwait_the_holder).await.unwrap(), next_counter, "{name}");
    }
}

/// This director takes no releases, so only the old permit can tell that `ended` was acknowledged.
#[tokio::test]
async fn the_agent_passes_on_a_report_and_takes_over_a_permit() {
    let (hear, heard) = watch::channel(Value::Null);
    let answer = async move |Json(heartbeat): Json<Value>| {
        hear.send_replace(heartbeat);
        Json(
            json!({"admitting": true, "release": ["moving"], "stale_after_ms": 600_000, "permit_ms": 600_000, "position": {"generation": 0, "serial": 1}}),
        )
    };
    let host = serve(Router::new().route("/v1/cells/cell-3/heartbeat", post(answer))).await;
    let dir = tempfile::tempdir().unwrap();
    for name in ["report.json", "permit.json"] {
        fs::write(dir.path().join(name), file(name)).unwrap();
    }
    let mut agent = Command::new(Path::new(env!("CARGO_BIN_EXE_cellfence")).with_file_name("cellfence-ctl"));
    agent.env_clear().env("GCE_METADATA_HOST", &host).env("CELLFENCE_DIRECTOR_URL", format!("http://{host}"));
    agent.args(["agent", "--cell", "cell-3", "--origin", "https://cell-3.example.com", "--report-max-age", "1h"]);
    agent.args(["--report", "report.json", "--permit", "permit.json"]);
    let _agent = agent.current_dir(&dir).kill_on_drop(true).spawn().expect("scripts/test builds every binary");

    let renewed = async {
        loop {
            let permit: Value = serde_json::from_slice(&fs::read(dir.path().join("permit.json")).unwrap()).unwrap();
            if permit["release"] == json!(["moving"]) {
                return permit;
            }
            time::sleep(Duration::from_millis(20)).await;
        }
    };
    let permit = time::timeout(DEADLINE, renewed).await.unwrap();
    let [report, old] = ["report.json", "permit.json"].map(|it| serde_json::from_slice::<Value>(&file(it)).unwrap());
    for field in ["incarnation", "leases", "connections", "capacity", "assignments"] {
        assert_eq!(heard.borrow()[field], report[field], "{field}");
    }
    for field in ["version", "incarnation", "serve", "admitting", "acknowledged", "refusal"] {
        assert_eq!(permit.get(field), old.get(field), "{field}");
    }
    assert!(permit["serve_until_ms"].as_i64().unwrap() > jiff::Timestamp::now().as_millisecond());
}
