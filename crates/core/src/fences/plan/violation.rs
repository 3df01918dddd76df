//! Why a plan was rejected, in words that hold no value from it.

use std::fmt;

use derive_more::Display;
use strum::IntoStaticStr;

const PATHS_SHOWN: usize = 12;

/// It displays as its meaning. Its name in kebab case is its code, which users rely on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Rule {
    #[display("the plan's format_version is not 1.x; upgrade cellfence")]
    UnknownFormat,
    #[display("Terraform failed while planning, so the plan is incomplete")]
    Errored,
    #[display(
        "the plan changes nothing: the group is already at zero, is not in the fence set, or has its size ignored or \
         autoscaled"
    )]
    NoChange,
    #[display("the plan does not resize the group at this address")]
    GroupUnchanged,
    #[display("only a managed instance group or a machine can be fenced")]
    NotAZonalGroup,
    #[display("target_size does not go from one to zero, nor desired_status to TERMINATED")]
    NotOneToZero,
    #[display("target_size does not go from zero to one, nor desired_status to RUNNING")]
    NotZeroToOne,
    #[display("more than target_size or desired_status would change")]
    OtherAttribute,
    #[display("some attributes are known only after the apply")]
    UnknownValue,
    #[display("would be updated, and is not the group to fence")]
    UnrelatedUpdate,
    #[display("would be created")]
    Create,
    #[display("would be destroyed")]
    Delete,
    #[display("would be replaced")]
    Replace,
    #[display("would be removed from state")]
    Forget,
    #[display("would be moved here from another address")]
    Move,
    #[display("would be imported")]
    Import,
    #[display("has a deposed object left by an unfinished replacement")]
    Deposed,
    #[display("has a change that is deferred to a later plan")]
    Deferred,
    #[display("is a provider action that would be invoked")]
    ProviderAction,
    #[display("has an action that cellfence does not know")]
    UnknownAction,
    #[display("would go to size zero, which is for the fence workflow to do")]
    ToZero,
    #[display(
        "would start again from size zero; run the fence workflow's `restore`, or if the cell was reopened, name it \
         with --allow-restore"
    )]
    FromZero,
    #[display(
        "is stateful, and would start from size zero with new disks and addresses; run the fence workflow's \
         `restore`, which gives it its own"
    )]
    EmptyDisks,
    #[display(
        "is a fenced machine, and would boot when it is created; keep the one that exists, or name it with \
         --allow-restore"
    )]
    Boots,
    #[display("has a size that is known only after the apply; if it is no fenced cell, name it with --allow-restore")]
    UnknownSize,
    #[strum(serialize = "unknown-format")]
    #[display("the plan's format_version is 0.x; plan with Terraform 1.1 or newer")]
    OldFormat,
    #[display(
        "is at size zero and would get stopped or suspended machines, which boot first; if the cell was reopened, \
         name it with --allow-restore"
    )]
    Standby,
    #[display(
        "is at size zero; if the cell was reopened, name it with --allow-restore, or else leave out what could start \
         it"
    )]
    IndirectStart,
    #[display("is a running cell and would be deleted; fence it first, or name it with --allow-delete")]
    DeleteRunning,
    #[display(
        "is a running cell and would be deleted and made again; use a `moved` block if only its address changes, or \
         else fence it first, or name it with --allow-delete"
    )]
    ReplaceRunning,
    #[display(
        "is a running cell; fence it first, name it with --allow-delete, or else leave out what could delete its \
         machine"
    )]
    IndirectStop,
    #[display(
        "is a cell's group and would be deleted, replaced, forgotten or moved to an address that is no cell's; keep \
         it, or to give up the workspace and leave its cells alone, run `forget`"
    )]
    CellRemoved,
    #[display(
        "would take over or give a machine to the group of a fenced cell; leave it out, or reopen the cell first"
    )]
    FencedGroup,
    #[display(
        "could give a machine to a fenced cell, as its group is known only after the apply; write out the group's \
         name"
    )]
    UnknownGroup,
    #[display(
        "could start a machine, and the director does not name the group of every fenced cell; run again once it \
         answers and each cell that was released without proof is fenced or reopened"
    )]
    UnknownFences,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    pub rule: Rule,
    /// The resource at fault. For a fault of the whole plan, the group that was asked about, if any.
    pub address: String,
    /// The attributes at fault, such as `version[0].name`. For an indirect start or stop, the resources.
    pub paths: Vec<String>,
}

impl Violation {
    pub(super) fn new(rule: Rule, address: &str) -> Self {
        Self { rule, address: address.to_owned(), paths: Vec::new() }
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", <&str>::from(self.rule))?;
        if !self.address.is_empty() {
            write!(f, "{}: ", self.address)?;
        }
        write!(f, "{}", self.rule)?;
        let (shown, hidden) = self.paths.split_at(self.paths.len().min(PATHS_SHOWN));
        if !shown.is_empty() {
            write!(f, ": {}", shown.join(", "))?;
        }
        if !hidden.is_empty() {
            write!(f, " and {} more", hidden.len())?;
        }
        Ok(())
    }
}
