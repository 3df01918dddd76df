//! Workspaces: what a claim asks for, what was last done about it, and what follows from the two.

mod plan_rules;
pub mod policy;
mod standing;
mod work;

use std::collections::{BTreeMap, BTreeSet};

pub use plan_rules::{Limits, describe, objections};
use serde::{Deserialize, Serialize};
pub use standing::{Condition, Standing, report};
pub use work::{MAX_RETRIES, Situation, Work, work};

use crate::{
    Digest, Time,
    workspaces::policy::{Operation, Policies},
};

/// One claim, or one variant of it, with the files that it names read in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Desired {
    /// The claim's name, followed by the variant's.
    pub claim: String,
    /// `providers.terraform.name`, normalised.
    pub name: String,
    pub state_key: Option<String>,
    pub backend: Option<String>,
    pub policies: Policies,
    /// Addresses that a plan may delete, replace or forget under any policy that applies updates.
    pub allowed_deletes: BTreeSet<String>,
    pub spec: Spec,
    /// Of `spec`. A change of policy or schedule alone is no update.
    pub digest: Digest,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spec {
    pub module: Module,
    /// With references left as they were written, so that no secret is ever stored.
    pub values: serde_json::Value,
    /// Text by its path in the workspace.
    pub files: BTreeMap<String, String>,
    pub providers: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Module {
    Inline(String),
    /// An address for `init -from-module`.
    Remote(String),
    /// A root in the repository itself, with a digest of its files.
    Local {
        dir: String,
        digest: Digest,
    },
}

/// The objects of one workspace in a `gcs` backend.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StateLocation {
    pub bucket: String,
    /// Empty, or ending in a slash.
    pub prefix: String,
    pub workspace: String,
}

impl StateLocation {
    pub fn new(bucket: &str, prefix: &str, workspace: &str) -> Self {
        let prefix = prefix.split('/').filter(|part| !part.is_empty()).map(|part| format!("{part}/")).collect();
        Self { bucket: bucket.to_owned(), prefix, workspace: workspace.to_owned() }
    }

    pub fn state_object(&self) -> String {
        format!("{}{}.tfstate", self.prefix, self.workspace)
    }

    pub fn lock_object(&self) -> String {
        format!("{}{}.tflock", self.prefix, self.workspace)
    }
}

pub const RECORD_VERSION: u32 = 1;

/// The durable record of one workspace. It outlives the claim, so that a deletion can be carried out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub version: u32,
    /// Fixed when the claim is first seen, like `state`, so that a rename keeps both.
    pub id: String,
    pub state: StateLocation,
    pub service_account: Option<String>,
    /// The claim as last seen, applied or not.
    pub desired: Desired,
    pub applied: Option<Applied>,
    /// A first apply has begun, so whatever the state holds is ours.
    pub creating: bool,
    pub first_seen: Time,
    pub last_run: Option<Time>,
    pub last_sync: Option<Time>,
    pub last_good_check: Option<Time>,
    /// The changes that the last good check found and did not make.
    pub drift: usize,
    pub failure: Option<Failure>,
    /// Written before an apply and cleared after it. Found by a later run, it means that one was killed.
    pub in_flight: Option<InFlight>,
    /// Resources that a killed apply may have created and that the state lacks.
    pub orphans: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Applied {
    pub claim: String,
    pub name: String,
    pub digest: Digest,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    /// A retry is gated as this operation, never as `RETRY`, which `create-only` would let through.
    pub operation: Operation,
    pub tries: u32,
    pub at: Time,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InFlight {
    pub operation: Operation,
    pub plan_digest: Digest,
    pub creates: Vec<String>,
}

impl Desired {
    pub fn answers_to(&self, name: &str) -> bool {
        self.claim == name || self.name == name
    }

    /// The id of a record made for this claim.
    pub fn first_id(&self) -> &str {
        self.state_key.as_deref().unwrap_or(&self.claim)
    }
}

impl Record {
    pub fn new(desired: Desired, state: StateLocation, now: Time) -> Self {
        Self {
            version: RECORD_VERSION,
            id: desired.first_id().to_owned(),
            state,
            service_account: None,
            desired,
            applied: None,
            creating: false,
            first_seen: now,
            last_run: None,
            last_sync: None,
            last_good_check: None,
            drift: 0,
            failure: None,
            in_flight: None,
            orphans: Vec::new(),
        }
    }

    /// An edited claim is a new try, not a retry.
    pub fn see(&mut self, desired: &Desired) {
        let deleting = self.failure.as_ref().is_some_and(|failure| failure.operation == Operation::MarkedToDeletion);
        if self.desired != *desired || deleting {
            (self.desired, self.failure) = (desired.clone(), None);
        }
    }

    /// Nothing that is known about the old state holds for another.
    pub fn move_to(&mut self, state: StateLocation) {
        *self = Self { id: self.id.clone(), ..Self::new(self.desired.clone(), state, self.first_seen) };
    }

    pub fn begin_apply(&mut self, in_flight: InFlight) {
        self.creating |= in_flight.operation == Operation::Created;
        // An apply that stops half-way leaves neither the old claim nor the new one in place.
        if let Some(applied) = &mut self.applied {
            applied.digest = Digest::of_empty_plan();
        }
        self.in_flight = Some(in_flight);
    }

    /// `drift` is `None` if the plan was applied.
    pub fn succeed(&mut self, operation: Operation, drift: Option<usize>, now: Time) {
        if drift.is_none() {
            let Desired { claim, name, digest, .. } = self.desired.clone();
            (self.applied, self.creating) = (Some(Applied { claim, name, digest }), false);
        }
        (self.last_good_check, self.drift, self.failure) = (Some(now), drift.unwrap_or(0), None);
        self.orphans.clear();
        self.end_run(operation, now);
    }

    pub fn fail(&mut self, operation: Operation, message: String, now: Time) {
        let earlier = self.failure.take().filter(|failure| failure.operation == operation);
        let tries = earlier.map_or(1, |failure| failure.tries.saturating_add(1));
        self.failure = Some(Failure { operation, tries, at: now, message });
        self.end_run(operation, now);
    }

    /// A refusal leaves no failure behind, so it is never retried.
    pub fn refuse(&mut self, operation: Operation, drift: usize, now: Time) {
        (self.failure, self.drift) = (None, drift);
        self.end_run(operation, now);
    }

    /// Accounts for an apply that was killed, given the addresses that the state holds now.
    pub fn recover(&mut self, in_state: &BTreeSet<String>, now: Time) {
        if let Some(InFlight { operation, mut creates, .. }) = self.in_flight.take() {
            creates.retain(|address| !in_state.contains(address));
            self.orphans = creates;
            self.fail(operation, "the service was stopped in the middle of the apply".to_owned(), now);
        }
    }

    fn end_run(&mut self, operation: Operation, now: Time) {
        (self.in_flight, self.last_run) = (None, Some(now));
        self.last_sync = (operation == Operation::Sync).then_some(now).or(self.last_sync);
    }
}

/// For each claim, the index of its record. A state key binds tightest, then the claim's name, then Terraform's.
pub fn pair(claims: &[&Desired], records: &[&Record]) -> Vec<Option<usize>> {
    let ties: [fn(&Desired, &Record) -> bool; 3] = [
        |claim, record| claim.state_key.is_some() && claim.state_key == record.desired.state_key,
        |claim, record| claim.claim == record.desired.claim,
        |claim, record| {
            claim.name == record.desired.name && (claim.state_key.is_none() || record.desired.state_key.is_none())
        },
    ];
    let mut paired = vec![None; claims.len()];
    let mut free: BTreeSet<usize> = (0..records.len()).collect();
    for tie in ties {
        for (claim, slot) in claims.iter().zip(&mut paired).filter(|(_, slot)| slot.is_none()) {
            *slot = free.iter().copied().find(|index| tie(claim, records[*index]));
            free.retain(|index| Some(*index) != *slot);
        }
    }
    paired
}
