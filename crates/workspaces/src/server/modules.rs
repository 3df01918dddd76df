//! The modules that `bake` downloaded. The image that first lacks a claim lacks its modules too, so the bucket keeps a
//! copy for the deletion.

use std::{collections::BTreeMap, fs, os::unix::fs::PermissionsExt, path::Path};

use anyhow::{Context, Result, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use cellfence_core::inputs::LOCK_FILE;
use cellfence_core::workspaces::{Module, Record};
use cellfence_engine::workdir::copy_tree;
use cellfence_formats::{bake, file};
use cellfence_google::storage::{ABSENT, ObjectStore, Upload};
use cellfence_workspaces::claims;
use walkdir::WalkDir;

use crate::service::Service;

const MAX_BYTES: usize = 128 << 20;

/// Each file's mode and content, by its path.
type Files = BTreeMap<String, (u32, String)>;

pub(crate) fn require_accepted(service: &Service, record: &Record) -> Result<()> {
    match fs::read_to_string(service.image.dir.join(claims::refusal_file(&record.desired.claim))) {
        Ok(cause) => bail!("the deploy left it out: {cause}"),
        Err(_) => Ok(()),
    }
}

/// Makes `top`, which must not exist yet, and tells whether it has the modules.
pub(crate) async fn restore(service: &Service, record: &Record, top: &Path) -> Result<bool> {
    let has_modules = copy(service, record, top).await?;
    // A module is fetched only into an empty directory.
    if has_modules || !matches!(record.desired.spec.module, Module::Remote(_)) {
        lock_providers(service, record, top)?;
    }
    Ok(has_modules)
}

/// Holds the root in `dir` to the versions that `bake` chose. Without that, `init` takes the newest in the image.
pub(crate) fn lock_providers(service: &Service, record: &Record, dir: &Path) -> Result<()> {
    let (baked, own) = (service.image.dir.join(claims::baked_lock_file(&record.desired.claim)), dir.join(LOCK_FILE));
    if baked.is_file() && own.symlink_metadata().is_err() {
        fs::write(own, fs::read(baked)?)?;
    }
    Ok(())
}

async fn copy(service: &Service, record: &Record, top: &Path) -> Result<bool> {
    let place = bake::modules_of(&record.desired.spec);
    let (baked, object) = (service.image.dir.join(&place), format!("{place}.json"));
    if baked.is_dir() {
        copy_tree(&baked, top)?;
        if service.bucket.stat(&object).await.context("cannot read the kept modules")?.is_none() {
            let bytes = serde_json::to_vec(&pack(top)?)?;
            ensure!(bytes.len() <= MAX_BYTES, "its modules take over {} MiB", (MAX_BYTES / 4 * 3) >> 20);
            let upload = Upload { bytes: &bytes, if_generation: Some(ABSENT), ..Upload::default() };
            service.bucket.write(&object, upload).await.context("cannot keep its modules")?;
        }
        return Ok(true);
    }
    fs::create_dir(top)?;
    if !record.unclaimed {
        return Ok(false);
    }
    let Some((_, bytes)) = service.bucket.read(&object, MAX_BYTES).await.context("cannot read the kept modules")?
    else {
        return Ok(false);
    };
    for (name, (mode, content)) in
        serde_json::from_slice::<Files>(&bytes).ok().context("the kept modules are damaged")?
    {
        let path = top.join(name);
        file::write(&path, BASE64_STANDARD.decode(content)?)?;
        fs::set_permissions(&path, fs::Permissions::from_mode(mode))?;
    }
    Ok(true)
}

fn pack(top: &Path) -> Result<Files> {
    let mut files = Files::new();
    for entry in WalkDir::new(top) {
        let path = entry?.into_path();
        if path.is_file() {
            let file = (path.metadata()?.permissions().mode(), BASE64_STANDARD.encode(fs::read(&path)?));
            files.insert(path.strip_prefix(top)?.display().to_string(), file);
        }
    }
    Ok(files)
}
