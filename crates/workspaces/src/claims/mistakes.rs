//! What is wrong with claims that fit the schema: in their modules, their references and the names that they use.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use cellfence_core::workspaces::{Desired, Module, run_plan};
use cellfence_formats::{
    sources::{self, Interface, Place},
    workspaces::Workspaces,
};

use super::{
    Claim, Claims, Finding, Severity,
    desired::source_files,
    references::{self, Reference},
};

/// The file that the service makes of an inline module.
const INLINE_FILE: &str = "main.tf";

impl Claims {
    /// References may lead to `others` too. Paths are relative to `top`.
    pub fn mistakes(&self, top: &Path, settings: Option<&Workspaces>, others: &[Claim]) -> Vec<Finding> {
        let names = BTreeSet::from_iter(self.valid.iter().map(|it| &it.claim));
        let others = others.iter().filter(|it| !names.contains(&it.claim));
        let mut all = Vec::from_iter(self.valid.iter().chain(others));
        let (mut found, mut outputs) = (Vec::new(), BTreeMap::new());
        for claim in all.iter().copied() {
            let (interface, own) = claim.examine(top);
            found.extend(own.into_iter().filter(|_| names.contains(&claim.claim)));
            outputs.insert(claim.claim.as_str(), interface.map(|it| it.outputs));
        }
        let circling = run_plan::sort(&mut all, |it| &it.claim, |it| references::sources(&it.values));
        for claim in &self.valid {
            found.extend(claim.broken_references(&outputs, settings));
            found.extend(settings.iter().flat_map(|it| claim.unknown_names(it)));
            let circle =
                || claim.error(claim.line_of("values"), "its references lead round in a circle", "remove one of them");
            found.extend(circling.iter().any(|it| it.claim == claim.claim).then(circle));
        }
        // A variant repeats its claim's mistakes.
        let mut seen = BTreeSet::new();
        found.retain(|finding| seen.insert(finding.to_string()));
        found
    }
}

impl Claim {
    fn error(&self, line: u64, cause: impl ToString, fix: impl ToString) -> Finding {
        self.finding(Severity::Error, line, cause, fix)
    }

    /// A finding at a line of the workspace's sources, which is moved to where the author wrote that line.
    pub fn finding_at(&self, desired: &Desired, place: &Place, cause: &str, fix: &str) -> Finding {
        let line = place.line.unwrap_or(1) as u64;
        let is_file = |(_, destination): &&(String, String)| Path::new(destination) == place.file;
        let file = match (self.files.iter().find(is_file), &desired.spec.module) {
            (Some((source, _)), _) => Path::new(&self.file).with_file_name(source),
            (None, Module::Local { .. }) => place.file.clone(),
            (None, Module::Inline(_)) if place.file == Path::new(INLINE_FILE) => {
                return self.error(self.line_of_module(line), cause, fix);
            }
            (None, _) => return self.error(self.line_of("module"), format!("{cause} (in {place})"), fix),
        };
        Finding { file: file.display().to_string(), ..self.error(line, cause, fix) }
    }

    fn examine(&self, top: &Path) -> (Option<Interface>, Vec<Finding>) {
        let desired = match self.desired(top) {
            Ok(desired) => desired,
            Err(why) => {
                let key =
                    if top.canonicalize().is_ok_and(|top| self.module(&top).is_ok()) { "files" } else { "module" };
                return (None, vec![self.error(self.line_of(key), why, format!("correct `{key}`"))]);
            }
        };
        let interface = match interface(top, &desired) {
            Some(Err(error)) => {
                return (None, vec![self.finding_at(&desired, &error.place, &error.cause, "correct the module")]);
            }
            other => other.and_then(Result::ok),
        };
        let mut found = self.silent_mistakes(interface.as_ref());
        if let Some(Interface { variables, slips, .. }) = &interface {
            found.extend(slips.iter().map(|(place, cause, fix)| self.finding_at(&desired, place, cause, fix)));
            // A root in the repository may get values from files or from cellfence.toml.
            let has_other_values = matches!(desired.spec.module, Module::Local { .. })
                || desired.spec.files.keys().any(|name| name.contains(".tfvars"));
            let unset =
                variables.iter().filter(|(name, has_default)| !**has_default && self.values.get(name).is_none());
            found.extend(unset.filter(|_| !has_other_values).map(|(name, _)| {
                self.error(self.line_of("values"), format!("the variable {name} has no value"), "add it to `values`")
            }));
        }
        (interface, found)
    }

    /// Those that Terraform would apply without a word.
    pub(super) fn silent_mistakes(&self, interface: Option<&Interface>) -> Vec<Finding> {
        let mut found = Vec::new();
        for (key, value) in self.values.as_object().into_iter().flatten() {
            let line = self.line_of_value(key);
            if references::has_mistyped(value) {
                let fix = "write ${{ tfworkspace:CLAIM:outputs.KEY }} or ${{ secret:CLAIM.KEY }}";
                found.push(self.error(line, format!("values.{key} has a reference that is not valid"), fix));
            }
            if interface.is_some_and(|it| !it.variables.contains_key(key)) {
                let cause = format!("the module has no variable {key}, so that value would be ignored");
                found.push(self.error(line, cause, "correct the name, or remove the value"));
            }
        }
        found
    }

    fn broken_references(
        &self,
        outputs: &BTreeMap<&str, Option<BTreeSet<String>>>,
        settings: Option<&Workspaces>,
    ) -> Vec<Finding> {
        let mut found = Vec::new();
        for (key, value) in self.values.as_object().into_iter().flatten() {
            for reference in references::all(&serde_json::json!({key: value})) {
                let (cause, fix) = match &reference {
                    Reference::Output { claim, key } => match outputs.get(claim.as_str()) {
                        None => (format!("no valid claim is named {claim}"), "correct the name, or add that claim"),
                        Some(Some(all)) if !all.contains(key) => {
                            (format!("{claim} has no output {key}"), "correct the name, or add that output")
                        }
                        Some(_) => continue,
                    },
                    Reference::Secret { name } if settings.is_some_and(|it| !it.secrets.contains_key(name)) => {
                        (format!("{reference} is not configured"), "add it to [workspaces.secrets] in cellfence.toml")
                    }
                    Reference::Secret { .. } => continue,
                };
                found.push(self.error(self.line_of_value(key), cause, fix));
            }
        }
        found
    }

    fn unknown_names(&self, settings: &Workspaces) -> Vec<Finding> {
        let providers = self.providers.iter().filter(|name| !settings.providers.contains_key(*name));
        let has_own = settings.own.contains_key(&self.claim);
        let backend = self.backend.iter().filter(|name| !settings.backends.contains_key(*name) && !has_own);
        let unknown = providers.map(|name| ("provider", name)).chain(backend.map(|name| ("backend", name)));
        let finding = |(kind, name)| {
            let fix = format!("correct the name, or add [workspaces.{kind}s.{name}] to cellfence.toml");
            self.error(self.line_of("context"), format!("the {kind} {name} is not configured"), fix)
        };
        unknown.map(finding).collect()
    }
}

/// `None` if the module is remote, or is not all plain HCL.
pub(super) fn interface(top: &Path, desired: &Desired) -> Option<Result<Interface, sources::Error>> {
    let mut files = match &desired.spec.module {
        Module::Inline(text) => vec![(PathBuf::from(INLINE_FILE), text.clone())],
        Module::Local { dir, .. } => source_files(&top.canonicalize().ok()?, Path::new(dir)).ok()?,
        Module::Remote(_) => return None,
    };
    let is_beside =
        |name: &str| sources::is_source(name.trim_start_matches("./")) && !name.trim_start_matches("./").contains('/');
    files.extend(
        desired.spec.files.iter().filter(|(name, _)| is_beside(name)).map(|(name, text)| (name.into(), text.clone())),
    );
    files.iter().all(|(file, _)| file.extension().is_some_and(|it| it == "tf")).then(|| Interface::of(&files))
}
