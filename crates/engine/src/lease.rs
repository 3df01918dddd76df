//! The right to run Terraform: one object, taken and renewed with generation preconditions.
//!
//! No two clocks are compared. A holder is taken for dead when one and the same generation has been seen for a
//! whole term. The lease keeps runs out of each other's way; no promise rests on it.

use std::{sync::Arc, time::Duration};

use cellfence_google::{
    Error,
    storage::{ABSENT, Bucket, ObjectStore, Upload},
};
use serde::{Deserialize, Serialize};
use tokio::{
    sync::{Mutex, OwnedMutexGuard, watch},
    time::Instant,
};
use tokio_util::task::AbortOnDropHandle;

const VERSION: u32 = 1;
const MAX_BYTES: usize = 64 << 10;
const RENEWALS_PER_TERM: u32 = 3;
/// Cloud Storage takes one write a second to each name.
const REWRITE_INTERVAL: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_millis(250);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Body {
    version: u32,
    /// Rises with every taking. Generations are unique but need not rise.
    counter: u64,
    holder: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Lease<S = Bucket> {
    bucket: S,
    object: String,
    term: Duration,
    /// Names this process.
    holder: String,
    /// Locked by whichever run of this process holds the lease.
    first_seen: Arc<Mutex<Option<FirstSeen>>>,
    /// When this process may next write the object.
    writable_at: watch::Sender<Instant>,
    /// The object as this process last read or wrote it. A write's precondition shows whether that still stands.
    last_seen: watch::Sender<Option<(i64, Body)>>,
    /// Each run of this process that waits for its turn holds a receiver.
    queue: watch::Sender<()>,
}

/// When this process first saw a generation of the object.
#[derive(Clone, Copy, Debug)]
struct FirstSeen {
    generation: i64,
    first_at: Instant,
}

/// A write that landed. Others may have seen it long before its answer came, so a term counts from `asked_at`.
#[derive(Clone, Copy)]
struct Written {
    generation: i64,
    asked_at: Instant,
}

pub enum Taking<S = Bucket> {
    Taken(Box<Held<S>>),
    /// Another run of this process has it.
    BusyHere,
    /// Another process has it, or died with it. The generation changes while it lives.
    BusyElsewhere {
        generation: i64,
    },
}

/// Renewed until it is released or dropped.
pub struct Held<S = Bucket> {
    lease: Lease<S>,
    pub lease_guard: LeaseGuard,
    _renewal: AbortOnDropHandle<()>,
    _local: OwnedMutexGuard<Option<FirstSeen>>,
}

/// Tells whether the lease is still held, for work that must stop when it is not.
#[derive(Clone, Debug)]
pub struct LeaseGuard {
    pub counter: u64,
    good_until: watch::Receiver<Instant>,
}

impl LeaseGuard {
    /// False as soon as a process wakes from a freeze that outlasted the term.
    pub fn is_live(&self) -> bool {
        self.good_until.has_changed().is_ok() && Instant::now() < *self.good_until.borrow()
    }

    pub async fn ended(&self) {
        let mut good_until = self.good_until.clone();
        while self.is_live() {
            let until = *good_until.borrow_and_update();
            let _ = tokio::time::timeout_at(until, good_until.changed()).await;
        }
    }
}

impl<S: ObjectStore> Lease<S> {
    pub fn new(bucket: S, object: &str, term: Duration) -> Self {
        let holder = uuid::Uuid::new_v4().to_string();
        Self {
            bucket,
            object: object.to_owned(),
            term,
            holder,
            first_seen: Arc::default(),
            writable_at: watch::Sender::new(Instant::now()),
            last_seen: watch::Sender::new(None),
            queue: watch::Sender::new(()),
        }
    }

    /// Whether anybody, alive or dead, has taken it and not given it back.
    pub async fn is_taken(&self) -> Result<bool, Error> {
        Ok(self.read().await?.1.holder.is_some())
    }

    /// Never waits. Call it again and again to outwait a dead holder.
    pub async fn try_take(&self) -> Result<Taking<S>, Error> {
        let Ok(local) = self.first_seen.clone().try_lock_owned() else { return Ok(Taking::BusyHere) };
        self.take_with(local).await
    }

    /// Waits behind the runs of this process that asked earlier. A caller that gives up must still take the lease, at
    /// the latest to clean up.
    pub async fn take_in_turn(&self, patience: Duration) -> Result<Taking<S>, Error> {
        let place = self.queue.subscribe();
        let turn = tokio::time::timeout(patience, self.first_seen.clone().lock_owned()).await;
        drop(place);
        let Ok(local) = turn else { return Ok(Taking::BusyHere) };
        self.take_with(local).await
    }

    async fn take_with(&self, mut local: OwnedMutexGuard<Option<FirstSeen>>) -> Result<Taking<S>, Error> {
        let takeable = self.last_seen.borrow().clone().filter(|(_, body)| !self.is_anothers(body));
        if let Some((generation, before)) = takeable
            && let Some(taken) = self.take_over(&before, generation).await?
        {
            return Ok(self.hold(taken, local));
        }
        let (generation, before) = self.read().await?;
        let seen = local.filter(|seen| seen.generation == generation);
        let seen = *local.insert(seen.unwrap_or(FirstSeen { generation, first_at: Instant::now() }));
        if self.is_anothers(&before) && seen.first_at.elapsed() < self.term {
            return Ok(Taking::BusyElsewhere { generation });
        }
        let taken = self.take_over(&before, generation).await?;
        Ok(taken.map_or(Taking::BusyElsewhere { generation }, |taken| self.hold(taken, local)))
    }

    /// Outwaits a holder that has died, and gives way to one that lives.
    pub async fn take_unless_alive(&self) -> Result<Option<Held<S>>, Error> {
        let (end, mut first_seen) = (Instant::now() + self.term * 2, None);
        while Instant::now() < end {
            match self.try_take().await? {
                Taking::Taken(held) => return Ok(Some(*held)),
                Taking::BusyElsewhere { generation } if *first_seen.get_or_insert(generation) == generation => {}
                Taking::BusyElsewhere { .. } | Taking::BusyHere => break,
            }
            tokio::time::sleep(PAUSE).await;
        }
        Ok(None)
    }

    fn is_anothers(&self, body: &Body) -> bool {
        body.holder.as_ref().is_some_and(|holder| *holder != self.holder)
    }

    /// The write and its body, unless somebody else has written since `generation`.
    async fn take_over(&self, before: &Body, generation: i64) -> Result<Option<(Written, Body)>, Error> {
        let body =
            Body { version: VERSION, counter: before.counter.wrapping_add(1), holder: Some(self.holder.clone()) };
        Ok(self.write(&body, generation).await?.map(|taken| (taken, body)))
    }

    fn hold(&self, (taken, body): (Written, Body), local: OwnedMutexGuard<Option<FirstSeen>>) -> Taking<S> {
        let (extend, good_until) = watch::channel(taken.asked_at + self.term);
        let lease_guard = LeaseGuard { counter: body.counter, good_until };
        let renewal = AbortOnDropHandle::new(tokio::spawn(self.clone().renew(body, taken, extend)));
        Taking::Taken(Box::new(Held { lease: self.clone(), lease_guard, _renewal: renewal, _local: local }))
    }

    /// Returning drops `extend`, which ends the [`LeaseGuard`].
    async fn renew(self, body: Body, mut last: Written, extend: watch::Sender<Instant>) {
        let mut tried_at = last.asked_at;
        loop {
            tokio::time::sleep_until(tried_at + self.term / RENEWALS_PER_TERM).await;
            tried_at = Instant::now();
            if tried_at >= *extend.borrow() {
                return;
            }
            match self.write(&body, last.generation).await {
                Ok(Some(renewed)) => last = renewed,
                Ok(None) => return,
                Err(error) => {
                    tracing::warn!(%error, "cannot renew the lease");
                    continue;
                }
            }
            extend.send_replace(last.asked_at + self.term);
        }
    }

    async fn read(&self) -> Result<(i64, Body), Error> {
        let found = self.bucket.read(&self.object, MAX_BYTES).await?;
        // A body that cannot be read counts as held, and is taken over like any other that is not renewed.
        let unreadable = |_| Body { holder: Some("unknown".to_owned()), ..Body::default() };
        let seen = found.map_or((ABSENT, Body::default()), |(object, bytes)| {
            (object.generation, serde_json::from_slice(&bytes).unwrap_or_else(unreadable))
        });
        self.last_seen.send_replace(Some(seen.clone()));
        Ok(seen)
    }

    async fn write(&self, body: &Body, generation: i64) -> Result<Option<Written>, Error> {
        // Waiting out our own last write is quicker than being throttled and backing off.
        let writable_at = *self.writable_at.borrow();
        tokio::time::sleep_until(writable_at).await;
        let bytes = serde_json::json!(body).to_string();
        let upload = Upload { bytes: bytes.as_bytes(), if_generation: Some(generation), ..Upload::default() };
        let asked_at = Instant::now();
        let written = self.bucket.write(&self.object, upload).await?.map(|object| object.generation);
        self.writable_at.send_replace(Instant::now() + written.map_or(Duration::ZERO, |_| REWRITE_INTERVAL));
        self.last_seen.send_replace(written.map(|generation| (generation, body.clone())));
        Ok(written.map(|generation| Written { generation, asked_at }))
    }

    /// The generation of what was seen, if this process holds the lease there under this counter.
    fn generation_held(&self, (generation, body): (i64, Body), counter: u64) -> Option<i64> {
        (body.counter == counter && body.holder.as_ref() == Some(&self.holder)).then_some(generation)
    }
}

impl<S: ObjectStore> Held<S> {
    /// Asks the bucket. Whatever was seen before a `true` was not made by a later holder.
    pub async fn confirm(&self) -> Result<bool, Error> {
        Ok(self.lease.generation_held(self.lease.read().await?, self.lease_guard.counter).is_some())
    }

    pub async fn release(self) -> Result<(), Error> {
        let Self { lease, lease_guard, _renewal: renewal, _local: local } = self;
        drop(renewal);
        // The next run of this process takes it straight over. A write in between would cost that run a second.
        if lease.queue.receiver_count() > 0 {
            return Ok(());
        }
        let free = Body { version: VERSION, counter: lease_guard.counter, holder: None };
        let mut seen = lease.last_seen.borrow().clone().filter(|(_, body)| body.counter == free.counter);
        // A renewal that was under way may land after the first look.
        for _ in 0..3 {
            let seen = if let Some(seen) = seen.take() { seen } else { lease.read().await? };
            let Some(generation) = lease.generation_held(seen, free.counter) else { break };
            if lease.write(&free, generation).await?.is_some() {
                break;
            }
        }
        drop(local);
        Ok(())
    }
}
