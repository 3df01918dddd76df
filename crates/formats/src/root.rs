//! What the files of a Terraform root say about its fence set and its state.

use std::{
    collections::BTreeSet,
    io,
    path::{Path, PathBuf},
};

pub use cellfence_core::workspaces::StateLocation;

use crate::sources::{self, is_source};
use crate::{config::Root, file, tfvars};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {path} ({cause}); check root and var_files in cellfence.toml")]
    Read { path: String, cause: io::Error },
    #[error("{0}; check root in cellfence.toml")]
    Sources(#[from] sources::Error),
    #[error("{path}: {cause}")]
    Variables { path: String, cause: tfvars::Error },
    #[error(
        "found no gcs backend with a literal bucket and prefix in {0}; set backend = {{ bucket = \"...\", prefix = \"...\" }} under \
         [terraform] in cellfence.toml"
    )]
    NoBackend(String),
    #[error("{dir} keeps its state in the backend {kind:?}, and only gcs is supported; move the state to a bucket")]
    OtherBackend { dir: String, kind: String },
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FenceSet {
    pub cells: BTreeSet<String>,
    /// The file whose value wins, relative to the repository.
    pub file: Option<String>,
}

impl FenceSet {
    /// Takes in the next of [`variables_files`], and tells whether it sets the variable. The last one that does wins.
    pub fn read_next(&mut self, root: &Root, name: &str, bytes: &[u8]) -> Result<bool, Error> {
        let path = Path::new(&root.dir).join(name).display().to_string();
        match tfvars::fence_set(name, bytes, &root.fence_set_variable) {
            Ok(Some(cells)) => *self = Self { cells, file: Some(path) },
            Ok(None) => return Ok(false),
            Err(cause) => return Err(Error::Variables { path, cause }),
        }
        Ok(true)
    }
}

/// `modules.json`, in which the engine lists the modules that it has installed.
#[derive(Default, serde::Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct ModuleManifest {
    pub modules: Vec<InstalledModule>,
}

#[derive(serde::Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct InstalledModule {
    pub key: String,
    #[serde(default)]
    pub source: String,
    /// Relative to the root.
    pub dir: PathBuf,
}

impl ModuleManifest {
    /// Within the engine's data directory.
    pub const PATH: &str = "modules/modules.json";

    /// A root that calls no module has no such file.
    pub fn read(data_dir: &Path) -> io::Result<Self> {
        match file::open(&data_dir.join(Self::PATH)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self::default()),
            opened => Ok(serde_json::from_reader(io::BufReader::new(opened?))?),
        }
    }
}

/// The committed fence set, read without an engine.
pub fn fence_set(checkout: &Path, root: &Root) -> Result<FenceSet, Error> {
    let mut found = FenceSet::default();
    for name in variables_files(&sources::file_names(checkout, root.dir.as_ref())?, &root.var_files) {
        found.read_next(root, name, &read(checkout, root, name)?)?;
    }
    Ok(found)
}

/// Where each of [`variables_files`] is. Fails if one cannot be opened.
pub fn variables_paths(checkout: &Path, root: &Root) -> Result<Vec<PathBuf>, Error> {
    let path = |name: &String| read(checkout, root, name).map(|_| checkout.join(&root.dir).join(name));
    variables_files(&sources::file_names(checkout, root.dir.as_ref())?, &root.var_files).map(path).collect()
}

/// The files that Terraform takes variables from, in its order. `names` are those in the root's directory, sorted.
pub fn variables_files<'a>(names: &'a [String], var_files: &'a [String]) -> impl Iterator<Item = &'a String> {
    let standard = names.iter().filter(|name| ["terraform.tfvars", "terraform.tfvars.json"].contains(&name.as_str()));
    let automatic = names.iter().filter(|name| name.ends_with(".auto.tfvars") || name.ends_with(".auto.tfvars.json"));
    standard.chain(automatic).chain(var_files)
}

/// Where the state is, from the `terraform.tfstate` that `terraform init` leaves in its data directory.
pub fn initialised_location(bytes: &[u8], root: &Root) -> Result<StateLocation, Error> {
    let file: serde_json::Value = serde_json::from_slice(bytes).unwrap_or_default();
    let (kind, settings) = (file["backend"]["type"].as_str(), &file["backend"]["config"]);
    match (kind, settings["bucket"].as_str()) {
        (Some("gcs"), Some(bucket)) => {
            Ok(StateLocation::new(bucket, settings["prefix"].as_str().unwrap_or_default(), &root.workspace))
        }
        (Some("gcs") | None, _) => Err(Error::NoBackend(root.dir.clone())),
        (Some(kind), _) => Err(Error::OtherBackend { dir: root.dir.clone(), kind: kind.to_owned() }),
    }
}

/// The root's backend block, overridden by the configuration. It reads only literals in files that our parser
/// accepts. With an engine at hand, use [`initialised_location`].
pub fn state_location(checkout: &Path, root: &Root) -> Result<StateLocation, Error> {
    let mut settings = sources::gcs_settings(checkout, Path::new(&root.dir))?;
    settings.extend(root.backend.iter().map(|(key, value)| (key.clone(), Some(value.clone()))));
    match (settings.remove("bucket").flatten(), settings.remove("prefix").unwrap_or(Some(String::new()))) {
        (Some(bucket), Some(prefix)) => Ok(StateLocation::new(&bucket, &prefix, &root.workspace)),
        _ => Err(Error::NoBackend(root.dir.clone())),
    }
}

/// Whether any of the root's own sources has this text.
pub fn mentions(checkout: &Path, root: &Root, text: &str) -> Result<bool, Error> {
    // A file that cannot be read here, such as a very large one, may have it.
    let has_it = |name: &String| {
        read(checkout, root, name).ok().is_none_or(|bytes| String::from_utf8_lossy(&bytes).contains(text))
    };
    Ok(sources::file_names(checkout, root.dir.as_ref())?.iter().filter(|name| is_source(name)).any(has_it))
}

fn read(checkout: &Path, root: &Root, name: &str) -> Result<Vec<u8>, Error> {
    let path = Path::new(&root.dir).join(name);
    let bytes = file::read(&checkout.join(&path), tfvars::MAX_BYTES);
    bytes.map_err(|cause| Error::Read { path: path.display().to_string(), cause })
}
