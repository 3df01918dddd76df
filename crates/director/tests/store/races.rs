//! Two directors on one database.

use std::{
    collections::BTreeSet,
    fmt::Debug,
    sync::atomic::{AtomicBool, Ordering},
};

use cellfence_core::api::director::Admission;
use cellfence_core::{
    Reason, Role, Status,
    api::director::{Assign, Heartbeat},
};
use cellfence_director::{Error, store::Store};
use tokio::task::JoinSet;

use crate::{
    database::Database,
    scene::{Beat, CAPACITY, FIRST_LIFE, Scene, abort, id, idle, open, reason, start},
};

const RACERS: usize = 16;

on_both_databases!(
    of_racing_moves_exactly_one_wins,
    admission_and_start_never_both_win,
    racing_assignments_give_a_key_one_owner_and_overfill_no_cell,
    racing_first_heartbeats_make_one_cell,
    no_heartbeat_is_accepted_after_the_start_that_it_races,
);
// On one thread the writer cannot run before all of the heartbeats are queued.
on_both_databases!("current_thread": heartbeats_written_together_each_get_their_own_verdict);

/// Runs every racer at once, on the two stores in turn.
async fn race<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
    stores: &[Store; 2],
    racer: impl Fn(Store, usize) -> F,
) -> Vec<T> {
    (0..RACERS).map(|number| racer(stores[number % 2].clone(), number)).collect::<JoinSet<_>>().join_all().await
}

/// Every loser must have got a clean refusal, not a database error.
#[track_caller]
fn winners<T: Debug>(answers: Vec<Result<T, Error>>, losers_get: &Reason) -> Vec<T> {
    let (won, lost): (Vec<_>, Vec<_>) = answers.into_iter().partition(Result::is_ok);
    lost.into_iter().for_each(|answer| assert_eq!(reason(answer), *losers_get));
    won.into_iter().flatten().collect()
}

async fn two_directors(db: Database) -> (Scene, [Store; 2]) {
    let scene = Scene::new(db, &[]).await;
    let stores = [scene.store.clone(), scene.db.open().await];
    (scene, stores)
}

async fn of_racing_moves_exactly_one_wins(db: Database) {
    let (scene, stores) = two_directors(db).await;
    let make = async |store: Store, change| store.make_move(&id("cell-1"), &change).await;
    let opened = winners(race(&stores, |store, _| make(store, open(None, Role::Source))).await, &Reason::Conflict);
    assert_eq!((opened.len(), scene.db.count("attempts").await), (1, 1));

    let either = |number| if number % 4 < 2 { start(&opened[0]) } else { abort(&opened[0]) };
    let moved = winners(race(&stores, |store, number| make(store, either(number))).await, &Reason::Conflict);
    assert_eq!(moved, [scene.ledger().await.attempt.unwrap()]);

    if moved[0].status == Status::Aborted {
        scene.make(start(&scene.pending(Role::Source).await)).await.unwrap();
    }
    scene.silence("cell-1").await;
    let started = scene.ledger().await.attempt.unwrap();
    let attest = |store, _| {
        let (scene, started) = (Scene { store, ..scene.clone() }, started.clone());
        async move { scene.attest(&started).await }
    };
    let completed = winners(race(&stores, attest).await, &Reason::Conflict);
    assert_eq!((completed.len(), scene.db.count("fences").await), (1, 1));
}

/// Admission comes first in the first round and last in the last, so each side loses once whatever the scheduler does.
async fn admission_and_start_never_both_win(db: Database) {
    let (scene, [_, other]) = two_directors(db).await;
    for round in 1..=RACERS {
        let pending = scene.pending(Role::Source).await;
        let on = Admission::by_operator(true);
        let (admit, begin) = (other.set_admission(&scene.cell, &on), scene.make(start(&pending)));
        let (admitted, started) = match round {
            1 => (admit.await, begin.await),
            RACERS => {
                let started = begin.await;
                (admit.await, started)
            }
            _ => tokio::join!(admit, begin),
        };
        if admitted.is_err() {
            assert_eq!((reason(admitted), started.unwrap().status), (Reason::CellClosed, Status::Started));
            break;
        }
        assert_eq!(reason(started), Reason::AdmissionOn);
        scene.admit("cell-1", false).await.unwrap();
    }
    assert_eq!(scene.ledger().await.attempt.unwrap().status, Status::Started);
    assert!(!scene.status().await.admitting);
}

async fn racing_assignments_give_a_key_one_owner_and_overfill_no_cell(db: Database) {
    let (scene, stores) = two_directors(db).await;
    let assign =
        async |store: Store, key: String, cell| store.assign(&Assign { key: id(&key), cell: Some(id(cell)) }).await;
    let answers = race(&stores, |store, number| assign(store, "shared".into(), ["cell-2", "cell-3"][number % 2])).await;
    let owners: BTreeSet<_> = answers.into_iter().map(|answer| answer.unwrap().cell.to_string()).collect();
    assert_eq!(owners, [scene.owner("shared").await].into());

    scene.admit("cell-1", true).await.unwrap();
    let answers = race(&stores, |store, number| assign(store, format!("tenant-{number}"), "cell-1")).await;
    assert_eq!(winners(answers, &Reason::NoRoom).len(), CAPACITY as usize);
    assert_eq!(scene.status().await.assignments, u64::from(CAPACITY));
}

async fn racing_first_heartbeats_make_one_cell(db: Database) {
    let stores = [db.open().await, db.open().await];
    let beat = async |store: Store, number| store.heartbeat(&id("new"), &idle(&format!("life-{number}"))).await;
    for answer in race(&stores, beat).await {
        assert!(!answer.unwrap().admitting);
    }
    assert_eq!(db.count("cells").await, 1);
    assert_eq!(db.count("incarnations").await, RACERS as i64, "a later fence must cover them all");
}

async fn heartbeats_written_together_each_get_their_own_verdict(db: Database) {
    let scene = Scene::new(db, &[]).await;
    scene.fence(Role::Source).await;
    scene.store.reopen(&scene.cell).await.unwrap();
    scene.admit("cell-3", false).await.unwrap();
    let before = scene.ledger().await.cell.unwrap();
    let sent =
        |leases| Heartbeat { leases: Some(leases), connections: None, assignments: Some(u32::MAX), ..idle(FIRST_LIFE) };
    let beat = async |cell: &str, leases| scene.store.heartbeat(&id(cell), &sent(leases)).await;

    let (refused, admitting, draining) = tokio::join!(beat("cell-1", 1), beat("cell-2", 2), beat("cell-3", 3));
    assert_eq!(reason(refused), Reason::IncarnationFenced);
    assert_eq!((admitting.unwrap().admitting, draining.unwrap().admitting), (true, false));
    let after = scene.ledger().await.cell.unwrap();
    assert!(after.contact.at > before.contact.at && after.heartbeat_at == before.heartbeat_at);
    let mut moments = BTreeSet::new();
    for (cell, leases) in [("cell-2", 2), ("cell-3", 3)] {
        let stored = scene.store.ledger(&id(cell), &[]).await.unwrap().cell.unwrap();
        assert_eq!((stored.heartbeat, stored.contact.at), (sent(leases), stored.heartbeat_at));
        moments.insert(stored.heartbeat_at);
    }
    assert_eq!(moments.len(), 1, "one statement wrote both");
}

async fn no_heartbeat_is_accepted_after_the_start_that_it_races(db: Database) {
    let (scene, [_, other]) = two_directors(db).await;
    let pending = scene.pending(Role::Source).await;
    let has_started = AtomicBool::new(false);
    let begin = async {
        let started = scene.make(start(&pending)).await.unwrap();
        has_started.store(true, Ordering::SeqCst);
        started.started_at.unwrap()
    };
    let beat_past_the_start = async |store: &Store| loop {
        let is_late = has_started.load(Ordering::SeqCst);
        match store.heartbeat(&scene.cell, &idle(FIRST_LIFE)).await {
            Ok(_) => assert!(!is_late, "a cell that is being fenced had a heartbeat accepted"),
            refused => assert_eq!(reason(refused), Reason::CellClosed),
        }
        if is_late {
            return;
        }
    };
    let ((), (), started_at) = tokio::join!(beat_past_the_start(&other), beat_past_the_start(&scene.store), begin);
    let cell = scene.ledger().await.cell.unwrap();
    assert!(cell.heartbeat_at <= started_at && started_at <= cell.contact.at, "{cell:?} around {started_at}");
}
