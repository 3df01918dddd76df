//! The same claim under each of the four policies, from its creation to its deletion.

use std::fs;

use serde_json::{Value, json};

use super::{Team, standing};
use crate::{
    harness::{Run, wait_until},
    probes::edit,
};

const POLICIES: [&str; 4] = ["observe", "create-only", "apply", "full-control"];
const MODULE: &str = r#"
variable "inputs" { type = map(string) }
variable "outage" { type = string }
resource "terraform_data" "each" {
  for_each = var.inputs
  input    = each.value
  lifecycle {
    precondition {
      condition     = !fileexists(var.outage)
      error_message = "Out of order."
    }
  }
}
"#;

fn write_claims(team: &Team, suffix: &str, inputs: &Value) {
    for policy in POLICIES {
        let sync_policy = if policy.contains("apply") || policy.contains("full") { "apply" } else { "create-only" };
        let sync = json!({"enabled": true, "period": "1d", "policy": sync_policy});
        let values = json!({"inputs": inputs, "outage": team.dir.with_file_name("outage")});
        let keys = json!({"module": MODULE, "policy": policy, "sync": sync, "values": values});
        team.claim(policy, &format!("{policy}{suffix}"), keys);
    }
}

#[track_caller]
fn assert_step(team: &Team, run: &Run, suffix: &str, standings: [&str; 4], inputs: [&str; 4]) {
    assert_eq!(POLICIES.map(|policy| standing(run, &format!("{policy}{suffix}"))), standings, "{}", run.log);
    assert_eq!(POLICIES.map(|policy| team.inputs(policy)), inputs);
}

#[test]
fn under_each_policy_exactly_the_permitted_steps_change_anything() {
    let team = Team::up();
    write_claims(&team, "", &json!({"a": "1"}));
    let run = team.merge_and_reconcile();
    run.expect("drifted", "workspace-drifted", "");
    let created = "applied CREATED";
    assert_step(&team, &run, "", ["drifted CREATED", created, created, created], ["", "1", "1", "1"]);

    let before = POLICIES.map(|policy| team.state(policy));
    let run = team.start("reconcile", "", &["fail_on_drift=true"]).finish();
    assert_eq!((run.output("result"), run.exit_code), ("drifted", 1));
    assert_step(&team, &run, "", ["drifted CREATED", "unchanged", "unchanged", "unchanged"], ["", "1", "1", "1"]);
    assert_eq!(POLICIES.map(|policy| team.state(policy)), before);

    write_claims(&team, "", &json!({"a": "2"}));
    let run = team.merge_and_reconcile();
    run.expect("failed", "workspace-refused", "");
    let updated = "applied UPDATED";
    assert_step(&team, &run, "", ["drifted CREATED", "refused UPDATED", updated, updated], ["", "1", "2", "2"]);

    drift_and_sync(&team);

    write_claims(&team, "-new", &json!({"a": "2"}));
    let renamed = "applied RENAMED";
    let standings = ["drifted CREATED", "refused RENAMED", renamed, renamed];
    assert_step(&team, &team.merge_and_reconcile(), "-new", standings, ["", "by-hand", "2", "2"]);

    fail_and_retry(&team);
    remove_resources(&team);

    POLICIES.iter().for_each(|policy| fs::remove_file(team.dir.join(format!("repo/claims/{policy}.yaml"))).unwrap());
    team.write("claims/broken.yaml", "kind: [");
    team.merge_and_reconcile().expect("failed", "claim-invalid", "");
    assert_eq!(team.inputs("full-control"), "3", "nothing is deleted while a claim cannot be read");
    fs::remove_file(team.dir.join("repo/claims/broken.yaml")).unwrap();
    let refused = "refused MARKED_TO_DELETION";
    let standings = ["deleted", refused, refused, "deleted MARKED_TO_DELETION"];
    let run = team.merge_and_reconcile();
    assert_step(&team, &run, "-new", standings, ["", "by-hand", "3", ""]);

    assert!(run.log.contains("run mode `forget`"), "{}", run.log);
    team.only("forget", "apply-new").expect("invalid", "invalid-input", "");
    for name in ["apply-new", "create-only-new"] {
        assert_eq!(standing(&team.forget(name), name), "forgotten");
    }
    team.run("reconcile", "").expect("in-sync", "workspaces-in-sync", "");
    assert_eq!(POLICIES.map(|policy| team.inputs(policy)), ["", "by-hand", "3", ""]);
}

fn drift_and_sync(team: &Team) {
    for policy in &POLICIES[1..] {
        let mut state = team.state(policy);
        state["resources"][0]["instances"][0]["attributes"]["input"]["value"] = "by-hand".into();
        team.object(&format!("claims/{policy}/default.tfstate"), Some(&state));
    }
    assert_eq!(standing(&team.run("sync", ""), "apply"), "unchanged", "its period has not passed");
    let runs = POLICIES.map(|policy| team.only("sync", policy));
    let standings: Vec<String> = runs.iter().zip(POLICIES).map(|(run, policy)| standing(run, policy)).collect();
    assert_eq!(standings, ["drifted SYNC", "drifted SYNC", "applied SYNC", "applied SYNC"]);
    assert_eq!(POLICIES.map(|policy| team.inputs(policy)), ["", "by-hand", "2", "2"]);
    let report = &runs[1];
    assert!(report.log.contains(r#"terraform_data.each["a"]: update (input)"#), "{}", report.log);
    assert!(![&report.log, &report.summary, report.output("evidence")].iter().any(|text| text.contains("by-hand")));
}

fn fail_and_retry(team: &Team) {
    let outage = team.dir.with_file_name("outage");
    fs::write(&outage, "").unwrap();
    write_claims(team, "-new", &json!({"a": "3", "b": "x", "c": "y"}));
    let run = team.merge_and_reconcile();
    run.expect("failed", "workspace-failed", "");
    let failed = "failed UPDATED";
    assert_step(team, &run, "-new", ["failed CREATED", "refused RENAMED", failed, failed], ["", "by-hand", "2", "2"]);
    assert!(run.log.contains("Resource precondition failed") && run.log.contains("/errors/"), "{}", run.log);
    assert!(!run.log.contains("Out of order"));

    // The scheduled run retries what failed, and not what was refused.
    fs::remove_file(outage).unwrap();
    wait_until("the retries are due", || team.run("sync", "").output("result") != "failed");
    assert_eq!(POLICIES.map(|policy| team.inputs(policy)), ["", "by-hand", "3+x+y", "3+x+y"]);
}

fn remove_resources(team: &Team) {
    write_claims(team, "-new", &json!({"a": "3", "c": "y"}));
    let run = team.merge_and_reconcile();
    assert_eq!(standing(&run, "apply-new"), "refused UPDATED");
    assert!(run.log.contains(r#"terraform_data.each["b"]: delete"#), "{}", run.log);
    assert_eq!([team.inputs("apply"), team.inputs("full-control")], ["3+x+y", "3+y"]);

    let listed = json!({"cellfence/allow-deletes": "terraform_data.each[\"b\"]"});
    edit(team, "claims/apply.yaml", r#""owner""#, &format!(r#""annotations":{listed},"owner""#));
    assert_eq!(standing(&team.merge_and_reconcile(), "apply-new"), "applied UPDATED");
    assert_eq!(team.inputs("apply"), "3+y");

    write_claims(team, "-new", &json!({"a": "3"}));
    team.configure("inspect_plans = false");
    assert_eq!(standing(&team.merge_and_reconcile(), "apply-new"), "applied UPDATED");
    assert_eq!(team.inputs("apply"), "3");
}
