//! An explanation as Markdown that fits in a comment.

use std::fmt::{self, Display, Formatter};

use cellfence_core::{CellId, Role, fences::target::RouteKind};
use cellfence_process::log;

use super::Explanation;
use crate::commands::propose::{description::stateful_note, literal};

/// With [`MAX_QUOTE_BYTES`], this keeps all sections together within GitHub's 65,536 characters.
const MAX_ITEMS: usize = 30;
const MAX_QUOTE_BYTES: usize = 200;

const SOURCE_GUARDS: &str = "A `source` is fenced only once it is drained: admission off, every assignment migrating \
    to a healthy cell, and no lease or connection left, by the word of the machine that runs now.";
const FAILED_TARGET_GUARDS: &str = "A `failed_target` is fenced **with its work, leases and connections still on it**. \
    Its admission must be off, and the replacement admitting, fresh and with room.";
const SHARED_GUARDS: &str = "Every fence also needs another healthy, admitting cell, a route that leads to the cell's \
    group alone, and a confirmed run that applies a plan that takes that one group from 1 to 0.";
const AGENTLESS_GUARDS: &str = "A cell with `proof = \"compute\"` is fenced **with its work and connections still on \
    it**, and nothing checks that another cell can take over. A confirmed run takes its group from 1 to 0.";

impl Display for Explanation {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if !self.is_news() {
            return writeln!(f, "Merging this changes nothing about fencing.");
        }
        writeln!(f, "## What merging this will allow\n\nThe merge itself stops and starts no machine.")?;
        section(f, "Warnings", self.warnings())?;
        self.fences(f)?;
        let restorable = self
            .before
            .listed
            .difference(&self.after.listed)
            .map(|cell| format!("`{cell}` leaves the fence set. A confirmed run of `restore` can then start it."));
        section(f, "Can be brought back", restorable.collect())?;
        section(f, "Other changes", self.other_changes())
    }
}

impl Explanation {
    fn fences(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { before, after, .. } = self;
        let is_new = |cell: &&CellId| {
            !before.can_fence(cell) || before.role(cell) != after.role(cell) || before.terms(cell) != after.terms(cell)
        };
        let cells = after.listed.iter().filter(|cell| after.can_fence(cell)).filter(is_new);
        let roles: Vec<(&CellId, Role)> = cells.filter_map(|cell| Some((cell, after.role(cell)?))).collect();
        let replacements = &after.incident.replacements;
        let to = replacements.first().map(|first| match replacements.len() - 1 {
            0 => format!(" Its work moves to `{first}`."),
            more => format!(" Its work is spread over `{first}` and {more} more."),
        });
        let line = |(cell, role): &(&CellId, Role)| {
            let to = to.as_deref().filter(|_| *role != Role::Agentless).unwrap_or_default();
            let route = match after.terms(cell) {
                Some((RouteKind::None, ..)) => " It has `route = \"none\"`, so no route is checked.",
                _ => "",
            };
            format!("`{cell}`, as a `{}`.{to}{route}", role.key())
        };
        section(f, "Can be drained and fenced", roles.iter().map(line).collect())?;
        let count = |wanted: Role| roles.iter().filter(|(_, role)| *role == wanted).count();
        let (sources, agentless) = (count(Role::Source), count(Role::Agentless));
        let with_agent = roles.len() - agentless;
        [
            (sources, SOURCE_GUARDS),
            (with_agent - sources, FAILED_TARGET_GUARDS),
            (with_agent, SHARED_GUARDS),
            (agentless, AGENTLESS_GUARDS),
        ]
        .iter()
        .filter(|(cells, _)| *cells > 0)
        .try_for_each(|(_, guards)| writeln!(f, "\n{guards}"))
    }

    fn warnings(&self) -> Vec<String> {
        let (after, incident) = (&self.after, &self.after.incident);
        let quote = |text: &str| literal::span(&log::clip(&log::one_line(text), MAX_QUOTE_BYTES));
        let mut warnings = Vec::new();
        if let Some(why) = &self.unreadable_base {
            warnings.push(format!("The base cannot be read, so it is taken to fence nothing: {}", quote(why)));
        }
        for cell in &after.listed {
            let why = match after.policy(cell) {
                _ if incident.replacements.contains(cell) => {
                    "and is the `replacement_target`. Name another replacement".to_owned()
                }
                _ if after.role(cell).is_none() => {
                    "without a role, so `prepare` refuses it. Name it in `[incident]`".to_owned()
                }
                Some(policy) if !policy.allows_updates() => {
                    format!("under the policy `{policy}`, which never applies a fence. Set `policy = \"apply\"`")
                }
                _ => continue,
            };
            warnings.push(format!("`{cell}` is in the fence set {why}."));
        }
        for cell in after.listed.iter().filter(|cell| after.can_fence(cell)) {
            let allow_data_loss = after.terms(cell).is_some_and(|(.., allowed)| allowed);
            warnings.extend(match self.preserved.get(cell) {
                Some(all) => Some(stateful_note(cell, all, allow_data_loss)),
                None => allow_data_loss.then(|| {
                    format!(
                        "`{cell}` has `allow_data_loss`, so its fence may delete stateful disks and addresses for good."
                    )
                }),
            });
        }
        for cell in incident.to_fence().filter(|cell| !after.listed.contains(cell)) {
            warnings.push(format!("`{cell}` has a role and is not in the fence set, so it cannot be fenced."));
        }
        if !incident.source.is_empty() && incident.replacements.is_empty() {
            warnings.push("There is no `replacement_target`, so `drain` has nowhere to move work to.".to_owned());
        }
        for (id, path) in &after.strays {
            warnings.push(format!("{} lists {}, which is no cell of that root.", quote(path), quote(id)));
        }
        warnings
    }

    fn other_changes(&self) -> Vec<String> {
        let (before, after) = (&self.before.incident, &self.after.incident);
        let mut changes = Vec::new();
        for (cell, old, new) in self.policy_changes() {
            let whose = cell.map_or_else(|| "[terraform]".to_owned(), |cell| cell.to_string());
            let effect = if new.allows_updates() { "allows" } else { "does not allow" };
            changes.push(format!("The policy of `{whose}` goes from `{old}` to `{new}`, which {effect} a fence."));
        }
        let (old, new) = (&before.replacements, &after.replacements);
        changes.extend(old.difference(new).map(|cell| format!("`{cell}` is no longer the replacement.")));
        changes.extend(new.difference(old).map(|cell| format!("`{cell}` becomes the replacement.")));
        let roleless = before.to_fence().filter(|cell| self.after.role(cell).is_none());
        changes.extend(roleless.map(|cell| format!("`{cell}` loses its role, so no new fence of it can start.")));
        changes
    }
}

fn section(f: &mut Formatter<'_>, title: &str, items: Vec<String>) -> fmt::Result {
    if !items.is_empty() {
        writeln!(f, "\n### {title}\n")?;
    }
    items.iter().take(MAX_ITEMS).try_for_each(|item| writeln!(f, "- {item}"))?;
    match items.len().saturating_sub(MAX_ITEMS) {
        0 => Ok(()),
        more => writeln!(f, "- And {more} more: see the changed files."),
    }
}
