//! The audit trail and the evidence.

use cellfence_core::{
    Reason, Role,
    api::audit::{Action, Event},
};
use serde_json::json;

use crate::{
    database::{Database, RETENTION},
    scene::{Scene, abort, reason, start},
};

on_both_databases!(
    a_history_goes_back_to_the_start_and_is_bounded,
    the_trail_has_what_happened_and_only_grows,
    evidence_is_kept_once_and_outlives_its_attempt
);

async fn the_trail_has_what_happened_and_only_grows(db: Database) {
    let mut scene = Scene::new(db, &[]).await;
    scene.store = scene.store.acting_as("broker@example.com", Some("on-call".into()));
    let pending = scene.pending(Role::Source).await;
    scene.make(abort(&pending)).await.unwrap();
    assert_eq!(reason(scene.make(start(&pending)).await), Reason::Conflict);
    scene.store.audit(Event::new(Action::Refused, Some(&scene.cell), "'); \0\n".repeat(1000))).await.unwrap();

    let trail = scene.store.audit_trail(Some(&scene.cell), None).await.unwrap();
    let actions: Vec<_> = trail.iter().map(|entry| entry.event.action).collect();
    assert_eq!(
        actions,
        [Action::Refused, Action::Aborted, Action::Prepared, Action::AdmissionOff, Action::AdmissionOn]
    );
    assert_eq!((trail[1].account.as_str(), trail[1].event.actor.as_deref()), ("broker@example.com", Some("on-call")));
    assert!(trail[0].event.detail.starts_with("'); \0\n") && trail[0].event.detail.len() == 2000);
    let older = scene.store.audit_trail(Some(&scene.cell), Some(trail[1].number.try_into().unwrap())).await.unwrap();
    assert_eq!(older, trail[2..]);

    for statement in ["UPDATE audit SET account = 'nobody'", "DELETE FROM audit"] {
        assert!(scene.db.try_execute(statement).await.unwrap_err().to_string().contains("append-only"));
    }
    assert_eq!(scene.store.audit_trail(None, None).await.unwrap().len(), trail.len() + 2);
}

async fn evidence_is_kept_once_and_outlives_its_attempt(db: Database) {
    let scene = Scene::new(db, &[]).await;
    let (store, first, second) = (&scene.store, json!({"signed": 1}), json!({"signed": 2}));
    let aborted = scene.make(abort(&scene.pending(Role::Source).await)).await.unwrap();
    let open = scene.pending(Role::Source).await;
    assert_eq!(reason(store.keep_evidence(&open.id, &first).await), Reason::Conflict);

    let histories = store.histories(&scene.cell, Some(&open.id)).await.unwrap();
    let told: Vec<_> = histories.iter().map(|it| (&it.attempt.id, it.entries.len(), it.evidence.is_some())).collect();
    // Each begins with the admission that was switched off for it.
    assert_eq!(told, [(&open.id, 2, false), (&aborted.id, 3, false)]);

    assert_eq!(store.keep_evidence(&aborted.id, &first).await.unwrap(), first);
    assert_eq!(store.keep_evidence(&aborted.id, &second).await.unwrap(), first);
    assert_eq!(store.histories(&scene.cell, None).await.unwrap(), []);
    scene.db.execute(&format!("UPDATE attempts SET ended_at = ended_at - {}", RETENTION.as_millis() * 2)).await;
    assert_eq!(store.prune().await.unwrap(), 1);
    assert_eq!(store.evidence(&aborted.id).await.unwrap(), first);
}

async fn a_history_goes_back_to_the_start_and_is_bounded(db: Database) {
    let scene = Scene::new(db, &[]).await;
    scene.make(abort(&scene.pending(Role::Source).await)).await.unwrap();
    let first = scene.pending(Role::Source).await;
    let refuse = async |number: usize| {
        let event = Event::new(Action::Refused, Some(&scene.cell), number.to_string());
        scene.store.audit(Event { attempt: Some(first.id.clone()), ..event }).await.unwrap().number
    };
    assert_eq!(refuse(0).await, refuse(0).await, "a repeat is one entry");
    for number in 1..120 {
        refuse(number).await;
        if number == 60 {
            scene.make(start(&first)).await.unwrap();
        }
    }
    let rebound = scene.pending(Role::Source).await;

    let entries = scene.store.histories(&scene.cell, Some(&rebound.id)).await.unwrap().swap_remove(0).entries;
    let moves = entries.iter().map(|entry| entry.event.action).filter(|action| *action != Action::Refused);
    assert_eq!(
        (Vec::from_iter(moves), entries.len()),
        (vec![Action::AdmissionOff, Action::Prepared, Action::Started, Action::Prepared], 102)
    );
}
