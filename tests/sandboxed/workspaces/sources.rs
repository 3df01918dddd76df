//! What a claim can draw on, and a kill in the middle of a create.

use std::{fs, process::Command};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use super::{IDENTITIES, Team, standing};
use crate::{
    harness::wait_until,
    leaks,
    probes::{address, assert_access_is_exact},
};

const ECHO: &str = "variable \"text\" {}\nresource \"terraform_data\" \"echo\" { input = var.text }\n\
                    output \"text\" { value = var.text }\n";

/// A git repository outside the checkout, with `ECHO` as its module.
fn remote_module(team: &Team) -> String {
    let dir = team.dir.with_file_name("module");
    fs::create_dir(&dir).unwrap();
    fs::write(dir.join("main.tf"), ECHO).unwrap();
    let identity =
        ["-c", "user.name=sandbox-author", "-c", "user.email=author@example.com", "-c", "commit.gpgsign=false"];
    for step in [&["init", "-q"][..], &["add", "."], &["commit", "-qm", "Add the module"]] {
        assert!(Command::new("git").args(identity).args(step).current_dir(&dir).status().unwrap().success());
    }
    format!("git::file://{}", dir.display())
}

#[test]
fn remote_modules_variants_outputs_and_secrets_work_and_a_killed_create_is_reported() {
    let team = Team::up();
    let (project, admin) = (address(&team, "project"), address(&team, "admin_account"));
    team.configure(&format!(
        "[workspaces.secrets]\n\"vault.join\" = \"projects/{project}/secrets/join-token/versions/1\"\n\
         [workspaces.own.source]\nservice_account = \"{admin}\""
    ));
    let variants = json!([{"name": "dr", "overrides": {"values": {"text": "spare"}}}]);
    let module = remote_module(&team);
    team.claim("source", "source", json!({"policy": "apply", "source": "remote", "module": module, "values": {"text": "main"}, "variants": variants}));
    team.write("claims/settings.yaml", "not: a claim");
    let files = json!([{"source": "settings.yaml", "destination": "etc/settings.yaml"}]);
    let module = ECHO.replace("input = var.text", "input = \"${file(\"etc/settings.yaml\")}\"");
    team.claim("files", "files", json!({"policy": "apply", "module": module, "values": {"text": ""}, "files": files}));
    let text = "${{ tfworkspace:source-dr:outputs.text }}/${{ secret:vault.join }}";
    team.claim("a-reader", "a-reader", json!({"policy": "apply", "module": ECHO, "values": {"text": text}}));
    team.claim(
        "aws",
        "aws",
        json!({"policy": "apply", "module": ECHO, "context": {"providers": [{"name": "aws-prod"}]}}),
    );

    let run = team.merge_and_reconcile();
    assert!(run.expect("failed", "workspace-failed", "").log.contains("the provider aws-prod is not configured"));
    let inputs = ["source", "source-dr", "a-reader", "files"].map(|id| team.inputs(id));
    assert_eq!(inputs, ["main", "spare", "spare/sandbox-canary-secret", "not: a claim"], "{}", run.log);
    leaks::assert_none(&team, &[&run]);

    fs::remove_file(team.dir.join("repo/claims/aws.yaml")).unwrap();
    kill_in_the_middle_of_a_create(&team);
    assert_access_is_exact(&team, |identity| IDENTITIES.contains(&identity));
}

fn kill_in_the_middle_of_a_create(team: &Team) {
    let began = team.dir.with_file_name("began");
    let script = format!("if mkdir {}; then sleep 100; fi", began.display());
    let module = format!(
        "resource \"terraform_data\" \"slow\" {{\n input = \"made\"\n provisioner \"local-exec\" {{ command = \"{script}\" }}\n}}"
    );
    team.claim("slow", "slow", json!({"policy": "create-only", "module": module}));
    team.call("commit", &[]);
    let job = team.start("reconcile", "", &[]);
    wait_until("the create has begun", || began.exists());
    assert_eq!(team.object("claims/slow/default.tflock", None)["Who"], "cellfence-workspaces");
    let service = team.json("urls")["workspaces_pids"][0].as_i64().unwrap();
    kill_process(Pid::from_raw(service.try_into().unwrap()).unwrap(), Signal::KILL).unwrap();

    let run = job.finish();
    assert!(run.expect("failed", "possible-orphans", "").log.contains("terraform_data.slow may exist"), "{}", run.log);
    assert!(team.object("claims/slow/default.tflock", None).is_null());
    assert_eq!(standing(&team.run("reconcile", ""), "slow"), "orphaned");
    assert_eq!(team.inputs("slow"), "");

    team.only("reconcile", "slow").expect("in-sync", "workspaces-in-sync", "");
    assert_eq!(team.inputs("slow"), "made");
}
