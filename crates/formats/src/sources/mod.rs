//! What the text of a Terraform root makes certain.
//!
//! Nothing here evaluates Terraform. What is not written out is unknown, and `mocking` helps to ask Terraform itself.

mod defaults;
mod files;
mod groups;
mod guesses;
mod interface;
mod json;
mod mocking;
mod module;
mod needs;
mod outline;
mod versions;

use std::{
    collections::{BTreeMap, BTreeSet},
    env, fmt,
    path::{Path, PathBuf},
};

pub use cellfence_core::fences::plan::hold_back::without_keys;
pub use cellfence_core::fences::plan::{MACHINE, REGIONAL_GROUP, ZONAL_GROUP};

pub(crate) use self::needs::gcs_settings;
pub use self::{
    defaults::lists_by_default,
    files::{file_names, is_read_unasked, is_source, read_text, tidy},
    groups::{Declaration, STATEFUL_BLOCKS, SizeInput, size_attribute},
    interface::Interface,
    mocking::NO_SIZE,
    needs::{Backend, Setting, backend_file},
    versions::{IMAGE_TERRAFORM, allows, version_numbers},
};
use self::{
    module::{Module, Reader},
    outline::Attribute,
};
use crate::{config::Root, root::ModuleManifest};

const CELL_TYPES: [&str; 3] = [ZONAL_GROUP, REGIONAL_GROUP, MACHINE];
pub const AUTOSCALERS: [&str; 2] = ["google_compute_autoscaler", "google_compute_region_autoscaler"];
/// The types of a per-instance configuration, each with the attribute that names its group.
pub const INSTANCE_CONFIGS: [(&str, &str); 2] = [
    ("google_compute_per_instance_config", "instance_group_manager"),
    ("google_compute_region_per_instance_config", "region_instance_group_manager"),
];
const MAX_MODULE_DEPTH: usize = 16;
const MAX_CALLS: usize = 5_000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    /// Relative to the top of the repository.
    pub file: PathBuf,
    pub line: Option<usize>,
}

impl Place {
    pub fn file(file: impl Into<PathBuf>) -> Self {
        Self { file: file.into(), line: None }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.file.display())?;
        self.line.map_or(Ok(()), |line| write!(f, ":{line}"))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{place}: {cause}")]
pub struct Error {
    pub place: Place,
    pub cause: String,
}

/// Terraform or OpenTofu. They differ in which files belong to a module.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Program {
    Terraform,
    Tofu,
}

impl Program {
    pub fn is_installed(self) -> bool {
        env::split_paths(&env::var_os("PATH").unwrap_or_default()).any(|dir| dir.join(self.to_string()).is_file())
    }
}

/// A root with its modules and the values of its variables.
#[derive(Default)]
pub struct Sources {
    root: Call,
    modules: BTreeMap<PathBuf, Module>,
    values: BTreeMap<String, Attribute>,
    /// Variables whose values are not in the checkout.
    secrets: BTreeSet<String>,
    /// The `module` blocks whose source is not at hand.
    pub unread_modules: Vec<Place>,
    /// The local modules that are missing or outside the checkout.
    pub absent_modules: Vec<PathBuf>,
    /// Why each file or directory that was passed over could not be read.
    pub faults: Vec<Error>,
}

/// The root, or one `module` block as it is reached from there.
#[derive(Clone, Default)]
struct Call {
    dir: PathBuf,
    /// The names of the `module` blocks on the way, outermost first.
    key: Vec<String>,
    /// Without keys. Empty for the root, or ending in a dot.
    address: String,
    /// The outermost module on the way that has `count` or `for_each`.
    first_repeated: Option<String>,
    /// The `module` blocks on the way that are in the checkout, outermost first.
    places: Vec<Place>,
    is_downloaded: bool,
    children: BTreeMap<String, Call>,
}

impl Call {
    /// A downloaded file is not the user's to open, so its place is the block that calls it.
    fn shown(&self, place: &Place) -> Place {
        self.places.last().filter(|_| self.is_downloaded).unwrap_or(place).clone()
    }

    /// Itself included.
    fn descendants(&self) -> Vec<&Call> {
        [self].into_iter().chain(self.children.values().flat_map(Call::descendants)).collect()
    }
}

impl Sources {
    /// Fails if any file cannot be read. `installed` lists the modules that `terraform init` has downloaded.
    pub fn read(checkout: &Path, root: &Root, program: Program, installed: &ModuleManifest) -> Result<Self, Error> {
        let mut reader = Reader::new(checkout, program);
        let mut sources = Self::walk(&mut reader, Path::new(&root.dir), installed)?;
        if !sources.faults.is_empty() {
            return Err(sources.faults.remove(0));
        }
        let dir = &sources.root.dir;
        for name in crate::root::variables_files(&file_names(checkout, dir)?, &root.var_files) {
            sources
                .values
                .extend(reader.variables(&tidy(&dir.join(name)))?.into_iter().map(|it| (it.name.clone(), it)));
        }
        Ok(Self { secrets: root.secret_variables.keys().cloned().collect(), ..sources })
    }

    /// As it is in the checkout, with no downloaded module.
    pub fn committed(checkout: &Path, root: &Root) -> Result<Self, Error> {
        Self::read(checkout, root, Program::Tofu, &ModuleManifest::default())
    }

    /// The module in `dir` and the local ones that it calls, without values. A file that is not understood hides only
    /// itself.
    pub fn modules_only(checkout: &Path, dir: &Path, program: Program) -> Result<Self, Error> {
        Self::walk(&mut Reader::new(checkout, program), dir, &ModuleManifest::default())
    }

    fn walk(reader: &mut Reader, dir: &Path, installed: &ModuleManifest) -> Result<Self, Error> {
        let given = tidy(dir);
        let dir = files::real_dir(reader.checkout, &given)?.unwrap_or(given);
        let installed = installed.modules.iter().map(|it| (it.key.clone(), dir.join(&it.dir))).collect();
        let mut walk = Walk { reader, installed, found: Self::default(), calls: 0 };
        let root = walk.visit(Call { dir, ..Call::default() })?;
        Ok(Self { root, ..walk.found })
    }

    pub fn local_modules(&self) -> impl Iterator<Item = &PathBuf> {
        self.modules.keys().filter(|dir| **dir != self.root.dir)
    }

    /// The `source` of each remote module that is called, as it is written.
    pub fn remote_sources(&self) -> BTreeSet<String> {
        let blocks = self.modules.values().flat_map(|module| module.top.all("module"));
        blocks.filter_map(|block| block.get("source")?.string()).filter(|source| !is_local(source)).collect()
    }

    /// False if something could be hidden in a remote module, or in a file that was not understood.
    pub fn is_complete(&self) -> bool {
        self.unread_modules.is_empty() && self.faults.is_empty()
    }

    /// Each module's directory, with the `source` of each local module that it calls. `None` if there could be more.
    pub(crate) fn local_calls(&self) -> Option<Vec<(&PathBuf, Vec<String>)>> {
        let sources_in = |module: &Module| {
            let sources = module.top.all("module").filter_map(|block| block.get("source")).map(Attribute::string);
            Some(sources.collect::<Option<Vec<_>>>()?.into_iter().filter(|it| is_local(it)).collect())
        };
        (self.faults.is_empty() && self.absent_modules.is_empty()).then_some(())?;
        self.modules.iter().map(|(dir, module)| Some((dir, sources_in(module)?))).collect()
    }

    /// Whether it has a group or a plain machine, even one with no instances at these values.
    pub fn mentions_groups(&self) -> bool {
        self.modules.values().any(|module| module.groups().next().is_some())
    }

    pub fn declares(&self, variable: &str) -> bool {
        self.module(&self.root).find("variable", variable).is_some()
    }

    fn module(&self, call: &Call) -> &Module {
        &self.modules[&call.dir]
    }
}

/// The one walk over a root's modules.
struct Walk<'a, 'b> {
    reader: &'a mut Reader<'b>,
    /// The directory of each downloaded module, by the key that `terraform init` gives it.
    installed: BTreeMap<String, PathBuf>,
    found: Sources,
    calls: usize,
}

impl Walk<'_, '_> {
    /// Reads the module of `call`, and those that it calls.
    fn visit(&mut self, mut call: Call) -> Result<Call, Error> {
        if !self.found.modules.contains_key(&call.dir) {
            self.found.modules.insert(call.dir.clone(), self.reader.module(&call.dir, &mut self.found.faults)?);
        }
        let blocks: Vec<_> = self.found.modules[&call.dir].top.all("module").cloned().collect();
        for block in &blocks {
            self.calls += 1;
            if self.calls > MAX_CALLS || call.key.len() >= MAX_MODULE_DEPTH {
                let cause = format!("calls over {MAX_CALLS} modules, or modules over {MAX_MODULE_DEPTH} deep");
                return Err(Error { place: call.shown(&block.place), cause });
            }
            let key = [&call.key[..], &[block.name().to_owned()]].concat();
            let source = block.get("source").and_then(Attribute::string);
            let local = source.filter(|it| is_local(it)).map(|it| call.dir.join(it));
            let dir = local.as_ref().or(self.installed.get(&key.join(".")));
            let checkout = self.reader.checkout;
            let real =
                dir.map(|dir| files::require_checked_out(checkout, dir).and_then(|()| files::real_dir(checkout, dir)));
            let Some(Ok(Some(dir))) = real else {
                self.found.unread_modules.push(call.shown(&block.place));
                self.found.absent_modules.extend(local);
                self.found.faults.extend(real.and_then(Result::err));
                continue;
            };
            let address = format!("{}module.{}", call.address, block.name());
            let child = Call {
                is_downloaded: call.is_downloaded || dir.iter().any(|part| part == ".terraform"),
                dir,
                key,
                first_repeated: call.first_repeated.clone().or(block.is_repeated().then(|| address.clone())),
                address: address + ".",
                places: call.places.iter().chain((!call.is_downloaded).then_some(&block.place)).cloned().collect(),
                children: BTreeMap::new(),
            };
            call.children.insert(block.name().to_owned(), self.visit(child)?);
        }
        Ok(call)
    }
}

pub fn is_local(source: &str) -> bool {
    source.starts_with("./") || source.starts_with("../")
}
