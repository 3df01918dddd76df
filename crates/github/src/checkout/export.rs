//! Writes a commit's files exactly as git stores them.
//!
//! `git archive` and `git checkout` would obey attributes and filters, which can leave a file out or rewrite it.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cellfence_core::Commit;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::ChildStdout;

use super::git::{Git, within};

const DEADLINE: Duration = Duration::from_secs(300);
/// The broker copies the files to its scratch disk, which on Cloud Run is memory.
const MAX_TOTAL_BYTES: u64 = 1 << 30;
const MAX_LINK_BYTES: u64 = 4096;

pub async fn export(repository: &Path, commit: &Commit, target: &Path) -> Result<()> {
    let top = Tree { repository: repository.into(), commit: commit.to_string(), target: target.into() };
    within(DEADLINE, Export { trees: vec![top], links: Vec::new(), total_bytes: 0 }.run()).await?
}

/// The commit, or a submodule's commit within it.
struct Tree {
    repository: PathBuf,
    commit: String,
    target: PathBuf,
}

struct Export {
    trees: Vec<Tree>,
    /// Place and destination. They are made last, so that no file is written through one.
    links: Vec<(PathBuf, PathBuf)>,
    total_bytes: u64,
}

impl Export {
    async fn run(&mut self) -> Result<()> {
        while let Some(tree) = self.trees.pop() {
            self.write(&tree).await.with_context(|| format!("cannot export {}", tree.repository.display()))?;
        }
        self.links.iter().try_for_each(|(place, destination)| Ok(symlink(destination, place)?))
    }

    async fn write(&mut self, tree: &Tree) -> Result<()> {
        fs::create_dir_all(&tree.target)?;
        let git = Git::open(&tree.repository)?;
        let (mut lister, listing) = git.spawn(&["ls-tree", "-r", "-z", "--full-tree", &tree.commit])?;
        let (mut reader, mut contents) = git.spawn(&["cat-file", "--batch=%(objectsize)"])?;
        let mut requests = reader.stdin.take().context("cannot write to git")?;
        let mut listing = listing.split(0);
        while let Some(line) = listing.next_segment().await? {
            let (mode, object, path) = entry(&line).context("the commit has a path that git would not check out")?;
            let place = tree.target.join(path);
            fs::create_dir_all(place.parent().unwrap_or(&tree.target))?;
            if mode == "160000" {
                let repository = tree.repository.join(path);
                // Like a clone, the image has an empty directory for a submodule that was not checked out.
                fs::create_dir(&place)?;
                if repository.join(".git").exists() {
                    self.trees.push(Tree { repository, commit: object.to_owned(), target: place });
                }
            } else {
                requests.write_all(format!("{object}\n").as_bytes()).await?;
                self.write_blob(&mut contents, mode, place).await.with_context(|| path.display().to_string())?;
            }
        }
        ensure!(lister.wait().await?.success(), "git cannot list {}; fetch it", tree.commit);
        Ok(())
    }

    async fn write_blob(&mut self, contents: &mut BufReader<ChildStdout>, mode: &str, place: PathBuf) -> Result<()> {
        let mut header = String::new();
        contents.read_line(&mut header).await?;
        let size: u64 = header.trim().parse().ok().context("its content is missing; bake from a complete checkout")?;
        self.total_bytes = self.total_bytes.saturating_add(size);
        ensure!(self.total_bytes <= MAX_TOTAL_BYTES, "the commit has more than 1 GiB; move large files elsewhere");
        let mut content = (&mut *contents).take(size);
        if mode == "120000" {
            ensure!(size <= MAX_LINK_BYTES, "the link is too long");
            let mut destination = Vec::new();
            content.read_to_end(&mut destination).await?;
            self.links.push((place, OsStr::from_bytes(&destination).into()));
        } else {
            let permissions = if mode == "100755" { 0o755 } else { 0o644 };
            let mut file =
                tokio::fs::File::options().write(true).create_new(true).mode(permissions).open(place).await?;
            tokio::io::copy(&mut content, &mut file).await?;
            file.flush().await?;
        }
        // A line break follows each object, so this fails if git stopped early.
        contents.read_u8().await?;
        Ok(())
    }
}

/// Splits "MODE TYPE OBJECT\tPATH".
fn entry(line: &[u8]) -> Option<(&str, &str, &Path)> {
    let mut halves = line.splitn(2, |byte| *byte == b'\t');
    let mut fields = str::from_utf8(halves.next()?).ok()?.split(' ');
    let path = Path::new(OsStr::from_bytes(halves.next()?));
    let stays_inside = path.components().all(|part| matches!(part, Component::Normal(_)));
    stays_inside.then_some((fields.next()?, fields.nth(1)?, path))
}
