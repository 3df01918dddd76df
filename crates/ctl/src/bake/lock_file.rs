//! A root's dependency lock file, which chooses the versions of its providers.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cellfence_core::inputs::LOCK_FILE;
use cellfence_formats::{bulk, file, sources, text};
use hcl::{Block, Expression};
use serde::{Deserialize, Serialize};

/// The default of `PROVIDERS` in `images/broker-base.Dockerfile`.
const IN_RELEASED_BASE: &str = "registry.terraform.io/hashicorp/google=7.33.0";
const MAX_BYTES: usize = 1 << 20;

pub struct LockFile {
    pub path: PathBuf,
    pub text: String,
    pub providers: Vec<LockedProvider>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LockedProvider {
    /// `HOST/NAMESPACE/NAME`.
    pub source: String,
    pub version: String,
    /// What the root accepts, such as `>= 1.2.0, ~> 1.2`.
    #[serde(skip)]
    pub constraints: String,
}

/// The providers of the base image that this program was built for.
pub fn in_base() -> impl Iterator<Item = LockedProvider> {
    let listed = option_env!("CELLFENCE_BASE_PROVIDERS").unwrap_or(IN_RELEASED_BASE).split_whitespace();
    listed.filter_map(|it| it.split_once('=')).map(|(source, version)| LockedProvider::new(source, version))
}

impl LockFile {
    /// `None` if the root has none, or one that locks nothing.
    pub fn of(files: &Path, directory: &str) -> Result<Option<Self>> {
        let path = files.join(directory).join(LOCK_FILE);
        if path.symlink_metadata().is_err() {
            return Ok(None);
        }
        let lock = Self::read(files, path).with_context(|| format!("cannot use {directory}/{LOCK_FILE}"))?;
        Ok(Some(lock).filter(|lock| !lock.providers.is_empty()))
    }

    pub fn suits_released_base(&self) -> bool {
        self.providers.iter().all(|it| format!("{}={}", it.source, it.version) == IN_RELEASED_BASE)
    }

    fn read(files: &Path, path: PathBuf) -> Result<Self> {
        let top = files.canonicalize()?;
        let is_inside = path.canonicalize().is_ok_and(|path| path.starts_with(top));
        ensure!(is_inside, "it is a link to a file that is not in the commit; commit the file itself");
        let bytes = file::read(&path, MAX_BYTES)?;
        ensure!(bytes.len() <= MAX_BYTES, "it is larger than {} MiB", MAX_BYTES >> 20);
        let text = text::decode(&bytes)?;
        bulk::at_most(bulk::MAX_MARKS, &text)?;
        let body = hcl::parse(&text).ok().context("it is not valid HCL; look for the marks of a merge conflict")?;
        let providers = body.blocks().filter(|block| block.identifier() == "provider").map(LockedProvider::of);
        Ok(Self { path, providers: providers.collect::<Result<_>>()?, text })
    }
}

impl LockedProvider {
    pub fn new(source: &str, version: &str) -> Self {
        Self { source: source.to_owned(), version: version.to_owned(), constraints: String::new() }
    }

    /// Its entry in a lock file, without checksums.
    pub fn entry(&self) -> String {
        format!("provider {:?} {{\n  version = {:?}\n}}\n", self.source, self.version)
    }

    pub fn accepts(&self, version: &str) -> bool {
        version == self.version || sources::allows(&self.constraints, version) == Some(true)
    }

    fn of(block: &Block) -> Result<Self> {
        const FIX: &str = "run `terraform providers lock` and commit the result";
        let value = |key| block.body.attributes().find(|it| it.key() == key).map(hcl::Attribute::expr);
        let ([source], Some(Expression::String(version))) = (&block.labels[..], value("version")) else {
            anyhow::bail!("a provider has no source or no version; {FIX}");
        };
        // Terraform would take any package for such an entry.
        let has_checksums = matches!(value("hashes"), Some(Expression::Array(hashes)) if !hashes.is_empty());
        ensure!(has_checksums, "it has no checksum for {}; {FIX}", source.as_str());
        let constraints = if let Some(Expression::String(text)) = value("constraints") { text } else { "" };
        Ok(Self { constraints: constraints.to_owned(), ..Self::new(source.as_str(), version) })
    }
}

#[cfg(test)]
mod tests {
    use super::LockedProvider;

    #[test]
    fn constraints_are_read_as_the_engine_does() {
        for (constraints, accepted) in [
            ("", "1.2.3 1.10.0 2.0.0"),
            ("1.2.3", "1.2.3"),
            ("~> 1.2", "1.2.3 1.10.0"),
            ("~> 1.2.0", "1.2.3"),
            ("> 1.2.3, <= 2.0.0", "1.10.0 2.0.0"),
            (">= 1.2.3, != 1.10.0, < 2.0.0", "1.2.3"),
        ] {
            let locked = LockedProvider { constraints: constraints.into(), ..LockedProvider::new("a/b/c", "0.0.0") };
            let versions = ["1.2.3", "1.10.0", "2.0.0-rc1", "2.0.0"].into_iter().filter(|it| locked.accepts(it));
            assert_eq!(Vec::from_iter(versions).join(" "), accepted, "{constraints}");
        }
    }

    #[test]
    fn the_released_base_holds_what_bake_expects() {
        let dockerfile = include_str!("../../../../images/broker-base.Dockerfile");
        assert!(dockerfile.contains(&format!("ARG PROVIDERS=\"{}\"", super::IN_RELEASED_BASE)));
    }
}
