//! Cloud Run's front door: it checks the invoker and hands the request to one instance of the service.

use std::sync::Arc;

use axum::http::HeaderValue;

use super::intercept;
use crate::faults::Fault;
use crate::fleet::Fleet;
use crate::google::{Caller, iam::Scope};
use crate::http::{Call, Reply};
use crate::traffic::{Effect, Service};
use crate::world::World;

const PLATFORM_HEADER: &str = "x-serverless-authorization";
const HOP_HEADERS: [&str; 4] = ["connection", "content-length", "host", "transfer-encoding"];

pub async fn serve_broker(world: Arc<World>, call: Call) -> Reply {
    if world.faults.lock().anywhere(Fault::BrokerDoorDown) {
        return unavailable();
    }
    if let Err((status, message)) = admit(&world, &call, &world.urls.broker, Scope::BrokerService) {
        return Reply::html(status, message);
    }
    let take = |effect| world.traffic.lock().door.extract_if(.., |it| *it == effect).count() > 0;
    if take(Effect::Throttle) {
        return Reply::html(429, "Rate exceeded.");
    }
    // Losing the answer to a read would prove nothing.
    let loses_answer = !call.method.is_safe() && take(Effect::DropResponse);
    let reply = forward(&world, &world.brokers, &call).await;
    if loses_answer { unavailable() } else { reply }
}

pub async fn serve_director(world: Arc<World>, call: Call) -> Reply {
    if world.faults.lock().anywhere(Fault::DirectorDown) {
        return unavailable();
    }
    match admit(&world, &call, &world.urls.director, Scope::DirectorService) {
        Ok(caller) => {
            let perform = forward(&world, &world.directors, &call);
            intercept(&world, Service::Director, caller, &call, perform).await
        }
        Err((status, message)) => Reply::html(status, message),
    }
}

pub async fn serve_workspaces(world: Arc<World>, call: Call) -> Reply {
    match admit(&world, &call, &world.urls.workspaces, Scope::WorkspacesService) {
        Ok(_) => forward(&world, &world.workspaces, &call).await,
        Err((status, message)) => Reply::html(status, message),
    }
}

pub fn unavailable() -> Reply {
    Reply::html(503, "Service Unavailable")
}

fn admit(world: &World, call: &Call, service_url: &str, scope: Scope) -> Result<Caller, (u16, &'static str)> {
    let header = if call.headers.contains_key(PLATFORM_HEADER) { PLATFORM_HEADER } else { "authorization" };
    let token = call.bearer(header).ok_or((403, "Forbidden"))?;
    let caller = world.credentials.verify_id_token(token, service_url).ok_or((401, "Unauthorized"))?;
    world.iam.require(caller.identity, scope, "run.routes.invoke").map_err(|_| (403, "Forbidden"))?;
    Ok(caller)
}

async fn forward(world: &World, fleet: &Fleet, call: &Call) -> Reply {
    // Google's front end keeps this path for itself.
    if call.path() == "/healthz" {
        return Reply::html(404, "Not Found");
    }
    let Some(instance) = fleet.pick().await else { return unavailable() };
    let mut headers = call.headers.clone();
    for name in HOP_HEADERS {
        headers.remove(name);
    }
    if let Some((unsigned, _)) = call.header(PLATFORM_HEADER).and_then(|value| value.rsplit_once('.'))
        && let Ok(value) = HeaderValue::from_str(&format!("{unsigned}.SIGNATURE_REMOVED_BY_GOOGLE"))
    {
        headers.insert(PLATFORM_HEADER, value);
    }
    let request = world.http.request(call.method.clone(), format!("{instance}{}", call.target));
    let exchange = async {
        let response = request.headers(headers).body(call.body.clone()).send().await?;
        let mut reply = Reply { headers: response.headers().clone(), ..Reply::empty(response.status().as_u16()) };
        for name in HOP_HEADERS {
            reply.headers.remove(name);
        }
        reply.body = response.bytes().await?;
        Ok::<_, reqwest::Error>(reply)
    };
    match exchange.await {
        Ok(reply) => reply,
        Err(error) if error.is_timeout() => Reply::html(504, "upstream request timeout"),
        Err(_) => unavailable(),
    }
}
