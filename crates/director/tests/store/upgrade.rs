//! A database that an earlier director wrote must keep working. Never edit a dump to make this pass: add a migration.

use cellfence_core::{
    Reason, Status,
    api::{audit::Action, director::Standing},
    fences::evidence::Statement,
};
use serde_json::{Value, json};

use crate::{
    database::Database,
    scene::{Beat, abort, id, idle, reason, start},
};

const DUMP: &str = include_str!("version-1/ledger.sql");

on_both_databases!(
    a_version_1_database_keeps_its_attempt_and_its_fence,
    the_released_database_keeps_all_that_it_holds,
    a_fence_that_was_in_doubt_opens_with_an_alarm
);

async fn a_version_1_database_keeps_its_attempt_and_its_fence(db: Database) {
    db.execute(match db.is_sqlite() {
        true => include_str!("version-1/migrations-sqlite.sql"),
        false => include_str!("version-1/migrations-postgres.sql"),
    })
    .await;
    db.execute(DUMP).await;
    let (store, fenced, prepared) = (db.open().await, id("cell-2"), id("cell-1"));

    assert_eq!(store.overview_of(&fenced).await.unwrap().status().standing, Standing::Fenced);
    let completed = store.ledger(&fenced, &[]).await.unwrap().attempt.unwrap();
    assert_eq!(completed.status, Status::Completed);
    assert!(completed.operation().is_some());
    assert_eq!(store.assignment(&id("cell-2-tenant-1")).await.unwrap().cell, id("cell-3"));
    let [unsigned] = store.histories(&fenced, None).await.unwrap().try_into().unwrap();
    assert_eq!(Statement::of(&unsigned).unwrap().predicate.attempt, completed, "it can still be signed");
    store.reopen(&fenced).await.unwrap();
    let old_life = idle(completed.binding.incarnation.as_str());
    assert_eq!(reason(store.heartbeat(&fenced, &old_life).await), Reason::IncarnationFenced);

    let [pending] = store.open_attempts().await.unwrap().try_into().unwrap();
    assert_eq!(store.make_move(&prepared, &abort(&pending)).await.unwrap().status, Status::Aborted);
}

/// Made from today's migrations, since the release's checksums fail the opening if one of them has changed.
async fn released(db: &Database) {
    let [first_migration, audit_table, later_migrations] = match db.is_sqlite() {
        true => [
            include_str!("version-1/migrations-sqlite.sql"),
            include_str!("../../migrations/0003_audit.sqlite.sql"),
            include_str!("version-3/migrations-sqlite.sql"),
        ],
        false => [
            include_str!("version-1/migrations-postgres.sql"),
            include_str!("../../migrations/0003_audit.postgres.sql"),
            include_str!("version-3/migrations-postgres.sql"),
        ],
    };
    let ledger = include_str!("../../migrations/0001_ledger.sql");
    let evidence = include_str!("../../migrations/0002_evidence.sql");
    let rows = include_str!("version-3/rows.sql");
    db.execute(&[ledger, evidence, audit_table, first_migration, later_migrations, rows].concat()).await;
}

async fn the_released_database_keeps_all_that_it_holds(db: Database) {
    released(&db).await;
    let (store, fenced, prepared) = (db.open().await, id("cell-2"), id("cell-1"));

    assert_eq!(store.overview_of(&fenced).await.unwrap().status().standing, Standing::Fenced);
    assert_eq!(store.assignment(&id("cell-2-tenant-4")).await.unwrap().cell, id("cell-3"));
    let replacement = store.overview_of(&id("cell-3")).await.unwrap().status();
    assert_eq!((replacement.admitting, replacement.assignments), (true, 12));

    let completed = store.ledger(&fenced, &[]).await.unwrap().attempt.unwrap();
    assert_eq!(completed.operation(), Some(&id("operation-1798218175429-3ed5edbbae0e4")));
    let aborted = store.attempt(&id("ff5b9495938f9e9d8b2dad75a7537573")).await.unwrap();
    for (cell, attempt, result) in [(&fenced, &completed, "fenced"), (&prepared, &aborted, "aborted")] {
        let [history] = store.histories(cell, Some(&attempt.id)).await.unwrap().try_into().unwrap();
        let (signed, today) = (history.evidence.clone().unwrap(), json!(Statement::of(&history).unwrap().predicate));
        let mut today = today;
        today["attempt"]["binding"]["route"] = today["attempt"]["binding"]["target"]["route"].clone();
        assert_eq!(signed["result"], result);
        assert_eq!(signed["signatures"].as_array().unwrap().len(), 1);
        for field in ["result", "attempt", "asked_by", "review", "guards", "checks"] {
            assert_holds(&today[field], &signed[field]);
        }
        let moments = |statement: &Value| statement["timeline"].as_array().unwrap().clone();
        assert!(moments(&signed).iter().all(|moment| moments(&today).contains(moment)), "{}", today["timeline"]);
    }

    let [pending] = store.open_attempts().await.unwrap().try_into().unwrap();
    assert_eq!((&pending.id, pending.status), (&id("ae10bbabf4cc278861c0e46dfca25bc7"), Status::Pending));
    db.execute("UPDATE attempts SET expires_at = 4102444800000 WHERE status = 'pending'").await;
    store.heartbeat(&id("cell-3"), &idle("today")).await.unwrap();
    store.heartbeat(&prepared, &idle(pending.binding.incarnation.as_str())).await.unwrap();
    assert_eq!(store.make_move(&prepared, &start(&pending)).await.unwrap().status, Status::Started);

    let trail = store.audit_trail(None, None).await.unwrap();
    let at = |number| &trail.iter().find(|entry| entry.number == number).unwrap().event;
    assert_eq!((trail.len(), at(24).action), (24, Action::Started));
    assert_eq!((at(5).action, at(5).detail.as_str()), (Action::Migration, "4 assignments to cell-3"));
    assert!(trail.iter().all(|entry| entry.event.action != Action::Other));
}

async fn a_fence_that_was_in_doubt_opens_with_an_alarm(db: Database) {
    released(&db).await;
    db.execute("UPDATE cells SET contact_at = 4102444800000 WHERE id = 'cell-2'").await;
    let status = db.open().await.overview_of(&id("cell-2")).await.unwrap().status();
    assert_eq!((status.fenced, status.broken.as_deref()), (false, Some("a heartbeat came after the fence")));
}

/// Today's value may have more fields.
#[track_caller]
fn assert_holds(today: &Value, released: &Value) {
    match (today, released) {
        (_, Value::Object(fields)) => fields.iter().for_each(|(name, value)| assert_holds(&today[name], value)),
        (Value::Array(new), Value::Array(old)) if new.len() == old.len() => {
            new.iter().zip(old).for_each(|(new, old)| assert_holds(new, old));
        }
        _ => assert_eq!(today, released),
    }
}
