//! Permits, silence and what the ledger remembers of callers.

use cellfence_core::{
    Reason, Role, Time,
    api::director::{HandBack, Heartbeat, SeenFence},
};

use crate::{
    database::{Database, STALE_AFTER},
    scene::{Beat, FIRST_LIFE, Scene, failed_target, id, idle, reason, refusal},
};

on_both_databases!(
    an_outage_is_no_silence,
    a_late_heartbeat_and_hand_back_end_no_other_processs_permit,
    a_lower_term_shortens_no_permit_that_is_out,
    a_fence_needs_every_machine_that_called_to_be_gone,
    a_service_that_dies_leaves_its_count_of_assignments,
    a_fence_that_only_the_broker_knows_shows_a_restore,
);

/// `None` if two votes release the work.
async fn votes_wait_for(scene: &Scene) -> Option<String> {
    scene.store.vote_to_release(&scene.cell, "first", "it is silent").await.unwrap();
    scene.store.vote_to_release(&scene.cell, "second", "it is silent").await.unwrap().waiting
}

async fn an_outage_is_no_silence(db: Database) {
    let scene = Scene::new(db, &[]).await;
    let attempt = scene.switched_off(Role::Source).await;
    let outage = "INSERT INTO outages SELECT contact_at, contact_at + 5000 FROM cells WHERE id = 'cell-1'";
    scene.db.execute(outage).await;
    assert_eq!(reason(scene.attest(&attempt).await), Reason::HeartbeatFresh);
    let why = votes_wait_for(&scene).await.unwrap();
    assert!(why.contains("has listened for only"), "{why}");

    scene.silence("cell-1").await;
    scene.attest(&attempt).await.unwrap();
}

async fn a_lower_term_shortens_no_permit_that_is_out(db: Database) {
    let scene = Scene::new(db, &[]).await;
    let generous = scene.db.open_with(STALE_AFTER * 3, Default::default()).await;
    generous.heartbeat(&scene.cell, &idle(FIRST_LIFE)).await.unwrap();
    scene.beat(FIRST_LIFE).await.unwrap();
    let twin = Heartbeat { instance_id: id("102"), ..idle("twin") };
    for _ in 0..2 {
        scene.silence("cell-1").await;
        assert!(votes_wait_for(&scene).await.unwrap().contains("permit lasts"));
        assert_eq!(reason(scene.store.heartbeat(&scene.cell, &twin).await), Reason::PermitHeld);
    }
    scene.silence("cell-1").await;
    scene.store.heartbeat(&scene.cell, &twin).await.unwrap();
}

async fn a_fence_needs_every_machine_that_called_to_be_gone(db: Database) {
    let scene = Scene::new(db, &[]).await;
    let attempt = scene.switched_off(Role::Source).await;
    for beat in [Heartbeat { instance_id: id("102"), ..idle("stray") }, idle(FIRST_LIFE)] {
        assert_eq!(reason(scene.store.heartbeat(&scene.cell, &beat).await), Reason::CellClosed);
    }
    scene.silence("cell-1").await;
    let (reason, why) = refusal(scene.attest(&attempt).await);
    assert!(reason == Reason::MachineAlive && why.contains("102"), "{why}");
}

async fn a_service_that_dies_leaves_its_count_of_assignments(db: Database) {
    let scene = Scene::new(db, &[]).await;
    let busy = Heartbeat { assignments: Some(500), ..idle(FIRST_LIFE) };
    let unknown = Heartbeat { leases: None, connections: None, capacity: None, ..idle(FIRST_LIFE) };
    for beat in [busy, unknown] {
        scene.store.heartbeat(&scene.cell, &beat).await.unwrap();
    }
    let kept = scene.ledger().await.cell.unwrap().heartbeat;
    assert_eq!((kept.assignments, kept.leases), (Some(500), None));
}

async fn a_fence_that_only_the_broker_knows_shows_a_restore(db: Database) {
    let scene = Scene::new(db, &["tenant"]).await;
    let known = SeenFence { cell: scene.cell.clone(), at: scene.fence(failed_target()).await.ended_at.unwrap() };
    assert!(!scene.store.compare(std::slice::from_ref(&known)).await.unwrap().restored);

    let lost = SeenFence { cell: id("cell-2"), at: Time::from_millis(known.at.millis() + 1) };
    let comparison = scene.store.compare(&[known, lost.clone()]).await.unwrap();
    assert_eq!((comparison.restored, comparison.lost), (true, vec![lost]));
    assert_eq!(reason(scene.store.assignment(&id("tenant")).await), Reason::LedgerRestored);
}

async fn a_late_heartbeat_and_hand_back_end_no_other_processs_permit(db: Database) {
    let scene = Scene::new(db, &[]).await;
    let twin = Heartbeat { instance_id: id("102"), ..idle("twin") };
    scene.beat("dead-by-now").await.unwrap();
    scene.store.hand_back(&scene.cell, &HandBack { incarnation: id("dead-by-now") }).await.unwrap();
    assert_eq!(reason(scene.store.heartbeat(&scene.cell, &twin).await), Reason::PermitHeld);

    // A holder that followed nobody still frees its cell at once.
    scene.store.hand_back(&id("cell-2"), &HandBack { incarnation: id(FIRST_LIFE) }).await.unwrap();
    scene.store.heartbeat(&id("cell-2"), &twin).await.unwrap();
}
