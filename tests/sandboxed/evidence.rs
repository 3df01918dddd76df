//! Signed evidence: who can verify it, what breaks it, and what happens while the key is out of reach.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use cellfence_formats::evidence::{self as format, Invalid};
use rcgen::PublicKeyData;
use serde_json::{Value, json};

use crate::{
    ctl::{Ctl, Said},
    harness::{Run, Sandbox, assert_has},
    probes::{address, evidence, request, send},
};

/// `cellfence evidence verify`, with no way to reach anything.
pub fn verify(sandbox: &Sandbox, envelope: &Value, flags: &str) -> Said {
    let file = sandbox.dir.join("evidence.json");
    fs::write(&file, envelope.to_string()).unwrap();
    let key =
        if flags.contains("--key") { String::new() } else { format!(" --key {}/evidence.pub", sandbox.dir.display()) };
    Ctl(Default::default()).run_program("cellfence", format!("evidence verify {}{key} {flags}", file.display()).trim())
}

fn verify_independently(sandbox: &Sandbox, envelope: &Value) -> Option<Value> {
    let file = sandbox.dir.join("evidence.json");
    fs::write(&file, envelope.to_string()).unwrap();
    let output =
        crate::probes::python("verify_dsse.py").arg(sandbox.dir.join("evidence.pub")).arg(file).output().unwrap();
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() || complaint.contains("VerificationError"), "{complaint}");
    serde_json::from_slice(&output.stdout).ok()
}

/// With the manual's own command.
fn cosign_verifies(sandbox: &Sandbox, envelope: &Value, original: &Value) -> bool {
    fs::write(sandbox.dir.join("evidence.json"), envelope.to_string()).unwrap();
    let (_, rest) = include_str!("../../docs/evidence.md").split_once("```sh\ncosign ").unwrap();
    let digest = original["attempt"]["binding"]["plan_digest"].as_str().unwrap();
    let command = format!("cosign {}", rest.split_once("```").unwrap().0.replace("PLAN_SHA256", digest));
    let mut shell = std::process::Command::new("sh");
    shell
        .args(["-c", &command])
        .current_dir(&sandbox.dir)
        .env("HOME", &sandbox.dir)
        .env("HTTPS_PROXY", "http://127.0.0.1:1");
    let output = shell.output().unwrap();
    println!("{}", String::from_utf8_lossy(&output.stderr));
    output.status.success()
}

fn with(envelope: &Value, field: &str, value: Value) -> Value {
    let mut changed = envelope.clone();
    changed[field] = value;
    changed
}

fn nothing_but_the_original_verifies(sandbox: &Sandbox, envelope: &Value) {
    let key = format::read_key(&fs::read(sandbox.dir.join("evidence.pub")).unwrap()).unwrap();
    let payload = BASE64_STANDARD.decode(envelope["payload"].as_str().unwrap()).unwrap();
    let mut bare = json!({"payloadType": envelope["payloadType"], "signatures": envelope["signatures"]});
    let mut check = |payload: &[u8]| {
        bare["payload"] = BASE64_STANDARD.encode(payload).into();
        format::verify(&format::read(bare.to_string().as_bytes()).unwrap(), std::slice::from_ref(&key)).map(drop)
    };
    assert_eq!(check(&payload), Ok(()));
    let mut changed = payload.clone();
    for at in 0..payload.len() {
        changed.copy_from_slice(&payload);
        changed[at] ^= 1;
        assert_eq!(check(&changed), Err(Invalid::Forged), "byte {at}");
    }
    let forged = with(envelope, "payload", BASE64_STANDARD.encode(changed).into());
    verify(sandbox, &forged, "").exits(1).says("changed or forged");
    assert!(!cosign_verifies(sandbox, &forged, envelope) && cosign_verifies(sandbox, envelope, envelope));
    assert_eq!(verify_independently(sandbox, &forged), None);
    verify(sandbox, &with(envelope, "payloadType", json!("text/plain")), "").exits(1);
    verify(sandbox, &with(envelope, "adopted", json!(true)), "").exits(1).says("not what was signed");

    let (other, other_file) =
        (rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap(), sandbox.dir.join("other.pub"));
    fs::write(&other_file, other.public_key_pem()).unwrap();
    verify(sandbox, envelope, &format!("--key {}", other_file.display())).exits(1).says("a key that you did not give");
    verify(sandbox, envelope, &format!("--key {} --key {}/evidence.pub", other_file.display(), sandbox.dir.display()))
        .exits(0);
    let pem = fs::read_to_string(sandbox.dir.join("evidence.pub")).unwrap();
    let der = BASE64_STANDARD.decode(pem.lines().filter(|line| !line.starts_with('-')).collect::<String>()).unwrap();
    assert_eq!(der.len(), other.subject_public_key_info().len());
    let envelope = format::read(envelope.to_string().as_bytes()).unwrap();
    for at in 0..der.len() {
        let mut changed = der.clone();
        changed[at] ^= 1;
        let pem =
            format!("-----BEGIN PUBLIC KEY-----\n{}\n-----END PUBLIC KEY-----\n", BASE64_STANDARD.encode(changed));
        assert!(
            !format::read_key(pem.as_bytes()).is_ok_and(|key| format::verify(&envelope, &[key]).is_ok()),
            "byte {at}"
        );
    }
}

fn unsigned(sandbox: &Sandbox, run: &Run) {
    assert!(run.summary.contains("The evidence is not signed yet: Cloud KMS gave"), "{}", run.summary);
    verify(sandbox, &evidence(run), "").exits(1).says("run `resume`");
}

#[test]
fn a_key_that_is_down_stops_no_fence_and_a_later_run_signs_what_an_independent_library_verifies() {
    let sandbox = Sandbox::with_stand_in(&[]);
    let (commit, operator) = (address(&sandbox, "broker_commit"), Ctl::of(&sandbox, "operator"));
    sandbox.run("prepare", "cell-1").prepared();
    sandbox.run("prepare", "cell-2").prepared();
    sandbox.fault("kms-down", "cell-1");
    let (aborted, fenced) = (sandbox.start("abort", "cell-1", &[]), sandbox.start("apply", "cell-2", &[]));
    let (aborted, fenced) = (aborted.finish(), fenced.finish());
    unsigned(&sandbox, aborted.expect("aborted", "aborted-before-apply", "abort"));
    unsigned(&sandbox, fenced.expect("fenced", "attested", "resume"));
    sandbox.assert_fenced("cell-2", 1);
    let kept = |run: &Run| operator.run(&format!("evidence {}", run.output("attempt_id")));
    kept(&fenced).exits(1).says("not-found");

    // The broker that signs never saw the fence's commit.
    sandbox.clear();
    fs::write(sandbox.dir.join("repo/README"), "later").unwrap();
    sandbox.call("commit", &[]);
    let envelope = evidence(sandbox.run("resume", "cell-2").fenced());
    sandbox.run("resume", "cell-1").expect("refused", "no-attempt", "prepare");
    assert_eq!(serde_json::from_str::<Value>(&kept(&fenced).exits(0).out).unwrap(), envelope);
    assert_eq!(operator.run("evidence --cell cell-2").exits(0).out, kept(&fenced).out);
    operator.run("evidence --cell cell-1").exits(1).says("never been fenced");
    assert_eq!(evidence(sandbox.run("apply", "cell-2").fenced()), envelope, "it is signed once");

    let statement = verify_independently(&sandbox, &envelope).expect("securesystemslib verifies it");
    assert_eq!(statement["_type"], "https://in-toto.io/Statement/v1");
    assert_eq!(statement["subject"][0]["digest"]["sha256"], fenced.output("plan_digest"));
    let (signed, author) = (&statement["predicate"], "sandbox-author");
    assert_has(signed, &json!({"result": "fenced", "asked_by": {"prepare": author, "start": author, "end": author}}));
    assert_eq!(signed["review"]["approvers"], json!(["sandbox-reviewer"]));
    let all = |list: &str, field: &str| {
        Vec::from_iter(signed[list].as_array().unwrap().iter().map(|it| it[field].as_str().unwrap()))
    };
    let story = "admission-off migration prepared started resize-sent resize-accepted resize-done fenced work-moved";
    let told = all("timeline", "action").join(" ");
    assert!(told.ends_with(story) && told.contains("merged") && told.contains("last-heartbeat"), "{told}");
    assert!(all("guards", "name").contains(&"replacement cell-3") && all("checks", "name").contains(&"last heartbeat"));

    verify(&sandbox, &envelope, &format!("--cell cell-2 --commit {commit} --result fenced"))
        .exits(0)
        .says("cell-2 in production was fenced");
    verify(&sandbox, &envelope, "--cell cell-1").exits(1).says("expected cell-1, observed cell-2");
    verify(&sandbox, &envelope, &format!("--commit {}", "0".repeat(40))).exits(1);
    verify(&sandbox, &json!({"result": "fenced"}), "").exits(2).says("not a DSSE envelope");
    let called_off = serde_json::from_str(&kept(&aborted).exits(0).out).unwrap();
    verify(&sandbox, &called_off, "").exits(1).says("expected fenced, observed aborted");
    verify(&sandbox, &called_off, "--result aborted").exits(0).says("proves no fence");
    verify(&sandbox, &called_off, "--result fenced").exits(1);
    nothing_but_the_original_verifies(&sandbox, &envelope);
    googles_own_clients_accept_the_stand_ins(&sandbox);
}

fn googles_own_clients_accept_the_stand_ins(sandbox: &Sandbox) {
    let mut python = crate::probes::python("google_clients.py");
    let output = python.arg(sandbox.call("urls", &[])).arg(sandbox.call("token", &["admin"])).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
    let (director, token) =
        (address(sandbox, "director"), |url: &str| sandbox.call("token", &["monitor", "--audience", url]));
    let status = |path: &str| send(request("GET", &format!("{director}{path}")).bearer_auth(token(&director))).status;
    assert_eq!([status("/healthz"), status("/health")], [404, 200], "Cloud Run keeps the first for itself");
}
