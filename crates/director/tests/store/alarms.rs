//! A fence's alarm, and the claims that show a restored database.

use cellfence_core::{
    Attempt, Reason,
    api::director::{Alarm, FenceRecord, HeartbeatAnswer, LostFence, SeenFence},
    fences::life::Condition,
    ownership::restore::{Position, Seen, SeenPermit},
};
use cellfence_director::{Error, store::Call};

use crate::{
    database::Database,
    scene::{Beat, FIRST_LIFE, Scene, failed_target, fresh_id, id, idle, reason},
};

on_both_databases!(
    a_call_breaks_a_fence_until_a_look_that_began_after_it,
    a_recovery_leaves_no_fence_standing_that_has_not_been_seen_since,
    one_cells_unsigned_claim_refuses_that_cell_alone,
    a_signed_claim_shows_a_restore_and_so_do_two_unsigned_ones,
);

async fn a_call_breaks_a_fence_until_a_look_that_began_after_it(db: Database) {
    let scene = Scene::new(db, &[]).await;
    let fence = scene.fence(failed_target()).await;
    assert_eq!(reason(scene.beat(FIRST_LIFE).await), Reason::CellClosed);
    let holds = Alarm { attempt: fence.id, broken: None, raised_at: scene.ledger().await.broken_at };
    assert_eq!(reason(scene.beat(FIRST_LIFE).await), Reason::CellClosed);
    scene.db.execute("UPDATE cells SET contact_at = contact_at - 86400000, closed_at = closed_at - 86400001").await;

    scene.store.set_alarm(&scene.cell, &holds).await.unwrap();
    let status = scene.status().await;
    assert_eq!((status.condition, status.fenced), (Condition::Broken, false));
    assert_eq!(scene.store.census().await.unwrap()[0].condition, Condition::Broken);

    scene.store.set_alarm(&scene.cell, &Alarm { raised_at: scene.ledger().await.broken_at, ..holds }).await.unwrap();
    assert!(scene.status().await.fenced);
}

async fn a_recovery_leaves_no_fence_standing_that_has_not_been_seen_since(db: Database) {
    let scene = Scene::new(db, &[]).await;
    let backed_up = scene.fence(failed_target()).await;
    let at = backed_up.ended_at.unwrap().plus(std::time::Duration::from_secs(60));
    let later = Attempt { id: fresh_id(), ended_at: Some(at), ..backed_up };
    scene.store.compare(&[SeenFence { cell: scene.cell.clone(), at }]).await.unwrap();
    assert_eq!(scene.status().await.condition, Condition::Unknown);

    let record = FenceRecord { version: Attempt::VERSION, attempt: later.clone(), evidence: None };
    scene.store.recover_fence(&LostFence { record, stands: false }).await.unwrap();
    scene.store.recover(false).await.unwrap();
    assert_eq!((scene.status().await.condition, scene.ledger().await.attempt), (Condition::Broken, Some(later)));
}

async fn claim(scene: &Scene, cell: &str, position: Position, permit: SeenPermit) -> Result<HeartbeatAnswer, Error> {
    let seen = Some(Seen { generation: position.generation, serial: position.serial, permit });
    scene
        .store
        .answer(Call { cell: id(cell), beat: idle(FIRST_LIFE), machine: None, seen, habits: Default::default() })
        .await
}

async fn one_cells_unsigned_claim_refuses_that_cell_alone(db: Database) {
    let scene = Scene::new(db, &[]).await;
    scene.fence(failed_target()).await;
    let Position { generation, serial } =
        scene.store.heartbeat(&id("cell-2"), &idle(FIRST_LIFE)).await.unwrap().position;
    let made_up = [(generation, serial + 1), (generation, serial + (1 << 32)), (generation + 1, serial), (u64::MAX, 1)];
    for (generation, serial) in made_up {
        let position = Position { generation, serial };
        assert_eq!(reason(claim(&scene, "cell-2", position, SeenPermit::Running).await), Reason::IncarnationFenced);
        assert_eq!(reason(claim(&scene, "cell-1", position, SeenPermit::Running).await), Reason::CellClosed);
        assert!(!scene.store.is_restored().await.unwrap());
    }
    // A new process holds no keys, and its answer replaces the position.
    claim(&scene, "cell-2", Position { generation: 9, serial }, SeenPermit::Earlier).await.unwrap();
    assert!(!scene.store.is_restored().await.unwrap());
}

async fn a_signed_claim_shows_a_restore_and_so_do_two_unsigned_ones(db: Database) {
    let scene = Scene::new(db, &[]).await;
    let position = scene.beat(FIRST_LIFE).await.unwrap().position;
    scene.db.execute("UPDATE cells SET serial = 0").await;
    claim(&scene, "cell-1", position, SeenPermit::Running).await.unwrap();
    assert!(scene.store.is_restored().await.unwrap());

    // As after a restore of a backup that had no key yet.
    scene
        .db
        .execute("UPDATE generation SET restored_at = NULL, position_key = 'another'; UPDATE cells SET serial = 0")
        .await;
    claim(&scene, "cell-2", position, SeenPermit::Running).await.unwrap_err();
    claim(&scene, "cell-3", position, SeenPermit::Running).await.unwrap();
    assert!(scene.store.is_restored().await.unwrap());
}
