//! Work moves only when its cell releases it or is fenced.

use cellfence_core::{
    CellId, Reason, Role,
    api::director::{Admission, Assign, Migrate, Release},
};

use crate::{
    database::Database,
    scene::{Beat, CAPACITY, FIRST_LIFE, Scene, all_to, failed_target, id, idle, reason},
};

on_both_databases!(
    a_migration_completes_on_release_or_on_the_fence,
    no_key_moves_to_a_cell_that_is_silent_or_does_not_admit,
    a_second_migration_redirects_the_first,
    a_dead_cell_keeps_its_work_until_it_is_fenced,
    work_left_on_a_fenced_cell_goes_to_whoever_asks,
    cells_that_are_drained_at_once_overfill_no_replacement,
);

async fn a_migration_completes_on_release_or_on_the_fence(db: Database) {
    let scene = Scene::new(db, &["released", "kept"]).await;
    scene.store.migrate(&scene.cell, &all_to("cell-2")).await.unwrap();
    assert_eq!(scene.beat(FIRST_LIFE).await.unwrap().release.len(), 2);

    let released = scene.release_of("released").await;
    let release = |incarnation| Release { incarnation: id(incarnation), ..released.clone() };
    assert_eq!(reason(scene.store.release(&scene.cell, &release("another-life")).await), Reason::Conflict);
    assert_eq!(scene.store.release(&id("cell-3"), &release(FIRST_LIFE)).await.unwrap().released, 0);
    assert_eq!(scene.owner("released").await, "cell-1");

    for expected in [1, 0] {
        assert_eq!(scene.store.release(&scene.cell, &release(FIRST_LIFE)).await.unwrap().released, expected);
        assert_eq!([scene.owner("released").await, scene.owner("kept").await], ["cell-2", "cell-1"]);
    }
    scene.fence(Role::Source).await;
    assert_eq!(scene.owner("kept").await, "cell-2");
}

async fn a_dead_cell_keeps_its_work_until_it_is_fenced(db: Database) {
    let scene = Scene::new(db, &["tenant"]).await;
    let try_to_move = async || {
        scene.store.migrate(&scene.cell, &all_to("cell-3")).await.unwrap();
        scene.store.assign(&Assign { key: id("tenant"), cell: Some(id("cell-2")) }).await.unwrap().cell.to_string()
    };
    scene.silence("cell-1").await;
    assert_eq!(try_to_move().await, "cell-1");
    let attempt = scene.switched_off(failed_target()).await;
    assert_eq!(try_to_move().await, "cell-1");

    scene.attest(&attempt).await.unwrap();
    assert_eq!(scene.owner("tenant").await, "cell-3");
    let onto_the_fenced = Assign { key: id("new"), cell: Some(id("cell-1")) };
    assert_eq!(reason(scene.store.assign(&onto_the_fenced).await), Reason::NoRoom);
    assert_eq!(reason(scene.store.migrate(&id("cell-3"), &all_to("cell-1")).await), Reason::NoRoom);
}

async fn work_left_on_a_fenced_cell_goes_to_whoever_asks(db: Database) {
    let scene = Scene::new(db, &["tenant"]).await;
    let attempt = scene.switched_off(failed_target()).await;
    scene.admit("cell-3", false).await.unwrap();
    scene.admit("cell-2", false).await.unwrap();
    scene.attest(&attempt).await.unwrap();
    scene.admit("cell-2", true).await.unwrap();

    let onto = |cell| Assign { key: id("tenant"), cell: Some(id(cell)) };
    assert_eq!(reason(scene.store.assign(&onto("cell-3")).await), Reason::NoRoom);
    assert_eq!(scene.owner("tenant").await, "cell-1");
    scene.store.assign(&onto("cell-2")).await.unwrap();
    assert_eq!(scene.owner("tenant").await, "cell-2");
}

async fn cells_that_are_drained_at_once_overfill_no_replacement(db: Database) {
    let (scene, sources) = (Scene::new(db, &[]).await, ["a", "b", "c", "d"].map(id));
    for cell in &sources {
        scene.store.heartbeat(cell, &idle(FIRST_LIFE)).await.unwrap();
        scene.store.set_admission(cell, &Admission::by_operator(true)).await.unwrap();
        for number in 0..CAPACITY {
            scene
                .store
                .assign(&Assign { key: id(&format!("{cell}-{number}")), cell: Some(cell.clone()) })
                .await
                .unwrap();
        }
    }
    // The first admits nothing, so it gets no share.
    let replacements: [CellId; 3] = ["cell-1", "cell-2", "cell-3"].map(id);
    let drains = sources.map(|cell| {
        let (store, replacements) = (scene.store.clone(), replacements.clone());
        tokio::spawn(async move {
            store.migrate(&cell, &Migrate::all(replacements[0].clone(), replacements[1..].to_vec())).await.is_ok()
        })
    });
    let mut drained = 0;
    for drain in drains {
        drained += u32::from(drain.await.unwrap());
    }
    assert_eq!(drained, 2);
    for (cell, incoming) in replacements.iter().zip([0, 10, 10]) {
        assert_eq!(scene.store.overview_of(cell).await.unwrap().evacuation.incoming, incoming);
    }
}

async fn no_key_moves_to_a_cell_that_is_silent_or_does_not_admit(db: Database) {
    let scene = Scene::new(db, &["one", "two", "three"]).await;
    scene.store.migrate(&scene.cell, &all_to("cell-2")).await.unwrap();
    scene.silence("cell-2").await;
    scene.store.release(&scene.cell, &scene.release_of("one").await).await.unwrap();
    scene.store.heartbeat(&id("cell-2"), &crate::scene::idle(FIRST_LIFE)).await.unwrap();
    scene.admit("cell-2", false).await.unwrap();
    scene.store.release(&scene.cell, &scene.release_of("two").await).await.unwrap();
    assert_eq!(scene.db.count("assignments").await, 1, "a router gives the other two a new owner");

    scene.silence("cell-1").await;
    scene.fence(failed_target()).await;
    assert_eq!(scene.owner("three").await, "cell-3");
}

async fn a_second_migration_redirects_the_first(db: Database) {
    let scene = Scene::new(db, &["key"]).await;
    let target = async || scene.store.assignment(&id("key")).await.unwrap().migrating_to;
    for to in ["cell-2", "cell-3"] {
        scene.store.migrate(&scene.cell, &all_to(to)).await.unwrap();
        assert_eq!(target().await, Some(id(to)));
    }
    assert_eq!(reason(scene.store.migrate(&scene.cell, &all_to("nowhere")).await), Reason::NoRoom);
    assert_eq!(target().await, Some(id("cell-3")));
}
