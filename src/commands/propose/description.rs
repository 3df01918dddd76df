//! The pull request's title and description: why, the roles, and the runbook.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display, Formatter};

use cellfence_core::CellId;
use cellfence_core::api::broker::{Mode, Next};
use cellfence_core::api::fleet::{CellView, Fleet};
use cellfence_core::fences::life::Condition;
use cellfence_core::fences::preserved::{self, Preserved};
use cellfence_core::fences::status::MAX_CELLS_IN_A_RUN;
use cellfence_core::fences::target::ProofKind;
use cellfence_core::inputs::RATIFIED_DIR;
use cellfence_formats::config::Target;
use cellfence_github::audit::Unreviewed;
use cellfence_github::next_step::{Subject, Workflows};
use cellfence_github::{markdown, proposal};
use cellfence_process::log;

use super::{Change, Choice, Request, joined, literal};

const MAX_REASON_BYTES: usize = 2000;
const MAX_NOTE_BYTES: usize = 1000;
const CELLS_IN_TITLE: usize = 3;

/// It holds nothing that was typed but cell ids.
pub(super) fn title(request: &Request) -> String {
    let verb = match request.change {
        Change::Fence => "Fence",
        Change::Unfence => "Unfence",
        Change::Ratify => return "Ratify unreviewed commits".to_owned(),
    };
    let named = joined(request.cells.iter().take(CELLS_IN_TITLE));
    match request.cells.len().saturating_sub(CELLS_IN_TITLE) {
        0 => format!("{verb} {named}"),
        more => format!("{verb} {named} and {more} more"),
    }
}

/// What the fence of a stateful cell deletes and keeps, in Markdown.
pub(super) fn stateful_note(cell: &CellId, all: &[Preserved], allow_data_loss: bool) -> String {
    let effect = format!(
        "`{cell}` is stateful: its fence {}.",
        markdown::text(&log::clip(&preserved::describe(all), MAX_NOTE_BYTES))
    );
    match (all.iter().any(|it| it.deleted), allow_data_loss) {
        (false, _) => effect,
        (true, true) => format!("**{effect}** `allow_data_loss` permits that."),
        (true, false) => format!(
            "**{effect} So it will be refused.** First apply `delete_rule = \"NEVER\"`, or set `allow_data_loss = true` \
             in cellfence.toml."
        ),
    }
}

/// Names the silent cells that neither this proposal nor an earlier one fences.
pub(super) fn left_out(request: &Request, fleet: &Fleet) -> Option<String> {
    let is_left = |view: &&CellView| {
        view.condition == Condition::Silent && view.role.is_none() && !request.cells.contains(&view.cell)
    };
    let cells = joined(fleet.cells.iter().filter(is_left).take(MAX_CELLS_IN_A_RUN).map(|view| &view.cell));
    let note = format!("Silent, and not in this proposal: {cells}. Check that it names the right cells.");
    (request.change == Change::Fence && !cells.is_empty()).then_some(note)
}

pub(super) struct Description<'a> {
    pub request: &'a Request,
    pub roles: &'a [Choice],
    pub targets: &'a BTreeMap<CellId, Target>,
    pub fleet: Option<&'a Fleet>,
    pub unreviewed: &'a [Unreviewed],
}

impl Display for Description<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Request { change, cells, unfenced, reason, .. } = self.request;
        if *change == Change::Fence {
            writeln!(f, "{}\n", proposal::first_line(cells))?;
        }
        let quoted = |cells: &BTreeSet<CellId>| joined(cells.iter().map(|cell| format!("`{cell}`")));
        let cells = quoted(cells);
        match change {
            Change::Fence => writeln!(f, "Adds {cells} to the fence set. Merging stops no machine.")?,
            Change::Unfence => {
                writeln!(f, "Takes {cells} out of the fence set and `[incident]`. Merging starts no machine.")?
            }
            Change::Ratify => {}
        }
        if !unfenced.is_empty() {
            writeln!(f, "\nIt also takes {} out of the fence set and `[incident]`.", quoted(unfenced))?;
        }
        if !self.unreviewed.is_empty() {
            writeln!(f, "\n**Approving this also approves these commits.** Read their diffs in `{RATIFIED_DIR}`.\n")?;
            self.unreviewed.iter().try_for_each(|it| writeln!(f, "- {}", markdown::text(&it.to_string())))?;
        }
        if let Some(reason) = reason.as_deref().map(str::trim).filter(|reason| !reason.is_empty()) {
            writeln!(f, "\n{}\n\n{}", proposal::REASON_HEADING, literal::block(&log::clip(reason, MAX_REASON_BYTES)))?;
        }
        match change {
            Change::Fence => {
                self.roles(f)?;
                writeln!(f, "\n## After the merge")?;
                self.restore_runbook(f, unfenced)?;
                self.fence_runbook(f)
            }
            Change::Unfence => {
                writeln!(f, "\n## After the merge")?;
                self.restore_runbook(f, &self.request.cells)
            }
            Change::Ratify => Ok(()),
        }
    }
}

impl Description<'_> {
    fn roles(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "\n## Roles\n\n| Cell | Role | Why |\n|---|---|---|")?;
        for Choice { cell, role, why } in self.roles {
            writeln!(f, "| `{cell}` | `{role}` | {} |", markdown::text(why))?;
        }
        if let Some(note) = self.fleet.and_then(|fleet| left_out(self.request, fleet)) {
            writeln!(f, "\n**{}**", markdown::text(&note))?;
        }
        for (cell, Target { policy, .. }) in self.targets.iter().filter(|(_, target)| !target.policy.allows_updates()) {
            writeln!(
                f,
                "\n**The policy of `{cell}` is `{policy}`, so its fence cannot be applied.** Set `policy = \"apply\"` \
                 in cellfence.toml before you merge."
            )?;
        }
        for view in self.fleet.iter().flat_map(|fleet| &fleet.cells).filter(|view| !view.preserved.is_empty()) {
            let Some(target) = self.targets.get(&view.cell).filter(|_| self.request.cells.contains(&view.cell)) else {
                continue;
            };
            writeln!(f, "\n{}", stateful_note(&view.cell, &view.preserved, target.allow_data_loss))?;
            view.warning.iter().try_for_each(|warning| writeln!(f, "\n**{}**", markdown::prose(warning)))?;
        }
        Ok(())
    }

    fn fence_runbook(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let has_work = self.targets.values().any(|target| target.proof == ProofKind::Heartbeat);
        let moves = if has_work { " moves the work," } else { "" };
        let what = format!("One run{moves} stops each machine and proves that it is off.");
        step(f, &what, Mode::Fence, &self.request.cells)
    }

    fn restore_runbook(&self, f: &mut Formatter<'_>, cells: &BTreeSet<CellId>) -> fmt::Result {
        let views = self.fleet.iter().flat_map(|fleet| &fleet.cells).filter(|view| cells.contains(&view.cell));
        for view in views.filter(|view| !view.preserved.is_empty()) {
            let own = log::clip(&joined(&view.preserved), MAX_NOTE_BYTES);
            writeln!(f, "\n`{}` is stateful, and gets back its {}.", view.cell, markdown::text(&own))?;
        }
        step(f, "One run starts each machine, waits for it, and lets it take work.", Mode::Restore, cells)
    }
}

fn step(f: &mut Formatter<'_>, what: &str, mode: Mode, cells: &BTreeSet<CellId>) -> fmt::Result {
    let subject = Subject { cells: cells.iter().collect(), ..Subject::default() };
    let Some(command) = Workflows::default().command(Next::Run(mode), &subject) else { return Ok(()) };
    writeln!(
        f,
        "\n{what} Without a terminal, start the workflow *Fence a cell* under Actions with the mode `{mode}`, and leave \
         `fence_commit` empty.\n\n```sh\n{command}\n```"
    )
}
