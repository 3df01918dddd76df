//! Reading in the files that a claim names, so that the result stands by itself and has one digest.

use std::{
    collections::BTreeSet,
    io,
    path::{Path, PathBuf},
};

use cellfence_core::{
    Digest,
    workspaces::{Desired, Module, Spec},
};
use sha2::{Digest as _, Sha256};

use super::{Claim, MAX_BYTES, Source, files_below};
use crate::{
    file,
    sources::{self, ModuleNeeds},
    text,
};

impl Claim {
    /// `top` is the repository. The error names the cause and the fix.
    pub fn desired(&self, top: &Path) -> Result<Desired, String> {
        let top = top.canonicalize().map_err(|error| error.to_string())?;
        let dir = Path::new(&self.file).parent().unwrap_or(Path::new(""));
        let module = match &self.source {
            Source::Inline(Some(text)) => Module::Inline(text.clone()),
            Source::Inline(None) => Module::Inline(joined_sources(&top, dir)?),
            Source::Remote(Some(path)) if path.starts_with("./") || path.starts_with("../") => {
                let dir = inside(&top, &dir.join(path))?;
                Module::Local { digest: tree_digest(&top, &dir)?, dir: dir.display().to_string() }
            }
            Source::Remote(Some(address)) => Module::Remote(address.clone()),
            Source::Remote(None) => return Err("a remote source needs `module`, the address of the module".into()),
        };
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
            digest: Digest::from_sha256(Sha256::digest(serde_json::json!(spec).to_string()).into()),
            spec,
        })
    }
}

/// The text of each source file of a module, by its path in the repository.
pub(super) fn source_files(top: &Path, dir: &Path) -> Result<Vec<(PathBuf, String)>, String> {
    let names = sources::file_names(top, dir).map_err(|error| format!("cannot list {}: {error}", dir.display()))?;
    let files = names.iter().filter(|name| sources::is_source(name)).map(|name| dir.join(name));
    files.map(|file| Ok((file.clone(), read(top, &file)?))).collect()
}

/// The local modules that a root calls, directly or not, outside its own directory. Terraform reports a missing one.
pub(super) fn modules_beside(top: &Path, root: &Path) -> BTreeSet<PathBuf> {
    let (mut seen, mut waiting) = (BTreeSet::new(), vec![root.to_owned()]);
    while let Some(dir) = waiting.pop() {
        if let Some(dir) = inside(top, &dir).ok().filter(|dir| seen.insert(dir.clone())) {
            let files = source_files(top, &dir).unwrap_or_default();
            let needs = ModuleNeeds::of(files.iter().map(|(_, text)| Some(text)));
            waiting.extend(needs.local_modules.iter().map(|source| dir.join(source)));
        }
    }
    seen.retain(|dir| !dir.starts_with(root));
    seen
}

/// Of [`modules_beside`]. `None` if there are none.
pub(super) fn modules_digest(top: &Path, root: &Path) -> Result<Option<Digest>, String> {
    let mut hash = None::<Sha256>;
    for dir in modules_beside(top, root) {
        hash.get_or_insert_default().update(tree_digest(top, &dir)?.as_str());
    }
    Ok(hash.map(|hash| Digest::from_sha256(hash.finalize().into())))
}

fn joined_sources(top: &Path, dir: &Path) -> Result<String, String> {
    let mut files = files_below(top, dir).map_err(|error| format!("cannot list {}: {error}", dir.display()))?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "tf"));
    if files.is_empty() {
        return Err("an inline source needs `module`, or .tf files under the claim's directory".into());
    }
    Ok(files.iter().map(|file| read(top, file)).collect::<Result<Vec<_>, _>>()?.join("\n"))
}

fn tree_digest(top: &Path, dir: &Path) -> Result<Digest, String> {
    let unreadable = |error| format!("cannot read the module in {}: {error}", dir.display());
    let mut hash = Sha256::new();
    for file in files_below(top, dir).map_err(unreadable)? {
        hash.update(Sha256::digest(file.as_os_str().as_encoded_bytes()));
        let mut content = Sha256::new();
        file::open(&top.join(&file)).and_then(|mut it| io::copy(&mut it, &mut content)).map_err(unreadable)?;
        hash.update(content.finalize());
    }
    Ok(Digest::from_sha256(hash.finalize().into()))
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
