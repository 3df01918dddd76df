//! Reading in the files that a claim names, so that the result stands by itself and has one digest.

use std::path::{Path, PathBuf};

use cellfence_core::{
    Digest,
    inputs::Inputs,
    workspaces::{Desired, Module, Spec},
};
use cellfence_formats::{
    config::Root,
    file,
    inputs::{self, Survey},
    sources, text,
};

use super::{Claim, MAX_BYTES, Source, files_below};

impl Claim {
    /// `top` is the repository. The error names the cause and the fix.
    pub fn desired(&self, top: &Path) -> Result<Desired, String> {
        let top = top.canonicalize().map_err(|error| error.to_string())?;
        let dir = Path::new(&self.file).parent().unwrap_or(Path::new(""));
        let module = self.module(&top)?;
        let file = |(source, destination): &(String, String)| Ok((destination.clone(), read(&top, &dir.join(source))?));
        let files = self.files.iter().map(file).collect::<Result<_, String>>()?;
        let spec = Spec { module, values: self.values.clone(), files, providers: self.providers.clone() };
        Ok(Desired {
            claim: self.claim.clone(),
            name: self.name.clone(),
            state_key: self.state_key.clone(),
            backend: self.backend.clone(),
            policies: self.policies,
            allowed_deletes: self.allowed_deletes.clone(),
            digest: Digest::of(serde_json::json!(spec).to_string()),
            spec,
        })
    }

    /// `top` has no links in it.
    pub(super) fn module(&self, top: &Path) -> Result<Module, String> {
        let dir = Path::new(&self.file).parent().unwrap_or(Path::new(""));
        Ok(match &self.source {
            Source::Inline(Some(text)) => Module::Inline(text.clone()),
            Source::Inline(None) => Module::Inline(joined_sources(top, dir)?),
            Source::Remote(Some(path)) if path.starts_with("./") || path.starts_with("../") => {
                let dir = inside(top, &dir.join(path))?;
                let root = Root::plain(&dir.display().to_string(), "");
                Module::Local { digest: self.digest_of_root(top, &root)?, dir: root.dir }
            }
            Source::Remote(Some(address)) => Module::Remote(address.clone()),
            Source::Remote(None) => return Err("a remote source needs `module`, the address of the module".into()),
        })
    }

    /// Adds what its root in the repository reads. A value may name a file too.
    pub(super) fn survey(&self, survey: &mut Survey, root: &Root) -> Option<()> {
        survey.root(root)?;
        survey.named_in(&self.values.to_string(), Path::new(&root.dir))
    }

    pub(super) fn digest_of_root(&self, top: &Path, root: &Root) -> Result<Digest, String> {
        let read = Survey::new(top).and_then(|mut survey| self.survey(&mut survey, root).map(|()| survey.inputs));
        let digest = inputs::digest(top, &read.unwrap_or_else(Inputs::whole_repository));
        digest.map_err(|error| format!("cannot read the module in {}: {error}", root.dir))
    }
}

/// The text of each source file of a module, by its path in the repository.
pub(super) fn source_files(top: &Path, dir: &Path) -> Result<Vec<(PathBuf, String)>, String> {
    let names = sources::file_names(top, dir).map_err(|error| format!("cannot list {}: {error}", dir.display()))?;
    let files = names.iter().filter(|name| sources::is_source(name)).map(|name| dir.join(name));
    files.map(|file| Ok((file.clone(), read(top, &file)?))).collect()
}

fn joined_sources(top: &Path, dir: &Path) -> Result<String, String> {
    let mut files = files_below(top, dir).map_err(|error| format!("cannot list {}: {error}", dir.display()))?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "tf"));
    if files.is_empty() {
        return Err("an inline source needs `module`, or .tf files under the claim's directory".into());
    }
    Ok(files.iter().map(|file| read(top, file)).collect::<Result<Vec<_>, _>>()?.join("\n"))
}

/// `path` with its links and dots resolved, relative to `top`.
fn inside(top: &Path, path: &Path) -> Result<PathBuf, String> {
    let real = top.join(path).canonicalize().map_err(|error| format!("cannot find {}: {error}", path.display()))?;
    let relative = real.strip_prefix(top).map_err(|_| format!("{} is outside the repository", path.display()))?;
    Ok(relative.to_owned())
}

fn read(top: &Path, path: &Path) -> Result<String, String> {
    let unreadable = |why: String| format!("cannot read {}: {why}", path.display());
    let bytes = file::read(&top.join(inside(top, path)?), MAX_BYTES).map_err(|error| unreadable(error.to_string()))?;
    if bytes.len() > MAX_BYTES {
        return Err(unreadable(format!("it is larger than {} MiB", MAX_BYTES >> 20)));
    }
    text::decode(&bytes).map_err(|error| unreadable(error.to_string()))
}
