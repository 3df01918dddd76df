//! No false fence: Terraform has finished, and something of the cell is still there.

use serde_json::json;

use super::scene::Scene;
use crate::harness::{assert_has, wait_until};

/// Each fault, with the reason that it gives and a word of what was seen.
const CASES: [(&str, &str, &str); 5] = [
    ("instance-lingers", "group-not-empty", "DELETING"),
    ("instance-abandoned", "machine-alive", "/instances/"),
    ("instance-stopped", "group-not-empty", "relay-cell"),
    ("instance-suspended", "group-not-empty", "relay-cell"),
    ("heartbeat-continues", "heartbeat-fresh", "from machine"),
];

#[test]
fn field_a_cell_that_may_still_run_is_never_fenced() {
    let scene = Scene::up(CASES.len(), &[]);
    // The runs wait side by side. Only their Terraform steps take turns, since each outdates the next one's plan.
    let jobs = CASES.map(|(fault, ..)| {
        let cell = scene.prepared_cell();
        scene.fault(fault, &cell);
        let job = scene.start("apply", &cell, &[]);
        wait_until("Terraform has written the state", || scene.truth(&cell)["state_size"] == 0);
        (cell, job)
    });
    let runs = jobs.map(|(cell, job)| (cell, job.finish()));

    for ((cell, run), (fault, reason, seen)) in runs.iter().zip(CASES) {
        println!("{fault}");
        run.expect("unfinished", reason, "resume");
        let failure = scene.attempt(cell)["failure"].take();
        assert_eq!(failure["reason"], reason);
        assert!(failure["last_seen"].as_str().unwrap().contains(seen), "{failure}");
        assert!(run.log.contains(failure["last_seen"].as_str().unwrap()), "{}", run.log);
        assert!(run.log.contains(&format!("since {}", &failure["since"].as_str().unwrap()[..19])), "{}", run.log);
        scene.run("abort", cell).expect("refused", "already-started", "resume");
        assert_has(&scene.truth(cell), &json!({"live_size": 0, "state_size": 0, "fenced": false}));
    }
    let cells = runs.map(|(cell, _)| cell);
    a_repeat_keeps_the_time_since_when_it_is_stuck(&scene, &cells[1]);

    scene.clear();
    a_failed_read_is_no_proof(&scene, &cells[0]);
    for cell in &cells {
        scene.run("resume", cell).fenced();
    }
    for cell in &cells {
        scene.assert_fenced_by_one_request(cell);
    }
}

fn a_repeat_keeps_the_time_since_when_it_is_stuck(scene: &Scene, abandoned: &str) {
    let since = scene.attempt(abandoned)["failure"]["since"].take();
    scene.run("resume", abandoned).expect("unfinished", "machine-alive", "resume");
    assert_eq!(scene.attempt(abandoned)["failure"]["since"], since);
}

fn a_failed_read_is_no_proof(scene: &Scene, cell: &str) {
    wait_until("the machine has gone", || scene.truth(cell)["instances"] == 0);
    scene.trap("/instances/", "fail-always");
    scene.run("resume", cell).expect("unfinished", "compute-unavailable", "resume");
    assert_eq!(scene.truth(cell)["fenced"], false);
    scene.clear();
}
