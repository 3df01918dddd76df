use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use serde_json::{Value, json};

use crate::job::Job;
use crate::mock::{ATTEMPT, PROVIDER, Route, SECRET};

fn manifest() -> Value {
    serde_saphyr::from_str(include_str!("../../action.yml")).unwrap()
}

#[test]
fn each_bad_input_is_named_with_an_example_and_nothing_is_sent() {
    let long = "a".repeat(20_000);
    for (name, value, example) in [
        ("mode", "destroy", "fence"),
        ("cell", "../cell-1", "cell-1"),
        ("cell", "cell-1\n::error::x", "cell-1"),
        ("fence_commit", "2d7dc31", "2d7dc31f0a4b5c6d7e8f90a1b2c3d4e5f6071829"),
        ("fence_commit", "main", "2d7dc31f"),
        ("confirm", "fence cell-2", "fence cell-1"),
        ("confirm", "abort cell-1", "fence cell-1"),
        ("confirm", SECRET, "fence cell-1"),
        ("broker_url", "broker.invalid", "https://"),
        ("broker_url", "http://broker.invalid", "https://"),
        ("broker_url", "http://127.0.0.1.invalid", "https://"),
        ("broker_url", &format!("https://user:{SECRET}@broker.invalid"), "https://"),
        ("broker_url", "https://broker.invalid/?a=b", "https://"),
        ("workload_identity_provider", "github", "projects/123456789/"),
        ("workload_identity_provider", &PROVIDER.replace("123", "acme"), "projects/123456789/"),
        ("service_account", "fence", "fence@"),
        ("service_account", "../fence@acme.invalid", "fence@"),
        ("attempt_id", "7", ATTEMPT),
        ("github_token", &format!("{SECRET}\nx"), "${{ github.token }}"),
        ("path", &long, "."),
        ("required_approvals", "0", "1"),
        ("required_approvals", "two", "1"),
        ("timeout", "15", "15m"),
        ("timeout", "-1m", "15m"),
        ("timeout", "99999999999h", "15m"),
    ] {
        let mut job = Job::new();
        let ended = job.input(name, value).run();
        ended.is("2 invalid invalid-input -").says(&format!("- {name}: expected a value such as: {example}"));
        assert!(ended.summary.contains("Checks: 1 failed") && job.mock.was_never_called(), "{name}={value}");
    }
}

#[test]
fn all_missing_inputs_are_named_at_once_and_agree_with_action_yml() {
    let mut job = Job::new();
    let manifest = manifest();
    let declared = manifest["inputs"].as_object().unwrap();
    declared.keys().for_each(|name| _ = job.input(name, ""));
    let ended = job.run();
    ended.is("2 invalid invalid-input -");
    for (name, input) in declared {
        let is_for_fences = ["cell", "confirm"].contains(&name.as_str());
        assert_eq!(ended.log.contains(&format!("- {name}: ")), input["required"] == true || is_for_fences, "{name}");
    }
    assert!(ended.outputs.keys().eq(manifest["outputs"].as_object().unwrap().keys()));
}

#[test]
fn field_an_empty_input_is_unset_and_no_shell_reads_it() {
    let mut job = Job::new();
    for name in ["attempt_id", "github_token", "path", "required_approvals", "timeout"] {
        job.input(name, "");
    }
    job.run().is("0 fenced attested -");
    assert_eq!(job.mock.calls(Route::Broker)[0].json().get("attempt_id"), None);
    assert!(!job.mock.calls(Route::Repository)[0].headers.contains_key("authorization"));

    assert_eq!(manifest()["runs"], json!({"using": "docker", "image": "Dockerfile"}));
    assert!(include_str!("../../Dockerfile").ends_with("ENTRYPOINT [\"/usr/local/bin/cellfence\"]\n"));
}

#[test]
fn spaces_and_the_case_of_mode_and_sha_do_not_matter() {
    let mut job = Job::new();
    let (commit, url) = (job.commit.clone(), job.mock.url.clone());
    job.input("mode", " Apply ")
        .input("cell", "cell-1\n")
        .input("confirm", "\tfence cell-1 ")
        .input("attempt_id", ATTEMPT);
    job.input("fence_commit", format!(" {} ", commit.to_uppercase())).input("broker_url", format!("{url}/"));
    job.run().is("0 fenced attested -");
    let sent = json!({"mode": "apply", "cell": "cell-1", "fence_commit": commit, "confirm": "fence cell-1", "attempt_id": ATTEMPT});
    assert_eq!(job.mock.calls(Route::Broker)[0].json(), sent);
}

#[test]
fn abort_has_a_confirmation_of_its_own() {
    Job::new().input("mode", "abort").run().is("2 invalid invalid-input -").says("abort cell-1");
}

#[test]
fn a_variable_that_is_not_unicode_is_no_crash() {
    let latin1 = || OsString::from_vec(b"caf\xe9".to_vec());
    Job::new().set("OTHER", latin1()).run().is("0 fenced attested -");
    Job::new().input("cell", latin1()).run().is("2 invalid invalid-input -");
}

#[test]
fn field_an_unwritable_output_file_is_found_before_the_broker_is_called() {
    for variable in ["GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY"] {
        let mut job = Job::new();
        let absent = job.path("absent/file");
        let ended = job.set(variable, absent).run();
        assert_eq!(
            ended.says(&format!("{variable}: expected a writable file")).says("invalid (runner-unusable)").code,
            2
        );
        assert!(job.mock.was_never_called());
    }
}
