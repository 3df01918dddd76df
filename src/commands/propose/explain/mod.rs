//! What merging one commit into another will allow, for its reviewer.

mod render;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use cellfence_core::fences::preserved::Preserved;
use cellfence_core::fences::target::{ProofKind, RouteKind};
use cellfence_core::workspaces::policy::Policy;
use cellfence_core::{CellId, Commit, Role};
use cellfence_formats::config::{Config, Incident, Root, Target};
use cellfence_formats::sources::{Sources, without_keys};
use cellfence_github::checkout::{Committed, Missing, Tree, export};

/// Stands for the cells that take every setting from `[terraform]`.
const UNNAMED: &str = "any-unnamed-cell";

/// It displays as Markdown.
pub struct Explanation {
    before: Fencing,
    after: Fencing,
    /// Why `before` is taken to fence nothing.
    unreadable_base: Option<String>,
    /// The stateful disks and addresses that the sources of `after` plainly give each cell that can be fenced.
    preserved: BTreeMap<CellId, Vec<Preserved>>,
}

/// All that a commit says about fencing.
#[derive(Default)]
struct Fencing {
    config: Option<Config>,
    incident: Incident,
    /// The cells that are in the fence set of their own root.
    listed: BTreeSet<CellId>,
    /// Ids in a fence set that mean no cell of that root, with their file.
    strays: BTreeMap<String, String>,
}

/// Compares two revisions of the checkout at `checkout`. Only `head` must be valid, so that a mistake can be mended.
pub async fn explain(checkout: &Path, base: &str, head: &str) -> anyhow::Result<Explanation> {
    let (base, head) = tokio::try_join!(Tree::open(checkout, base), Tree::open(checkout, head))?;
    // With `{cell}` in a root's path, only the changed paths can tell of a cell that has no role.
    let changed = head.changed_since(&base.commit).await?;
    let parts = changed.iter().flat_map(|path| path.split('/'));
    let words = parts.flat_map(|part| [part, part.split(".tfvars").next().unwrap_or(part)]);
    let mut guesses: BTreeSet<CellId> = words.chain([UNNAMED]).filter_map(|word| word.parse().ok()).collect();

    let (base, head) = (Committed::read(base).await, Committed::read(head).await?);
    guesses.extend(base.iter().chain([&head]).flat_map(|commit| commit.config.named_cells()));
    let commit = head.tree.commit.clone();
    let after = Fencing::read(head, &guesses).await?;
    // The broker asks the live group anyway, so sources that cannot be read must not cost the comment.
    let preserved = after.preserved(checkout, &commit).await.unwrap_or_default();
    let before = async { Fencing::read(base?, &guesses).await }.await;
    let unreadable_base = before.as_ref().err().map(|error| format!("{error:#}"));
    Ok(Explanation { before: before.unwrap_or_default(), after, unreadable_base, preserved })
}

impl Explanation {
    /// Whether anything about fencing changes.
    pub fn is_news(&self) -> bool {
        let Self { before, after, unreadable_base, .. } = self;
        unreadable_base.is_some()
            || before.incident != after.incident
            || before.listed != after.listed
            || before.strays != after.strays
            || after.listed.iter().any(|cell| before.terms(cell) != after.terms(cell))
            || !self.policy_changes().is_empty()
    }

    /// `None` is `[terraform]`. A cell is named only if it does not simply follow that.
    fn policy_changes(&self) -> Vec<(Option<CellId>, Policy, Policy)> {
        let pair = |cell: &CellId| self.before.policy(cell).zip(self.after.policy(cell));
        let shared = UNNAMED.parse().ok().and_then(|cell| pair(&cell));
        let configs = self.before.config.iter().chain(&self.after.config);
        let named: BTreeSet<CellId> = configs.flat_map(Config::named_cells).collect();
        let own = named.into_iter().map(|cell| (pair(&cell), Some(cell))).filter(|(pair, _)| *pair != shared);
        let changes = [(shared, None)].into_iter().chain(own);
        changes
            .filter_map(|(pair, cell)| pair.filter(|(old, new)| old != new).map(|(old, new)| (cell, old, new)))
            .collect()
    }
}

impl Fencing {
    async fn read(mut commit: Committed, guesses: &BTreeSet<CellId>) -> anyhow::Result<Self> {
        let named = commit.config.named_cells();
        let mut ids = BTreeMap::new();
        for cell in guesses {
            if commit.config.target(cell).is_err() {
                continue;
            }
            match commit.fence_set(cell).await {
                Ok(set) => {
                    let path = set.file.as_ref().map(|(_, file)| file.path.as_str()).unwrap_or_default();
                    ids.extend(set.cells.iter().map(|id| (id.clone(), path.to_owned())));
                }
                Err(error) if error.is::<Missing>() && !named.contains(cell) => {}
                Err(error) => return Err(error),
            }
        }
        let mut fencing = Self { incident: commit.config.incident.clone(), ..Self::default() };
        for (id, path) in ids {
            match id.parse::<CellId>() {
                Ok(cell) if commit.lists(&cell).await.unwrap_or(false) => fencing.listed.extend([cell]),
                _ => fencing.strays.extend([(id, path)]),
            }
        }
        Ok(Self { config: Some(commit.config), ..fencing })
    }

    fn target(&self, cell: &CellId) -> Option<Target> {
        self.config.as_ref()?.target(cell).ok()
    }

    fn policy(&self, cell: &CellId) -> Option<Policy> {
        Some(self.target(cell)?.policy)
    }

    fn role(&self, cell: &CellId) -> Option<Role> {
        self.config.as_ref()?.role(cell)
    }

    /// What its fence keeps, proves and may destroy.
    fn terms(&self, cell: &CellId) -> Option<(RouteKind, ProofKind, bool)> {
        let target = self.target(cell)?;
        Some((target.route, target.proof, target.allow_data_loss))
    }

    async fn preserved(&self, checkout: &Path, commit: &Commit) -> anyhow::Result<BTreeMap<CellId, Vec<Preserved>>> {
        let mut roots: BTreeMap<Root, Vec<(&CellId, String)>> = BTreeMap::new();
        for cell in self.listed.iter().filter(|cell| self.can_fence(cell)) {
            let Some(target) = self.target(cell) else { continue };
            roots.entry(target.root).or_default().push((cell, target.address));
        }
        let (mut found, copy) = (BTreeMap::new(), tempfile::tempdir()?);
        if !roots.is_empty() {
            export(checkout, commit, copy.path()).await?;
        }
        for (root, cells) in &roots {
            for group in
                Sources::committed(copy.path(), root)?.declarations().iter().filter(|it| !it.preserved.is_empty())
            {
                let own = cells.iter().filter(|(_, address)| without_keys(address) == group.address);
                found.extend(own.map(|(cell, _)| ((*cell).clone(), group.preserved.clone())));
            }
        }
        Ok(found)
    }

    fn can_fence(&self, cell: &CellId) -> bool {
        self.listed.contains(cell) && self.role(cell).is_some() && self.policy(cell).is_some_and(Policy::allows_updates)
    }
}
