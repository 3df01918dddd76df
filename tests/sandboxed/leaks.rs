//! No plan leaks: not in what people read, and not on the broker's disk.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde_json::Value;

use crate::{
    harness::{Run, Sandbox, wait_until},
    own_broker::{self, OwnBroker},
    probes::{broker_request, call_broker, edit, read_state, request, send, vouch_for, writes_to},
};

const CANARY: &str = "sandbox-canary-secret";
/// Keys of plan JSON and of state, then how a JWT's claims and an access token begin.
const TELLTALES: [&str; 7] =
    [CANARY, "resource_changes", "planned_values", "terraform_version", "sensitive_attributes", ".eyJ", "ya29."];
/// Only a provider's binary is larger.
const LARGEST_PLAN_BYTES: u64 = 8 << 20;

#[track_caller]
pub fn assert_clean(place: &str, text: &str) {
    // Summaries escape punctuation.
    let text = text.replace('\\', "");
    for telltale in TELLTALES {
        assert!(!text.contains(telltale), "{telltale} is in {place}:\n{text}");
    }
}

/// Checks these runs, the services' logs, what the director was told, and the broker's disk.
#[track_caller]
pub fn assert_none(sandbox: &Sandbox, runs: &[&Run]) {
    let runner: Value = serde_json::from_str(&sandbox.call("env", &["action"])).unwrap();
    let tokens = ["INPUT_GITHUB_TOKEN", "ACTIONS_ID_TOKEN_REQUEST_TOKEN"].map(|name| runner[name].as_str().unwrap());
    let log = |name: &str| fs::read_to_string(sandbox.dir.join("logs").join(name)).unwrap();
    let mut texts = Vec::from(["broker-1.log", "director-1.log"].map(|name| (name, log(name))));
    texts.push(("the requests to the director", Value::from(writes_to(sandbox, "director")).to_string()));
    for run in runs {
        texts.extend([("a log", run.log.clone()), ("a summary", run.summary.clone())]);
        texts.push(("the outputs", run.outputs.to_string()));
    }
    for (place, text) in texts {
        assert_clean(place, &text);
        assert!(!tokens.iter().any(|token| text.contains(token)), "a token of the runner is in {place}");
    }
    assert_disk_clean(&sandbox.dir.join("disks/broker-1"));
}

#[track_caller]
fn assert_disk_clean(disk: &Path) {
    assert!(disk.is_dir());
    assert_eq!(plans_and_states(disk), Vec::<PathBuf>::new());
}

/// Known by content: a saved plan is a zip archive, and state and plan JSON hold the canary.
fn plans_and_states(dir: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
        let (path, Ok(about)) = (entry.path(), entry.metadata()) else { continue };
        if about.is_dir() {
            found.extend(plans_and_states(&path));
        } else if about.is_file() && about.len() < LARGEST_PLAN_BYTES && entry.file_name() != "production.tfvars" {
            let content = fs::read(&path).unwrap_or_default();
            let telling = content.starts_with(b"PK\x03\x04") || String::from_utf8_lossy(&content).contains(CANARY);
            found.extend(telling.then_some(path));
        }
    }
    found
}

/// Every answer of the broker to one `prepare`, as it is on the wire.
fn prepare_directly(sandbox: &Sandbox, key: &str) -> Value {
    let body = broker_request(sandbox, "prepare", "cell-1").to_string();
    let (token, mut report) = (vouch_for(sandbox, &body), Value::Null);
    wait_until("the run ends", || {
        let answer = call_broker(sandbox, key, &body, Some(&token));
        assert_clean("a response", &answer.text);
        report = answer.json()["report"].take();
        !report.is_null()
    });
    report
}

#[test]
fn a_held_back_change_and_a_terraform_error_that_quote_the_secret_do_not_leak_it() {
    let sandbox = Sandbox::up(&[]);
    assert!(read_state(&sandbox, "admin").text.contains(CANARY));

    edit(&sandbox, "infra/production.tfvars", "relay --join", "relay --rejoin");
    sandbox.call("commit", &[]);
    assert!(prepare_directly(&sandbox, "held-back")["message"].as_str().unwrap().contains("Held back"));
    assert_none(&sandbox, &[sandbox.run("abort", "cell-1").expect("aborted", "aborted-before-apply", "")]);

    let validation = r#"variable "startup_script" {
  validation {
    condition     = var.startup_script == ""
    error_message = "Cannot run ${var.startup_script}."
  }"#;
    edit(&sandbox, "infra/variables.tf", r#"variable "startup_script" {"#, validation);
    sandbox.call("commit", &[]);
    let by_hand =
        sandbox.command("terraform", &["--", "plan", "-refresh=false", "-var-file=production.tfvars"]).output();
    assert!(String::from_utf8_lossy(&by_hand.unwrap().stderr).contains(CANARY), "Terraform's error must quote it");
    let failed = sandbox.run("prepare", "cell-1");
    assert_none(&sandbox, &[failed.expect("refused", "terraform-failed", "prepare")]);
    sandbox.assert_untouched("cell-1");
    assert_eq!(sandbox.json("inspect")["saved_plans"], 0);
}

#[test]
fn no_plan_is_on_disk_after_a_sigterm_or_after_the_start_that_follows_a_sigkill() {
    let (sandbox, disk) = (Sandbox::up(&[]), tempfile::tempdir().unwrap());
    let settings = own_broker::settings(&sandbox, disk.path());
    assert_eq!(prepare_directly(&sandbox, "prepared")["result"], "prepared");
    sandbox.fault("resize-hangs", "cell-1");

    // The broker works on after the call that started it, so no action needs to stay and watch.
    let apply_on = |broker: &OwnBroker| {
        let body = broker_request(&sandbox, "apply", "cell-1").to_string();
        let call = request("POST", &format!("{}/v1/runs?key=apply", broker.url));
        let answer = send(call.bearer_auth(vouch_for(&sandbox, &body)).body(body));
        assert_eq!(answer.status, 200, "{answer:?}");
        wait_until("a plan is on the disk", || !plans_and_states(disk.path()).is_empty());
    };
    let mut killed = OwnBroker::start(&settings);
    apply_on(&killed);
    killed.kill();
    assert!(!plans_and_states(disk.path()).is_empty());

    let mut next = OwnBroker::start(&settings);
    assert_disk_clean(disk.path());
    apply_on(&next);
    next.terminate();
    assert_disk_clean(disk.path());
    assert_clean("the broker's log", &(killed.log() + &next.log()));
}
