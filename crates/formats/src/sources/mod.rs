//! The managed instance groups of a Terraform root, found in its sources with no Terraform and no state.
//!
//! Only what follows from variables and locals can be worked out. Everything else is unknown, and never guessed.

mod allowance;
mod expand;
mod functions;
mod syntax;
mod tame;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    path::{Path, PathBuf},
};

use hcl::Value;

pub use self::syntax::{file_names, read_text, tidy};
pub use cellfence_core::plan::{REGIONAL_GROUP, ZONAL_GROUP};

use self::{
    expand::Values,
    syntax::{Module, Reader},
};

/// In an address, the key of a `count` or `for_each` that could not be worked out.
pub const UNKNOWN_KEY: &str = "[?]";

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

/// One instance of a group resource.
#[derive(Clone, Debug)]
pub struct Group {
    pub address: String,
    pub place: Place,
    pub is_regional: bool,
    /// Where `target_size` is set, or else the resource.
    pub size_place: Place,
    /// The `ignore_changes` that covers the size.
    pub size_ignored: Option<Place>,
    pub autoscaler: Option<Place>,
    /// The `module` blocks that lead to it, outermost first.
    pub calls: Vec<Place>,
    /// Its `for_each` key or else its name, and an expression for that inside the resource.
    pub own_id: Option<(String, String)>,
    pub link: Link,
    size: Option<u64>,
    /// The root's variables that `target_size` refers to, through locals and module arguments.
    size_inputs: BTreeSet<String>,
}

/// How a group's size depends on the fence set.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Link {
    /// It is zero exactly when the set has this id.
    Cell(String),
    /// It refers to the set, in a way that could not be worked out.
    Unclear,
    None,
}

/// A root with its local modules and the values of its variables.
pub struct Sources {
    dir: PathBuf,
    modules: BTreeMap<PathBuf, Module>,
    values: Values,
}

impl Sources {
    /// `dir` is relative to `checkout`, and `var_files` to `dir`.
    pub fn read(checkout: &Path, dir: &Path, var_files: &[String]) -> Result<Self, Error> {
        let dir = tidy(dir);
        let names = file_names(checkout, &dir)?;
        let (mut reader, mut values) = (Reader::new(checkout), Values::new());
        for name in crate::root::variables_files(&names, var_files) {
            values.extend(reader.variable_values(&dir.join(name))?);
        }
        let (mut modules, mut waiting) = (BTreeMap::new(), vec![dir.clone()]);
        while let Some(next) = waiting.pop() {
            if modules.contains_key(&next) {
                continue;
            }
            let module = Module::read(&mut reader, &next)?;
            waiting.extend(module.local_calls());
            modules.insert(next, module);
        }
        Ok(Self { dir, modules, values })
    }

    pub fn local_modules(&self) -> impl Iterator<Item = &PathBuf> {
        self.modules.keys().filter(|dir| **dir != self.dir)
    }

    /// False if some group could be hidden in a remote module or a `.tf.json` file.
    pub fn is_complete(&self) -> bool {
        self.modules.values().all(Module::is_complete)
    }

    /// Whether it has a group resource, even one with no instances at these values.
    pub fn mentions_groups(&self) -> bool {
        let mut resources = self.modules.values().flat_map(|module| module.named("resource"));
        resources.any(|(_, block)| block.is_a([ZONAL_GROUP, REGIONAL_GROUP]))
    }

    pub fn declares(&self, variable: &str) -> bool {
        self.modules.get(&self.dir).is_some_and(|root| root.named("variable").any(|(name, _)| name == variable))
    }

    /// The variable that most groups' sizes follow as a fence set.
    pub fn fence_set_variable(&self) -> Result<Option<String>, Error> {
        let inputs: BTreeSet<String> = self.expand(None)?.into_iter().flat_map(|group| group.size_inputs).collect();
        let mut best = (0, None);
        for variable in inputs {
            let is_telling = variable.contains("fence");
            let follows = |group: &&Group| match group.link {
                Link::Cell(_) => true,
                Link::Unclear => is_telling,
                Link::None => false,
            };
            best = best.max((self.groups(&variable)?.iter().filter(follows).count(), Some(variable)));
        }
        Ok(best.1.filter(|_| best.0 > 0))
    }

    /// Every group, with the id that switches it off.
    ///
    /// The ids that the sources look up are numbered, and the root is worked out once for each binary digit, with the
    /// ids that have that digit in the fence set. The rounds in which a group is at zero then spell its id's number.
    pub fn groups(&self, variable: &str) -> Result<Vec<Group>, Error> {
        let (groups, mut ids) = functions::recording_lookups(|| self.expand(Some((variable, &[]))));
        let mut groups = groups?;
        ids.extend(groups.iter().filter_map(|group| Some(group.own_id.clone()?.0)));
        let ids: Vec<String> = ids.into_iter().collect();
        let mut numbers: BTreeMap<String, usize> = BTreeMap::new();
        for digit in (0..usize::BITS - ids.len().leading_zeros()).map(|position| 1 << position) {
            let fenced: Vec<&str> =
                (1..).zip(&ids).filter(|(number, _)| number & digit != 0).map(|(_, id)| id.as_str()).collect();
            for off in self.expand(Some((variable, &fenced)))?.into_iter().filter(|group| group.size == Some(0)) {
                *numbers.entry(off.address).or_default() |= digit;
            }
        }
        for group in &mut groups {
            let id = numbers.get(&group.address).and_then(|number| ids.get(number - 1));
            group.link = match (group.size, id) {
                (Some(1..), Some(id)) => Link::Cell(id.clone()),
                _ if group.size_inputs.contains(variable) => Link::Unclear,
                _ => Link::None,
            };
        }
        Ok(groups)
    }

    fn expand(&self, fence_set: Option<(&str, &[&str])>) -> Result<Vec<Group>, Error> {
        let mut values = self.values.clone();
        values.extend(fence_set.map(|(name, ids)| (name.to_owned(), Value::from_iter(ids.iter().copied()))));
        allowance::within(|| expand::groups(&self.modules, &self.dir, values)).unwrap_or_else(|| {
            let (size, depth, turns) = (allowance::MAX_BYTES >> 20, allowance::MAX_DEPTH, allowance::MAX_TURNS);
            let cause = format!(
                "makes values of over {size} MiB, values or locals over {depth} deep, or over {turns} turns of loops"
            );
            Err(Error { place: Place::file(&self.dir), cause })
        })
    }
}

/// Whether Terraform loads this variables file without `-var-file`.
pub fn is_read_unasked(name: &str) -> bool {
    let name = name.strip_suffix(".json").unwrap_or(name);
    name == "terraform.tfvars" || name.ends_with(".auto.tfvars")
}
