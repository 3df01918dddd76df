//! Which files of a checkout Terraform can read for some roots. In doubt, it is the whole repository.

use std::{
    collections::BTreeSet,
    fs,
    path::{Component, Path, PathBuf},
};

use cellfence_core::inputs::Inputs;

use crate::{
    config::{self, Config},
    file,
    sources::{self, ModuleNeeds},
    text,
};

const MAX_FILE_BYTES: usize = 8 << 20;
const MAX_PATHS: usize = 2000;
const DIRECTORY_VALUES: [&str; 3] = ["path.module", "path.root", "path.cwd"];

/// What the broker reads of the checkout.
pub fn of_broker(checkout: &Path, config: &Config) -> Inputs {
    let survey = || {
        let mut survey = Survey::new(checkout)?;
        for root in config.roots().ok().filter(|_| !config.has_unlisted_roots())? {
            let dir = Path::new(&root.dir);
            survey.root(dir)?;
            root.var_files.iter().try_for_each(|file| survey.text_file(&dir.join(file), dir, dir))?;
        }
        Some(survey.inputs)
    };
    survey().unwrap_or_else(Inputs::whole_repository)
}

/// Each method gives `None` if it cannot tell.
pub(crate) struct Survey {
    top: PathBuf,
    pub inputs: Inputs,
    /// Each file or module with the root that it was read for.
    seen: BTreeSet<(PathBuf, PathBuf)>,
}

impl Survey {
    pub(crate) fn new(checkout: &Path) -> Option<Self> {
        let mut survey = Self { top: checkout.canonicalize().ok()?, inputs: Inputs::default(), seen: BTreeSet::new() };
        survey.path(Path::new(config::FILE_NAME))?;
        Some(survey)
    }

    pub(crate) fn root(&mut self, dir: &Path) -> Option<()> {
        self.module(dir, dir)
    }

    fn module(&mut self, dir: &Path, root: &Path) -> Option<()> {
        let real = self.real(dir)?;
        self.inputs.modules.extend([plain(dir)?, plain(&real)?]);
        if !self.is_new(&real, root)? {
            return Some(());
        }
        let mut names = sources::file_names(&self.top, &real).ok()?;
        names
            .retain(|name| sources::is_source(name) || sources::is_read_unasked(name) || name == ".terraform.lock.hcl");
        let code = names.iter().filter(|name| sources::is_source(name));
        let needs = ModuleNeeds::of(code.map(|name| self.read(&real.join(name))));
        (!needs.is_incomplete).then_some(())?;
        for name in &names {
            let path = real.join(name);
            if self.top.join(&path).is_symlink() {
                self.path(&path)?;
            }
            let code = text::decode(&self.read(&path)?).ok()?;
            // A module's source is not a file that is read.
            let code =
                needs.local_modules.iter().fold(code, |code, source| code.replace(&format!("\"{source}\""), "0"));
            self.scan(&code, &real, root)?;
        }
        needs.local_modules.iter().try_for_each(|source| self.module(&real.join(source), root))
    }

    /// A variables file or a template, which may lead to other files.
    fn text_file(&mut self, path: &Path, module: &Path, root: &Path) -> Option<()> {
        self.path(path)?;
        if !self.is_new(&self.real(path)?, root)? {
            return Some(());
        }
        let code = text::decode(&self.read(path)?).ok()?;
        self.scan(&code, module, root)
    }

    /// It reads words and quotes, not HCL, so a comment can only add inputs.
    fn scan(&mut self, code: &str, module: &Path, root: &Path) -> Option<()> {
        for (at, _) in code.match_indices('(') {
            let name = code[..at].trim_end().rsplit(|it: char| !it.is_ascii_alphanumeric() && it != '_').next()?;
            if name.starts_with("file") || name == "templatefile" {
                let (path, rest) = literal_path(code[at + 1..].trim_start(), module, root)?;
                rest.trim_start().starts_with([')', ',']).then_some(())?;
                match name {
                    "templatefile" => self.text_file(&path, module, root)?,
                    // Its pattern may climb.
                    "fileset" if rest.split(')').next()?.contains("..") => return None,
                    _ => self.path(&path)?,
                }
            }
        }
        for (at, _) in DIRECTORY_VALUES.iter().flat_map(|value| code.match_indices(value)) {
            self.path(&literal_path(code.get(at.checked_sub("\"${".len())?..)?, module, root)?.0)?;
        }
        // A provider's argument or a remote module's may name a file too.
        for word in code.split('"').filter(|word| word.contains(char::is_alphanumeric) && !word.contains('\n')) {
            let path = root.join(word);
            if !word.starts_with('/') && !word.contains(".terraform") && self.top.join(&path).exists() {
                self.path(&path)?;
            }
        }
        Some(())
    }

    /// A file or a directory, with whatever links in it lead to.
    pub(crate) fn path(&mut self, path: &Path) -> Option<()> {
        let real = if self.top.join(path).exists() { self.real(path)? } else { path.to_owned() };
        let is_new = self.inputs.paths.insert(plain(&real)?);
        self.inputs.paths.insert(plain(path)?);
        (self.inputs.paths.len() <= MAX_PATHS && !self.inputs.paths.contains("")).then_some(())?;
        if is_new { self.links_in(&real) } else { Some(()) }
    }

    fn links_in(&mut self, dir: &Path) -> Option<()> {
        for entry in fs::read_dir(self.top.join(dir)).into_iter().flatten() {
            let (entry, kind) = entry.and_then(|it| Ok((it.file_name(), it.file_type()?))).ok()?;
            match kind {
                kind if kind.is_symlink() => self.path(&dir.join(entry))?,
                kind if kind.is_dir() && entry != ".terraform" => self.links_in(&dir.join(entry))?,
                _ => {}
            }
        }
        Some(())
    }

    fn is_new(&mut self, real: &Path, root: &Path) -> Option<bool> {
        (self.seen.len() < MAX_PATHS).then(|| self.seen.insert((real.to_owned(), root.to_owned())))
    }

    fn real(&self, path: &Path) -> Option<PathBuf> {
        Some(self.top.join(path).canonicalize().ok()?.strip_prefix(&self.top).ok()?.to_owned())
    }

    fn read(&self, path: &Path) -> Option<Vec<u8>> {
        file::read(&self.top.join(self.real(path)?), MAX_FILE_BYTES).ok().filter(|bytes| bytes.len() <= MAX_FILE_BYTES)
    }
}

/// The path that `code` starts with, such as `"${path.module}/start.sh"`, and the code after it.
fn literal_path<'a>(code: &'a str, module: &Path, root: &Path) -> Option<(PathBuf, &'a str)> {
    let (quoted, rest) = code.strip_prefix('"')?.split_once('"')?;
    let (base, path) = match quoted.strip_prefix("${").and_then(|it| it.split_once('}')) {
        Some(("path.module", path)) => (module, path.strip_prefix('/')?),
        Some(("path.root" | "path.cwd", path)) => (root, path.strip_prefix('/')?),
        _ => (root, quoted),
    };
    (!path.contains(['$', '%', '\\']) && !path.starts_with(['/', '~'])).then(|| (base.join(path), rest))
}

/// Without `.` and `..`. `None` if it leaves the repository.
fn plain(path: &Path) -> Option<String> {
    let mut parts = Vec::new();
    for component in path.components() {
        match component {
            Component::Normal(part) => parts.push(part.to_str()?),
            Component::CurDir => {}
            Component::ParentDir => drop(parts.pop()?),
            Component::RootDir | Component::Prefix(_) => return None,
        }
    }
    Some(parts.join("/"))
}
