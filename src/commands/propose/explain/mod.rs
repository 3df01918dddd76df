//! What merging one commit into another will allow, for its reviewer.

mod render;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use cellfence_core::CellId;
use cellfence_core::workspaces::policy::Policy;
use cellfence_formats::config::{Config, Incident};
use cellfence_github::checkout::Tree;

use cellfence_github::checkout::{Committed, Missing};

/// Stands for the cells that take every setting from `[terraform]`.
const UNNAMED: &str = "any-unnamed-cell";

/// It displays as Markdown.
pub struct Explanation {
    before: Fencing,
    after: Fencing,
    /// Why `before` is taken to fence nothing.
    unreadable_base: Option<String>,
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
    let changed = head.changed_since(&base).await?;
    let parts = changed.iter().flat_map(|path| path.split('/'));
    let words = parts.flat_map(|part| [part, part.split(".tfvars").next().unwrap_or(part)]);
    let mut guesses: BTreeSet<CellId> = words.chain([UNNAMED]).filter_map(|word| word.parse().ok()).collect();

    let (base, head) = (Committed::read(base).await, Committed::read(head).await?);
    guesses.extend(base.iter().chain([&head]).flat_map(|commit| commit.config.named_cells()));
    let after = Fencing::read(head, &guesses).await?;
    Ok(match async { Fencing::read(base?, &guesses).await }.await {
        Ok(before) => Explanation { before, after, unreadable_base: None },
        Err(error) => Explanation { before: Fencing::default(), after, unreadable_base: Some(format!("{error:#}")) },
    })
}

impl Explanation {
    /// Whether anything about fencing changes.
    pub fn is_news(&self) -> bool {
        let Self { before, after, unreadable_base } = self;
        unreadable_base.is_some()
            || before.incident != after.incident
            || before.listed != after.listed
            || before.strays != after.strays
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

    fn policy(&self, cell: &CellId) -> Option<Policy> {
        Some(self.config.as_ref()?.target(cell).ok()?.policy)
    }

    fn can_fence(&self, cell: &CellId) -> bool {
        self.listed.contains(cell)
            && self.incident.role(cell).is_some()
            && self.policy(cell).is_some_and(Policy::allows_fence)
    }
}
