//! Stopping a run, and the guard on live work in the transaction that starts an attempt.

use cellfence_core::api::director::Admission;
use cellfence_core::{
    Attempt, Reason, Role, Status, WorkflowRun,
    api::director::Heartbeat,
    fences::{
        ledger::Move,
        stops::{RunEvent, RunNote},
    },
};

use crate::{
    database::Database,
    scene::{Beat, FIRST_LIFE, Scene, failed_target, fresh_id, idle, reason, start},
};

const RACES: u64 = 100;

on_both_databases!(
    a_stop_and_a_start_never_both_win,
    admission_on_names_the_runs_that_it_stops_and_they_cannot_undo_it,
    a_cell_that_has_come_back_to_life_is_not_started_on_without_force,
);

fn run(id: u64) -> WorkflowRun {
    WorkflowRun { repository: "acme/infra".into(), run_id: id.to_string(), run_attempt: "1".into() }
}

fn note(event: RunEvent, id: u64) -> RunNote {
    RunNote { event, run: run(id), actor: "on-call".into(), listed_at: None }
}

fn off_for(id: u64) -> Admission {
    Admission { admitting: false, run: Some(run(id)), restore: None }
}

fn start_in(attempt: &Attempt, id: u64, force: bool) -> Move {
    Move::Start { attempt: attempt.reference(), successor: fresh_id(), run: Some(run(id)), force, checks: Vec::new() }
}

/// At two directors. The first three rounds let each kind of stop go first, and the next three let the start.
async fn a_stop_and_a_start_never_both_win(db: Database) {
    let (scene, mut starts) = (Scene::new(db, &[]).await, 0);
    let other = scene.db.open().await;
    for round in 0..RACES {
        let (id, pending) = (2 * round + 1, scene.pending(Role::Source).await);
        scene.store.note_run(&scene.cell, &note(RunEvent::Began, id)).await.unwrap();
        let stop = async {
            match round % 3 {
                0 => other.note_run(&scene.cell, &note(RunEvent::Cancelled, id)).await,
                1 => other.note_run(&scene.cell, &note(RunEvent::Aborts, id + 1)).await,
                _ => other.set_admission(&scene.cell, &Admission::by_operator(true)).await.map(drop),
            }
        };
        let begin = scene.make(start_in(&pending, id, false));
        let (stopped, started) = match round {
            0..3 => (stop.await, begin.await),
            3..6 => {
                let started = begin.await;
                (stop.await, started)
            }
            _ => tokio::join!(stop, begin),
        };
        assert_ne!(stopped.is_ok(), started.is_ok(), "round {round}: {stopped:?}, {started:?}");
        if stopped.is_ok() {
            assert_eq!((reason(started), scene.ledger().await.status()), (Reason::RunStopped, Some(Status::Pending)));
            scene.admit("cell-1", false).await.unwrap();
        } else {
            starts += 1;
            scene.db.execute("DELETE FROM attempts; UPDATE cells SET fencing = 0, attempt_id = NULL").await;
        }
    }
    println!("the start won {starts} of {RACES} races");
}

async fn admission_on_names_the_runs_that_it_stops_and_they_cannot_undo_it(db: Database) {
    let scene = Scene::new(db, &[]).await;
    for (event, id) in [(RunEvent::Began, 7), (RunEvent::Began, 8), (RunEvent::Ended, 7)] {
        scene.store.note_run(&scene.cell, &note(event, id)).await.unwrap();
    }
    let set = scene.store.set_admission(&scene.cell, &Admission::by_operator(true)).await.unwrap();
    assert_eq!(Vec::from_iter(set.stopped.iter().map(ToString::to_string)), ["run 8 of on-call"]);

    assert_eq!(reason(scene.store.set_admission(&scene.cell, &off_for(8)).await), Reason::RunStopped);
    assert_eq!(reason(scene.store.note_run(&scene.cell, &note(RunEvent::Began, 8)).await), Reason::RunStopped);
    assert!(scene.status().await.admitting);
    scene.store.set_admission(&scene.cell, &off_for(9)).await.unwrap();
}

async fn a_cell_that_has_come_back_to_life_is_not_started_on_without_force(db: Database) {
    let scene = Scene::new(db, &[]).await;
    scene.silence("cell-1").await;
    let busy = Heartbeat { connections: Some(3), ..idle(FIRST_LIFE) };
    let source = scene.pending(Role::Source).await;
    scene.store.heartbeat(&scene.cell, &busy).await.unwrap();
    assert_eq!(reason(scene.make(start_in(&source, 1, true)).await), Reason::ConnectionsOpen);

    let target = scene.pending(failed_target()).await;
    assert_eq!(reason(scene.make(start(&target)).await), Reason::ConnectionsOpen);
    // Its word on its own work asks for more room than there is, and must not keep it from being fenced.
    scene.store.heartbeat(&scene.cell, &Heartbeat { assignments: Some(u32::MAX), ..busy }).await.unwrap();
    assert_eq!(scene.make(start_in(&target, 1, true)).await.unwrap().status, Status::Started);
}
