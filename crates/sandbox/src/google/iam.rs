//! Enforces `terraform/access.json`, and records what each identity used and was denied.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{ApiError, ApiResult};
use crate::http::{Call, Reply, items, text};
use crate::names::Identity;

const TABLE: &str = include_str!("../../../../terraform/access.json");

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    Project,
    /// A plain machine that is a cell.
    Machine,
    /// A project that has such machines.
    MachineProject,
    StateBucket,
    BrokerBucket,
    BrokerService,
    DirectorService,
    VariableSecret,
    EvidenceKey,
    WorkspacesService,
    WorkspacesBucket,
    WorkspaceAccount,
}

impl Scope {
    /// Where the modules grant a permission of Compute.
    pub fn in_compute(permission: &str) -> Self {
        match permission {
            "compute.instances.start" | "compute.instances.stop" => Self::Machine,
            "compute.disks.get" | "compute.resourcePolicies.get" => Self::MachineProject,
            _ => Self::Project,
        }
    }
}

type Permissions = BTreeMap<Scope, BTreeSet<String>>;

#[derive(Deserialize)]
struct Table {
    identities: BTreeMap<String, Role>,
}

#[derive(Deserialize)]
struct Role {
    permissions: Permissions,
    #[serde(skip)]
    used: Permissions,
    #[serde(skip)]
    denied: Permissions,
}

impl Role {
    fn unused(&self) -> Permissions {
        let none = BTreeSet::new();
        let left = self.permissions.iter().map(|(scope, all)| (*scope, all - self.used.get(scope).unwrap_or(&none)));
        left.filter(|(_, left)| !left.is_empty()).collect()
    }
}

pub struct Iam(Mutex<BTreeMap<String, Role>>);

impl Iam {
    pub fn load() -> Result<Self> {
        let table: Table = serde_json::from_str(TABLE).context("terraform/access.json is malformed")?;
        Ok(Self(Mutex::new(table.identities)))
    }

    pub fn require(&self, identity: Identity, scope: Scope, permission: &str) -> ApiResult<()> {
        if identity == Identity::Admin {
            return Ok(());
        }
        let granted = self.0.lock().get_mut(&identity.role()).is_some_and(|role| {
            let granted = role.permissions.get(&scope).is_some_and(|all| all.contains(permission));
            let record = if granted { &mut role.used } else { &mut role.denied };
            record.entry(scope).or_default().insert(permission.to_owned());
            granted
        });
        if granted {
            return Ok(());
        }
        Err(ApiError::new(403, "forbidden", format!("Required '{permission}' permission for {}", identity.email())))
    }

    /// The answer to `testIamPermissions`. Unlike `require`, this does not count as a use.
    pub fn test(&self, identity: Identity, scopes: &[Scope], call: &Call) -> Reply {
        let (roles, asked) = (self.0.lock(), call.json());
        let granted = |scope: &Scope| roles.get(&identity.role()).and_then(|role| role.permissions.get(scope));
        let is_held = |name: &&Value| {
            identity == Identity::Admin || scopes.iter().filter_map(granted).any(|all| all.contains(text(name)))
        };
        let held = Vec::from_iter(items(&asked["permissions"]).iter().filter(is_held));
        Reply::ok(&if held.is_empty() { json!({}) } else { json!({"permissions": held}) })
    }

    /// Takes permissions of Compute away from the broker, or gives them back.
    pub fn revoke_from_broker(&self, permissions: &[&str], revoked: bool) {
        let mut roles = self.0.lock();
        let Some(role) = roles.get_mut(&Identity::Broker.role()) else { return };
        for &name in permissions {
            let all = role.permissions.entry(Scope::in_compute(name)).or_default();
            all.remove(name);
            all.extend((!revoked).then(|| name.to_owned()));
        }
    }

    pub fn report(&self) -> Value {
        let describe = |role: &Role| json!({"used": role.used, "unused": role.unused(), "denied": role.denied});
        self.0.lock().iter().map(|(name, role)| (name.clone(), describe(role))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_permission_holds_only_for_its_identity_and_scope() {
        let iam = Iam::load().unwrap();
        assert!(iam.require(Identity::Broker, Scope::StateBucket, "storage.objects.get").is_ok());
        assert!(iam.require(Identity::Broker, Scope::Project, "storage.objects.get").is_err());
        assert!(iam.require(Identity::Monitor, Scope::StateBucket, "storage.objects.get").is_err());
    }

    #[test]
    fn the_report_tells_used_from_unused_and_denied() {
        let iam = Iam::load().unwrap();
        iam.require(Identity::Requester, Scope::BrokerService, "run.routes.invoke").unwrap();
        iam.require(Identity::Requester, Scope::Project, "compute.instances.get").unwrap_err();
        let expected = json!({
            "used": {"broker_service": ["run.routes.invoke"]},
            "unused": {"director_service": ["run.routes.invoke"]},
            "denied": {"project": ["compute.instances.get"]},
        });
        assert_eq!(iam.report()["requester"], expected);
    }
}
