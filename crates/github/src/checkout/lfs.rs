//! Git LFS commits a pointer and checks out the content. With filters switched off, git calls such a file modified.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use sha2::{Digest, Sha256};

/// Whether the blob with this id is the pointer to exactly this file's content.
pub(super) async fn is_content_of(blob: &str, path: PathBuf) -> bool {
    let Ok(Ok(pointer)) = tokio::task::spawn_blocking(move || pointer_to(&path)).await else { return false };
    let id = digest(&SHA1_FOR_LEGACY_USE_ONLY, format!("blob {}\0{pointer}", pointer.len()).as_bytes());
    id.as_ref().iter().map(|byte| format!("{byte:02x}")).collect::<String>() == blob
}

/// The specification allows one spelling of a pointer.
fn pointer_to(path: &Path) -> io::Result<String> {
    // Opening a pipe would wait for ever.
    if !path.symlink_metadata()?.is_file() {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    let mut digest = Sha256::new();
    let size = io::copy(&mut File::open(path)?, &mut digest)?;
    Ok(format!("version https://git-lfs.github.com/spec/v1\noid sha256:{:x}\nsize {size}\n", digest.finalize()))
}
