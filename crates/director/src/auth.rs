//! Who is calling, and in which roles.

use cellfence_core::{CellId, Link, PLACEHOLDER, Reason, id_in};
use cellfence_google::token;
use cellfence_process::settings::{Settings, list};

use crate::{Error, fleets::Fleet};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Monitor,
    Requester,
    Workspaces,
    Operator,
    Broker,
}

const ROLE_VARIABLES: [(Role, &str); 5] = [
    (Role::Monitor, "CELLFENCE_ROLE_MONITOR"),
    (Role::Requester, "CELLFENCE_ROLE_REQUESTER"),
    (Role::Workspaces, "CELLFENCE_ROLE_WORKSPACES"),
    (Role::Operator, "CELLFENCE_ROLE_OPERATOR"),
    (Role::Broker, "CELLFENCE_ROLE_BROKER"),
];

#[derive(Clone, Debug)]
enum CellAccount {
    Pattern(String),
    Named { email: String, cell: CellId },
}

#[derive(Clone, Debug)]
pub(crate) struct Roles {
    members: Vec<(String, Role)>,
    cells: Vec<CellAccount>,
    fleets: Vec<Fleet>,
}

#[derive(Clone, Debug)]
pub(crate) struct Caller {
    pub email: String,
    /// The machine that got the token, if Google says so.
    pub machine: Option<Link>,
    roles: Vec<Role>,
    pub cell: Option<CellId>,
    /// Whose share of the director the caller uses.
    pub quota: String,
}

impl Roles {
    pub(crate) fn from_environment(read: &mut Settings) -> Option<Self> {
        let members = |(role, name)| list(name).into_iter().map(move |email| (email.to_ascii_lowercase(), role));
        let account = |entry: &String| match entry.split_once(PLACEHOLDER) {
            Some((_, after)) => after.contains('@').then(|| CellAccount::Pattern(entry.clone())),
            None => {
                let (email, cell) = entry.split_once('=')?;
                Some(CellAccount::Named { email: email.to_ascii_lowercase(), cell: cell.parse().ok()? })
            }
        };
        let (shared, own): (Vec<_>, Vec<_>) = list("CELLFENCE_ROLE_CELL").into_iter().partition(|it| it.contains('/'));
        let (cells, fleets) = (own.iter().map(account).collect(), shared.iter().map(|it| Fleet::parse(it)).collect());
        let (Some(cells), Some(fleets)) = (cells, fleets) else {
            let forms = "relay-{cell}@DOMAIN, EMAIL=CELL or EMAIL=PROJECT/relay-{cell}";
            return read.problem(format!("each entry of CELLFENCE_ROLE_CELL is one of {forms}"));
        };
        let roles = Self { members: ROLE_VARIABLES.into_iter().flat_map(members).collect(), cells, fleets };
        match roles.ambiguous_account() {
            Some(email) => read.problem(format!(
                "CELLFENCE_ROLE_CELL shares {email}, so it needs one pattern in a project and no other role"
            )),
            None => Some(roles),
        }
    }

    fn ambiguous_account(&self) -> Option<&str> {
        let is_ambiguous = |Fleet { email, project, .. }: &&Fleet| {
            self.fleets.iter().filter(|it| (&it.email, &it.project) == (email, project)).count() > 1
                || self.members.iter().any(|(it, _)| it == email)
                || self.cells.iter().any(|it| matches!(it, CellAccount::Named { email: named, .. } if named == email))
        };
        self.fleets.iter().find(is_ambiguous).map(|fleet| fleet.email.as_str())
    }

    pub(crate) fn caller(&self, token::Account { email, machine, machine_name }: token::Account) -> Caller {
        let mut fleets = self.fleets.iter().filter(|fleet| fleet.email == email).peekable();
        if fleets.peek().is_some() {
            let cell = machine_name.and_then(|(project, name)| fleets.find_map(|it| it.cell_of(&project, &name)));
            let quota = cell.as_ref().map(CellId::to_string).unwrap_or_default();
            return Caller { email, machine, roles: Vec::new(), cell, quota };
        }
        let roles: Vec<Role> = self.members.iter().filter(|(it, _)| *it == email).map(|(_, role)| *role).collect();
        let cell = self.cells.iter().find_map(|account| match account {
            CellAccount::Named { email: named, cell } => (*named == email).then(|| cell.clone()),
            // An account with another role must not pass for a cell because its name happens to fit.
            CellAccount::Pattern(_) if !roles.is_empty() => None,
            CellAccount::Pattern(pattern) => id_in(pattern, &email),
        });
        // Anybody can make accounts, so all without a role have one share.
        let quota = if roles.is_empty() && cell.is_none() { String::new() } else { email.clone() };
        Caller { email, machine, roles, cell, quota }
    }
}

impl Caller {
    pub(crate) fn has(&self, role: Role) -> bool {
        self.roles.contains(&role)
    }

    pub(crate) fn forbidden(&self) -> Error {
        Error::refused(Reason::Forbidden, format!("{} may not do this", self.email))
    }
}
