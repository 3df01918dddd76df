//! Which files a proposal's commit changes, and what it needs of the checkout.

use std::{fs, time::UNIX_EPOCH};

use cellfence_core::api::broker::{Mode, Next};
use serde_json::json;

use crate::scene::{CONFIG, HEAD, Scene, VARIABLES, ends, fence, says, unfence};

const PROPOSED: &str = "proposed pull-request-open";

#[test]
fn one_commit_on_head_holds_both_edits_and_the_description_holds_the_runbook() {
    let scene = Scene::new();
    let proposal = scene.propose(&fence(&["cell-1"]));
    ends(&proposal, PROPOSED, "https://github.com/acme/infra/pull/1");
    assert_eq!(proposal.report.next, Some(Next::Run(Mode::Fence)));
    assert_eq!(scene.git(&["status", "--porcelain"]), "");

    let (world, branch) = (scene.server.world(), proposal.pull_request.unwrap().head.branch);
    assert_eq!(world.commit()["parents"], json!([{"sha": scene.git(&["rev-parse", "HEAD"])}]));
    assert_eq!(world.tree()["base_tree"], scene.git(&["rev-parse", "HEAD^{tree}"]));
    assert_eq!((&world.pulls[0]["title"], &world.pulls[0]["base"]["ref"]), (&json!("Fence cell-1"), &json!("main")));
    assert_eq!(world.files().keys().collect::<Vec<_>>(), [CONFIG, VARIABLES]);
    assert_eq!(
        world.files()[VARIABLES],
        fs::read_to_string(scene.path(VARIABLES)).unwrap().replace("[]", "[\"cell-1\"]")
    );
    assert!(
        branch.starts_with("cellfence/fence-cell-1-") && branch.ends_with(world.commit()["sha"].as_str().unwrap()),
        "{branch}"
    );

    says(&world.description(), "gh workflow run fence.yml -f mode=fence -f cell=cell-1 -f confirm='fence cell-1'\n");
}

#[test]
fn each_root_has_the_file_edited_whose_value_wins() {
    let scene = Scene::new();
    let config = format!("{HEAD}[cells.cell-2]\nroot = \"./legacy/\"\nvar_files = []\npolicy = \"observe\"\n");
    scene.commit(&[
        (CONFIG, &config),
        ("infra/terraform.tfvars", "relay_gce_fenced_cells = []\n"),
        ("legacy/terraform.tfvars", "relay_gce_fenced_cells = []\n"),
        ("legacy/a.auto.tfvars.json", "{\"relay_gce_fenced_cells\": []}"),
        ("legacy/b.auto.tfvars", "other = 1\n"),
    ]);
    ends(&scene.propose(&fence(&["cell-1", "cell-2"])), PROPOSED, "#1");
    let files = scene.server.world().files();
    assert_eq!(files.keys().collect::<Vec<_>>(), [CONFIG, VARIABLES, "legacy/a.auto.tfvars.json"]);
    says(&files[VARIABLES], "[\"cell-1\"]");
    assert_eq!(files["legacy/a.auto.tfvars.json"], "{\"relay_gce_fenced_cells\": [\"cell-2\"]}");
    says(&scene.server.world().description(), "The policy of `cell-2` is `observe`");
}

#[test]
fn the_committed_bytes_are_edited_behind_any_link_and_whatever_the_work_tree_has() {
    let scene = Scene::new();
    fs::remove_file(scene.path(VARIABLES)).unwrap();
    std::os::unix::fs::symlink("../shared/all.tfvars", scene.path(VARIABLES)).unwrap();
    scene.commit(&[(".gitattributes", "all.tfvars text eol=crlf\n"), ("shared/all.tfvars", "\u{feff}a = 1\r\n")]);
    ends(&scene.propose(&fence(&["cell-1"])), PROPOSED, "#1");
    assert_eq!(
        scene.server.world().files()["shared/all.tfvars"],
        "\u{feff}a = 1\nrelay_gce_fenced_cells = [\"cell-1\"]\n"
    );
}

#[test]
fn only_changes_to_the_edited_files_stand_in_the_way() {
    let scene = Scene::new();
    scene.write(VARIABLES, "relay_gce_fenced_cells = [\"cell-2\"]\n");
    scene.write("notes.txt", "untracked");
    ends(&scene.propose(&fence(&["cell-1"])), "refused dirty-checkout", "changes to infra/production.tfvars.");
    scene.git(&["restore", VARIABLES]);
    ends(&scene.propose(&fence(&["cell-1"])), PROPOSED, "#1");
}

#[test]
fn a_checkout_that_cannot_be_used_is_named_and_nothing_is_written() {
    let scene = Scene::new();
    let refuses = |expected, words| ends(&scene.propose(&fence(&["cell-1"])), expected, words);
    scene.server.world().scripted.insert("GET /compare", (200, json!({"status": "diverged"})));
    refuses("refused checkout-elsewhere", "not on main");
    scene.commit(&[(VARIABLES, "relay_gce_fenced_cells = var.cells\n")]);
    refuses("refused config-invalid", "infra/production.tfvars: `relay_gce_fenced_cells` is not a plain list");
    scene.commit(&[(CONFIG, &HEAD.replace("production.tfvars", "gone.tfvars"))]);
    refuses("refused config-invalid", "has no infra/gone.tfvars");
    std::os::unix::fs::symlink("gone.tfvars", scene.path("infra/gone.tfvars")).unwrap();
    scene.commit(&[]);
    refuses("refused config-invalid", "a link that leads nowhere");
    scene.commit(&[(CONFIG, &HEAD.replace("\"production.tfvars\"", ""))]);
    refuses("refused file-uneditable", "Commit a terraform.tfvars");
    fs::remove_dir_all(scene.path("")).unwrap();
    refuses("refused no-checkout", "no such directory");
    assert_eq!(scene.server.world().writes(), 0);
}

#[test]
fn no_edit_hides_a_cell_that_a_default_or_an_earlier_file_lists() {
    let declared = |default| format!("variable \"relay_gce_fenced_cells\" {{\n  default = {default}\n}}\n");
    let in_json = r#"{"variable": {"relay_gce_fenced_cells": {"default": ["cell-2"]}}}"#;
    for (file, text) in [("infra/main.tf", declared("[\"cell-2\"]").as_str()), ("infra/override.tf.json", in_json)] {
        let scene = Scene::new();
        scene.commit(&[(VARIABLES, "other = 1\n"), ("infra/main.tf", &declared("[]")), (file, text)]);
        ends(&scene.propose(&fence(&["cell-1"])), "refused fence-set-in-default", file);
        ends(&scene.propose(&unfence(&["cell-2"])), "refused fence-set-in-default", file);
        assert_eq!(scene.server.world().writes(), 0);

        scene.commit(&[("infra/terraform.tfvars", "relay_gce_fenced_cells = [\"cell-2\"]\n")]);
        ends(&scene.propose(&fence(&["cell-1"])), PROPOSED, "#1");
        says(&scene.server.world().files()["infra/terraform.tfvars"], "[\"cell-2\", \"cell-1\"]");
    }

    // The only file of cell-1's root is the last of cell-2's.
    let scene = Scene::new();
    let config = format!("{HEAD}[cells.cell-2]\nvar_files = [\"own.tfvars\", \"production.tfvars\"]\n");
    let own = "relay_gce_fenced_cells = [\"cell-2\"]\n";
    scene.commit(&[(CONFIG, &config), (VARIABLES, "other = 1\n"), ("infra/own.tfvars", own)]);
    ends(&scene.propose(&fence(&["cell-1"])), "refused file-uneditable", "would override infra/own.tfvars");
}

#[test]
fn no_filter_that_the_repository_names_is_run() {
    let scene = Scene::new();
    scene.commit(&[(".gitattributes", "*.tfvars filter=spy\n")]);
    let ran = scene.path("../ran");
    scene.git(&["config", "filter.spy.clean", &format!("touch '{}'; cat", ran.display())]);
    // Git reads a file again only if its timestamp has changed.
    fs::File::open(scene.path(VARIABLES)).unwrap().set_modified(UNIX_EPOCH).unwrap();
    ends(&scene.propose(&fence(&["cell-1"])), PROPOSED, "#1");
    assert!(!ran.exists());
}

#[test]
fn a_host_that_only_ends_like_github_is_not_taken_for_it() {
    let scene = Scene::new();
    scene.git(&["remote", "add", "origin", "git@mygithub.com:acme/infra.git"]);
    scene.commit(&[("infra/main.tf", "terraform {\n  backend \"gcs\" {\n    bucket = \"state\"\n  }\n}\n")]);
    // `init` works out the repository as `propose` does, and calls nobody.
    let init =
        format!("init --engine none --action a/b@{:040} --project p --region r --operator a@b.c --operator d@b.c", 1);
    let ran = scene.run_with(&Vec::from_iter(init.split(' ')), &[("GITHUB_API_URL", "")]);
    says(&ran.err, "is not on github.com");
}
