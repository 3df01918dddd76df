//! Starting an attempt, and attesting it.

use cellfence_core::{
    Check, Reason, Role, Status,
    api::director::{Heartbeat, Standing},
    fences::ledger::{Attestation, Move},
};
use cellfence_director::Error;

use crate::{
    database::{Database, LIFETIME},
    scene::{Beat, FIRST_LIFE, Scene, abort, all_to, failed_target, fresh_id, id, idle, reason, refusal, start},
};

on_both_databases!(
    required_9_attempt_evidence_rejects_wrong_environment_cell_incarnation_group_commit_digest_and_operation,
    required_9_attempt_evidence_rejects_wrong_expiry,
    required_9_attempt_evidence_rejects_wrong_terminal_state,
    attestation_is_all_or_nothing,
    a_sources_guards_are_checked_again_at_start,
    a_failed_targets_guards_are_checked_again_at_start,
    a_started_cell_is_refused_and_its_calls_still_hold_back_the_fence,
);

async fn required_9_attempt_evidence_rejects_wrong_environment_cell_incarnation_group_commit_digest_and_operation(
    db: Database,
) {
    type Spoil = fn(&mut Attestation);
    let cases: [(&str, Spoil); 14] = [
        ("environment", |seen| seen.environment = id("staging")),
        ("cell", |seen| seen.cell = id("cell-2")),
        ("incarnation", |seen| seen.incarnation = id("another-life")),
        ("group", |seen| seen.group.link = id("projects/p/zones/z/instanceGroupManagers/cell-2")),
        ("group id", |seen| seen.group.id = id("202")),
        ("instance template", |seen| seen.group.template = id("projects/p/global/instanceTemplates/cell-1-b")),
        ("fence commit", |seen| seen.fence_commit = id(&"c".repeat(40))),
        ("plan digest", |seen| seen.plan_digest = id(&"c".repeat(64))),
        ("operation", |seen| seen.operation = Some(id("operation-2"))),
        ("operation", |seen| seen.operation = None),
        ("checks passed", |seen| seen.checks.clear()),
        ("checks passed", |seen| seen.checks.push(Check::equal("size", Reason::GroupNotEmpty, 0, 1))),
        ("checks passed", |seen| seen.checks.push(Check::unknown("size", Reason::ComputeUnavailable, 0, "503"))),
        ("observation's age", |seen| seen.observed_at = seen.observed_at.minus(LIFETIME)),
    ];
    let scene = Scene::new(db, &[]).await;
    let attempt = scene.switched_off(Role::Source).await;
    for (check, spoil) in cases {
        let mut attestation = scene.evidence(&attempt).await;
        spoil(&mut attestation);
        let (reason, message) = refusal(
            scene.make(Move::Attest { attempt: attempt.reference(), attestation, replacements: Vec::new() }).await,
        );
        assert_eq!((reason, message.split(':').next()), (Reason::EvidenceMismatch, Some(check)));
        scene.assert_no_fence().await;
    }

    let right = scene.evidence(&attempt).await;
    let attest = |attestation| Move::Attest { attempt: attempt.reference(), attestation, replacements: Vec::new() };
    assert_eq!(reason(scene.store.make_move(&id("cell-2"), &attest(right.clone())).await), Reason::Conflict);
    let machine_left = Attestation { machines_gone: [].into(), ..right };
    assert_eq!(reason(scene.make(attest(machine_left)).await), Reason::MachineAlive);

    assert_eq!(scene.attest(&attempt).await.unwrap().status, Status::Completed);
    assert!(scene.status().await.fenced);
}

async fn required_9_attempt_evidence_rejects_wrong_expiry(db: Database) {
    let scene = Scene::new(db, &[]).await;
    let attempt = scene.switched_off(Role::Source).await;
    assert_eq!(attempt.expires_at.since(attempt.created_at), LIFETIME);
    let lifetime = LIFETIME.as_millis();
    scene.db.execute(&format!("UPDATE attempts SET expires_at = expires_at - {lifetime}")).await;
    assert_eq!(reason(scene.attest(&attempt).await), Reason::AttemptExpired);
    scene.assert_no_fence().await;

    scene.db.execute(&format!("UPDATE attempts SET expires_at = expires_at + {lifetime}")).await;
    assert_eq!(scene.attest(&attempt).await.unwrap().status, Status::Completed);
}

async fn required_9_attempt_evidence_rejects_wrong_terminal_state(db: Database) {
    let scene = Scene::new(db, &[]).await;
    scene.silence("cell-1").await;
    let pending = scene.pending(Role::Source).await;
    assert_eq!(reason(scene.attest(&pending).await), Reason::Conflict);

    let aborted = scene.make(abort(&pending)).await.unwrap();
    assert_eq!((aborted.status, reason(scene.attest(&aborted).await)), (Status::Aborted, Reason::Conflict));
    assert_eq!(reason(scene.make(start(&aborted)).await), Reason::Conflict);

    let retired = scene.make(Move::Retire { attempt: scene.pending(Role::Source).await.reference() }).await.unwrap();
    assert_eq!((retired.status, reason(scene.attest(&retired).await)), (Status::Superseded, Reason::Conflict));

    let started = scene.switched_off(Role::Source).await;
    let successor = scene.pending(Role::Source).await;
    assert_eq!(successor.status, Status::Started, "a started attempt's successor is born started");
    let superseded = scene.store.attempt(&started.id).await.unwrap();
    assert_eq!(superseded.status, Status::Superseded);
    for outdated in [&started, &superseded] {
        assert_eq!(reason(scene.attest(outdated).await), Reason::Conflict);
    }
    scene.assert_no_fence().await;

    let completed = scene.attest(&successor).await.unwrap();
    assert_eq!((completed.status, reason(scene.attest(&completed).await)), (Status::Completed, Reason::Conflict));
    assert_eq!(reason(scene.make(abort(&completed)).await), Reason::Conflict);
    assert_eq!(scene.db.count("fences").await, 1);
}

async fn attestation_is_all_or_nothing(db: Database) {
    let scene = Scene::new(db, &["tenant"]).await;
    let attempt = scene.switched_off(failed_target()).await;
    // The database refuses a write that follows the attempt's own: the fence.
    scene.db.execute("ALTER TABLE fences RENAME TO absent").await;
    assert!(matches!(scene.attest(&attempt).await, Err(Error::Database(_))));
    scene.db.execute("ALTER TABLE absent RENAME TO fences").await;
    scene.assert_no_fence().await;
    assert_eq!(scene.ledger().await.attempt.as_ref(), Some(&attempt));
    assert_eq!(scene.owner("tenant").await, "cell-1");

    assert_eq!(scene.attest(&attempt).await.unwrap().status, Status::Completed);
    assert_eq!(scene.status().await.standing, Standing::Fenced);
    assert_eq!(scene.db.count(&format!("fences WHERE cell = 'cell-1' AND incarnation = '{FIRST_LIFE}'")).await, 1);
    assert_eq!(scene.owner("tenant").await, "cell-3");
}

async fn a_sources_guards_are_checked_again_at_start(db: Database) {
    let scene = Scene::new(db, &["tenant"]).await;
    let pending = scene.pending(Role::Source).await;
    assert_eq!(reason(scene.make(start(&pending)).await), Reason::AssignmentsRemain);
    scene.store.migrate(&scene.cell, &all_to("cell-3")).await.unwrap();

    for (beat, expected) in [
        (Heartbeat { leases: Some(1), ..idle(FIRST_LIFE) }, Reason::LeasesHeld),
        (Heartbeat { leases: None, ..idle(FIRST_LIFE) }, Reason::LeasesHeld),
        (Heartbeat { connections: Some(1), ..idle(FIRST_LIFE) }, Reason::ConnectionsOpen),
        (Heartbeat { connections: None, ..idle(FIRST_LIFE) }, Reason::ConnectionsOpen),
        (idle("another-life"), Reason::IncarnationChanged),
    ] {
        scene.store.heartbeat(&scene.cell, &beat).await.unwrap();
        assert_eq!(reason(scene.make(start(&pending)).await), expected, "{beat:?}");
    }
    scene.silence("cell-1").await;
    scene.beat(FIRST_LIFE).await.unwrap();

    scene.admit("cell-1", true).await.unwrap();
    assert_eq!(reason(scene.make(start(&pending)).await), Reason::AdmissionOn);
    scene.store.release(&scene.cell, &scene.release_of("tenant").await).await.unwrap();
    for cell in ["cell-1", "cell-2", "cell-3"] {
        scene.admit(cell, false).await.unwrap();
    }
    assert_eq!(reason(scene.make(start(&pending)).await), Reason::LastHealthyCell);
    scene.admit("cell-2", true).await.unwrap();

    let started = scene.make(start(&pending)).await.unwrap();
    assert_eq!((&started.id, started.status), (&pending.id, Status::Started));
    assert_eq!(reason(scene.make(abort(&started)).await), Reason::Conflict);
}

async fn a_failed_targets_guards_are_checked_again_at_start(db: Database) {
    let (scene, replacement) = (Scene::new(db, &["one", "two"]).await, id("cell-3"));
    let pending = scene.pending(failed_target()).await;
    scene.silence("cell-1").await;
    scene.silence("cell-3").await;
    assert_eq!(reason(scene.make(start(&pending)).await), Reason::ReplacementUnfit);
    for capacity in [None, Some(1)] {
        scene.store.heartbeat(&replacement, &Heartbeat { capacity, ..idle(FIRST_LIFE) }).await.unwrap();
        assert_eq!(reason(scene.make(start(&pending)).await), Reason::ReplacementUnfit, "{capacity:?}");
    }
    scene.store.heartbeat(&replacement, &Heartbeat { capacity: Some(2), ..idle(FIRST_LIFE) }).await.unwrap();
    scene.admit("cell-3", false).await.unwrap();
    assert_eq!(reason(scene.make(start(&pending)).await), Reason::ReplacementUnfit);
    scene.admit("cell-3", true).await.unwrap();

    // It has come back with its work, so only `force` starts. It keeps its plan in spite of the restart.
    scene.store.heartbeat(&scene.cell, &Heartbeat { leases: Some(2), ..idle("another-life") }).await.unwrap();
    assert_eq!(reason(scene.make(start(&pending)).await), Reason::AssignmentsRemain);
    let forced =
        Move::Start { attempt: pending.reference(), successor: fresh_id(), run: None, force: true, checks: Vec::new() };
    let started = scene.make(forced).await.unwrap();
    assert_eq!((started.status, started.binding.incarnation.as_str()), (Status::Started, "another-life"));
    assert_eq!(started.binding.plan_digest, pending.binding.plan_digest);
}

async fn a_started_cell_is_refused_and_its_calls_still_hold_back_the_fence(db: Database) {
    let scene = Scene::new(db, &[]).await;
    let attempt = scene.switched_off(Role::Source).await;
    assert_eq!(reason(scene.admit("cell-1", true).await), Reason::CellClosed);

    let before = scene.ledger().await.cell.unwrap();
    assert_eq!(reason(scene.beat(FIRST_LIFE).await), Reason::CellClosed);
    let after = scene.ledger().await.cell.unwrap();
    assert_eq!(after.heartbeat_at, before.heartbeat_at);
    assert!(after.contact.at > before.contact.at);
    assert_eq!(reason(scene.attest(&attempt).await), Reason::HeartbeatFresh);

    assert_eq!(reason(scene.beat("another-life").await), Reason::CellClosed);
    scene.silence("cell-1").await;
    assert_eq!(reason(scene.attest(&attempt).await), Reason::IncarnationChanged);
    scene.assert_no_fence().await;
}
