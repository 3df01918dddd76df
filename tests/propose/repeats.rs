//! However often it is asked for, and wherever GitHub fails, there is one pull request.

use cellfence::commands::propose::Request;
use serde_json::json;

use crate::github::refusal;
use crate::scene::{Scene, ends, fence};

const PROPOSED: &str = "proposed pull-request-open";
const WRITES: [&str; 4] = ["POST /git/trees", "POST /git/commits", "POST /git/refs", "POST /pulls"];

fn branches_and_pulls(scene: &Scene) -> (usize, usize) {
    let world = scene.server.world();
    (world.branches.len(), world.pulls.len())
}

#[test]
fn a_repeat_finds_the_pull_request_also_when_the_facts_have_changed() {
    let mut scene = Scene::new();
    let request = fence(&["cell-1"]);
    let (first, again) = (scene.propose(&request), scene.propose(&request));
    ends(&again, PROPOSED, "#1 was open already");
    assert_eq!((&again.link, &again.roles), (&first.link, &first.roles));

    scene.commit(&[("README.md", "unrelated")]);
    scene.cell("cell-3").assignments = Some(50);
    let later = scene.propose(&request);
    ends(&later, PROPOSED, "close it and propose again");
    assert_eq!((later.link, later.roles), (first.link, Vec::new()));
    assert_eq!(scene.server.world().writes(), WRITES.len());
    ends(&scene.propose(&fence(&["cell-1", "cell-2"])), PROPOSED, "#2");
}

#[test]
fn every_write_may_lose_its_answer() {
    let scene = Scene::new();
    scene.server.world().lost.extend(WRITES);
    ends(&scene.propose(&fence(&["cell-1"])), PROPOSED, "#1");
    assert!(scene.server.world().lost.is_empty());
    assert_eq!(branches_and_pulls(&scene), (1, 1));
}

#[test]
fn a_run_that_stopped_half_way_is_finished_by_the_next() {
    let (scene, request) = (Scene::new(), fence(&["cell-1"]));
    for write in WRITES {
        scene.server.world().scripted = [(write, refusal(403, "Resource not accessible by integration"))].into();
        ends(&scene.propose(&request), "refused proposal-denied", "not accessible");
    }
    assert_eq!(branches_and_pulls(&scene), (1, 0));
    scene.server.world().scripted = [("POST /pulls", refusal(502, "Server Error"))].into();
    ends(&scene.propose(&request), "unfinished github-unavailable", "no second pull request");
    scene.server.world().scripted.clear();
    ends(&scene.propose(&request), PROPOSED, "#1");
    assert_eq!(branches_and_pulls(&scene), (1, 1));
}

#[test]
fn a_closed_pull_request_is_replaced_and_a_merged_one_shows_a_stale_checkout() {
    let (scene, request) = (Scene::new(), fence(&["cell-1"]));
    scene.propose(&request);
    scene.server.world().pulls[0]["state"] = json!("closed");
    ends(&scene.propose(&request), PROPOSED, "#2");
    scene.server.world().pulls[1]["state"] = json!("closed");
    scene.server.world().pulls[1]["merged_at"] = json!("2030-01-01T00:00:00Z");
    ends(&scene.propose(&request), "refused checkout-elsewhere", "older than the merge");
}

#[test]
fn neither_a_forks_pull_request_nor_a_changed_branch_is_taken_for_ours() {
    let (scene, request) = (Scene::new(), fence(&["cell-1"]));
    scene.propose(&request);
    scene.server.world().pulls[0]["head"]["repo"]["id"] = json!(43);
    ends(&scene.propose(&request), PROPOSED, "#2");

    let tip = scene.server.world().commit()["sha"].as_str().unwrap().to_owned();
    scene.server.world().objects.get_mut(&tip).unwrap()["tree"]["sha"] = json!("f".repeat(40));
    scene.server.world().pulls.clear();
    ends(&scene.propose(&request), PROPOSED, "#1");
    assert_eq!(branches_and_pulls(&scene), (2, 1));
}

#[test]
fn a_proposal_that_would_conflict_is_named_and_then_replaced() {
    let scene = Scene::new();
    scene.propose(&fence(&["cell-1"]));
    ends(&scene.propose(&fence(&["cell-2"])), PROPOSED, "#1 proposes cell-1 and edits the same lines");

    scene.server.world().pulls[0]["state"] = json!("closed");
    scene.mark("\"cell-1\"", "source = \"cell-1\"\nreplacement_target = \"cell-3\"\n");
    ends(
        &scene.propose(&fence(&["cell-2"])),
        PROPOSED,
        "#3 is open: https://github.com/acme/infra/pull/3\nIt replaces #2, which is now closed",
    );
    assert_eq!(scene.server.world().pulls[1]["state"], "closed");
}

#[test]
fn a_workflow_pushes_one_branch_and_leaves_the_opening_to_a_person() {
    let (scene, request) = (Scene::new(), Request { is_from_workflow: true, ..fence(&["cell-1"]) });
    let (first, again) = (scene.propose(&request), scene.propose(&request));
    ends(&first, PROPOSED, "Follow the link");
    assert_eq!((branches_and_pulls(&scene), &first.link), ((1, 0), &again.link));
    let (branch, commit) = scene.server.world().branches.pop_first().unwrap();
    let start =
        format!("https://github.com/acme/infra/compare/main...{branch}?quick_pull=1&title=Fence%20cell%2D1&body=");
    assert!(branch.ends_with(&commit) && first.link.unwrap().starts_with(&start));
}
