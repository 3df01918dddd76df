//! Keys move without a fence only from a covered cell, and only once nobody can serve them.

use cellfence_core::{
    Reason, Review,
    api::{
        audit::Action,
        director::{Assign, Confirm, Heartbeat, HeartbeatAnswer, ReviewedRelease, Standing},
    },
    ownership::failover::{Coverage, Failover, Habits},
};
use cellfence_director::{Error, store::Call};

use crate::{
    database::{Database, STALE_AFTER},
    scene::{Beat, FIRST_LIFE, Scene, all_to, id, idle, reason},
};

on_both_databases!(
    a_covered_cell_loses_its_keys_and_joins_again_with_none,
    nothing_moves_from_a_cell_that_is_not_covered,
    nothing_moves_after_an_outage_or_a_restore_or_while_most_cells_are_silent,
    keys_that_find_no_room_move_when_there_is_some_or_stay_with_the_healed_cell,
    an_epoch_rises_with_each_owner_and_each_holder,
    early_votes_and_a_reviewed_release_wait_for_the_permit,
    more_keys_than_a_batch_are_marked_redirected_and_placed,
);

const COVERED: Habits = Habits { confirms: Some(true), supervised: true };

async fn beat(scene: &Scene, life: &str, habits: Habits) -> Result<HeartbeatAnswer, Error> {
    scene.store.answer(Call { cell: scene.cell.clone(), beat: idle(life), machine: None, seen: None, habits }).await
}

/// `cell-1` admits work, holds these keys, and has been silent for a whole term.
async fn lapsed(db: Database, keys: &[&str], failover: Failover, habits: Habits) -> Scene {
    let scene = Scene::new(db, keys).await;
    let scene = Scene { store: scene.db.open_with(crate::database::STALE_AFTER, failover).await, ..scene };
    scene.admit("cell-1", true).await.unwrap();
    beat(&scene, FIRST_LIFE, habits).await.unwrap();
    scene.store.sweep().await.unwrap();
    assert_eq!(scene.status().await.assignments, keys.len() as u64, "its permit still runs");
    scene.silence("cell-1").await;
    scene
}

async fn left_after_a_sweep(scene: &Scene) -> u64 {
    scene.store.sweep().await.unwrap();
    scene.status().await.assignments
}

async fn epoch(scene: &Scene, cell: &str, life: &str) -> Option<u64> {
    let confirm = Confirm { incarnation: id(life), keys: vec![id("key")] };
    scene.store.confirm(&id(cell), &confirm).await.unwrap().own.values().next().map(|epoch| epoch.0)
}

async fn a_covered_cell_loses_its_keys_and_joins_again_with_none(db: Database) {
    let scene = lapsed(db, &["key", "other"], Failover::Permit, COVERED).await;
    assert_eq!(left_after_a_sweep(&scene).await, 0);
    let mut owners = [scene.owner("key").await, scene.owner("other").await];
    owners.sort();
    assert_eq!(owners, ["cell-2", "cell-3"]);
    let status = scene.status().await;
    assert_eq!((status.standing, status.fenced, status.failed_over), (Standing::Open, false, true));
    let trail = scene.store.audit_trail(Some(&scene.cell), None).await.unwrap();
    assert_eq!([trail[1].event.action, trail[0].event.action], [Action::FailedOver, Action::WorkMoved]);

    assert_eq!(reason(beat(&scene, FIRST_LIFE, COVERED).await), Reason::IncarnationFenced);
    assert!(beat(&scene, "healed", COVERED).await.unwrap().admitting);
    assert_eq!(epoch(&scene, "cell-1", "healed").await, None);
    scene.store.assign(&Assign { key: id("new"), cell: Some(scene.cell.clone()) }).await.unwrap();
}

async fn nothing_moves_from_a_cell_that_is_not_covered(db: Database) {
    let mut scene = lapsed(db, &["key"], Failover::Manual, COVERED).await;
    for (failover, habits, coverage) in [
        (Failover::Manual, COVERED, Coverage::Manual),
        (Failover::Permit, Habits { supervised: false, ..COVERED }, Coverage::Unsupervised),
        (Failover::Permit, Habits { confirms: Some(false), ..COVERED }, Coverage::Unconfirming),
    ] {
        scene.store = scene.db.open_with(crate::database::STALE_AFTER, failover).await;
        beat(&scene, FIRST_LIFE, habits).await.unwrap();
        scene.silence("cell-1").await;
        assert_eq!((left_after_a_sweep(&scene).await, scene.status().await.failover), (1, coverage));
    }
}

async fn nothing_moves_after_an_outage_or_a_restore_or_while_most_cells_are_silent(db: Database) {
    let scene = lapsed(db, &["key"], Failover::Permit, COVERED).await;
    let outage = format!(
        "INSERT INTO outages SELECT heartbeat_at, heartbeat_at + {} FROM cells WHERE id = 'cell-1'",
        STALE_AFTER.as_millis()
    );
    for (trouble, mended) in [
        (outage.as_str(), "DELETE FROM outages"),
        ("UPDATE generation SET restored_at = 1", "UPDATE generation SET restored_at = NULL"),
    ] {
        scene.db.execute(trouble).await;
        assert_eq!((left_after_a_sweep(&scene).await, scene.status().await.failed_over), (1, false), "{trouble}");
        scene.db.execute(mended).await;
    }
    scene.silence("cell-2").await;
    assert_eq!(left_after_a_sweep(&scene).await, 1);
    scene.store.heartbeat(&id("cell-2"), &idle(FIRST_LIFE)).await.unwrap();
    assert_eq!(left_after_a_sweep(&scene).await, 0);
}

async fn keys_that_find_no_room_move_when_there_is_some_or_stay_with_the_healed_cell(db: Database) {
    let scene = lapsed(db, &["one", "two"], Failover::Permit, COVERED).await;
    let set_capacity = async |cell, keys| {
        scene.store.heartbeat(&id(cell), &Heartbeat { capacity: Some(keys), ..idle(FIRST_LIFE) }).await.unwrap()
    };
    set_capacity("cell-2", 0).await;
    set_capacity("cell-3", 0).await;
    assert_eq!(left_after_a_sweep(&scene).await, 2);
    set_capacity("cell-3", 1).await;
    assert_eq!(left_after_a_sweep(&scene).await, 1);

    scene.db.execute("UPDATE cells SET failed_over_at = failed_over_at - 10").await;
    beat(&scene, "healed", COVERED).await.unwrap();
    let confirm = Confirm { incarnation: id("healed"), keys: vec![id("one"), id("two")] };
    let own = async || scene.store.confirm(&scene.cell, &confirm).await.unwrap().own.len();
    assert_eq!((own().await, scene.status().await.unserved), (0, 1), "the key is still ownerless");
    assert_eq!((left_after_a_sweep(&scene).await, own().await), (1, 1));
}

async fn an_epoch_rises_with_each_owner_and_each_holder(db: Database) {
    let scene = Scene::new(db, &["key"]).await;
    let mut epochs = vec![epoch(&scene, "cell-1", FIRST_LIFE).await];
    for life in ["second-life", FIRST_LIFE] {
        scene.silence("cell-1").await;
        scene.beat(life).await.unwrap();
        epochs.push(epoch(&scene, "cell-1", life).await);
    }
    scene.store.release(&scene.cell, &scene.release_of("key").await).await.unwrap();
    scene.store.assign(&Assign { key: id("key"), cell: Some(id("cell-2")) }).await.unwrap();
    epochs.push(epoch(&scene, "cell-2", FIRST_LIFE).await);
    assert!(epochs[0].is_some() && epochs.is_sorted_by(|earlier, later| earlier < later), "{epochs:?}");
}

async fn early_votes_and_a_reviewed_release_wait_for_the_permit(db: Database) {
    let scene = Scene::new(db, &["key"]).await;
    let review = Review { pull_request: 1, approvers: Vec::new() };
    let release = ReviewedRelease { run: None, commit: id(&"a".repeat(40)), review, replacements: Vec::new() };
    assert_eq!(reason(scene.store.release_reviewed(&scene.cell, &release).await), Reason::PermitHeld);

    scene.db.execute("UPDATE cells SET heartbeat_at = heartbeat_at - 10").await;
    scene.store.vote_to_release(&scene.cell, "first", "it is dead").await.unwrap();
    let votes = scene.store.vote_to_release(&scene.cell, "second", "it is dead").await.unwrap();
    assert!(!votes.released && votes.waiting.is_some());
    assert_eq!((left_after_a_sweep(&scene).await, scene.status().await.votes), (1, 2));
    scene.silence("cell-1").await;
    assert_eq!((left_after_a_sweep(&scene).await, scene.status().await.standing), (0, Standing::Unproven));
}

async fn more_keys_than_a_batch_are_marked_redirected_and_placed(db: Database) {
    let scene = lapsed(db, &[], Failover::Permit, COVERED).await;
    let rows = Vec::from_iter((0..2500).map(|number| format!("('key-{number}', 'cell-1')"))).join(", ");
    scene.db.execute(&format!("INSERT INTO assignments (work_key, cell) VALUES {rows}")).await;
    scene.db.execute("UPDATE cells SET capacity = 3000").await;
    let load = async |cell| scene.store.overview_of(&id(cell)).await.unwrap().evacuation;
    for to in ["cell-2", "cell-3"] {
        for _ in 0..3 {
            scene.store.migrate(&scene.cell, &all_to(to)).await.unwrap();
        }
        assert_eq!((load("cell-1").await.migrating, load(to).await.incoming), (2500, 2500));
    }
    for _ in 0..3 {
        scene.store.sweep().await.unwrap();
    }
    assert_eq!(load("cell-3").await.assignments, 2500);
}
