//! Which files of a checkout Terraform can read for some roots. In doubt, it is the whole repository.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io,
    path::{Path, PathBuf},
};

use cellfence_core::{
    Digest,
    inputs::{Inputs, LOCK_FILE, RATIFIED_DIR},
};
use sha2::{Digest as _, Sha256};
use walkdir::WalkDir;

use crate::{
    config::{self, Config, Root},
    file,
    sources::{self, Program, Sources},
    text,
};

const MAX_FILE_BYTES: usize = 8 << 20;
const MAX_PATHS: usize = 2000;
const DIRECTORY_VALUES: [&str; 3] = ["path.module", "path.root", "path.cwd"];

/// What the broker reads of the checkout.
pub fn of_broker(checkout: &Path, config: &Config) -> Inputs {
    let survey = || {
        let mut survey = Survey::new(checkout)?;
        survey.path(Path::new(config::FILE_NAME))?;
        survey.path(Path::new(RATIFIED_DIR))?;
        survey.path(Path::new(".gitmodules"))?;
        let roots = config.roots().ok().filter(|_| !config.has_unlisted_roots())?;
        roots.iter().try_for_each(|root| survey.root(root))?;
        survey.certain()
    };
    survey().unwrap_or_else(Inputs::whole_repository)
}

/// Of the names and contents of `inputs`.
pub fn digest(top: &Path, inputs: &Inputs) -> io::Result<Digest> {
    let mut files = BTreeSet::new();
    let walks = inputs.paths.iter().map(|it| (it, usize::MAX)).chain(inputs.modules.iter().map(|it| (it, 1)));
    for (start, depth) in walks.filter(|(start, _)| top.join(start).exists()) {
        let walk = WalkDir::new(top.join(start)).max_depth(depth).into_iter();
        for entry in walk.filter_entry(|it| it.file_name() != ".git" && it.file_name() != ".terraform") {
            let path = entry?.into_path();
            let name = path.strip_prefix(top).unwrap_or(&path).display().to_string();
            files.extend((path.is_file() && inputs.includes(&name)).then_some(name));
        }
    }
    let mut hash = Sha256::new();
    for name in files {
        let mut content = Sha256::new_with_prefix(format!("{name}\0"));
        io::copy(&mut file::open(&top.join(name))?, &mut content)?;
        hash.update(content.finalize());
    }
    Ok(Digest::from_sha256(hash.finalize().into()))
}

/// Each method gives `None` if it cannot tell.
pub struct Survey {
    top: PathBuf,
    pub inputs: Inputs,
    /// Some path is computed, so `inputs` has only the directories in which it probably lies.
    has_guessed: bool,
    /// Each file or module with the root that it was read for.
    seen: BTreeSet<(PathBuf, PathBuf)>,
}

impl Survey {
    pub fn new(checkout: &Path) -> Option<Self> {
        let top = checkout.canonicalize().ok()?;
        Some(Self { top, inputs: Inputs::default(), has_guessed: false, seen: BTreeSet::new() })
    }

    pub fn certain(self) -> Option<Inputs> {
        (!self.has_guessed).then_some(self.inputs)
    }

    pub fn root(&mut self, root: &Root) -> Option<()> {
        let dir = Path::new(&root.dir);
        self.inputs.modules.extend([plain(dir)?, plain(&self.real(dir)?)?]);
        self.follow(dir)?;
        // Either engine may run it.
        let mut modules: BTreeMap<PathBuf, Vec<String>> = BTreeMap::new();
        for program in [Program::Terraform, Program::Tofu] {
            for (module, called) in Sources::modules_only(&self.top, dir, program).ok()?.local_calls()? {
                modules.entry(module.clone()).or_default().extend(called);
            }
        }
        modules.iter().try_for_each(|(module, called)| self.module(module, called, dir))?;
        root.var_files.iter().try_for_each(|file| self.text_file(&dir.join(file), dir, dir))
    }

    /// `called` has the sources of the local modules that it calls.
    fn module(&mut self, dir: &Path, called: &[String], root: &Path) -> Option<()> {
        self.inputs.modules.insert(plain(dir)?);
        for source in called {
            self.inputs.modules.insert(plain(&dir.join(source))?);
        }
        if !self.is_new(dir, root)? {
            return Some(());
        }
        let mut names = sources::file_names(&self.top, dir).ok()?;
        // The scan does not know JSON's escapes.
        names.iter().all(|name| !(sources::is_source(name) && name.ends_with(".json"))).then_some(())?;
        names.retain(|name| sources::is_source(name) || sources::is_read_unasked(name) || name == LOCK_FILE);
        for name in &names {
            let path = dir.join(name);
            if self.top.join(&path).is_symlink() {
                self.path(&path)?;
            }
            let code = text::decode(&self.read(&path)?).ok()?;
            // A module's source is not a file that is read.
            let code = called.iter().fold(code, |code, source| code.replace(&format!("\"{source}\""), "0"));
            self.scan(&code, dir, root)?;
        }
        Some(())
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
                let argument = code[at + 1..].trim_start();
                match literal_path(argument, module, root).filter(|(_, rest)| rest.trim_start().starts_with([')', ',']))
                {
                    Some((path, _)) if name == "templatefile" => self.text_file(&path, module, root)?,
                    // Its pattern may climb.
                    Some((_, rest)) if name == "fileset" && rest.split(')').next()?.contains("..") => return None,
                    Some((path, _)) => self.path(&path)?,
                    None => self.guess(argument, module, root)?,
                }
            }
        }
        for (at, _) in DIRECTORY_VALUES.iter().flat_map(|value| code.match_indices(value)) {
            let quoted = at.checked_sub("\"${".len()).and_then(|at| code.get(at..)).unwrap_or_default();
            match literal_path(quoted, module, root) {
                Some((path, _)) => self.path(&path)?,
                None => self.guess(quoted, module, root)?,
            }
        }
        self.named_in(code, root)
    }

    /// For a computed path: the module, the root, and the directory that its literal start names.
    fn guess(&mut self, code: &str, module: &Path, root: &Path) -> Option<()> {
        self.has_guessed = true;
        let line = code.lines().next().unwrap_or_default();
        let start = |(at, _)| Some(literal_path(&format!("{}\"", &line[..=at]), module, root)?.0);
        let named = line.rmatch_indices('/').find_map(start).filter(|it| plain(it).is_some());
        [module, root].into_iter().chain(named.as_deref()).try_for_each(|dir| self.path(dir))
    }

    pub fn named_in(&mut self, code: &str, root: &Path) -> Option<()> {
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
    pub fn path(&mut self, path: &Path) -> Option<()> {
        let real = if self.top.join(path).exists() { self.real(path)? } else { path.to_owned() };
        let is_new = self.inputs.paths.insert(plain(&real)?);
        self.inputs.paths.insert(plain(path)?);
        self.follow(path)?;
        (self.inputs.paths.len() <= MAX_PATHS && !self.inputs.paths.contains("")).then_some(())?;
        if is_new { self.links_in(&real) } else { Some(()) }
    }

    /// Each link of a chain decides where it ends.
    fn follow(&mut self, path: &Path) -> Option<()> {
        let mut link = path.to_owned();
        while let Ok(target) = fs::read_link(self.top.join(&link)) {
            link = self.real(link.parent()?)?.join(target);
            if self.top.join(&link).is_symlink() && !self.inputs.paths.insert(plain(&link)?) {
                break;
            }
        }
        Some(())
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
    sources::tidy(path).to_str().filter(|_| config::stays_inside(path)).map(str::to_owned)
}
