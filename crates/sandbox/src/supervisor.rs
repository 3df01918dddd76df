//! The detached process behind a sandbox: sets the world up, waits, and ends what it started.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use cellfence_core::fences::target::ProofKind;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Notify;

use crate::adopt::Adopted;
use crate::google::compute::Pace;
use crate::layout::{Layout, write_private};
use crate::topology::Topology;
use crate::world::World;
use crate::{cells, client, control, database, deploy, measure, pipeline, process_tree, scaffold, serve, services};

const FAST: Pace = Pace { operation: Duration::from_millis(200), deletion: Duration::from_millis(500) };
const LIFELIKE: Pace = Pace { operation: Duration::from_secs(2), deletion: Duration::from_secs(4) };

pub async fn run(layout: Layout) -> Result<()> {
    rustix::process::setsid().context("cannot leave the terminal's session")?;
    process_tree::adopt_orphans();
    let lock = File::create(layout.lock())?;
    lock.try_lock().context("another supervisor is running in this directory")?;
    let settings = client::settings(&layout)?;
    let mut state = Vec::new();
    std::io::stdin().read_to_end(&mut state)?;
    let checkout = settings.adopt.as_ref().filter(|_| settings.state.is_some());
    let adopted = checkout.map(|checkout| Adopted::read(checkout, &state)).transpose()?;
    let proof = if settings.agentless { ProofKind::Compute } else { ProofKind::Heartbeat };
    let example = || Ok(Topology::example(settings.cells, settings.regional, proof));
    let topology = adopted.as_ref().map_or_else(example, Adopted::topology)?;
    let world = serve::start(layout, settings, topology).await?;
    let down = Arc::new(Notify::new());
    let address = control::serve(&world, down.clone()).await?;
    write_private(&world.layout.control(), &serde_json::to_vec(&address)?)?;

    let mut terminate = signal(SignalKind::terminate())?;
    let outcome = tokio::select! {
        failure = live(&world, adopted) => failure,
        () = down.notified() => Ok(()),
        _ = terminate.recv() => Ok(()),
        () = directory_gone(&world.layout, &lock) => Ok(()),
    };
    world.brokers.close().await;
    world.workspaces.close().await;
    world.directors.close().await;
    process_tree::end(process_tree::descendants(std::process::id())).await;
    if world.settings.state.is_some() {
        // A broker that was killed leaves its plans there, and a plan holds the state.
        fs::remove_dir_all(world.layout.top().join("disks")).ok();
    }
    if let Err(error) = outcome {
        report(&Err(format!("{error:#}")))?;
        bail!(error);
    }
    // The lock goes with the process, so that `down` does not return before it has ended.
    std::mem::forget(lock);
    Ok(())
}

/// Returns only if the set-up fails, or if `up` is no longer there to hear that it succeeded.
async fn live(world: &Arc<World>, adopted: Option<Adopted>) -> Result<()> {
    report(&Ok(set_up(world, adopted).await?))?;
    std::future::pending().await
}

fn report(outcome: &Result<Vec<String>, String>) -> Result<()> {
    writeln!(std::io::stdout(), "{}", serde_json::to_string(outcome)?).context("`up` was interrupted")
}

/// Returns the notes that `up` prints.
async fn set_up(world: &Arc<World>, adopted: Option<Adopted>) -> Result<Vec<String>> {
    fs::write(world.layout.top().join("evidence.pub"), world.kms.public_key_pem()?)?;
    database::create(world).await?;
    services::start_directors(world)?;
    scaffold::write_root(world)?;
    pipeline::init(world).await?;
    let notes = adopted.map(|adopted| adopted.build(world)).transpose()?.unwrap_or_default();
    scaffold::write_history(world).await?;
    deploy::bake_first(world).await?;
    services::start_brokers(world).await?;
    tokio::try_join!(pipeline::create_cells(world), world.directors.ready(), world.brokers.ready())?;
    cells::start(world).await?;
    world.compute.lock().pace = if world.settings.fast { FAST } else { LIFELIKE };
    world.storage.lock().throttles = true;
    world.traffic.lock().requests(true);
    measure::remember_start(world)?;
    Ok(notes)
}

async fn directory_gone(layout: &Layout, lock: &File) {
    let is_ours = || Some(fs::metadata(layout.lock()).ok()?.ino() == lock.metadata().ok()?.ino());
    while is_ours() == Some(true) {
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}
