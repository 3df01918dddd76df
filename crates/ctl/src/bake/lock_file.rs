//! A root's dependency lock file, which chooses the versions of its providers.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cellfence_formats::{bulk, file, text};
use hcl::{Block, Expression};

pub const FILE_NAME: &str = ".terraform.lock.hcl";
/// The default of `PROVIDERS` in `images/broker-base.Dockerfile`.
const IN_RELEASED_BASE: &str = "registry.terraform.io/hashicorp/google=7.33.0";
const MAX_BYTES: usize = 1 << 20;

pub struct LockFile {
    pub path: PathBuf,
    pub text: String,
    pub providers: Vec<LockedProvider>,
}

pub struct LockedProvider {
    /// `HOST/NAMESPACE/NAME`.
    pub source: String,
    pub version: String,
}

impl LockFile {
    /// `None` if the root has none, or one that locks nothing.
    pub fn of(files: &Path, directory: &str) -> Result<Option<Self>> {
        let path = files.join(directory).join(FILE_NAME);
        if path.symlink_metadata().is_err() {
            return Ok(None);
        }
        let lock = Self::read(files, path).with_context(|| format!("cannot use {directory}/{FILE_NAME}"))?;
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
    fn of(block: &Block) -> Result<Self> {
        const FIX: &str = "run `terraform providers lock` and commit the result";
        let value = |key| block.body.attributes().find(|it| it.key() == key).map(hcl::Attribute::expr);
        let ([source], Some(Expression::String(version))) = (&block.labels[..], value("version")) else {
            anyhow::bail!("a provider has no source or no version; {FIX}");
        };
        // Terraform would take any package for such an entry.
        let has_checksums = matches!(value("hashes"), Some(Expression::Array(hashes)) if !hashes.is_empty());
        ensure!(has_checksums, "it has no checksum for {}; {FIX}", source.as_str());
        Ok(Self { source: source.as_str().to_owned(), version: version.clone() })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_released_base_holds_what_bake_expects() {
        let dockerfile = include_str!("../../../../images/broker-base.Dockerfile");
        assert!(dockerfile.contains(&format!("ARG PROVIDERS=\"{}\"", super::IN_RELEASED_BASE)));
    }
}
