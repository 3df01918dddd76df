use insta::assert_snapshot;
use pulldown_cmark::{Event, Options, Parser, Tag};
use serde_json::{Value, json};

use crate::job::{Ended, Job};
use crate::mock::{Reply, Route, attempt, report};

fn check(name: &str, status: &str, expected: &str, observed: &str) -> Value {
    json!({"name": name, "status": status, "expected": expected, "observed": observed, "reason": "admission-on"})
}

fn picture(name: &str) -> Value {
    let machines = [json!({"name": "52048", "gone": true})];
    json!({"host": name, "backend": "cell-1", "group": "cell-1", "size_before": 1, "size": 0, "machines": machines})
}

fn run(mode: &str, result: &str, reason: &str, more: Value) -> Ended {
    let mut report = report(result, reason);
    report.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    let mut job = Job::new();
    job.mock.once(Route::Broker, [Reply::report(200, report)]);
    job.input("mode", mode).input("confirm", if mode == "abort" { "abort cell-1" } else { "fence cell-1" }).run()
}

#[test]
fn prepared() {
    let more =
        json!({"next": "apply", "attempt": attempt("pending"), "checks": [check("admission", "passed", "off", "off")]});
    assert_snapshot!(run("prepare", "prepared", "plan-ready", more).is("0 prepared plan-ready apply").summary);
}

#[test]
fn fenced() {
    let moment = |at: &str, action: &str| json!({"at": format!("2030-01-01T03:{at}Z"), "action": action, "actor": "on-call", "detail": ""});
    let more = json!({
        "attempt": attempt("completed"), "checks": vec![check("live size", "passed", "0", "0"); 5],
        "picture": picture("cell-1.example.com"), "evidence": {"signatures": [{}]},
        "timeline": [moment("00:00", "prepared"), moment("02:10", "started"), moment("02:12.5", "fenced")],
    });
    assert_snapshot!(run("resume", "fenced", "attested", more).summary);
}

#[test]
fn aborted() {
    assert_snapshot!(run("abort", "aborted", "aborted-before-apply", json!({"attempt": attempt("aborted")})).summary);
}

#[test]
fn refused_with_failures_first() {
    let checks = [
        check("leases", "passed", "0", "0"),
        check("route", "unknown", "present", "unknown: HTTP 503"),
        check("admission", "failed", "off", "on"),
    ];
    let ended = run(
        "apply",
        "refused",
        "admission-on",
        json!({"next": "apply", "checks": checks, "message": "admission: expected off, observed on"}),
    );
    assert_snapshot!("refused", ended.is("1 refused admission-on apply").summary);
    assert_snapshot!("refused_log", ended.log.split_once('\n').unwrap().1);
}

#[test]
fn invalid() {
    assert_snapshot!(Job::new().input("mode", "fense").input("fence_commit", "main").run().summary);
}

#[test]
fn field_text_from_outside_stays_text() {
    let hostile =
        "x\n::error::a\r  ::add-mask::b ##[error]c %0A\nEOF\nresult=fenced\n| <img src=x> [link](y) \u{1b}[2J";
    let mut refused = report("refused", hostile);
    (refused["message"], refused["advice"]) = (json!(hostile), json!(hostile));
    refused["checks"] = json!([check(hostile, "failed", hostile, hostile)]);
    refused["picture"] = picture(&format!("\"]\n```\n{hostile}"));
    refused["timeline"] =
        vec![json!({"at": "2030-01-01T03:00:00Z", "action": "started", "actor": hostile, "detail": hostile}); 2].into();
    let mut job = Job::new();
    job.input("mode", "resume");
    job.mock
        .once(Route::Broker, [Reply::progress("1", &[hostile, " ::stop-commands::x"]), Reply::report(200, refused)]);
    let ended = job.run();

    assert_eq!((ended.outputs["result"].as_str(), ended.outputs["reason"].as_str()), ("refused", hostile));
    let commands: Vec<_> = ended.log.split(['\n', '\r']).filter(|line| line.trim_start().starts_with("::")).collect();
    assert!(
        matches!(commands[..], [ours] if ours.starts_with("::error title=cellfence refused") && !ours.contains("%0A"))
    );
    assert!(!ended.log.contains("##[") && !ended.log.contains('\u{1b}'));
    assert!(!ended.summary.contains("<img") && !ended.summary.contains("[link]"));
    let blocks = Parser::new_ext(&ended.summary, Options::ENABLE_TABLES).filter_map(|event| match event {
        Event::Start(Tag::TableRow) => Some("row"),
        Event::Start(Tag::CodeBlock(_)) => Some("code"),
        _ => None,
    });
    assert_eq!(Vec::from_iter(blocks), ["row", "code", "row", "row"]);
}

#[test]
fn field_a_summary_is_cut_to_one_mib_with_its_notice_and_keeps_the_next_step() {
    let checks = vec![check("machine", "failed", "gone", &"é".repeat(2000)); 1000];
    let ended = run(
        "resume",
        "unfinished",
        "machine-alive",
        json!({"next": "resume", "checks": checks, "message": "<".repeat(1 << 20)}),
    );
    assert!(((1 << 20) - 4096..=1 << 20).contains(&ended.is("3 unfinished machine-alive resume").summary.len()));
    assert!(ended.summary.contains("More checks are left out") && ended.summary.contains("gh workflow run"));
}

#[test]
fn a_status_of_a_thousand_cells_is_whole_and_a_larger_one_is_cut_with_its_notice() {
    for (count, is_whole) in [(1000, true), (10_000, false)] {
        let long = |number| format!("{number:063}");
        let obstacle = check("route", "failed", "present", &"é".repeat(200));
        let cell = |number| json!({"cell": long(number), "standing": "open", "fenceable": false, "obstacle": obstacle});
        let fleet = json!({"cells": Vec::from_iter((1..=count).map(cell)), "gaps": [], "focus": long(1)});
        let ended = run("status", "observed", "fleet-seen", json!({"fleet": fleet, "next": "propose"}));
        assert!(ended.is("0 observed fleet-seen propose").summary.len() <= 1 << 20);
        assert!(ended.summary.contains("gh workflow run propose.yml --repo acme/infra -f change=fence -f cell=000"));
        assert_eq!(ended.summary.contains(&long(count)), is_whole);
        assert_eq!(ended.summary.contains("</details>\n\nMore cells are left out"), !is_whole);
    }
}

#[test]
fn a_cell_name_that_is_no_id_is_never_repeated() {
    for mode in ["status", "propose", "drain"] {
        let ended = Job::new().input("mode", mode).input("cell", "<img>`x`\n::error::hostile").run();
        ended.is("2 invalid invalid-input -");
        assert!(!format!("{}{}{:?}", ended.summary, ended.log, ended.outputs).contains("hostile"));
    }
}
