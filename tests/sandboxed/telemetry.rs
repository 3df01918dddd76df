//! The services' logs and metrics. Other tests make these checks, in their own sandboxes.

use std::fs;

use serde_json::Value;

use crate::{
    harness::Sandbox,
    leaks,
    probes::{address, request, send},
};

/// Every line is for Cloud Logging, and the broker's last word on the attempt can be found by its id.
#[track_caller]
pub fn assert_logged(sandbox: &Sandbox, attempt_id: &str) {
    let read = |name| fs::read_to_string(sandbox.dir.join("logs").join(name)).unwrap();
    let text = read("broker-1.log") + &read("director-1.log");
    let lines: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    for line in &lines {
        assert!(["INFO", "WARNING", "ERROR"].iter().any(|severity| line["severity"] == *severity), "{line}");
        assert!(line["message"].is_string(), "{line}");
        line["time"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    }
    assert!(lines.iter().any(|line| line["message"] == "run ended" && line["attempt_id"] == attempt_id), "{text}");
}

pub fn metrics(sandbox: &Sandbox, service: &str) -> String {
    let url = address(sandbox, service);
    let token = sandbox.call("token", &["operator", "--audience", &url]);
    send(request("GET", &format!("{url}/metrics")).bearer_auth(token)).text
}

#[track_caller]
pub fn assert_metrics(sandbox: &Sandbox, service: &str, samples: &[&str]) {
    let text = metrics(sandbox, service);
    for sample in samples {
        assert!(text.lines().any(|line| line == format!("cellfence_{sample}")), "{sample} is not in {text}");
    }
    assert!(!text.contains("cell-1"), "a label names a cell: {text}");
    leaks::assert_clean("the metrics", &text);
}
