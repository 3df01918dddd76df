//! The files of one commit, as they were committed: no line ending is converted, and the work tree plays no part.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use anyhow::{Context, bail, ensure};
use cellfence_core::Commit;

use super::{Git, top_of};

const MAX_LINKS: usize = 40;
const MAX_LINK_BYTES: usize = 4096;
const DIRECTORY: &str = "040000";
const LINK: &str = "120000";
const SUBMODULE: &str = "160000";

pub struct Tree {
    pub commit: Commit,
    git: Git,
    listings: HashMap<String, BTreeMap<String, Entry>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct File {
    /// From the top of the repository, with every link followed.
    pub path: String,
    pub mode: String,
    pub bytes: Vec<u8>,
}

#[derive(Clone)]
struct Entry {
    mode: String,
    id: String,
    size: usize,
}

impl Tree {
    /// `revision` of the checkout that holds `path`.
    pub async fn open(path: &Path, revision: &str) -> anyhow::Result<Self> {
        let git = Git::open(&top_of(path).await?)?;
        Ok(Self { commit: object_id(&git, revision, "commit").await?.parse()?, git, listings: HashMap::new() })
    }

    /// The id of its top directory.
    pub async fn id(&self) -> anyhow::Result<String> {
        object_id(&self.git, self.commit.as_str(), "tree").await
    }

    /// The sorted names in a directory, or `None` if there is no such directory.
    pub async fn names(&mut self, path: &str) -> anyhow::Result<Option<Vec<String>>> {
        match self.resolve(path).await? {
            Some((_, entry)) if entry.mode == DIRECTORY => {
                Ok(Some(self.listing(&entry.id).await?.keys().cloned().collect()))
            }
            _ => Ok(None),
        }
    }

    pub async fn file(&mut self, path: &str, max_bytes: usize) -> anyhow::Result<Option<File>> {
        let Some((path, entry)) = self.resolve(path).await?.filter(|(_, entry)| entry.mode != DIRECTORY) else {
            return Ok(None);
        };
        ensure!(entry.size <= max_bytes, "{path} is larger than {} MiB", max_bytes >> 20);
        Ok(Some(File { path, bytes: self.git.blob(&entry.id).await?, mode: entry.mode }))
    }

    /// The paths that differ between the two commits.
    pub async fn changed_since(&self, base: &Commit) -> anyhow::Result<Vec<String>> {
        changed(&self.git, base.as_str(), &self.commit).await
    }

    /// The paths in which it differs from git's own merge of the two. `None` if the checkout lacks `head`.
    pub async fn changed_since_merge(&self, base: &Commit, head: &Commit) -> anyhow::Result<Option<Vec<String>>> {
        let (git, mut merged) = (self.git.with_scratch_objects().await?, None);
        let first = |record: &[u8]| merged = merged.take().or(Some(String::from_utf8_lossy(record).into_owned()));
        // It fails for a conflict too, and still gives a tree.
        let _ = git.records(&["merge-tree", "--write-tree", "-z", base.as_str(), head.as_str()], first).await;
        let Some(merged) = merged else { return Ok(None) };
        changed(&git, &merged, &self.commit).await.map(Some)
    }

    /// Against its first parent, with every file as text. `None` if that is larger than `max_bytes`.
    pub async fn diff(&self, max_bytes: usize) -> anyhow::Result<Option<String>> {
        let (parent, commit, mut diff) = (format!("{}^", self.commit), self.commit.as_str(), Vec::new());
        let patch = ["diff-tree", "-r", "--patch", "--text", "--full-index", "--no-renames", &parent, commit];
        let git = self.git.without_filters().await?;
        git.records(&patch, |part| diff.extend(part.iter().take(max_bytes + 1 - diff.len()))).await?;
        Ok(Some(String::from_utf8_lossy(&diff).into_owned()).filter(|it| it.len() <= max_bytes))
    }

    pub async fn is_shallow(&self) -> anyhow::Result<bool> {
        Ok(self.git.line(&["rev-parse", "--is-shallow-repository"]).await? == b"true")
    }

    /// This commit and its first parents, the newest first. With `paths`, only those that changed one of them.
    pub async fn history(&self, limit: usize, paths: &[&str]) -> anyhow::Result<Vec<Commit>> {
        let limit = format!("--max-count={limit}");
        let list = ["rev-list", "--first-parent", &limit, self.commit.as_str(), "--"];
        let lines = String::from_utf8(self.git.line(&[&list, paths].concat()).await?)?;
        Ok(lines.lines().map(str::parse).collect::<Result<_, _>>()?)
    }

    /// Those of `paths` that have changes in the work tree or the index.
    pub async fn uncommitted(&self, among: &[&str]) -> anyhow::Result<Vec<String>> {
        let status = ["status", "--porcelain", "-z", "--no-renames", "--ignore-submodules=all", "--"];
        paths(&self.git.without_filters().await?, &[&status, among].concat(), "XY ".len()).await
    }

    /// Follows links as a file system would, as long as they stay in the repository.
    async fn resolve(&mut self, path: &str) -> anyhow::Result<Option<(String, Entry)>> {
        let top = Entry { mode: DIRECTORY.to_owned(), id: self.commit.to_string(), size: 0 };
        let mut ahead: Vec<String> = path.rsplit('/').map(str::to_owned).collect();
        let (mut walked, mut links) = (Vec::<(String, Entry)>::new(), 0);
        while let Some(name) = ahead.pop() {
            let here = walked.last().map_or(&top, |(_, entry)| entry);
            match name.as_str() {
                _ if here.mode != DIRECTORY => return Ok(None),
                "" | "." => continue,
                ".." => {
                    walked.pop().with_context(|| format!("{path} leads out of the repository"))?;
                    continue;
                }
                _ => {}
            }
            let Some(entry) = self.listing(&here.id).await?.get(&name).cloned() else { return Ok(None) };
            match entry.mode.as_str() {
                SUBMODULE => bail!("{path} is in a submodule, which a commit to this repository cannot change"),
                LINK => {
                    links += 1;
                    ensure!(links <= MAX_LINKS && entry.size <= MAX_LINK_BYTES, "{path} is a link that leads nowhere");
                    let target = String::from_utf8_lossy(&self.git.blob(&entry.id).await?).into_owned();
                    ensure!(!target.starts_with('/'), "{path} leads out of the repository");
                    ahead.extend(target.rsplit('/').map(str::to_owned));
                }
                _ => walked.push((name, entry)),
            }
        }
        let path = walked.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join("/");
        Ok(Some((path, walked.pop().map_or(top, |(_, entry)| entry))))
    }

    async fn listing(&mut self, id: &str) -> anyhow::Result<&BTreeMap<String, Entry>> {
        if !self.listings.contains_key(id) {
            let mut entries = BTreeMap::new();
            self.git.records(&["ls-tree", "-z", "--long", id], |record| entries.extend(entry(record))).await?;
            self.listings.insert(id.to_owned(), entries);
        }
        Ok(&self.listings[id])
    }
}

async fn changed(git: &Git, base: &str, commit: &Commit) -> anyhow::Result<Vec<String>> {
    paths(git, &["diff-tree", "-r", "-z", "--name-only", "--no-renames", base, commit.as_str(), "--"], 0).await
}

async fn paths(git: &Git, args: &[&str], skip: usize) -> anyhow::Result<Vec<String>> {
    let mut paths = Vec::new();
    let add = |record: &[u8]| paths.push(String::from_utf8_lossy(record.get(skip..).unwrap_or_default()).into());
    git.records(args, add).await?;
    Ok(paths)
}

async fn object_id(git: &Git, revision: &str, kind: &str) -> anyhow::Result<String> {
    let id = git.line(&["rev-parse", "--verify", "--end-of-options", &format!("{revision}^{{{kind}}}")]).await;
    Ok(String::from_utf8(id.with_context(|| format!("the checkout has no commit {revision}"))?)?)
}

/// From "MODE TYPE ID SIZE\tNAME".
fn entry(record: &[u8]) -> Option<(String, Entry)> {
    let (fields, name) = str::from_utf8(record).ok()?.split_once('\t')?;
    let [mode, _, id, size] = fields.split_whitespace().collect::<Vec<_>>()[..] else { return None };
    Some((name.to_owned(), Entry { mode: mode.to_owned(), id: id.to_owned(), size: size.parse().unwrap_or(0) }))
}
