//! Asks the engine whether a claim's module is valid, in a temporary directory.

use std::fs;
use std::path::Path;

use cellfence_core::workspaces::{Desired, Module};
use cellfence_engine::command::Program;
use cellfence_formats::config::Root;
use cellfence_formats::sources::{self, Place};
use cellfence_workspaces::claims::{Claim, Finding, Severity};
use serde::Deserialize;

use super::copy::CheckoutCopy;
use super::engine::ask;
use super::output::{self, Diagnostic};
use super::{Engine, Error};

#[derive(Deserialize)]
struct Validation {
    #[serde(default)]
    diagnostics: Vec<Diagnostic>,
}

/// The first error, or a warning that says why the engine could not tell.
pub(crate) fn validate(engine: &Engine, top: &Path, claim: &Claim, desired: &Desired) -> Option<Finding> {
    let dir = match &desired.spec.module {
        Module::Inline(text) if text.trim().is_empty() => return None,
        Module::Local { dir, .. } => dir,
        Module::Inline(_) | Module::Remote(_) => "",
    };
    let root = Root::plain(dir, "default");
    let unchecked = |why: String| {
        claim.finding(
            Severity::Warning,
            claim.line_of_module(0),
            format!("the module was not checked: {why}"),
            "to skip this, give --engine none",
        )
    };
    match first_error(engine.for_root(top, &root).ok()?, top, &root, desired) {
        Ok(None) => None,
        Ok(Some(error)) if error.may_be_local() => Some(unchecked(error.without_values())),
        Ok(Some(error)) => {
            let place = error.range.as_ref().map_or(Place::file(dir), |range| Place {
                file: sources::tidy(&Path::new(dir).join(&range.filename)),
                line: Some(range.start.line),
            });
            Some(claim.finding_at(desired, &place, &error.without_values(), "correct the module"))
        }
        Err(error) => Some(unchecked(error.to_string())),
    }
}

fn first_error(program: Program, top: &Path, root: &Root, desired: &Desired) -> Result<Option<Diagnostic>, Error> {
    let (spec, empty) = (&desired.spec, tempfile::tempdir()?);
    let copy = CheckoutCopy::of(if matches!(spec.module, Module::Local { .. }) { top } else { empty.path() })?;
    let dir = copy.dir(Path::new(&root.dir))?;
    let init = |flags: &[&str]| match ask(program, &dir, root, "init", &[&["-backend=false"], flags].concat(), &[])? {
        (true, _) => Ok(None),
        (false, lines) => {
            let error = output::read(lines)?.first_error;
            error.map(Some).ok_or_else(|| Error::unexplained(program, "init", "it gave no reason"))
        }
    };
    let write = |name: &str, text: &str| {
        let file = Path::new(&root.dir).join(name);
        let made = file.parent().map_or(Ok(()), |parent| fs::create_dir_all(copy.top.join(parent)));
        made.and_then(|()| copy.write(&file, text))
    };
    match &spec.module {
        Module::Inline(text) => write("main.tf", text)?,
        Module::Remote(address) => {
            if let Some(error) = init(&[&format!("-from-module={address}")])? {
                return Ok(Some(error));
            }
        }
        Module::Local { .. } => {}
    }
    spec.files.iter().try_for_each(|(name, text)| write(name, text))?;
    if let Some(error) = init(&[])? {
        return Ok(Some(error));
    }
    let (_, answer) = ask(program, &dir, root, "validate", &[], &[])?;
    let validation: Validation = serde_json::from_reader(answer)
        .map_err(|_| Error::unexplained(program, "validate", "its answer is not JSON"))?;
    Ok(validation.diagnostics.into_iter().find(Diagnostic::is_error))
}
