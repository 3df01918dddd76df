//! What the jobs of a GitHub workflow do that matters to a fence.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use serde::Deserialize;
use serde_json::Value;
use serde_saphyr::Spanned;

use crate::{
    bulk,
    sources::{self, Error, Place},
};

pub const DIR: &str = ".github/workflows";
const PROGRAMS: [&str; 3] = ["terraform", "tofu", "terragrunt"];

#[derive(Debug, Default)]
pub struct Workflow {
    /// Steps that run the action in a job that may not ask for an OIDC token.
    pub without_id_token: Vec<Place>,
    pub unguarded_applies: Vec<Apply>,
}

#[derive(Debug)]
pub struct Apply {
    pub place: Place,
    /// The root that it applies, where the step says so plainly.
    pub dir: Option<PathBuf>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct File {
    permissions: Value,
    defaults: Value,
    jobs: BTreeMap<String, Job>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Job {
    permissions: Value,
    defaults: Value,
    needs: Value,
    steps: Vec<Spanned<Value>>,
}

pub fn read(checkout: &Path, path: &Path) -> Result<Workflow, Error> {
    let place = |line: Option<u64>| Place { file: path.to_owned(), line: line.and_then(|it| it.try_into().ok()) };
    let text = sources::read_text(checkout, path)?;
    let file: Option<File> =
        serde_saphyr::from_str_with_options(&text, bulk::yaml_options()).map_err(|error| Error {
            place: place(error.location().map(|at| at.line())),
            cause: bulk::yaml_excess(&error).unwrap_or_else(|| "is not a workflow in valid YAML".to_owned()),
        })?;
    let (file, mut workflow) = (file.unwrap_or_default(), Workflow::default());
    for job in file.jobs.values() {
        let permissions = if job.permissions.is_null() { &file.permissions } else { &job.permissions };
        let has_id_token = permissions == "write-all" || permissions["id-token"] == "write";
        let mut is_guarded = file.needs_a_guard_job(job);
        for Spanned { value: step, referenced, .. } in &job.steps {
            if runs_the_action(step) && !has_id_token {
                workflow.without_id_token.push(place(Some(referenced.line())));
            }
            let mut dirs = [step, &job.defaults["run"], &file.defaults["run"]].into_iter();
            let mut dir = dirs.find_map(|it| it["working-directory"].as_str()).map(PathBuf::from);
            for words in commands(step) {
                is_guarded |= is_guard(&words);
                dir = moved(dir, words.windows(2).find(|pair| pair[0] == "cd").map(|pair| pair[1].as_str()));
                if let Some(options) = apply_options(&words).filter(|_| !is_guarded) {
                    let dir = moved(dir.clone(), options.iter().find_map(|it| it.strip_prefix("-chdir=")));
                    let dir = dir.filter(|dir| !dir.to_string_lossy().contains('$')).map(|dir| sources::tidy(&dir));
                    workflow.unguarded_applies.push(Apply { place: place(Some(referenced.line())), dir });
                }
            }
        }
    }
    Ok(workflow)
}

impl File {
    fn needs_a_guard_job(&self, job: &Job) -> bool {
        let (mut seen, mut waiting) = (BTreeSet::new(), vec![job]);
        while let Some(next) = waiting.pop() {
            let names = next.needs.as_array().map_or(std::slice::from_ref(&next.needs), Vec::as_slice);
            let names = names.iter().filter_map(Value::as_str).filter(|name| seen.insert(*name));
            waiting.extend(names.filter_map(|name| self.jobs.get(name)));
        }
        let steps = seen.into_iter().filter_map(|name| self.jobs.get(name)).flat_map(|job| &job.steps);
        steps.flat_map(|step| commands(&step.value)).any(|words| is_guard(&words))
    }
}

fn runs_the_action(step: &Value) -> bool {
    let name = step["uses"].as_str().and_then(|uses| uses.split('@').next());
    name.is_some_and(|name| name.ends_with("/cellfence") || !step["with"]["broker_url"].is_null())
}

/// The words of each command in a step. An action such as `OWNER/terraform-apply` counts as that command.
fn commands(step: &Value) -> Vec<Vec<String>> {
    let action = step["uses"].as_str().and_then(|uses| uses.split('@').next()?.rsplit('/').next());
    let script = match (step["run"].as_str(), step["with"]["args"].as_str()) {
        (Some(script), _) => script.replace("\\\n", " "),
        (None, arguments) => {
            format!("{} {}", action.unwrap_or_default().replace('-', " "), arguments.unwrap_or_default())
        }
    };
    let lines = script.lines().filter_map(|line| line.split(" #").next()).filter(|line| !line.trim().starts_with('#'));
    let words = |command: &str| command.split_whitespace().map(|word| word.replace(['"', '\''], "")).collect();
    let all = lines.flat_map(|line| line.split([';', '&', '|', '(', ')'])).map(words);
    all.filter(|words: &Vec<String>| words.first().is_some_and(|first| first != "echo")).collect()
}

fn is_guard(words: &[String]) -> bool {
    words.windows(2).any(|pair| pair == ["plan", "guard"])
}

/// What stands between the program and `apply`, if this command is one.
fn apply_options(words: &[String]) -> Option<&[String]> {
    let program = words.iter().position(|word| word.rsplit('/').next().is_some_and(|name| PROGRAMS.contains(&name)))?;
    let rest = words.get(program + 1..)?;
    let verb = rest.iter().position(|word| ["apply", "plan", "show", "init", "output"].contains(&word.as_str()))?;
    (rest[verb] == "apply").then(|| &rest[..verb])
}

fn moved(dir: Option<PathBuf>, to: Option<&str>) -> Option<PathBuf> {
    match to {
        Some(to) => Some(dir.unwrap_or_default().join(to)),
        None => dir,
    }
}
