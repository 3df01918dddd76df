//! Causing a fault, and clearing those that last.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::faults::Fault;
use crate::names::{BROKER_BUCKET, Cell, PLAN_PREFIX};
use crate::traffic::{Effect, Trap};
use crate::world::World;
use crate::{cells, database};

const STRANGER: &str = "sandbox-stranger@workstation";

pub async fn cause(world: &World, fault: Fault, cell: Cell) -> Result<()> {
    let place = world.topology.place(cell)?;
    let call = if place.group.contains("/instances/") { "stop" } else { "resize" };
    let trap_resize =
        |effect| world.traffic.lock().traps.push(Trap::on(format!("/{}/{call}", place.group_name()), effect));
    match fault {
        Fault::GroupRecreated => world.compute.lock().recreate(place)?,
        Fault::GroupDeleted => world.compute.lock().delete_by_hand(place)?,
        Fault::TemplateChanged => change_template(world, cell)?,
        Fault::CellRestarts => drop(cells::restart(world, cell).await),
        Fault::PlanTampered | Fault::PlanLost => spoil_plans(world, cell, fault)?,
        Fault::StateAdvanced => advance_state(world, &[])?,
        Fault::ResizedByHand => world.compute.lock().resize_by_hand(place, 0)?,
        Fault::RestoredByHand => world.compute.lock().resize_by_hand(place, 1)?,
        Fault::AttemptExpired => database::expire_attempt(world, cell).await?,
        Fault::VersionNameEdited => world.compute.lock().rename_version(place)?,
        Fault::AccessTokensExpire => world.credentials.expire_access_tokens(),
        Fault::ResizeResponseLost => trap_resize(Effect::DropResponse),
        Fault::KillBrokerBeforeResize => trap_resize(Effect::KillBefore),
        Fault::KillBrokerAfterResize => trap_resize(Effect::KillAfter),
        Fault::BrokerDoorFlaky => world.traffic.lock().door = vec![Effect::Throttle, Effect::DropResponse],
        Fault::ZoneLost => {
            let zone_of = |place| world.compute.lock().zone_of(place);
            let lost = world.topology.places.iter().filter(|(_, other)| zone_of(other) == zone_of(place));
            let lost = Vec::from_iter(lost.map(|(cell, _)| (fault, *cell)));
            world.faults.lock().0.extend(lost);
        }
        lasting => {
            switch(world, lasting, cell, true).await?;
            world.faults.lock().0.insert((lasting, cell));
        }
    }
    tell_director(world, cell).await;
    Ok(())
}

pub async fn clear(world: &World) -> Result<()> {
    world.traffic.lock().traps.clear();
    world.traffic.lock().door.clear();
    let lasting = std::mem::take(&mut world.faults.lock().0);
    for (fault, cell) in lasting {
        switch(world, fault, cell, false).await?;
        tell_director(world, cell).await;
    }
    Ok(())
}

/// An early heartbeat, so that the director has seen the change when the command returns. It may be refused.
async fn tell_director(world: &World, cell: Cell) {
    cells::beat(world, cell).await.ok();
}

async fn switch(world: &World, fault: Fault, cell: Cell, on: bool) -> Result<()> {
    let place = world.topology.place(cell)?;
    match fault {
        Fault::AdmissionOn if on || !cells::admits(world, cell) => cells::set_admission(world, cell, on).await?,
        Fault::RouteRemoved => world.compute.lock().route(place, !on),
        Fault::ZoneApiDown => world.compute.lock().take_zone_down(place, on),
        Fault::ResizeForbidden => world.iam.revoke_from_broker(
            &["compute.instanceGroupManagers.update", "compute.instances.start", "compute.instances.stop"],
            on,
        ),
        Fault::ReadsForbidden => {
            world.iam.revoke_from_broker(&["compute.instances.get", "compute.instanceTemplates.get"], on)
        }
        Fault::MergeNotIndexed => *world.github.repo.lookups.lock() = on.then(Default::default),
        Fault::ForeignLock => foreign_lock(world, on)?,
        Fault::Autoscaler
        | Fault::HostileErrors
        | Fault::InstanceAbandoned
        | Fault::InstanceLingers
        | Fault::InstanceStopped
        | Fault::InstanceSuspended
        | Fault::NoInstance
        | Fault::ResizeHangs
        | Fault::StartSchedule
        | Fault::ResizeOperationFails => world.compute.lock().trouble(place, fault, on)?,
        // The part that acts out any other fault looks it up in `Lasting`.
        _ => {}
    }
    Ok(())
}

fn change_template(world: &World, cell: Cell) -> Result<()> {
    let renames = world.compute.lock().replace_template(world.topology.place(cell)?)?;
    advance_state(world, &renames)
}

fn advance_state(world: &World, renames: &[(String, String)]) -> Result<()> {
    let (location, mut storage) = (world.state_location()?, world.storage.lock());
    let text = storage
        .get(&location.bucket, &location.state_object())
        .context("there is no Terraform state")?
        .json()
        .to_string();
    let mut state: Value = serde_json::from_str(&renames.iter().fold(text, |text, (old, new)| text.replace(old, new)))?;
    state["serial"] = (state["serial"].as_u64().context("Terraform state has no serial")? + 1).into();
    storage.put(&location.bucket, &location.state_object(), serde_json::to_vec_pretty(&state)?.into());
    Ok(())
}

fn spoil_plans(world: &World, cell: Cell, fault: Fault) -> Result<()> {
    let mut storage = world.storage.lock();
    let names = storage.names(BROKER_BUCKET, &format!("{PLAN_PREFIX}{cell}/"));
    ensure!(!names.is_empty(), "{cell} has no saved plan; run prepare first");
    for name in names {
        match storage.get(BROKER_BUCKET, &name).filter(|_| fault == Fault::PlanTampered) {
            // A zip archive with bytes after its end still opens, so only the digest can catch this.
            Some(plan) => {
                let content = [&plan.content[..], b"tampered"].concat();
                storage.put(BROKER_BUCKET, &name, content.into());
            }
            None => storage.remove(BROKER_BUCKET, &name),
        }
    }
    Ok(())
}

fn foreign_lock(world: &World, held: bool) -> Result<()> {
    let (location, mut storage) = (world.state_location()?, world.storage.lock());
    let (bucket, name) = (&location.bucket, &location.lock_object());
    match (held, storage.get(bucket, name).map(|lock| lock.json()["Who"] == STRANGER)) {
        (true, None) => {
            let lock = json!({
                "ID": uuid::Uuid::new_v4().to_string(), "Operation": "OperationTypeApply", "Info": "", "Who": STRANGER,
                "Version": "1.15.0", "Created": jiff::Timestamp::now(), "Path": format!("gs://{bucket}/{name}"),
            });
            storage.put(bucket, name, lock.to_string().into());
        }
        (true, Some(by_stranger)) => ensure!(by_stranger, "the state is locked already; wait until it is free"),
        (false, Some(true)) => storage.remove(bucket, name),
        (false, _) => {}
    }
    Ok(())
}
