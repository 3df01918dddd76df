//! Cells that share a service account, and are told apart by the machine that Google names in the token.

use cellfence_core::{CellId, PLACEHOLDER, id_in};

/// Compute ends a machine's name with a hyphen and this many characters.
const RANDOM_CHARS: usize = 4;

/// `EMAIL=PROJECT/BASE_INSTANCE_NAME`, with `{cell}` in the name.
#[derive(Clone, Debug)]
pub(crate) struct Fleet {
    pub email: String,
    pub project: String,
    pattern: String,
}

impl Fleet {
    pub(crate) fn parse(entry: &str) -> Option<Self> {
        let (email, machines) = entry.split_once('=')?;
        let (project, pattern) = machines.split_once('/')?;
        let (before, after) = pattern.split_once(PLACEHOLDER)?;
        let is_plain = |text: &str| text.chars().all(|it| it.is_ascii_lowercase() || it.is_ascii_digit() || it == '-');
        let is_one_account = email.contains('@') && !email.contains('{');
        let is_one_project = !project.is_empty() && !project.contains('{');
        let fleet = Self { email: email.to_ascii_lowercase(), project: project.into(), pattern: pattern.into() };
        (is_one_account && is_one_project && is_plain(before) && is_plain(after)).then_some(fleet)
    }

    /// The end has a fixed length, so a name fits at most one cell.
    pub(crate) fn cell_of(&self, project: &str, machine: &str) -> Option<CellId> {
        let (base, _) =
            machine.rsplit_once('-').filter(|(_, end)| end.len() == RANDOM_CHARS && project == self.project)?;
        id_in(&self.pattern, base)
    }
}
