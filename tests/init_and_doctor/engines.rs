//! What only Terraform or OpenTofu can tell.

use std::process::Command;

use crate::{MAIN, Repository, assert_says};

/// Aliases, a second provider, data sources, a secret, a workspace, a validation and a test of the root's own.
#[test]
fn both_engines_plan_a_root_that_needs_the_cloud_and_leave_it_as_it_was() {
    let repository = Repository::copy_of("tests/fixtures/entangled-root");
    let listing = || {
        let mut find = Command::new("find");
        find.args([".", "-printf", "%p %s %T@\n"]).current_dir(&repository.0).output().unwrap().stdout
    };
    let before = listing();
    for engine in ["terraform", "tofu"] {
        let said = repository.run(&["doctor", "--engine", engine], 1);
        let findings: Vec<&str> = said.lines().filter(|line| !line.starts_with(' ')).collect();
        let expected = [
            "autoscaler-attached: google_compute_instance_group_manager.cell has an autoscaler",
            "gate-entry-missing: a cell's group depends on data.google_service_account.cell",
            "gate-entry-missing: a cell's group depends on data.terraform_remote_state.images",
            "3 findings.",
        ];
        assert_eq!(findings.len(), expected.len(), "{engine}: {said}");
        expected.iter().for_each(|finding| assert_says(&said, finding));
    }
    assert_eq!(listing(), before);
    repository.write("infra/scaling.tf", "");
    let gate = "[gate]\nremote_state = ['gs://shared/images']\nservices.iam_beta = 'https://iam.googleapis.com/v1/'";
    repository.edit("cellfence.toml", "[terraform]", &format!("{gate}\n[terraform]"));
    assert_says(&repository.run(&["doctor"], 0), "No findings");
}

#[test]
fn what_terraform_cannot_know_offline_is_listed_as_not_checked() {
    let repository = Repository::plain();
    repository.edit(MAIN, "toset([\"a\", \"b\"])", "toset(data.google_compute_zones.all.names)");
    repository.write("infra/data.tf", "data \"google_compute_zones\" \"all\" {}\n");
    let said = repository.run(&["doctor"], 0);
    assert!(said.contains("Invalid for_each argument") && !said.contains("No findings"), "{said}");
    assert_says(&repository.init(&["--force"], 2), "by hand");
}

#[test]
fn a_syntax_error_is_a_finding_once_terraform_confirms_it() {
    let repository = Repository::plain();
    repository.edit(MAIN, "\"us-central1-a\"", "= hunter2");
    let said = repository.run(&["doctor"], 1);
    assert!(said.starts_with("infra/main.tf:14: config-invalid") && !said.contains("hunter2"), "{said}");
}

#[test]
fn tofu_files_are_read_by_opentofu() {
    let repository = Repository::plain();
    let source =
        "terraform {\n required_providers {\n google = { source = \"registry.terraform.io/hashicorp/google\" }\n}\n}\n";
    let size = "length(setintersection(var.fenced, [\"eu-${each.key}\"])) > 0 ? 0 : 1";
    repository.write("infra/main.tofu", &format!("{source}{}", repository.read(MAIN)));
    repository.edit("infra/main.tofu", "contains(var.fenced, each.key) ? 0 : 1", size);
    repository.edit("infra/main.tofu", "= each.key", "= \"relay-eu-${each.key}-group\"");
    assert_says(&repository.init(&["--force"], 0), "  eu-b  google_compute_instance_group_manager.cell[\"b\"]");
}

#[test]
fn groups_are_found_in_a_downloaded_module_and_in_json() {
    let module = Repository::copy_of("tests/fixtures/field-inputs/linked-module/modules/group");
    module.edit("main.tf", "  version {", "  lifecycle { ignore_changes = [target_size] }\n  version {");
    let commit = "git init -q && git add -A && git -c user.name=a -c user.email=a@example.com commit -qm a";
    assert!(Command::new("sh").args(["-c", commit]).current_dir(&module.0).status().unwrap().success());
    let repository = Repository::plain();
    repository.write(MAIN, "variable \"fenced\" { type = set(string) }\n");
    let call =
        serde_json::json!({"source": format!("git::file://{}", module.0.path().display()), "fenced": "${var.fenced}"});
    repository.write("infra/cells.tf.json", &serde_json::json!({"module": {"far": call}}).to_string());
    let said = repository.init(&["--force"], 1);
    assert_says(&said, "  a  module.far.google_compute_instance_group_manager.cell[\"a\"]");
    assert_says(&said, "infra/cells.tf.json: size-ignored");
    assert_says(&repository.doctor(0), "not checked: the module at infra/cells.tf.json");
}

#[test]
fn a_module_that_could_make_a_regional_group_is_judged_by_what_it_makes() {
    const POOL: &str = "infra/pool/main.tf";
    let repository = Repository::copy_of("tests/fixtures/field-inputs/either-kind-module");
    let rest = "name = \"a\"\nbase_instance_name = \"a\"\nversion { instance_template = \"t\" }\ntarget_size =";
    repository.write(POOL, &repository.read(POOL).replace("target_size =", rest));
    let policy = "name = \"a\"\nautoscaling_policy {\nmin_replicas = 1\nmax_replicas = 2\n}\ntarget = ";
    repository.edit(POOL, "target = ", policy);
    assert_says(&repository.run(&["doctor"], 0), "No findings");
    repository.edit("infra/variables.tf", "us-central1-b", "us-central1");
    repository.finds_with("terraform", "group-missing", "cellfence.toml", "group_address");
}
