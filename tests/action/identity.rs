use std::time::Duration;

use serde_json::json;

use crate::job::Job;
use crate::mock::{PROVIDER, Reply, Route, SECRET, claims};

const FENCED: &str = "0 fenced attested -";

fn attribute_condition() -> Reply {
    Reply::json(
        400,
        json!({"error": "unauthorized_client", "error_description": "Rejected by the attribute condition."}),
    )
}

#[test]
fn each_token_is_asked_for_as_its_service_documents() {
    let job = Job::new();
    job.run().is(FENCED);
    let [oidc, sts, iam, broker] =
        [Route::Oidc, Route::Sts, Route::Iam, Route::Broker].map(|it| job.mock.calls(it).remove(0));
    assert_eq!(
        (oidc.query["api-version"].as_str(), oidc.bearer("authorization")),
        ("2.0", &*format!("runner-{SECRET}"))
    );
    assert!(!sts.headers.contains_key("authorization"));
    assert_eq!(sts.json()["audience"], format!("//iam.googleapis.com/{PROVIDER}"));
    assert_eq!(
        claims(sts.json()["subjectToken"].as_str().unwrap())["aud"],
        format!("https://iam.googleapis.com/{PROVIDER}")
    );
    assert_eq!(iam.bearer("authorization"), format!("federated-{SECRET}"));
    assert_eq!(iam.json(), json!({"audience": job.mock.url, "includeEmail": true}));
    assert_eq!(claims(broker.bearer("x-serverless-authorization"))["aud"], job.mock.url);
}

#[test]
fn field_an_oidc_request_that_hangs_then_gives_503_then_403_is_retried() {
    let job = Job::new();
    job.mock.once(Route::Oidc, [Reply::Hang, Reply::html(503), Reply::json(403, json!({"message": "Forbidden"}))]);
    job.run().is(FENCED).says("HTTP 503").says("HTTP 403");
}

#[test]
fn field_id_token_write_is_blamed_only_when_the_variables_are_missing() {
    let mut job = Job::new();
    job.mock.always(Route::Oidc, Reply::json(403, json!({"message": "Forbidden"})));
    assert!(!job.run().is("3 unfinished identity-unavailable apply").log.contains("id-token"));
    job.set("ACTIONS_ID_TOKEN_REQUEST_URL", "").run().is("1 refused oidc-not-permitted apply").says("id-token: write");
}

#[test]
fn field_tokens_that_die_during_the_wait_are_renewed() {
    let job = Job::new();
    job.mock.world().token_seconds = 8;
    let slow = || Reply::After(Duration::from_secs(3), Box::new(Reply::progress("1", &[])));
    job.mock.once(Route::Broker, [slow(), slow(), slow()]);
    job.run().is(FENCED);
    assert_eq!(job.mock.world().bad_tokens, 0);
    assert!(job.mock.calls(Route::Iam).len() > 1);
}

#[test]
fn tokens_that_are_still_good_are_kept() {
    let job = Job::new();
    job.mock.once(Route::Broker, [Reply::progress("1", &["a"]), Reply::progress("2", &["b"])]);
    job.run().is(FENCED);
    assert_eq!((job.mock.calls(Route::Oidc).len(), job.mock.calls(Route::Iam).len()), (2, 1));
}

#[test]
fn field_a_refusal_by_the_attribute_condition_names_the_claims() {
    let job = Job::new();
    job.mock.always(Route::Sts, attribute_condition());
    let ended = job.run();
    ended.is("1 refused wrong-workflow apply").says("repository_id=42").says("workflows/other.yml");
    assert!(!ended.summary.contains("gh workflow run"), "the refused workflow must not be suggested again");
    assert!(job.mock.calls(Route::Broker).is_empty());
}

#[test]
fn a_wrong_provider_or_account_is_refused() {
    let job = Job::new();
    job.mock
        .once(Route::Sts, [Reply::json(400, json!({"error": "invalid_target", "error_description": "No such pool."}))]);
    job.run().is("1 refused identity-denied apply").says("No such pool.");
    job.mock.once(Route::Iam, [Reply::json(403, json!({"error": {"code": 403, "message": "Permission denied."}}))]);
    job.run().is("1 refused identity-denied apply").says("may not act as fence@");
}

#[test]
fn a_token_failure_after_the_request_went_out_is_unfinished() {
    let job = Job::new();
    job.mock.once(Route::Sts, [Reply::json(200, json!({"access_token": "federated"})), attribute_condition()]);
    job.mock.once(Route::Broker, [Reply::progress("1", &["applying"]), Reply::html(401)]);
    job.run().is("3 unfinished wrong-workflow apply");
}

#[test]
fn a_service_that_echoes_a_token_cannot_get_it_printed() {
    for route in [Route::Repository, Route::Iam] {
        let job = Job::new();
        job.mock.always(route, Reply::Echo);
        job.run().says("bad token ***");
    }
}

#[test]
fn field_every_client_completes_a_tls_handshake_and_checks_the_certificate() {
    let mut job = Job::new();
    let ((url, certificate), (_, strangers)) = (job.mock.behind_tls(), job.mock.behind_tls());
    job.use_services_at(&url);
    job.set("SSL_CERT_FILE", job.path("roots.pem"));

    job.write("roots.pem", &strangers);
    job.run().is("3 unfinished github-unavailable apply").says("certificate");
    assert!(job.mock.was_never_called());
    job.write("roots.pem", &certificate);
    job.run().is(FENCED);
}
