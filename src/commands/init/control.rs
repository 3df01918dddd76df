//! The control root, which deploys cellfence and configures the repository.

use std::path::{Path, PathBuf};

use anyhow::ensure;
use cellfence_core::Environment;
use cellfence_formats::sources::Sources;
use cellfence_github::api::RepositoryName;

use super::Action;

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
    /// The project of the cells and their state [default: the one that the root names]
    #[arg(long, value_name = "PROJECT", value_parser = word, requires = "project")]
    cells_project: Option<String>,
    /// Choose the smallest size, with no standby database and no protection from `terraform destroy`
    #[arg(long, requires = "project")]
    trial: bool,
}

/// What the checkout says.
pub(super) struct Found<'a> {
    pub action: &'a Action,
    pub environment: &'a Environment,
    pub repository: RepositoryName,
    pub state_bucket: String,
    pub sources: &'a Sources,
}

fn word(text: &str) -> Result<String, &'static str> {
    let is_plain = !text.is_empty() && text.chars().all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it));
    is_plain.then(|| text.to_owned()).ok_or("it may hold only letters, digits, '-', '_' and '.'")
}

fn email(text: &str) -> Result<String, &'static str> {
    let is_valid =
        text.split_once('@').is_some_and(|(name, domain)| word(&name.replace('+', "")).and(word(domain)).is_ok());
    is_valid.then(|| text.to_owned()).ok_or("it is not an email address")
}

impl Args {
    fn cells_project(&self, found: &Found) -> Option<String> {
        self.cells_project.clone().or_else(|| word(&found.sources.likely_project()?).ok())
    }

    /// What would otherwise show only after a long apply, or in an outage.
    pub(super) fn warnings(&self, project: &str, found: &Found) -> impl Iterator<Item = String> {
        let region = self.region.as_deref().filter(|region| found.sources.mentions_region(region)).map(|region| {
            format!("your root names {region}. If cells run there, one outage stops them and cellfence: give another --region")
        });
        let project = self.cells_project(found).is_none().then(|| {
            format!("your root does not write out its project. If the cells are not in {project}, give --cells-project")
        });
        region.into_iter().chain(project)
    }

    pub(super) fn files(&self, project: &str, found: &Found) -> anyhow::Result<[(PathBuf, String); 2]> {
        ensure!(self.operator.len() >= 2, "give --operator twice: releasing work without proof takes two people");
        let bucket =
            word(&found.state_bucket).map_err(|why| anyhow::anyhow!("the root's state bucket is odd: {why}"))?;
        let operators =
            self.operator.iter().zip(1..).map(|(email, number)| format!("    person-{number} = \"user:{email}\""));
        let (repository, (release, reference)) = (found.repository.to_string(), found.action.parts());
        let (owner, name) = repository.split_once('/').unwrap_or_default();
        let cells_project = self.cells_project(found);
        let values = [
            ("project", project),
            ("region", self.region.as_deref().unwrap_or_default()),
            ("cells_project", cells_project.as_deref().unwrap_or(project)),
            ("state_bucket", &bucket),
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
