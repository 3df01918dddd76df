//! `cellfence explain`, and its one comment.

use serde_json::json;

use crate::github::refusal;
use crate::scene::{CONFIG, HEAD, Scene, VARIABLES, says};

const BOTH: &str = "source = \"cell-1\"\nfailed_target = \"cell-2\"\nreplacement_target = \"cell-3\"\n";
const NOTHING: &str = "changes nothing about fencing";
const COMMENT: [&str; 3] = ["explain", "--comment", "7"];

#[track_caller]
fn explained(scene: &Scene) -> String {
    let ran = scene.run(&["explain"]);
    assert_eq!(ran.code, 0, "{}", ran.err);
    ran.out
}

#[test]
fn it_says_what_can_be_fenced_and_what_can_be_brought_back() {
    let scene = Scene::new();
    scene.mark("\"cell-1\", \"cell-2\"", BOTH);
    insta::assert_snapshot!("fence", explained(&scene));
    scene.commit(&[("README.md", "unrelated")]);
    says(&explained(&scene), NOTHING);
    scene.mark("", "");
    insta::assert_snapshot!("unfence", explained(&scene));
    says(&scene.run(&["explain", "HEAD~3", "HEAD"]).out, NOTHING);
}

#[test]
fn it_warns_of_a_cell_that_could_not_be_fenced_after_all() {
    let scene = Scene::new();
    for (cells, incident, warning) in [
        ("\"cell-1\"", "", "`cell-1` is in the fence set without a role"),
        ("", BOTH, "`cell-2` has a role and is not in the fence set"),
        ("\"cell-3\"", BOTH, "`cell-3` is in the fence set and is the `replacement_target`"),
        ("", "source = \"cell-1\"\n", "`drain` has nowhere to move work to"),
    ] {
        scene.mark(cells, incident);
        let text = explained(&scene);
        says(&text, warning);
        assert!(!text.contains("Can be drained"), "{text}");
    }
}

#[test]
fn it_names_the_disk_that_a_fence_would_delete() {
    let scene = Scene::new();
    let group = "resource \"google_compute_instance_group_manager\" \"db\" {\nstateful_disk {\n\
                 device_name = \"journal\"\ndelete_rule = local.rule\n}\n}\n\
                 locals { rule = \"ON_PERMANENT_INSTANCE_DELETION\" }\n";
    let own = "[cells.db]\ngroup_address = \"google_compute_instance_group_manager.db\"\nproof = \"compute\"\n";
    scene.mark("\"db\"", "");
    for (allowance, verdict) in [("", "So it will be refused"), ("allow_data_loss = true\n", "permits that")] {
        let config = format!("{HEAD}{own}{allowance}[incident]\nfailed_target = \"db\"\n");
        scene.commit(&[("infra/db.tf", group), (CONFIG, &config)]);
        let text = explained(&scene);
        for words in ["deletes disk journal for good", verdict, "nothing checks that another cell"] {
            says(&text, words);
        }
    }
}

#[test]
fn a_policy_alone_can_forbid_or_allow_a_fence() {
    let scene = Scene::new();
    scene.mark("\"cell-1\", \"cell-2\"", BOTH);
    scene.commit(&[(CONFIG, &format!("{}[incident]\n{BOTH}", HEAD.replace("apply", "observe")))]);
    says(&explained(&scene), "`[terraform]` goes from `apply` to `observe`, which does not allow a fence");
    let own = "[cells.cell-2]\npolicy = \"apply\"\n";
    scene.commit(&[(CONFIG, &format!("{}{own}[incident]\n{BOTH}", HEAD.replace("apply", "observe")))]);
    let text = explained(&scene);
    says(&text, "`cell-2`, as a `failed_target`");
    says(&text, "`cell-1` is in the fence set under the policy `observe`");
}

#[test]
fn a_root_for_each_cell_is_found_by_the_changed_path() {
    let scene = Scene::new();
    let (config, file) = (HEAD.replace("\"infra\"", "\"cells/{cell}\""), "cells/east/production.tfvars");
    scene.commit(&[(CONFIG, &config), (file, "")]);
    scene.commit(&[(file, "relay_gce_fenced_cells = [\"east\", \"west\"]\n")]);
    let text = explained(&scene);
    says(&text, "`east` is in the fence set without a role");
    says(&text, "`cells/east/production.tfvars` lists `west`, which is no cell of that root");
}

#[test]
fn a_broken_head_is_an_error_and_a_broken_base_can_be_mended() {
    let scene = Scene::new();
    let shallow = scene.run(&["explain"]);
    assert_eq!(shallow.code, 2);
    says(&shallow.err, "has no commit HEAD^");
    scene.commit(&[(VARIABLES, "relay_gce_fenced_cells = [")]);
    assert_eq!(scene.run(&["explain"]).code, 2);
    scene.mark("\"cell-1\", \"cell-2\"", BOTH);
    says(&explained(&scene), "The base cannot be read");
}

#[test]
fn a_thousand_cells_fit_in_a_comment() {
    let scene = Scene::new();
    let list = |range: std::ops::Range<u32>| range.map(|number| format!("\"{number:063}\",")).collect::<String>();
    let incident = |cells: &str| format!("source = [{cells}]\nreplacement_target = \"{:r<63}\"\n", "");
    scene.mark(&list(0..1000), &incident(&list(0..1000)));
    let strays: String = (0..100).map(|number| format!("\"{number} {}\",", "`".repeat(1000))).collect();
    scene.mark(&(list(1000..2000) + &strays), &incident(&list(1000..2000)));
    let text = explained(&scene);
    says(&text, "And 970 more");
    assert!(text.len() < 65_000, "{}", text.len());
}

#[test]
fn there_is_one_comment_and_a_strangers_copy_is_left_alone() {
    let scene = Scene::new();
    let bodies =
        || scene.server.world().comments.iter().map(|it| it["body"].as_str().unwrap().into()).collect::<Vec<String>>();
    let copy = "<!-- cellfence explain -->\nHarmless.";
    scene.server.world().comments.push(json!({"id": 0, "user": {"login": "stranger"}, "body": copy}));
    scene.commit(&[]);
    assert_eq!((scene.run(&COMMENT).code, scene.server.world().writes()), (0, 0));

    scene.mark("\"cell-1\", \"cell-2\"", BOTH);
    scene.server.world().lost.push("POST /issues");
    scene.run(&COMMENT);
    scene.run(&COMMENT);
    assert_eq!(scene.server.world().writes(), 1);
    says(&bodies()[1], "Can be drained and fenced");

    scene.commit(&[]);
    says(&scene.run(&COMMENT).err, "updated the comment");
    says(&bodies()[1], NOTHING);
    assert_eq!((bodies().len(), bodies()[0].as_str()), (2, copy));

    scene.server.world().person = Some("on-call");
    scene.mark("", "");
    says(&scene.run(&COMMENT).err, "commented on #7");
    says(&scene.run(&COMMENT).err, "nothing new");
}

#[test]
fn a_token_that_cannot_comment_is_only_a_warning() {
    let scene = Scene::new();
    scene.mark("\"cell-1\", \"cell-2\"", BOTH);
    scene.server.world().scripted.insert("POST", refusal(403, "Resource not accessible by integration"));
    let ran = scene.run(&COMMENT);
    assert_eq!(ran.code, 0);
    says(&ran.err, "warning: cannot comment on #7");
    says(&ran.out, "Can be drained and fenced");
}
