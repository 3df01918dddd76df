//! The rehearsed user's repository: the example root, its module and `cellfence.toml`.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::json;

use crate::names::{CANARY, Cell, ENVIRONMENT, PROJECT, STATE_BUCKET};
use crate::world::World;

macro_rules! embed {
    ($path:literal) => {
        include_str!(concat!("../../../terraform/", $path))
    };
}

const MODULE: [(&str, &str); 5] = [
    ("main.tf", embed!("modules/cells/main.tf")),
    ("outputs.tf", embed!("modules/cells/outputs.tf")),
    ("routing.tf", embed!("modules/cells/routing.tf")),
    ("variables.tf", embed!("modules/cells/variables.tf")),
    ("versions.tf", embed!("modules/cells/versions.tf")),
];

pub fn write_root(world: &World) -> Result<()> {
    if let Some(checkout) = &world.settings.adopt {
        return copy_files(checkout, &world.layout.repo())
            .with_context(|| format!("cannot copy {}", checkout.display()));
    }
    let root = world.layout.terraform_root();
    let module = root.join("modules/cells");
    fs::create_dir_all(&module)?;
    for (name, content) in MODULE {
        fs::write(module.join(name), content)?;
    }
    fs::write(root.join("main.tf"), embed!("examples/cells/main.tf").replace("../../modules/", "./modules/"))?;
    fs::write(root.join("variables.tf"), embed!("examples/cells/variables.tf"))?;
    fs::write(
        root.join("backend.tf"),
        embed!("examples/cells/backend.tf").replace("example-terraform-state", STATE_BUCKET),
    )?;
    Ok(fs::write(world.layout.repo().join(".gitignore"), ".terraform/\n*.tfplan\n")?)
}

fn copy_files(from: &Path, to: &Path) -> std::io::Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let name = entry.file_name();
        if !entry.file_type()?.is_dir() {
            fs::copy(entry.path(), to.join(name))?;
        } else if name != ".git" && name != ".terraform" {
            copy_files(&entry.path(), &to.join(name))?;
        }
    }
    Ok(())
}

/// One merged pull request for the cells and, in an incident, a second that fences two of them.
pub async fn write_history(world: &World) -> Result<()> {
    let repo = &world.github.repo;
    repo.create().await?;
    if world.settings.adopt.is_some() {
        return repo.merge("Describe the cells").await.map(drop);
    }
    write_settings(world, false)?;
    repo.merge("Describe the cells").await?;
    if !world.settings.busy {
        write_settings(world, true)?;
        repo.merge("Fence cell-1 and cell-2").await?;
    }
    Ok(())
}

fn write_settings(world: &World, incident: bool) -> Result<()> {
    let (source, failed, replacement) = (Cell::SOURCE, Cell::FAILED_TARGET, Cell::REPLACEMENT);
    let line = |cell: &Cell| format!("  {cell} = {{ zone = \"{}\", host = \"{}\" }}\n", cell.zone(), cell.host());
    let cells: String = world.cells.keys().map(line).collect();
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
    fs::write(world.layout.terraform_root().join("production.tfvars"), variables)?;

    let policy = json!(world.settings.policy);
    let roles =
        format!("source = \"{source}\"\nfailed_target = \"{failed}\"\nreplacement_target = \"{replacement}\"\n");
    let roles = if incident { roles.as_str() } else { "" };
    let configuration = format!(
        r#"environment = "{ENVIRONMENT}"

[terraform]
root = "infra"
var_files = ["production.tfvars"]
group_address = 'module.cells.google_compute_instance_group_manager.cell["{{cell}}"]'
policy = {policy}

[incident]
{roles}"#
    );
    Ok(fs::write(world.layout.repo().join("cellfence.toml"), configuration)?)
}
