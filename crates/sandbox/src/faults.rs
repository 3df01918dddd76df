//! What can be made to go wrong.

use std::collections::BTreeSet;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use strum::VariantNames;

use crate::names::Cell;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum Fault {
    /// At once: the group is deleted and made again under the same name
    GroupRecreated,
    /// At once: somebody deletes the group, and its machine with it
    GroupDeleted,
    /// At once: an ordinary apply gives the group a new instance template
    TemplateChanged,
    /// At once: the cell's process starts again as a new incarnation
    CellRestarts,
    /// At once: the cell's saved plan is altered in the bucket
    PlanTampered,
    /// At once: the cell's saved plan is deleted from the bucket
    PlanLost,
    /// At once: Terraform state gets a higher serial
    StateAdvanced,
    /// At once: somebody resizes the group to 0
    ResizedByHand,
    /// At once: somebody resizes the group to 1
    RestoredByHand,
    /// At once: the cell's open attempt expires
    AttemptExpired,
    /// At once: a console edit changes the group's version[0].name
    VersionNameEdited,
    /// At once: every access token issued so far stops working
    AccessTokensExpire,
    /// Fires once: the resize happens and its answer is lost
    ResizeResponseLost,
    /// Fires once: the resize is accepted and its operation fails
    ResizeOperationFails,
    /// Fires once: SIGKILL when the resize arrives, which is discarded
    KillBrokerBeforeResize,
    /// Fires once: SIGKILL when the resize has been accepted
    KillBrokerAfterResize,
    /// Fires once: the broker's door answers 429, then passes a request on and answers 503
    BrokerDoorFlaky,
    /// Until --clear: the cell admits work
    AdmissionOn,
    /// Until --clear: the cell reports open connections
    ConnectionsOpen,
    /// Until --clear: the cell's route is gone, whichever kind it has
    RouteRemoved,
    /// Until --clear: no pull request has an approval
    UnreviewedCommit,
    /// Until --clear: the action runs in another workflow
    WrongWorkflow,
    /// Until --clear: a machine that is being deleted does not go
    InstanceLingers,
    /// Until --clear: a machine that should be deleted leaves the group and runs on in silence
    InstanceAbandoned,
    /// Until --clear: the machine is stopped, and outlasts a resize
    InstanceStopped,
    /// Until --clear: the machine is suspended, and outlasts a resize
    InstanceSuspended,
    /// Until --clear: heartbeats arrive even when the machine is gone
    HeartbeatContinues,
    /// Until --clear: every heartbeat comes from a new incarnation
    CrashLoop,
    /// Until --clear: the group loses its machine and cannot create one
    NoInstance,
    /// Until --clear: every cell in the cell's zone is silent. Compute still answers
    ZoneLost,
    /// Until --clear: GitHub shows each caller no pull request for a commit, the first two times that it asks
    MergeNotIndexed,
    /// Until --clear: Compute answers 503 for the cell's zone
    ZoneApiDown,
    /// Until --clear: the group's resize operations do not finish
    ResizeHangs,
    /// Until --clear: an autoscaler owns the group's size
    Autoscaler,
    /// Until --clear: a plain machine has a start schedule
    StartSchedule,
    /// Until --clear: the broker lacks the permission to resize
    ResizeForbidden,
    /// Until --clear: the broker lacks the permissions to read machines and instance templates
    ReadsForbidden,
    /// Until --clear: a stranger holds Terraform's state lock
    ForeignLock,
    /// Until --clear: the broker's door answers 503
    BrokerDoorDown,
    /// Until --clear: the director's door answers 503
    DirectorDown,
    /// Until --clear: Cloud KMS answers 503
    KmsDown,
    /// Until --clear: Compute refuses reads of the group, with Markdown, HTML and a workflow command in the message
    HostileErrors,
}

/// The faults that `--clear` has to undo.
#[derive(Default)]
pub struct Lasting(pub BTreeSet<(Fault, Cell)>);

impl Lasting {
    pub fn has(&self, fault: Fault, cell: Cell) -> bool {
        self.0.contains(&(fault, cell))
    }

    pub fn anywhere(&self, fault: Fault) -> bool {
        self.0.iter().any(|(active, _)| *active == fault)
    }
}
