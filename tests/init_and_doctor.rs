//! `init` and the offline `doctor`, driven through the real binary.
#![cfg(test)]

use std::fs;
use std::process::Command;

use tempfile::TempDir;

const ACTION: &str = "acme/cellfence@v1";
const MAIN: &str = "infra/main.tf";
const FENCE: &str = ".github/workflows/fence.yml";
const OLDEST_SIZE: &str = r#"contains(var.switched_off, "cell-1") ? 0 : 1"#;

struct Repository(TempDir);

impl Repository {
    fn copy_of(source: &str) -> Self {
        let repository = Self(tempfile::tempdir().unwrap());
        let from = format!("{}/{source}/.", env!("CARGO_MANIFEST_DIR"));
        assert!(Command::new("cp").arg("-R").arg(from).arg(repository.0.path()).status().unwrap().success());
        repository
    }

    fn bare() -> Self {
        Self::copy_of("tests/init-root")
    }

    fn initialised() -> Self {
        let repository = Self::bare();
        repository.init(&[], 0);
        repository
    }

    #[track_caller]
    fn run(&self, args: &[&str], code: i32) -> String {
        let output = Command::new(env!("CARGO_BIN_EXE_cellfence")).args(args).current_dir(&self.0).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(output.status.code(), Some(code), "{args:?}:\n{text}");
        text
    }

    #[track_caller]
    fn init(&self, flags: &[&str], code: i32) -> String {
        self.run(&[&["init", "--action", ACTION], flags].concat(), code)
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.0.path().join(file)).unwrap()
    }

    fn write(&self, file: &str, text: &str) {
        fs::write(self.0.path().join(file), text).unwrap();
    }

    #[track_caller]
    fn edit(&self, file: &str, old: &str, new: &str) {
        assert!(self.read(file).contains(old), "{file} lacks {old}");
        self.write(file, &self.read(file).replacen(old, new, 1));
    }

    /// Doctor has this one finding, with a fix, on the line of `file` that holds `text`.
    #[track_caller]
    fn finds(&self, code: &str, file: &str, text: &str) {
        let line = 1 + self.read(file).lines().position(|line| line.contains(text)).unwrap();
        let said = self.run(&["doctor"], 1);
        assert!(said.starts_with(&format!("{file}:{line}: {code}: ")), "{said}");
        assert!(said.contains("\n  fix: ") && said.ends_with("\n1 finding.\n"), "{said}");
    }
}

#[track_caller]
fn assert_says(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in\n{text}");
}

#[test]
fn init_finds_the_root_the_variables_and_groups_of_every_style() {
    let repository = Repository::bare();
    assert_says(&repository.init(&[], 0), "plan guard -");
    let expected = r#"environment = "production"

[terraform]
root = "infra"
var_files = ["production.tfvars"]
fence_set_variable = "switched_off"
group_address = 'module.edge.google_compute_instance_group_manager.site["{cell}"]'
policy = "apply"

[cells.cell-1]
group_address = "google_compute_instance_group_manager.oldest"

[cells.cell-2]
group_address = "google_compute_instance_group_manager.pool[0]"

[cells.cell-3]
group_address = "google_compute_instance_group_manager.pool[1]"
"#;
    assert_says(&repository.read("cellfence.toml"), expected);
}

#[test]
fn the_example_needs_one_pattern_and_has_no_findings() {
    let repository = Repository::copy_of("terraform");
    assert_says(&repository.init(&["examples/cells"], 0), "No findings");
    let configuration = repository.read("cellfence.toml");
    assert_says(&configuration, r#"'module.cells.google_compute_instance_group_manager.cell["{cell}"]'"#);
    assert!(!configuration.contains("[cells."), "{configuration}");
}

#[test]
fn the_workflows_run_the_released_action_and_check_out_only_what_it_reads() {
    let repository = Repository::bare();
    repository.init(&["--environment", "staging"], 0);
    for (file, checked_out) in [(FENCE, ".fence-commit"), (".github/workflows/doctor.yml", "")] {
        let workflow: serde_json::Value = serde_saphyr::from_str(&repository.read(file)).unwrap();
        let steps = workflow["jobs"].as_object().unwrap().values().next().unwrap()["steps"].as_array().unwrap();
        assert_says(steps[0]["uses"].as_str().unwrap(), "actions/checkout@");
        assert_eq!(steps[0]["with"]["path"].as_str().unwrap_or_default(), checked_out);
        assert_eq!(steps[1]["uses"], ACTION);
    }
    assert_says(&repository.read(FENCE), "environment: \"staging\"");
    let [status, propose] = ["status", "propose"].map(|name| repository.read(&format!(".github/workflows/{name}.yml")));
    assert!(status.contains(ACTION) && !status.contains("actions/checkout@"), "{status}");
    assert!(propose.contains(ACTION) && propose.contains("actions/checkout@"), "{propose}");
}

#[test]
fn init_writes_nothing_over_a_file_or_on_bad_input() {
    let repository = Repository::initialised();
    fs::remove_file(repository.0.path().join("cellfence.toml")).unwrap();
    repository.write(FENCE, "name: ours\n");
    assert_says(&repository.init(&[], 2), "--force");
    assert_says(&repository.init(&["--force", "../infra"], 2), "within the repository");
    assert_says(&repository.run(&["init", "--force", "--action", "a/b@v1\nrun: x"], 2), "OWNER/cellfence@REF");
    repository.write("infra/other.tfvars", "");
    assert_says(&repository.init(&["--force", "--environment", "test"], 2), "--var-file");
    assert_says(&repository.run(&["doctor"], 2), "cellfence init");
    assert_eq!(repository.read(FENCE), "name: ours\n");
    repository.init(&["--force"], 0);
    assert_says(&repository.read(FENCE), ACTION);
}

#[test]
fn following_the_advice_for_fixed_sizes_leaves_no_findings() {
    let repository = Repository::bare();
    let group = "resource \"google_compute_instance_group_manager\"";
    let root = format!(
        "terraform {{\n  backend \"gcs\" {{\n    bucket = \"state\"\n  }}\n}}\n\
         {group} \"a\" {{\n  for_each = toset([\"x\", \"y\"])\n  target_size = 1\n}}\n\
         {group} \"b\" {{\n  count = 2\n  name = \"b-${{count.index}}\"\n  target_size = 1\n}}\n"
    );
    repository.write(MAIN, &root);
    let said = repository.init(&["infra"], 1);
    assert_says(&said, "infra/main.tf:8: size-not-derived");
    assert_says(&said, "`variable \"relay_gce_fenced_cells\"`");
    for fix in said.split('`').filter(|part| part.starts_with("target_size = contains")) {
        repository.edit(MAIN, "target_size = 1", fix);
    }
    repository.write("infra/fence.tf", "variable \"relay_gce_fenced_cells\" {\n  default = []\n}\n");
    repository.run(&["doctor"], 0);
}

#[test]
fn init_names_the_groups_that_it_leaves_out() {
    let repository = Repository::bare();
    repository.edit(MAIN, OLDEST_SIZE, "3");
    repository.edit(MAIN, "length(var.pool_zones)", "length(data.google_compute_zones.all.names)");
    let said = repository.init(&[], 0);
    assert_says(&said, "oldest: its size does not follow the fence set");
    assert_says(&said, "pool[?]: its count or for_each");
}

#[test]
fn doctor_finds_each_problem_in_the_sources() {
    let ignoring = |what| format!("{OLDEST_SIZE}\n  lifecycle {{\n    ignore_changes = {what}\n  }}");
    let scaler = "resource \"google_compute_autoscaler\" \"a\" {\n  target = \
                  google_compute_instance_group_manager.pool[0].id\n}\nmodule \"edge\"";
    let regional = "region_instance_group_manager\" \"oldest\"";
    for (old, new, code, line) in [
        (OLDEST_SIZE, ignoring("[name, target_size]").as_str(), "size-ignored", "ignore_changes"),
        (OLDEST_SIZE, ignoring("all").as_str(), "size-ignored", "ignore_changes"),
        ("module \"edge\"", scaler, "autoscaler-attached", "google_compute_autoscaler"),
        ("instance_group_manager\" \"oldest\"", regional, "regional-group", regional),
        (OLDEST_SIZE, "1", "size-not-derived", "target_size"),
        ("off, \"cell-1\")", "off, \"cell-9\")", "size-not-derived", "target_size"),
        ("name         = \"relay\"", "name = = broken", "config-invalid", "broken"),
    ] {
        let repository = Repository::initialised();
        repository.edit(MAIN, old, new);
        repository.finds(code, MAIN, line);
    }
}

#[test]
fn doctor_passes_over_what_cannot_stop_a_fence() {
    let repository = Repository::initialised();
    let rest = "\n  lifecycle {\n    ignore_changes = [named_port]\n  }";
    repository.edit(MAIN, OLDEST_SIZE, &format!("{OLDEST_SIZE}{rest}"));
    repository.edit("infra/production.tfvars", "[]", "[\"cell-1\"]");
    let web = "resource \"google_compute_region_instance_group_manager\" \"web\" {\n  target_size = 7 % 0 + 7 / 0\n}\n\
               resource \"google_compute_region_autoscaler\" \"web\" {\n  \
               target = google_compute_region_instance_group_manager.web.id\n}\n";
    repository.write("infra/web.tf", web);
    repository.run(&["doctor"], 0);
}

#[test]
fn doctor_finds_each_problem_in_the_configuration() {
    let roles = "[incident]\nfailed_target = \"cell-2\"\nreplacement_target = \"cell-3\"";
    for (old, new, fenced, code, line) in [
        ("policy", "polcy", "[]", "config-invalid", "polcy"),
        ("manager.oldest", "manager.newest", "[]", "group-missing", "newest"),
        ("[incident]", roles, "[]", "not-in-fence-set", "[incident]"),
        ("[incident]", roles, r#"["cell-2", "cell-3"]"#, "replacement-fenced", "[incident]"),
    ] {
        let repository = Repository::initialised();
        repository.edit("cellfence.toml", old, new);
        repository.edit("infra/production.tfvars", "[]", fenced);
        repository.finds(code, "cellfence.toml", line);
    }
}

#[test]
fn doctor_finds_a_job_that_may_not_ask_for_a_token() {
    let repository = Repository::initialised();
    // A job's own permissions replace the workflow's.
    repository.edit(FENCE, "id-token: write", "# id-token: write");
    repository.edit(FENCE, "permissions: {}", "permissions: write-all");
    repository.finds("oidc-not-permitted", FENCE, "name: Ask the broker");
}

#[test]
fn doctor_finds_an_apply_that_no_guard_comes_before() {
    const FILE: &str = ".github/workflows/apply.yaml";
    let repository = Repository::bare();
    let said = repository.init(&[], 0);
    let guard: String = said.lines().filter(|line| line.starts_with("      ")).map(|it| format!("{it}\n")).collect();
    let job = |steps: &str| repository.write(FILE, &format!("on: push\njobs:\n  apply:\n    steps:\n{steps}"));
    for step in ["run: terraform apply tfplan", "run: cd . && tofu -chdir=infra apply", "uses: acme/terraform-apply@v1"]
    {
        job(&format!("      - {step}\n{guard}"));
        repository.finds("apply-unguarded", FILE, step);
        job(&format!("{guard}      - {step}\n"));
        repository.run(&["doctor"], 0);
    }
    job("      - run: echo terraform apply\n      - run: terraform -chdir=infra/edge apply\n");
    repository.run(&["doctor"], 0);
    job(&format!("{guard}  later:\n    needs: apply\n    steps:\n      - run: terraform apply\n"));
    repository.run(&["doctor"], 0);
    repository.write(FILE, "jobs: [broken\n");
    assert_says(&repository.run(&["doctor"], 1), "workflow-unreadable");
}
