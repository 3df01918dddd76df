//! The ports of the stand-ins: each request is answered from the world, at its pace and past its traps.

mod accounts;
mod door;
pub mod github;
mod google;

use std::sync::Arc;

use anyhow::Result;
use tokio::sync::SetOnce;
use tokio::time::sleep;

use crate::cli::Settings;
use crate::google::{ApiError, Caller, compute};
use crate::http::{self, Call, Delivery, Reply};
use crate::layout::Layout;
use crate::topology::Topology;
use crate::traffic::{Effect, Service};
use crate::world::{Urls, World};

pub async fn start(layout: Layout, settings: Settings, topology: Topology) -> Result<Arc<World>> {
    // The world needs the ports' URLs, so the ports come first and wait for it.
    let slot = &Arc::new(SetOnce::new());
    let urls = Urls {
        compute: listen(slot, google::compute).await?,
        storage: listen(slot, google::storage).await?,
        secrets: listen(slot, google::secrets).await?,
        kms: listen(slot, google::kms).await?,
        services: listen(slot, google::services).await?,
        accounts: listen(slot, |world, call| async move { accounts::serve_accounts(&world, &call) }).await?,
        github: listen(slot, github::serve).await?,
        broker: listen(slot, door::serve_broker).await?,
        director: listen(slot, door::serve_director).await?,
        workspaces: listen(slot, door::serve_workspaces).await?,
        nowhere: http::listen(|_| async { Reply::html(404, "Not Found") }).await?,
    };
    let world = Arc::new(World::new(layout, settings, topology, urls).await?);
    slot.set(world.clone()).ok();
    Ok(world)
}

/// Starts a metadata server for `caller` and returns its `host:port`.
pub async fn metadata_server(world: &Arc<World>, caller: Caller) -> Result<String> {
    let slot = Arc::new(SetOnce::new_with(Some(world.clone())));
    let url = listen(&slot, move |world, call| async move { accounts::serve_metadata(&world, caller, &call) }).await?;
    Ok(http::authority(&url).to_owned())
}

async fn listen<H, F>(slot: &Arc<SetOnce<Arc<World>>>, handler: H) -> Result<String>
where
    H: Fn(Arc<World>, Call) -> F + Copy + Send + Sync + 'static,
    F: Future<Output = Reply> + Send + 'static,
{
    let slot = slot.clone();
    let paced = move |call| {
        let slot = slot.clone();
        async move {
            let world = slot.wait().await.clone();
            let one_way = world.timing.lock().arrive(&call) / 2;
            if one_way.is_zero() {
                return handler(world, call).await;
            }
            sleep(one_way).await;
            let reply = handler(world, call).await;
            sleep(one_way).await;
            reply
        }
    };
    http::listen(paced).await
}

/// Runs `perform`, unless the request is a broker's and a trap says otherwise.
async fn intercept(
    world: &World,
    service: Service,
    caller: Caller,
    call: &Call,
    perform: impl Future<Output = Reply>,
) -> Reply {
    let Some(index) = caller.broker else { return perform.await };
    let is_step = match service {
        Service::Compute => compute::is_write(call),
        Service::Storage => world.storage.lock().is_step(call),
        Service::Director => !call.method.is_safe(),
        // A signature changes nothing.
        Service::Kms => false,
    };
    let Some(effect) = world.traffic.lock().arrive(service, index, call, is_step) else { return perform.await };
    let broker = &world.brokers.instances[index];
    match effect {
        Effect::KillBefore => {
            broker.kill().await;
            Reply::dropped()
        }
        Effect::KillAfter => {
            perform.await;
            broker.kill().await;
            Reply::dropped()
        }
        Effect::DropResponse => Reply { delivery: Delivery::Dropped, ..perform.await },
        Effect::TruncateResponse => Reply { delivery: Delivery::Truncated, ..perform.await },
        Effect::FreezeBefore => {
            broker.freeze().await;
            perform.await
        }
        Effect::Fail | Effect::FailAlways if service == Service::Director => door::unavailable(),
        Effect::Fail | Effect::FailAlways => ApiError::unavailable().reply(),
        Effect::Throttle if service == Service::Director => Reply::html(429, "Rate exceeded."),
        Effect::Throttle => ApiError::new(429, "rateLimitExceeded", "The rate limit was exceeded.").reply(),
    }
}
