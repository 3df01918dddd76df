//! Everything about a proposal that can be worked out without GitHub.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use cellfence_core::api::broker::Outcome;
use cellfence_core::api::director::MAX_REPLACEMENTS;
use cellfence_core::api::fleet::Fleet;
use cellfence_core::fences::status::MAX_CELLS_IN_A_RUN as MAX_CELLS;
use cellfence_core::{CellId, Commit, Reason};
use cellfence_formats::config::{Incident, Target};
use cellfence_formats::edit;
use cellfence_github::audit::Unreviewed;
use cellfence_github::checkout::{Committed, File, Tree};
use sha2::{Digest, Sha256};

use super::description::{self, Description};
use super::{Change, Choice, Request, Stop, existence, joined, roles};

pub struct Draft {
    pub title: String,
    /// In Markdown.
    pub description: String,
    /// The branch is this, a slash and its commit.
    pub branch: String,
    pub roles: Vec<Choice>,
    /// How the branch of every proposal with this request begins, whoever made it and from whichever commit.
    pub(super) branch_stem: String,
    /// How it goes on if it edits the files as they are now. Any other would conflict.
    pub(super) current_stem: String,
    pub(super) base: Commit,
    pub(super) base_tree: String,
    pub(super) files: Vec<File>,
}

impl Draft {
    pub async fn new(
        checkout: &Path,
        request: &Request,
        fleet: Option<&Fleet>,
        ratified: Vec<(Unreviewed, File)>,
    ) -> Result<Self, Stop> {
        validate(request)?;
        let unreadable = |error: anyhow::Error| {
            Stop::refused(Reason::NoCheckout, format!("Cannot read the checkout at {}: {error:#}", checkout.display()))
                .advise("Check out the default branch first, then propose again.")
        };
        let tree = Tree::open(checkout, "HEAD").await.map_err(unreadable)?;
        let mut committed = Committed::read(tree).await.map_err(invalid_config)?;
        let target = |cell: &CellId| Ok((cell.clone(), committed.config.target(cell)?));
        let targets = request
            .cells
            .iter()
            .chain(&request.unfenced)
            .map(target)
            .collect::<anyhow::Result<_>>()
            .map_err(invalid_config)?;

        keep_listed_cells(&mut committed, request.change, &targets).await?;
        let (incident, roles) = decide(&mut committed, request, fleet.unwrap_or(&Fleet::default())).await?;
        let mut files = edits(&mut committed, request, &targets, &incident).await?;
        let (unreviewed, diffs): (Vec<Unreviewed>, Vec<File>) = ratified.into_iter().unzip();
        files.extend(diffs);
        if files.is_empty() {
            return Err(nothing_to_propose(&committed, request));
        }
        let paths: Vec<&str> = files.iter().map(|file| file.path.as_str()).collect();
        let dirty = committed.tree.uncommitted(&paths).await.map_err(unreadable)?;
        if !dirty.is_empty() {
            return Err(Stop::refused(Reason::DirtyCheckout, format!("There are changes to {}.", joined(dirty)))
                .advise("The proposal would leave them out. Undo or stash them, then propose again."));
        }
        let [branch_stem, current_stem, branch] =
            branch(request, &mut committed.tree, &files).await.map_err(unreadable)?;
        let description =
            Description { request, roles: &roles, targets: &targets, fleet, unreviewed: &unreviewed }.to_string();
        Ok(Self {
            title: description::title(request),
            description,
            branch,
            roles,
            branch_stem,
            current_stem,
            base_tree: committed.tree.id().await.map_err(unreadable)?,
            base: committed.tree.commit,
            files,
        })
    }
}

fn validate(request: &Request) -> Result<(), Stop> {
    let fault = if request.change == Change::Ratify {
        if request.cells.is_empty() && request.unfenced.is_empty() {
            return Ok(());
        }
        "`ratify` is about no cell. Leave the cells out.".to_owned()
    } else if !(1..=MAX_CELLS).contains(&request.cells.len()) {
        format!("Name at least one cell, and at most {MAX_CELLS}.")
    } else if request.replacements.len() > MAX_REPLACEMENTS {
        format!("Name at most {MAX_REPLACEMENTS} replacements.")
    } else if !request.unfenced.is_empty()
        && (request.change != Change::Fence || !request.unfenced.is_disjoint(&request.cells))
    {
        "`unfence` goes with the fence of other cells. Leave it out, or name other cells.".to_owned()
    } else if request.unfenced.len() > MAX_CELLS {
        format!("Unfence at most {MAX_CELLS} cells.")
    } else if request.change == Change::Unfence && (request.role.is_some() || !request.replacements.is_empty()) {
        "A role and a replacement are for `fence`. Leave them out to unfence.".to_owned()
    } else {
        return Ok(());
    };
    Err(Stop::new(Outcome::Invalid, Reason::InvalidInput, fault).advise("Correct that, then propose again."))
}

/// A file that begins to set the variable replaces the list that counted until then, and its cells would start.
async fn keep_listed_cells(
    committed: &mut Committed,
    change: Change,
    targets: &BTreeMap<CellId, Target>,
) -> Result<(), Stop> {
    for (cell, Target { root, .. }) in targets {
        let set = committed.fence_set(cell).await.map_err(invalid_config)?;
        if set.is_set {
            continue;
        }
        let (variable, edited) = (&root.fence_set_variable, set.file.as_ref().map(|(_, file)| file.path.clone()));
        if let Some(source) = committed.default_with_cells(root).await.map_err(invalid_config)? {
            let message =
                format!("The default of `{variable}` in {source} lists cells, and no variables file sets it.");
            return Err(Stop::refused(Reason::FenceSetInDefault, message));
        }
        if let Some(edited) = edited.filter(|_| change == Change::Fence)
            && let Some(other) = committed.overridden_by(&edited, variable).await.map_err(invalid_config)?
        {
            let message = format!("Setting `{variable}` in {edited} would override {other}, which lists fenced cells.");
            return Err(Stop::refused(Reason::FileUneditable, message).advise(&format!(
                "Commit `{variable} = []` in a file that only the root of {cell} reads, then propose again."
            )));
        }
    }
    Ok(())
}

async fn decide(committed: &mut Committed, request: &Request, fleet: &Fleet) -> Result<(Incident, Vec<Choice>), Stop> {
    let before = committed.config.incident.clone();
    if request.change == Change::Ratify {
        return Ok((before, Vec::new()));
    }
    if request.change == Change::Unfence {
        let mut concerned = BTreeSet::new();
        for cell in &request.cells {
            if committed.lists(cell).await.map_err(invalid_config)? || committed.config.role(cell).is_some() {
                concerned.insert(cell.clone());
            }
        }
        if concerned.is_empty() {
            return Ok((before, Vec::new()));
        }
        return Ok((roles::unfence(&concerned, &before, fleet)?, Vec::new()));
    }
    let named = Vec::from_iter(request.cells.iter().chain(&request.replacements).cloned());
    existence::require_all(committed, &named, fleet).await?;
    let (mut listed, replacements) = (BTreeSet::new(), &request.replacements | &before.replacements);
    for cell in fleet.cells.iter().map(|view| &view.cell).chain(&replacements) {
        // Another cell's broken root must not stand in the way of this fence.
        if committed.lists(cell).await.unwrap_or(false) {
            listed.insert(cell.clone());
        }
    }
    let mut config = committed.config.clone();
    if !request.unfenced.is_empty() {
        config.incident = roles::unfence(&request.unfenced, &before, fleet)?;
    }
    roles::fence(request, &config, &listed, fleet)
}

async fn edits(
    committed: &mut Committed,
    request: &Request,
    targets: &BTreeMap<CellId, Target>,
    incident: &Incident,
) -> Result<Vec<File>, Stop> {
    let uneditable =
        |path: &str, error: edit::Error| Stop::refused(Reason::FileUneditable, format!("{path}: {error}."));
    let mut files = BTreeMap::<String, File>::new();
    for (cell, Target { root, .. }) in targets {
        let listed = request.change == Change::Fence && request.cells.contains(cell);
        let set = committed.fence_set(cell).await.map_err(invalid_config)?;
        if set.cells.contains(cell.as_str()) == listed {
            continue;
        }
        let Some((name, file)) = &set.file else {
            let (dir, variable) = (&root.dir, &root.fence_set_variable);
            let message =
                format!("{dir} has no variables file. Commit a terraform.tfvars there with `{variable} = []`.");
            return Err(Stop::refused(Reason::FileUneditable, message));
        };
        let file = files.entry(file.path.clone()).or_insert_with(|| file.clone());
        let edited = edit::fence_set(name, &file.bytes, &root.fence_set_variable, cell, listed);
        file.bytes = edited.map_err(|error| uneditable(&file.path, error))?;
    }
    if *incident != committed.config.incident {
        let file = &committed.config_file;
        let bytes = edit::incident(&file.bytes, incident).map_err(|error| uneditable(&file.path, error))?.into_bytes();
        files.insert(file.path.clone(), File { bytes, ..file.clone() });
    }
    Ok(files.into_values().collect())
}

/// The branch's name as it grows: by the request, by the files that it edits, and by their new content.
async fn branch(request: &Request, base: &mut Tree, files: &[File]) -> anyhow::Result<[String; 3]> {
    let short = |digest: Sha256| format!("{:.6x}", digest.finalize());
    let asked = format!(
        "{} {} {}",
        joined(&request.cells),
        joined(request.role.map(<&str>::from)),
        joined(request.replacements.iter().chain(&request.unfenced))
    );
    // Git forbids some uses of a dot.
    let first = joined(request.cells.first()).replace('.', "-");
    let stem = format!("cellfence/{}-{first}-{}", request.change, short(Sha256::new_with_prefix(asked)));
    let on_base = Sha256::new_with_prefix(base.commit.as_str());
    let content = files.iter().fold(on_base, |digest, file| digest.chain_update(&file.path).chain_update(&file.bytes));
    let mut before = Sha256::new();
    for file in files {
        before.update(base.file(&file.path, usize::MAX).await?.map(|it| it.bytes).unwrap_or_default());
    }
    let current = format!("{stem}-{}", short(before));
    let name = format!("{current}-{}", short(content));
    Ok([stem, current, name])
}

fn invalid_config(error: anyhow::Error) -> Stop {
    Stop::refused(Reason::ConfigInvalid, format!("The configuration cannot be used: {error:#}."))
        .advise("Merge a commit that corrects it, then propose again. `cellfence doctor` names what is wrong.")
}

fn nothing_to_propose(committed: &Committed, request: &Request) -> Stop {
    let (commit, side) = (&committed.tree.commit, if request.change == Change::Fence { "in" } else { "out of" });
    let message = match request.change {
        Change::Ratify => format!("Up to commit {commit}, every change to an input has had its review."),
        _ => format!("Commit {commit} has {} {side} the fence set and `[incident]`.", joined(&request.cells)),
    };
    Stop::new(Outcome::Observed, Reason::NothingToPropose, message)
}
