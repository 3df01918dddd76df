//! The rehearsed user's repository: the example root, its module and `cellfence.toml`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cellfence_core::inputs::LOCK_FILE;
use cellfence_formats::file;
use serde_json::json;

use crate::names::{CANARY, Cell, ENVIRONMENT, PROJECT, STATE_BUCKET};
use crate::topology::{Place, ZONES};
use crate::world::World;

macro_rules! embed {
    ($path:literal) => {
        include_str!(concat!("../../../terraform/", $path))
    };
}

/// Never run. Without it, `doctor` would find no guard.
const PIPELINE: &str = "\
on: push
jobs:
  apply:
    runs-on: ubuntu-24.04
    steps:
      - run: |
          terraform plan -out=tfplan
          terraform show -json tfplan | cellfence plan guard -
          terraform apply tfplan
";

/// The example's files that need no edit, from the top of the repository.
const FIXED_FILES: [(&str, &str); 8] = [
    ("infra/modules/cells/main.tf", embed!("modules/cells/main.tf")),
    ("infra/modules/cells/outputs.tf", embed!("modules/cells/outputs.tf")),
    ("infra/modules/cells/routing.tf", embed!("modules/cells/routing.tf")),
    ("infra/modules/cells/variables.tf", embed!("modules/cells/variables.tf")),
    ("infra/modules/cells/versions.tf", embed!("modules/cells/versions.tf")),
    ("infra/variables.tf", embed!("examples/cells/variables.tf")),
    (".github/workflows/apply.yml", PIPELINE),
    (".gitignore", ".terraform/\n*.tfplan\n"),
];

pub fn write_root(world: &World) -> Result<()> {
    if let Some(checkout) = &world.settings.adopt {
        let state = world.settings.state.as_ref().and_then(|state| state.canonicalize().ok());
        let left_out: Vec<PathBuf> = state.into_iter().chain(world.layout.top().canonicalize()).collect();
        return copy_files(checkout, &world.layout.repo(), &left_out)
            .with_context(|| format!("cannot copy {}", checkout.display()));
    }
    let main = embed!("examples/cells/main.tf").replace("../../modules/", "./modules/");
    let backend = embed!("examples/cells/backend.tf").replace("example-terraform-state", STATE_BUCKET);
    for (name, content) in FIXED_FILES.into_iter().chain([("infra/main.tf", &*main), ("infra/backend.tf", &backend)]) {
        file::write(&world.layout.repo().join(name), content)?;
    }
    Ok(())
}

/// Links stay links. No state is copied, wherever it lies.
fn copy_files(from: &Path, to: &Path, left_out: &[PathBuf]) -> std::io::Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (name, kind) = (entry.file_name(), entry.file_type()?);
        let is_state = name.to_string_lossy().split('.').skip(1).any(|ending| ending == "tfstate");
        if is_state || name == ".git" || name == ".terraform" || left_out.contains(&entry.path()) {
            continue;
        }
        if kind.is_symlink() {
            std::os::unix::fs::symlink(fs::read_link(entry.path())?, to.join(name))?;
        } else if kind.is_dir() {
            copy_files(&entry.path(), &to.join(name), left_out)?;
        } else if kind.is_file() {
            let mode = fs::copy(entry.path(), to.join(&name)).and_then(|_| entry.metadata())?.permissions().mode();
            fs::set_permissions(to.join(name), fs::Permissions::from_mode(mode | 0o600))?;
        }
    }
    Ok(())
}

/// One merged pull request for the cells and, in an incident, a second that fences two of them.
pub async fn write_history(world: &World) -> Result<()> {
    let repo = &world.github.repo;
    repo.create().await?;
    if let Some(checkout) = &world.settings.adopt {
        let lock_file = Path::new(&world.topology.root.dir).join(LOCK_FILE);
        if world.settings.state.is_some() && !checkout.join(lock_file).exists() {
            // The pipeline's `init` wrote it, and the commit is to hold the team's files and no others.
            file::write(&world.layout.repo().join(".git/info/exclude"), LOCK_FILE)?;
        }
        return repo.merge("Describe the cells", true).await.map(drop);
    }
    write_settings(world, false)?;
    repo.merge("Describe the cells", true).await?;
    if !world.settings.busy {
        write_settings(world, true)?;
        repo.merge("Fence cell-1 and cell-2", true).await?;
    }
    Ok(())
}

fn write_settings(world: &World, incident: bool) -> Result<()> {
    let [source, failed, replacement] = [1, 2, 3].map(Cell::numbered);
    let line = |(cell, place): (&Cell, &Place)| {
        let zones = match world.settings.regional {
            true => format!("zones = {}", json!(ZONES)),
            false => format!("zone = \"{}\"", place.zone()),
        };
        format!("  {cell} = {{ {zones}, host = \"{}\" }}\n", place.host)
    };
    let cells: String = world.topology.places.iter().map(line).collect();
    let fenced = if incident { format!("\"{source}\", \"{failed}\"") } else { String::new() };
    // The canary is in a sensitive variable, and also in an attribute that nothing marks as sensitive.
    let variables = format!(
        r#"project                 = "{PROJECT}"
create_service_accounts = false
join_token              = "{CANARY}"
startup_script          = "relay --join {CANARY}"

cells = {{
{cells}}}

relay_gce_fenced_cells = [{fenced}]
"#
    );
    fs::write(world.terraform_root().join("production.tfvars"), variables)?;

    let policy = json!(world.settings.policy);
    let region = if world.settings.regional { "region_" } else { "" };
    let (proof, roles) = match world.settings.agentless {
        true => ("proof = \"compute\"\n", format!("failed_target = [\"{source}\", \"{failed}\"]\n")),
        false => (
            "",
            format!("source = \"{source}\"\nfailed_target = \"{failed}\"\nreplacement_target = \"{replacement}\"\n"),
        ),
    };
    let roles = if incident { roles.as_str() } else { "" };
    let configuration = format!(
        r#"environment = "{ENVIRONMENT}"

[terraform]
root = "infra"
var_files = ["production.tfvars"]
group_address = 'module.cells.google_compute_{region}instance_group_manager.cell["{{cell}}"]'
policy = {policy}
{proof}
[incident]
{roles}"#
    );
    Ok(fs::write(world.layout.repo().join("cellfence.toml"), configuration)?)
}
