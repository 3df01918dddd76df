//! The lease and the clean-up on an in-memory store, with paused time.
#![cfg(test)]

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicI64, Ordering::SeqCst},
    },
    time::Duration,
};

use cellfence_core::{api::broker::AttemptSummary, workspaces::StateLocation};
use cellfence_engine::{
    clean_up::CleanUp,
    lease::{Held, Lease, Taking},
    plans::Plans,
    state_lock::OWNER_STAMP,
};
use cellfence_google::{
    Error,
    storage::{ABSENT, Object, ObjectStore, Upload},
};
use serde_json::json;
use tokio::time::{Instant, sleep};

const TERM: Duration = Duration::from_secs(30);
const LOCK: &str = "default.tflock";

type Objects = BTreeMap<String, (Object, Vec<u8>)>;

#[derive(Clone, Default)]
struct Memory {
    objects: Arc<Mutex<Objects>>,
    generations: Arc<AtomicI64>,
    /// For this process alone.
    is_down: Arc<AtomicBool>,
    /// How long the answer to a write takes, once it has landed.
    delay: Duration,
}

impl Memory {
    fn of_another_process(&self) -> Self {
        Self { is_down: Arc::default(), ..self.clone() }
    }

    fn objects(&self) -> Result<std::sync::MutexGuard<'_, Objects>, Error> {
        if self.is_down.load(SeqCst) { Err(Error::NoAnswer("down".into())) } else { Ok(self.objects.lock().unwrap()) }
    }

    fn names(&self) -> Vec<String> {
        self.objects.lock().unwrap().keys().filter(|name| *name != "lease").cloned().collect()
    }

    fn put(&self, name: &str, upload: Upload<'_>) -> Result<Option<Object>, Error> {
        let mut objects = self.objects()?;
        let current = objects.get(name).map_or(ABSENT, |(object, _)| object.generation);
        if upload.if_generation.is_some_and(|wanted| wanted != current) {
            return Ok(None);
        }
        // Generations differ, and Google does not promise that they rise.
        let generation = 1000 - self.generations.fetch_add(1, SeqCst);
        let object = Object { name: name.into(), generation, metadata: upload.metadata, other: Default::default() };
        objects.insert(name.into(), (object.clone(), upload.bytes.into()));
        Ok(Some(object))
    }

    async fn lock_as(&self, owner: &str) {
        let metadata = [(OWNER_STAMP.to_owned(), owner.to_owned())].into();
        self.write(LOCK, Upload { metadata, ..Upload::default() }).await.unwrap();
    }
}

impl ObjectStore for Memory {
    async fn read(&self, name: &str, _: usize) -> Result<Option<(Object, Vec<u8>)>, Error> {
        Ok(self.objects()?.get(name).cloned())
    }

    async fn write(&self, name: &str, upload: Upload<'_>) -> Result<Option<Object>, Error> {
        let written = self.put(name, upload);
        if !self.delay.is_zero() {
            sleep(self.delay).await;
        }
        written
    }

    async fn delete(&self, name: &str, generation: i64) -> Result<(), Error> {
        self.objects()?.retain(|key, (object, _)| (key.as_str(), object.generation) != (name, generation));
        Ok(())
    }

    async fn list(&self, prefix: &str) -> Result<Vec<Object>, Error> {
        Ok(self
            .objects()?
            .values()
            .map(|(object, _)| object.clone())
            .filter(|it| it.name.starts_with(prefix))
            .collect())
    }
}

fn process(store: &Memory) -> CleanUp<Memory> {
    CleanUp {
        lease: Lease::new(store.clone(), "lease", TERM),
        plans: Plans(store.clone()),
        states: vec![(store.clone(), StateLocation::new("state", "", "default"))],
        owner: "us".into(),
    }
}

async fn take(lease: &Lease<Memory>) -> Option<Held<Memory>> {
    if let Taking::Taken(held) = lease.try_take().await.unwrap() { Some(*held) } else { None }
}

#[tokio::test(start_paused = true)]
async fn a_living_holder_keeps_the_lease_for_many_terms_and_a_release_frees_it_at_once() {
    let store = Memory::default();
    let (first, second) = (process(&store).lease, process(&store).lease);
    let held = take(&first).await.unwrap();
    assert!(matches!(first.try_take().await.unwrap(), Taking::BusyHere));
    for _ in 0..20 {
        assert!(take(&second).await.is_none() && held.lease_guard.is_live());
        sleep(TERM / 2).await;
    }
    assert!(second.take_unless_alive().await.unwrap().is_none());
    let counter = held.lease_guard.counter;
    held.release().await.unwrap();
    assert_eq!(take(&second).await.unwrap().lease_guard.counter, counter + 1);
}

#[tokio::test(start_paused = true)]
async fn a_holder_that_is_cut_off_stops_before_anybody_takes_over_and_then_harms_nothing() {
    let store = Memory::default();
    let (first, second) = (process(&store), process(&store.of_another_process()));
    let old = take(&first.lease).await.unwrap();
    store.is_down.store(true, SeqCst);
    let began = Instant::now();
    let new = second.lease.take_unless_alive().await.unwrap().unwrap();
    assert!(began.elapsed() >= TERM && !old.lease_guard.is_live());

    // The new holder's lock and draft look just like leftovers.
    store.is_down.store(false, SeqCst);
    store.lock_as("us").await;
    second.plans.save(&"a".parse().unwrap(), b"draft").await.unwrap();
    first.release(old, async { Ok(Vec::new()) }).await;
    assert_eq!(store.names().len(), 2);
    assert!(new.confirm().await.unwrap());
}

#[tokio::test(start_paused = true)]
async fn a_dead_runs_lock_and_draft_go_and_a_bound_plan_stays() {
    let store = Memory::default();
    let (dead, next) = (process(&store), process(&store));
    drop(take(&dead.lease).await);
    store.lock_as("us").await;
    let cell = "a".parse().unwrap();
    dead.plans.save(&cell, b"draft").await.unwrap();
    let bound = dead.plans.save(&cell, b"bound").await.unwrap();
    let open = || async {
        let attempt = json!({
            "id": "0".repeat(32), "cell": cell, "status": "pending", "incarnation": "i", "fence_commit": "c".repeat(40),
            "plan_digest": bound, "expires_at": "2030-01-01T00:00:00Z",
        });
        Ok(vec![serde_json::from_value::<AttemptSummary>(attempt)?])
    };

    next.release(next.lease_if_needed(None, open()).await.unwrap().unwrap(), open()).await;
    assert_eq!(store.names(), [format!("plans/a/{bound}.tfplan")]);
    assert!(next.lease_if_needed(None, open()).await.unwrap().is_none());
}

#[tokio::test(start_paused = true)]
async fn without_the_director_our_lock_goes_and_no_plan_and_no_strangers_lock() {
    for (owner, left) in [("us", 1), ("another broker", 2)] {
        let store = Memory::default();
        let run = process(&store);
        store.lock_as(owner).await;
        run.plans.save(&"a".parse().unwrap(), b"plan").await.unwrap();
        run.release(take(&run.lease).await.unwrap(), async { anyhow::bail!("the director is down") }).await;
        assert_eq!((store.names().len(), run.lease.is_taken().await.unwrap()), (left, false));
    }
}

#[tokio::test(start_paused = true)]
async fn a_root_that_cannot_be_read_keeps_no_other_locked() {
    let (store, unreadable) = (Memory::default(), Memory::default());
    unreadable.is_down.store(true, SeqCst);
    let mut run = process(&store);
    run.states.insert(0, (unreadable, StateLocation::new("other", "", "default")));
    store.lock_as("us").await;
    let open = || async { Ok(Vec::new()) };
    run.release(run.lease_if_needed(None, open()).await.unwrap().unwrap(), open()).await;
    assert!(store.names().is_empty());
}

#[tokio::test(start_paused = true)]
async fn what_a_process_remembers_of_the_lease_neither_takes_it_from_another_nor_keeps_it_waiting() {
    let store = Memory::default();
    let (first, second) = (process(&store).lease, process(&store).lease);
    take(&first).await.unwrap().release().await.unwrap();
    let held = take(&second).await.unwrap();
    assert!(take(&first).await.is_none() && held.confirm().await.unwrap());

    held.release().await.unwrap();
    take(&first).await.unwrap().release().await.unwrap();
    assert_eq!(take(&second).await.unwrap().lease_guard.counter, 4);
}

#[tokio::test(start_paused = true)]
async fn a_queued_run_takes_over_at_once_and_frees_the_lease_even_if_it_has_no_more_use_for_it() {
    let store = Memory::default();
    let run = process(&store);
    let open = || async { Ok(Vec::new()) };
    let held = take(&run.lease).await.unwrap();
    assert!(matches!(run.lease.take_in_turn(TERM / 10).await.unwrap(), Taking::BusyHere));
    let (old, began) = (held.lease_guard.clone(), Instant::now());
    let work = async {
        sleep(TERM / 10).await;
        held.release().await.unwrap();
    };
    let (Ok(Taking::Taken(next)), ()) = tokio::join!(run.lease.take_in_turn(TERM), work) else { panic!() };
    assert_eq!((began.elapsed(), next.lease_guard.counter), (TERM / 10, old.counter + 1));
    old.ended().await;

    // This one gives up its place just after the holder has left the lease to it.
    let mut waiting = Box::pin(run.lease.take_in_turn(TERM));
    assert!(tokio::time::timeout(TERM / 10, &mut waiting).await.is_err());
    next.release().await.unwrap();
    drop(waiting);
    assert!(take(&process(&store).lease).await.is_none());
    let held = run.lease_if_needed(None, open()).await.unwrap().unwrap();
    run.release(held, open()).await;
    assert!(!run.lease.is_taken().await.unwrap());
}

#[tokio::test(start_paused = true)]
async fn the_first_term_counts_from_the_request_however_late_the_answer_is() {
    let store = Memory { delay: TERM / 2, ..Memory::default() };
    let (lease, asked_at) = (process(&store).lease, Instant::now());
    let held = take(&lease).await.unwrap();
    store.is_down.store(true, SeqCst);
    held.lease_guard.ended().await;
    assert_eq!(asked_at.elapsed(), TERM);
}
