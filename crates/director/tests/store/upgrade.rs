//! A database that the first release wrote must keep working. Never edit the dump to make this pass: add a migration.

use cellfence_core::{Reason, Status, api::director::Standing, evidence::Statement};

use crate::{
    database::Database,
    scene::{abort, id, idle, reason},
};

const DUMP: &str = include_str!("version-1/ledger.sql");

on_both_databases!(a_version_1_database_keeps_its_attempt_and_its_fence);

async fn a_version_1_database_keeps_its_attempt_and_its_fence(db: Database) {
    db.execute(match db.is_sqlite() {
        true => include_str!("version-1/migrations-sqlite.sql"),
        false => include_str!("version-1/migrations-postgres.sql"),
    })
    .await;
    db.execute(DUMP).await;
    let (store, fenced, prepared) = (db.open().await, id("cell-2"), id("cell-1"));

    assert_eq!(store.overview_of(&fenced).await.unwrap().status().standing, Standing::Fenced);
    let completed = store.ledger(&fenced, None).await.unwrap().attempt.unwrap();
    assert_eq!(completed.status, Status::Completed);
    assert!(completed.operation().is_some());
    assert_eq!(store.assignment(&id("cell-2-tenant-1")).await.unwrap().cell, id("cell-3"));
    let [unsigned] = store.histories(&fenced, None).await.unwrap().try_into().unwrap();
    assert_eq!(Statement::of(&unsigned).unwrap().predicate.attempt, completed, "it can still be signed");
    store.reopen(&fenced, "operator").await.unwrap();
    let old_life = idle(completed.binding.incarnation.as_str());
    assert_eq!(reason(store.heartbeat(&fenced, &old_life).await), Reason::IncarnationFenced);

    let [pending] = store.open_attempts().await.unwrap().try_into().unwrap();
    assert_eq!(store.make_move(&prepared, &abort(&pending)).await.unwrap().status, Status::Aborted);
}
