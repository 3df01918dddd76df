//! Secret Manager, with one secret: `join-token`, whose only version holds the canary. So do an adopted
//! root's `secret_variables`.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use super::iam::Scope;
use super::{ApiError, ApiResult};
use crate::http::{Call, Reply, borrowed};
use crate::names::{CANARY, PROJECT};
use crate::world::World;

pub async fn serve(world: Arc<World>, call: Call) -> Reply {
    access(&world, &call).unwrap_or_else(|error| error.reply())
}

fn access(world: &World, call: &Call) -> ApiResult {
    let caller = world.credentials.authenticate(call)?;
    let segments = call.segments();
    let ("GET", ["v1", "projects", project, "secrets", secret, "versions", version]) =
        (call.method.as_str(), &borrowed(&segments)[..])
    else {
        return Err(ApiError::unsupported(call));
    };
    world.iam.require(caller.identity, Scope::VariableSecret, "secretmanager.versions.access")?;
    let name = format!("projects/{project}/secrets/{secret}/versions/{}", version.trim_end_matches(":access"));
    let is_configured = world.topology.root.secret_variables.values().any(|configured| *configured == name);
    let is_ours = (*project, *secret) == (PROJECT, "join-token") && ["latest:access", "1:access"].contains(version);
    if !is_ours && !is_configured {
        return Err(ApiError::not_found(call.path()));
    }
    let name = format!("projects/{project}/secrets/{secret}/versions/1");
    Ok(Reply::ok(&json!({"name": name, "payload": {"data": STANDARD.encode(CANARY)}})))
}
