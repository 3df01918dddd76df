//! The control root, which deploys cellfence and configures the repository.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::ensure;
use cellfence_core::{Commit, Environment};
use cellfence_formats::sources::Sources;
use cellfence_github::api::RepositoryName;

use super::Action;
use crate::commands::{email, word};

const TEMPLATE: &str = include_str!("control.tf.template");
pub(super) const DIR: &str = "cellfence-control";

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "The control root")]
pub(super) struct Args {
    /// The Google project that runs cellfence. With it, the control root is written, and files that exist are kept
    #[arg(long, value_parser = word, requires_all = ["action", "region", "operator"])]
    pub project: Option<String>,
    /// Its region, which must have no cells
    #[arg(long, value_parser = word, requires = "project")]
    region: Option<String>,
    /// The Google account of a person on call; give two or more
    #[arg(long, value_name = "EMAIL", value_parser = email, requires = "project")]
    operator: Vec<String>,
    /// A project that has cells; repeat for more [default: those that the roots name]
    #[arg(long, value_name = "PROJECT", value_parser = word, requires = "project")]
    cells_project: Vec<String>,
    /// The project that holds the cells' state buckets [default: each root's own]
    #[arg(long, value_name = "PROJECT", value_parser = word, requires = "project")]
    state_project: Option<String>,
    /// Choose the smallest size, with no standby database and no protection from `terraform destroy`
    #[arg(long, requires = "project")]
    trial: bool,
}

/// What the checkout says.
pub(super) struct Found<'a> {
    pub action: &'a Action,
    pub environment: &'a Environment,
    pub github_environment: &'a Environment,
    pub repository: RepositoryName,
    pub trusted_commit: Option<Commit>,
    pub uses_tofu: bool,
    pub roots: Vec<FoundRoot>,
}

pub(super) struct FoundRoot {
    pub state_bucket: String,
    pub sources: Sources,
    /// `zones/ZONE/instances/NAME` of each plain machine that is a cell, if the plan tells.
    pub machines: Vec<Option<String>>,
}

impl FoundRoot {
    fn project(&self) -> Option<String> {
        word(&self.sources.likely_project()?).ok()
    }
}

/// Names the release by its commit, since whoever can move a tag would choose the code that deploys.
pub(super) fn pin(action: &Action, checkout: &Path) -> Action {
    let (release, tag) = action.parts();
    if tag.parse::<Commit>().is_ok() {
        return action.clone();
    }
    // An annotated tag is listed twice, and its commit comes last.
    let (url, name) = (format!("https://github.com/{release}.git"), format!("refs/tags/{tag}"));
    let commit = last_commit(checkout, &["ls-remote", &url, &name, &format!("{name}^{{}}")]);
    commit.map_or(action.clone(), |commit| action.at(&commit))
}

/// The default branch as GitHub had it at the last fetch. A local commit might never get there.
pub(super) fn trusted_commit(checkout: &Path, branch: &str) -> Option<Commit> {
    last_commit(checkout, &["rev-parse", "--quiet", "--verify", &format!("refs/remotes/origin/{branch}")])
}

/// The commit that starts the last line of git's answer. The user's own git settings hold their credentials.
fn last_commit(checkout: &Path, arguments: &[&str]) -> Option<Commit> {
    let patience = [("GIT_TERMINAL_PROMPT", "0"), ("GIT_HTTP_LOW_SPEED_LIMIT", "1"), ("GIT_HTTP_LOW_SPEED_TIME", "30")];
    let output = Command::new("git").args(arguments).envs(patience).current_dir(checkout).output().ok()?;
    String::from_utf8(output.stdout).ok()?.lines().next_back()?.split_whitespace().next()?.parse().ok()
}

impl Args {
    fn cell_projects(&self, project: &str, found: &Found) -> BTreeSet<String> {
        match self.cells_project.is_empty() {
            true => found.roots.iter().map(|root| root.project().unwrap_or_else(|| project.to_owned())).collect(),
            false => self.cells_project.iter().cloned().collect(),
        }
    }

    /// The link of each plain machine that is a cell, or `None` for one that the checkout does not place.
    fn machines(&self, found: &Found) -> Vec<Option<String>> {
        let of_root = |root: &FoundRoot| {
            let project = if let [only] = &self.cells_project[..] { Some(only.clone()) } else { root.project() };
            let link = |path: &Option<String>| Some(format!("projects/{}/{}", project.as_ref()?, path.as_ref()?));
            Vec::from_iter(root.machines.iter().map(link))
        };
        found.roots.iter().flat_map(of_root).collect()
    }

    /// The lines of a map from each bucket to its project, aligned as `terraform fmt` would.
    fn state_buckets(&self, project: &str, found: &Found) -> anyhow::Result<String> {
        let mut buckets = BTreeMap::new();
        for root in &found.roots {
            let bucket =
                word(&root.state_bucket).map_err(|why| anyhow::anyhow!("a root's state bucket is odd: {why}"))?;
            let own = root.project().filter(|it| self.cells_project.is_empty() || self.cells_project.contains(it));
            let holder = self.state_project.clone().or(own).or_else(|| self.cells_project.first().cloned());
            buckets.entry(format!("\"{bucket}\"")).or_insert(holder.unwrap_or_else(|| project.to_owned()));
        }
        let width = buckets.keys().map(String::len).max().unwrap_or_default();
        let lines = buckets.iter().map(|(bucket, holder)| format!("    {bucket:width$} = \"{holder}\""));
        Ok(Vec::from_iter(lines).join("\n"))
    }

    /// What would otherwise show only after a long apply, or in an outage.
    pub(super) fn warnings(&self, project: &str, found: &Found) -> impl Iterator<Item = String> {
        let has_cells = |region: &&str| found.roots.iter().any(|root| root.sources.mentions_region(region));
        let region = self.region.as_deref().filter(has_cells).map(|region| {
            format!("your root names {region}. If cells run there, one outage stops them and cellfence: give another --region")
        });
        let is_guessed = self.cells_project.is_empty() && found.roots.iter().any(|root| root.project().is_none());
        let project = is_guessed.then(|| {
            format!("your root does not write out its project. If the cells are not in {project}, give --cells-project")
        });
        let (release, tag) = found.action.parts();
        let unpinned = tag.parse::<Commit>().is_err().then(|| {
            format!(
                "found no tag {tag} in {release}, so the control root will not apply. If that is private, run `gh auth \
             setup-git`, or give --action the commit. Then run this again with --force"
            )
        });
        let untrusted = found.trusted_commit.is_none().then(|| {
            "git does not know origin's default branch, so set trusted_commit in the control root to its tip".to_owned()
        });
        let machines = self.machines(found).contains(&None).then(|| {
            "the checkout does not say where every plain machine is. Add the `id` of each, from `terraform state show`, to \
             `machines` in the control root, or the broker cannot stop it".to_owned()
        });
        [region, project, machines, unpinned, untrusted].into_iter().flatten()
    }

    pub(super) fn files(&self, project: &str, found: &Found) -> anyhow::Result<[(PathBuf, String); 2]> {
        ensure!(self.operator.len() >= 2, "give --operator twice: releasing work without proof takes two people");
        let operators =
            self.operator.iter().zip(1..).map(|(email, number)| format!("    person-{number} = \"user:{email}\""));
        let (repository, (release, reference)) = (found.repository.to_string(), found.action.parts());
        let (owner, name) = repository.split_once('/').unwrap_or_default();
        let cell_projects = self.cell_projects(project, found).into_iter().map(|it| format!("\"{it}\""));
        let machines: String =
            self.machines(found).iter().flatten().map(|link| format!("    {},\n", serde_json::json!(link))).collect();
        let values = [
            ("machines", &*if machines.is_empty() { machines } else { format!("\n{machines}  ") }),
            ("project", project),
            ("region", self.region.as_deref().unwrap_or_default()),
            ("cell_projects", &Vec::from_iter(cell_projects).join(", ")),
            ("state_buckets", &self.state_buckets(project, found)?),
            ("trusted_commit", found.trusted_commit.as_ref().map_or("", Commit::as_str)),
            ("engine", if found.uses_tofu { "tofu" } else { "terraform" }),
            ("github_environment", found.github_environment.as_str()),
            ("owner", owner),
            ("name", name),
            ("release", release),
            ("ref", reference),
            ("environment", found.environment.as_str()),
            ("trial", if self.trial { "true" } else { "false" }),
            ("operators", &Vec::from_iter(operators).join("\n")),
        ];
        let text =
            values.iter().fold(TEMPLATE.to_owned(), |text, (key, value)| text.replace(&format!("<{key}>"), value));
        Ok([(Path::new(DIR).join("main.tf"), text), (Path::new(DIR).join(".gitignore"), ".terraform/\n".to_owned())])
    }
}
