//! Files that are found, not named by the user. A pipe or a device in the place of one could block for ever.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::Path,
};

pub fn open(path: &Path) -> io::Result<File> {
    if path.metadata()?.is_file() { File::open(path) } else { Err(io::Error::other("it is not a regular file")) }
}

pub fn read(path: &Path, max_bytes: usize) -> io::Result<Vec<u8>> {
    read_from(open(path)?, max_bytes)
}

/// Up to one byte more than `max_bytes`, so that the caller can tell that there were too many.
pub fn read_from(source: impl Read, max_bytes: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(max_bytes as u64 + 1).read_to_end(&mut bytes).map(|_| bytes)
}

/// Makes the directories on the way.
pub fn write(path: &Path, content: impl AsRef<[u8]>) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(path, content)
}
