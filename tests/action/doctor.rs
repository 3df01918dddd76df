//! Mode `doctor`: what the action adds to the broker's answer.

use serde_json::json;

use crate::job::Job;
use crate::mock::{Reply, Route, report};

fn doctor_job() -> Job {
    let mut job = Job::new();
    job.input("mode", " Doctor ").input("cell", "").input("confirm", "").input("fence_commit", "");
    job.set("GITHUB_SHA", job.commit.clone());
    job
}

#[test]
fn a_finding_in_the_checkout_refuses_a_run_that_the_broker_found_clean() {
    let job = doctor_job();
    job.write("repo/cellfence.toml", "environment = 'production'\nteraform = 1\n");
    let mut clean = report("observed", "no-findings");
    (clean["attempt"], clean["evidence"]) = (json!(null), json!(null));
    job.mock.always(Route::Broker, Reply::report(200, clean));
    job.run().is("1 refused doctor-findings -").says("cellfence.toml:2 (config-invalid)");
    let call = &job.mock.calls(Route::Broker)[0];
    assert_eq!((call.path.as_str(), call.json()), ("/v1/checkups", json!({"commit": job.commit})));
}

#[test]
fn without_a_configuration_nothing_is_sent() {
    let job = doctor_job();
    job.run().is("1 refused no-checkout -").says("has no cellfence.toml");
    assert!(job.mock.was_never_called());
}
