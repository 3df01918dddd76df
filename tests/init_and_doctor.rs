//! `init` and the offline `doctor`, driven through the real binary.
#![cfg(test)]

use std::fs;
use std::process::Command;
use std::sync::LazyLock;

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

    /// Terraform is asked once for all tests.
    fn initialised() -> Self {
        static WRITTEN: LazyLock<[String; 2]> = LazyLock::new(|| {
            let first = Repository::bare();
            assert_says(&first.init(&[], 0), "plan guard --config");
            ["cellfence.toml", FENCE].map(|file| first.read(file))
        });
        let repository = Self::bare();
        repository.write("cellfence.toml", &WRITTEN[0]);
        repository.write(FENCE, &WRITTEN[1]);
        repository
    }

    /// Two cells in the plain form, with a configuration.
    fn plain() -> Self {
        let repository = Self::copy_of("tests/fixtures/field-inputs/size-never-zero");
        repository.edit(MAIN, "? 1 : 0", "? 0 : 1");
        repository
    }

    /// Without an engine, which is quick.
    #[track_caller]
    fn doctor(&self, code: i32) -> String {
        self.run(&["doctor", "--engine", "none"], code)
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
        let path = self.0.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    #[track_caller]
    fn edit(&self, file: &str, old: &str, new: &str) {
        assert!(self.read(file).contains(old), "{file} lacks {old}");
        self.write(file, &self.read(file).replacen(old, new, 1));
    }

    #[track_caller]
    fn finds(&self, code: &str, file: &str, text: &str) {
        self.finds_with("none", code, file, text);
    }

    /// Doctor has this one finding, with a fix, on the line of `file` that holds `text`.
    #[track_caller]
    fn finds_with(&self, engine: &str, code: &str, file: &str, text: &str) {
        let line = 1 + self.read(file).lines().position(|line| line.contains(text)).unwrap();
        let said = self.run(&["doctor", "--engine", engine], 1);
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
    let repository = Repository::initialised();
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
    let repository = Repository::plain();
    repository.init(&["--force", "--engine", "none", "--environment", "staging"], 0);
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
    let repository = Repository::plain();
    fs::remove_file(repository.0.path().join("cellfence.toml")).unwrap();
    repository.write(FENCE, "name: ours\n");
    assert_says(&repository.init(&["--engine", "none"], 2), "--force");
    assert_says(&repository.init(&["--force", "../infra"], 2), "within the repository");
    assert_says(&repository.run(&["init", "--force", "--action", "a/b@v1\nrun: x"], 2), "OWNER/cellfence@REF");
    repository.write("infra/other.tfvars", "");
    repository.write("infra/production.tfvars", "");
    assert_says(&repository.init(&["--force", "--environment", "test"], 2), "--var-file");
    assert_says(&repository.run(&["doctor"], 2), "cellfence init");
    assert_eq!(repository.read(FENCE), "name: ours\n");
    repository.init(&["--force", "--engine", "none"], 0);
    assert_says(&repository.read(FENCE), ACTION);
}

#[test]
fn following_the_advice_for_fixed_sizes_leaves_no_findings() {
    let repository = Repository::bare();
    let group = "resource \"google_compute_instance_group_manager\"";
    let rest = "base_instance_name = \"a\"\n  version { instance_template = \"t\" }";
    let root = format!(
        "terraform {{\n  backend \"gcs\" {{\n    bucket = \"state\"\n  }}\n}}\n\
         {group} \"a\" {{\n  for_each = toset([\"x\", \"y\"])\n  target_size = 1\n  name = each.key\n  {rest}\n}}\n\
         {group} \"b\" {{\n  count = 2\n  name = \"b-${{count.index}}\"\n  target_size = 1\n  {rest}\n}}\n"
    );
    repository.write(MAIN, &root);
    let said = repository.init(&["infra"], 1);
    assert_says(&said, "infra/main.tf:8: size-not-derived");
    assert_says(&said, "`variable \"relay_gce_fenced_cells\"`");
    for fix in said.split('`').filter(|part| part.starts_with("target_size = contains")) {
        repository.edit(MAIN, "target_size = 1", fix);
    }
    repository.write("infra/fence.tf", "variable \"relay_gce_fenced_cells\" {\n  default = []\n}\n");
    assert_says(&repository.run(&["doctor"], 0), "No findings");
}

#[test]
fn init_names_the_groups_that_it_leaves_out() {
    let repository = Repository::bare();
    repository.edit(MAIN, OLDEST_SIZE, "3");
    let said = repository.init(&[], 0);
    assert_says(&said, "oldest: its size does not follow the fence set");
}

#[test]
fn doctor_finds_each_problem_in_the_sources() {
    let ignoring = |what| format!("{OLDEST_SIZE}\n  lifecycle {{\n    ignore_changes = {what}\n  }}");
    let scaler = "resource \"google_compute_autoscaler\" \"a\" {\n  target = \
                  google_compute_instance_group_manager.oldest.id\n}\nmodule \"edge\"";
    let losing = format!(
        "{OLDEST_SIZE}\nstateful_disk {{\ndevice_name = \"d\"\ndelete_rule = \"ON_PERMANENT_INSTANCE_DELETION\"\n}}"
    );
    for (old, new, code, line) in [
        (OLDEST_SIZE, ignoring("[name, target_size]").as_str(), "size-ignored", "ignore_changes"),
        (OLDEST_SIZE, ignoring("all").as_str(), "size-ignored", "ignore_changes"),
        ("module \"edge\"", scaler, "autoscaler-attached", "google_compute_autoscaler"),
        (OLDEST_SIZE, losing.as_str(), "data-loss", "instance_group_manager\" \"oldest\""),
        (OLDEST_SIZE, "1", "size-not-derived", "target_size"),
        ("off, \"cell-1\")", "off, \"cell-9\")", "size-not-derived", "target_size"),
        ("name         = \"relay\"", "name broken = 1", "config-invalid", "broken"),
    ] {
        let repository = Repository::initialised();
        repository.edit(MAIN, old, new);
        repository.finds(code, MAIN, line);
    }
    // Syntax alone does not tell these.
    for (new, code) in [("? 0 : 1 + 1", "size-unsupported"), ("? 1 + 1 : 1", "size-not-derived")] {
        let repository = Repository::initialised();
        repository.edit(MAIN, "? 0 : 1", new);
        repository.doctor(0);
        repository.finds_with("terraform", code, MAIN, new);
    }
}

#[test]
fn doctor_passes_over_what_cannot_stop_a_fence() {
    let repository = Repository::initialised();
    let rest = "\n  lifecycle {\n    ignore_changes = [named_port]\n  }";
    repository.edit(MAIN, OLDEST_SIZE, &format!("{OLDEST_SIZE}{rest}"));
    repository.edit("infra/production.tfvars", "[]", "[\"cell-1\"]");
    let web = r#"
        resource "google_compute_region_instance_group_manager" "web" {
          name               = "web"
          base_instance_name = "web"
          version { instance_template = "t" }
        }
        resource "google_compute_region_autoscaler" "web" {
          name   = "web"
          target = google_compute_region_instance_group_manager.web.id
          autoscaling_policy {
            min_replicas = 1
            max_replicas = 2
          }
        }"#;
    repository.write("infra/web.tf", web);
    assert_says(&repository.run(&["doctor"], 0), "No findings");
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
fn doctor_takes_only_the_documented_form_for_a_guarded_apply() {
    const FILE: &str = ".github/workflows/apply.yaml";
    let repository = Repository::plain();
    let said = repository.init(&["--force", "--engine", "none"], 0);
    let guard: String = said.lines().filter(|line| line.starts_with("      ")).map(|it| format!("{it}\n")).collect();
    let job = |steps: &str| repository.write(FILE, &format!("on: push\njobs:\n  apply:\n    steps:\n{steps}"));
    let script = |lines: &str| format!("      - run: |\n          {}\n", lines.replace('\n', "\n          "));
    let (check, apply) = ("terraform show -json tfplan | cellfence plan guard -", "terraform apply tfplan");
    let step = script(apply);
    repository.write("deploy.sh", "terraform -chdir=infra apply\n");
    repository.write(".github/actions/up/action.yml", "runs:\n  steps:\n    - run: terraform apply tfplan\n");
    repository.write("other/main.tf", "");
    for guarded in [
        format!("{guard}{step}"),
        format!("{guard}      - run: cd infra && tofu apply -lock-timeout 5m tfplan\n"),
        format!("{guard}      - uses: ./.github/actions/up\n"),
        format!("{guard}  later:\n    needs: apply\n    steps:\n{step}"),
        script(&format!("terraform plan -out tfplan\n{check}\n{apply}")),
        script(&format!("{check} &&\n  {apply}")),
        script(&format!("terraform show -json tfplan >p.json\ncellfence plan guard --config c.toml p.json\n{apply}")),
        script("echo terraform apply\nterraform -chdir=other apply\nkubectl apply -f a"),
        "      - uses: hashicorp/setup-terraform@v3\n".to_owned(),
    ] {
        job(&guarded);
        repository.doctor(0);
    }
    for unguarded in [
        format!("{step}{guard}"),
        format!("{guard}        continue-on-error: true\n{step}"),
        format!("{guard}        if: github.event_name == 'pull_request'\n{step}"),
        format!("{guard}{step}        if: always()\n"),
        format!("{guard}  later:\n    needs: apply\n    if: always()\n    steps:\n{step}"),
        format!("{guard}{}", script("terraform apply other.tfplan")),
        format!("{guard}{}", script(&format!("terraform plan -out=tfplan\n{apply}"))),
        format!("{guard}      - uses: acme/terraform-apply@v1\n"),
        "      - {uses: acme/tf-via-pr@v1, with: {command: apply, working-directory: infra}}\n".to_owned(),
        "      - uses: ./.github/actions/up\n".to_owned(),
        script(&format!("{check} || true\n{apply}")),
        script(&format!("{check} && echo fine\n{apply}")),
        script(&format!("set +e\n{check}\n{apply}")),
        script(&format!("if [ -n \"$CHECK\" ]; then\n{check}\nfi\n{apply}")),
        script(&format!("terraform -chdir=other show -json tfplan | cellfence plan guard -\ncd infra\n{apply}")),
        script("${{ env.TF }} apply"),
        script("terraform destroy"),
        script("terragrunt run-all apply"),
        script("make tf-apply"),
        script("./deploy.sh"),
    ] {
        job(&unguarded);
        assert_says(&repository.doctor(1), "apply-unguarded");
    }
    repository.write(FILE, "jobs: [broken\n");
    assert_says(&repository.doctor(1), "workflow-unreadable");
}

#[test]
fn a_called_workflow_has_the_permissions_of_its_caller() {
    const CALLER: &str = ".github/workflows/caller.yml";
    let repository = Repository::plain();
    let called = format!("on: workflow_call\njobs:\n  a:\n    steps:\n      - uses: {ACTION}\n");
    repository.write(".github/workflows/called.yml", &called);
    let caller = "on: push\npermissions: {id-token: write}\njobs:\n  a: {uses: ./.github/workflows/called.yml}\n";
    repository.write(CALLER, caller);
    repository.doctor(0);
    repository.edit(CALLER, "id-token: write", "contents: read");
    repository.finds("oidc-not-permitted", CALLER, "called.yml");
}

#[test]
fn doctor_finds_what_the_broker_would_not_give_the_root() {
    let other = "resource \"external_thing\" \"a\" {}\nprovider \"google\"";
    for (file, old, new, code, line) in [
        (MAIN, "project =", "impersonate_service_account = \"a@b\"\nproject =", "gate-bypassed", "impersonate"),
        (MAIN, "project =", "compute_custom_endpoint = \"x\"\nproject =", "gate-bypassed", "custom_endpoint"),
        ("infra/backend.tf", "prefix", "credentials = \"key.json\"\nprefix", "gate-bypassed", "credentials"),
        ("infra/backend.tf", "backend \"gcs\"", "cloud", "backend-unsupported", "cloud"),
        (MAIN, "provider \"google\"", other, "provider-not-allowed", "external"),
        (MAIN, "provider \"google\"", "variable \"key\" {}\nprovider \"google\"", "config-invalid", "\"key\""),
    ] {
        let repository = Repository::plain();
        repository.edit(file, old, new);
        repository.finds(code, file, line);
    }
    let repository = Repository::plain();
    repository.edit(MAIN, "provider \"google\" {", &format!("variable \"key\" {{ default = null }}\n{other} {{"));
    repository.edit(MAIN, "project =", "credentials = var.key\nproject =");
    repository.edit("cellfence.toml", "[terraform]", "[providers]\nallow = ['hashicorp/external']\n[terraform]");
    repository.doctor(0);
}

#[test]
fn terragrunt_is_named_as_unsupported() {
    let repository = Repository::plain();
    repository.write("infra/terragrunt.hcl", "");
    assert_says(&repository.doctor(1), "terragrunt-unsupported");
    assert_says(&repository.init(&["--force"], 2), "Terragrunt is not supported");
}

#[test]
fn an_accepted_finding_is_shown_with_its_reason_and_fails_nothing() {
    let repository = Repository::plain();
    repository.write(".github/workflows/a.yml", "jobs: {a: {steps: [run: terraform apply]}}\n");
    let entry = "[[doctor.accept]]\nfinding = 'apply-unguarded'\nfile = '.github/workflows/b.yml'\nreason = 'staging'";
    repository.edit("cellfence.toml", "[terraform]", &format!("{entry}\n[terraform]"));
    repository.doctor(1);
    repository.edit("cellfence.toml", "b.yml", "a.yml");
    assert_says(&repository.doctor(0), "  reason: staging");
}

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
fn init_never_guesses_an_id() {
    let repository = Repository::plain();
    let size = "anytrue([for id in var.fenced : id == md5(each.key)]) ? 0 : 1";
    repository.edit(MAIN, "contains(var.fenced, each.key) ? 0 : 1", size);
    assert_says(&repository.init(&["--force"], 2), "no id was found that takes it to zero");
    assert_says(&repository.init(&["--force", "--engine", "none"], 2), "put `terraform` on PATH");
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

#[test]
fn init_proposes_the_route_and_the_proof_that_fit() {
    for (root, expected) in [
        ("regional", &["route = \"forwarding-rule\"", "proof = \"compute\""][..]),
        ("singleton", &["route = \"url-map\"", "proof = \"compute\""]),
        ("relay", &[]),
    ] {
        let repository = Repository::copy_of(&format!("tests/fixtures/roots/{root}"));
        let mut init = Command::new(env!("CARGO_BIN_EXE_cellfence"));
        let said = init.args(["init", "--force", "--action", ACTION]).current_dir(&repository.0).output().unwrap();
        let config = repository.read("cellfence.toml");
        assert!(config.contains("# In an incident"), "{said:?}");
        let keys = config.lines().filter(|line| line.starts_with("route") || line.starts_with("proof"));
        assert_eq!(Vec::from_iter(keys.filter_map(|line| line.split(" #").next())), expected, "{root}");
    }
}

#[test]
fn doctor_names_the_disk_that_a_fence_would_delete_unless_that_is_allowed() {
    let repository = Repository::copy_of("tests/fixtures/roots/singleton");
    repository.doctor(0);
    repository.edit("tf/prod.auto.tfvars", "NEVER", "ON_PERMANENT_INSTANCE_DELETION");
    for engine in ["none", "terraform"] {
        assert_says(&repository.run(&["doctor", "--engine", engine], 1), "deletes disk journal for good");
    }
    repository.edit("cellfence.toml", "proof =", "allow_data_loss = true\nproof =");
    repository.doctor(0);
}

#[test]
fn the_control_root_gets_the_cells_project_and_a_changed_flag_is_not_dropped_in_silence() {
    let repository = Repository::copy_of("tests/fixtures/roots/singleton");
    let set_up = |more: &str| {
        let flags =
            "--engine none --repo books/infra --project control --operator a@example.com --operator b@example.com";
        repository.init(&Vec::from_iter(flags.split(' ').chain(more.split(' '))), 0)
    };
    let main = "cellfence-control/main.tf";
    assert_says(&set_up("--region asia-east1"), "warning: your root names asia-east1");
    assert_says(&repository.read(main), r#"cell_projects = ["books-prod"]"#);
    assert_says(&set_up("--region asia-east1"), &format!("unchanged {main}"));

    let moved = set_up("--region us-east1");
    assert_says(&moved, &format!("kept {main}, which differs"));
    assert!(!moved.contains("warning"), "{moved}");

    repository.edit("tf/main.tf", r#"project = "books-prod""#, "");
    assert_says(&set_up("--region us-east1 --force"), "give --cells-project");
    set_up("--region us-east1 --force --cells-project other");
    assert_says(&repository.read(main), r#"cell_projects = ["other"]"#);
}
