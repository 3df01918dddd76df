//! This project's own workflows, made to run a released action.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use cellfence_core::{Commit, Environment};
use cellfence_formats::workflow;

use crate::commands::word;

macro_rules! template {
    ($name:literal) => {
        ($name, include_str!(concat!("../../../.github/workflows/", $name)))
    };
}

const TEMPLATES: [(&str, &str); 6] = [
    template!("status.yml"),
    template!("propose.yml"),
    template!("fence.yml"),
    template!("doctor.yml"),
    template!("fence-check.yml"),
    template!("deploy-broker.yml"),
];
const WORKSPACE_TEMPLATES: [(&str, &str); 3] =
    [template!("workspaces.yml"), template!("deploy-workspaces.yml"), template!("claims-check.yml")];
/// Google admits only the release's own copy, so it is called and never written.
const DEPLOY: &str = ".github/workflows/bake-and-deploy.yml";
const OWN_CHECKOUT: &str = "- name: Check out the action";

/// `OWNER/cellfence@REF`.
#[derive(Clone)]
pub struct Action(String);

impl FromStr for Action {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_word = |part: &str| part.starts_with(|it: char| it.is_ascii_alphanumeric()) && word(part).is_ok();
        let is_valid = text.split_once('@').is_some_and(|(name, version)| {
            name.contains('/') && name.split('/').chain(version.split('/')).all(is_word)
        });
        is_valid.then(|| Self(text.to_owned())).ok_or("write it as OWNER/cellfence@REF, best with a commit SHA for REF")
    }
}

impl Action {
    /// The repository and the ref.
    pub(super) fn parts(&self) -> (&str, &str) {
        self.0.split_once('@').unwrap_or_default()
    }

    pub(super) fn at(&self, commit: &Commit) -> Self {
        Self(format!("{}@{commit}", self.parts().0))
    }
}

/// Makes a workflow's push trigger follow the default branch.
pub(super) fn on_branch(workflow: &str, branch: &str) -> String {
    let is_word = branch.chars().all(|it| it.is_ascii_lowercase());
    let listed = if is_word { branch.to_owned() } else { serde_json::json!(branch).to_string() };
    workflow.replace("branches: [main]", &format!("branches: [{listed}]"))
}

pub(super) fn render(
    action: &Action,
    environment: &Environment,
    with_workspaces: bool,
) -> impl Iterator<Item = (PathBuf, String)> {
    let (release, reference) = action.parts();
    TEMPLATES.into_iter().chain(WORKSPACE_TEMPLATES.into_iter().filter(move |_| with_workspaces)).map(
        move |(name, template)| {
            // Mode `doctor` reads the repository, so there the checkout stays.
            let text = match name {
                "doctor.yml" => template.replace(OWN_CHECKOUT, "- name: Check out the repository"),
                _ => template.split_inclusive("\n\n").filter_map(without_own_checkout).collect(),
            };
            let text = text
                .replace("uses: ./\n", &format!("uses: {release}@{reference}\n"))
                .replace(&format!("uses: ./{DEPLOY}\n"), &format!("uses: {release}/{DEPLOY}@{reference}\n"))
                .replace("environment: production\n", &format!("environment: \"{environment}\"\n"));
            (Path::new(workflow::DIR).join(name), text)
        },
    )
}

/// A step runs to the end of its paragraph.
fn without_own_checkout(paragraph: &str) -> Option<&str> {
    let kept = paragraph.split_once(OWN_CHECKOUT).map_or(paragraph, |(before, _)| before.trim_end_matches(' '));
    Some(kept).filter(|kept| !kept.is_empty())
}

/// The step that an ordinary pipeline needs between `terraform plan -out=tfplan` and `terraform apply tfplan`.
pub fn guard_step(root: &str) -> String {
    format!(
        r#"- name: Refuse a plan that fences, restores or deletes a cell
  working-directory: {}
  shell: bash
  env:
    IMAGE: ${{{{ vars.CELLFENCE_ACTION_IMAGE }}}}
  run: >-
    terraform show -json tfplan |
    docker run --rm --interactive --network none --volume "$GITHUB_WORKSPACE/cellfence.toml:/cellfence.toml:ro"
    "$IMAGE" plan guard --config /cellfence.toml -"#,
        serde_json::json!(root)
    )
}
