//! Three healthy, admitting cells, and the steps of a fence of `cell-1`.

use std::{fmt::Debug, str::FromStr};

use cellfence_core::fences::target::{BoundRoute, Placement, Proof, Target};
use cellfence_core::{
    Attempt, AttemptId, Binding, CellId, Change, Check, GroupIdentity, Reason, RequestId, Resize, Role, Route, Sizes,
    Stage, StateVersion,
    api::director::{Admission, Assign, CellStatus, Confirm, Heartbeat, HeartbeatAnswer, Migrate, Release},
    fences::ledger::{Attestation, Ledger, Move},
};
use cellfence_director::{Error, store::Store};

use crate::database::{Database, STALE_AFTER};

pub const FIRST_LIFE: &str = "first-life";
pub const CAPACITY: u32 = 10;

pub fn id<T: FromStr<Err: Debug>>(text: &str) -> T {
    text.parse().unwrap()
}

pub fn fresh_id() -> AttemptId {
    AttemptId::from_random(uuid::Uuid::new_v4().into_bytes())
}

/// The reason and the message.
#[track_caller]
pub fn refusal<T: Debug>(answer: Result<T, Error>) -> (Reason, String) {
    match answer {
        Err(Error::Refused(refusal)) => (refusal.reason, refusal.message),
        other => panic!("expected a refusal, got {other:?}"),
    }
}

#[track_caller]
pub fn reason<T: Debug>(answer: Result<T, Error>) -> Reason {
    refusal(answer).0
}

/// From a cell that holds no leases and no connections.
pub fn idle(incarnation: &str) -> Heartbeat {
    Heartbeat {
        incarnation: id(incarnation),
        instance_id: id("101"),
        origin: id("https://cell.example.com"),
        leases: Some(0),
        connections: Some(0),
        capacity: Some(CAPACITY),
        assignments: None,
    }
}

pub fn all_to(cell: &str) -> Migrate {
    Migrate::all(id(cell), Vec::new())
}

pub fn failed_target() -> Role {
    Role::FailedTarget { replacement: id("cell-3") }
}

pub fn binding(role: Role) -> Binding {
    Binding {
        change: Change::Off,
        undoes: None,
        saved_machine: None,
        last_start: None,
        environment: id("production"),
        cell: id("cell-1"),
        role,
        incarnation: id(FIRST_LIFE),
        machines: [id("projects/p/zones/z/instances/101")].into(),
        group: GroupIdentity {
            link: id("projects/p/zones/z/instanceGroupManagers/cell-1"),
            id: id("201"),
            template: id("projects/p/global/instanceTemplates/cell-1-a"),
        },
        target: Target {
            placement: Placement::Zonal { zone: id("projects/p/zones/z") },
            route: BoundRoute::HostRule(Route {
                origin: id("https://cell.example.com"),
                url_map: id("projects/p/global/urlMaps/cells"),
                backend: id("projects/p/global/backendServices/cell-1"),
                instance_group: id("projects/p/zones/z/instanceGroups/cell-1"),
            }),
            proof: Proof::Heartbeat,
        },
        preserved: Vec::new(),
        fence_commit: id(&"a".repeat(40)),
        review: None,
        held_back: Vec::new(),
        plan_digest: id(&"b".repeat(64)),
        state: StateVersion { lineage: "lineage".into(), serial: 1 },
        confirmed: Sizes::ONE,
        requested_by: "on-call".into(),
        requested_in: None,
        typed_commit: None,
        proposal: None,
        other_replacements: Vec::new(),
    }
}

pub fn open(after: Option<&Attempt>, role: Role) -> Move {
    let request = RequestId::from_random(uuid::Uuid::new_v4().into_bytes());
    Move::Open { after: after.map(Attempt::reference), id: fresh_id(), request, binding: binding(role) }
}

pub fn start(attempt: &Attempt) -> Move {
    Move::Start { attempt: attempt.reference(), successor: fresh_id(), run: None, force: false, checks: Vec::new() }
}

pub fn abort(attempt: &Attempt) -> Move {
    Move::Abort { attempt: attempt.reference(), checks: Vec::new() }
}

#[derive(Clone)]
pub struct Scene {
    pub db: Database,
    pub store: Store,
    /// The cell to fence. It starts with admission off.
    pub cell: CellId,
}

impl Scene {
    /// `work` is assigned to `cell-1`.
    pub async fn new(db: Database, work: &[&str]) -> Self {
        let scene = Self { store: db.open().await, db, cell: id("cell-1") };
        for cell in ["cell-1", "cell-2", "cell-3"] {
            scene.store.heartbeat(&id(cell), &idle(FIRST_LIFE)).await.unwrap();
            scene.admit(cell, true).await.unwrap();
        }
        for key in work {
            scene.store.assign(&Assign { key: id(key), cell: Some(id("cell-1")) }).await.unwrap();
        }
        scene.admit("cell-1", false).await.unwrap();
        scene
    }

    pub async fn admit(&self, cell: &str, admitting: bool) -> Result<(), Error> {
        self.store.set_admission(&id(cell), &Admission::by_operator(admitting)).await.map(drop)
    }

    pub async fn beat(&self, incarnation: &str) -> Result<HeartbeatAnswer, Error> {
        self.store.heartbeat(&self.cell, &idle(incarnation)).await
    }

    /// Moves the cell's heartbeats far enough into the past to be stale.
    pub async fn silence(&self, cell: &str) {
        let span = STALE_AFTER.as_millis() + 1000;
        let times = format!("heartbeat_at = heartbeat_at - {span}, contact_at = contact_at - {span}");
        self.db.execute(&format!("UPDATE cells SET {times} WHERE id = '{cell}'")).await;
    }

    pub async fn ledger(&self) -> Ledger {
        self.store.ledger(&self.cell, &[]).await.unwrap()
    }

    pub async fn status(&self) -> CellStatus {
        self.store.overview_of(&self.cell).await.unwrap().status()
    }

    /// What the cell's agent would send to let go of a key.
    pub async fn release_of(&self, key: &str) -> Release {
        let (incarnation, keys) = (id(FIRST_LIFE), vec![id(key)]);
        let confirm = Confirm { incarnation, keys };
        let epochs = self.store.confirm(&self.cell, &confirm).await.unwrap().own;
        Release { incarnation: confirm.incarnation, keys: confirm.keys, epochs }
    }

    pub async fn owner(&self, key: &str) -> String {
        self.store.assignment(&id(key)).await.unwrap().cell.to_string()
    }

    pub async fn make(&self, change: Move) -> Result<Attempt, Error> {
        self.store.make_move(&self.cell, &change).await
    }

    pub async fn pending(&self, role: Role) -> Attempt {
        self.make(open(self.ledger().await.attempt.as_ref(), role)).await.unwrap()
    }

    /// Started, resized and silent: only the attestation is missing.
    pub async fn switched_off(&self, role: Role) -> Attempt {
        // Only a dead cell is started on with its work.
        if role != Role::Source {
            self.silence("cell-1").await;
        }
        let mut attempt = self.make(start(&self.pending(role).await)).await.unwrap();
        for stage in [Stage::Sent, Stage::Done { operation: id("operation-1") }] {
            let resize = Resize { id: attempt.resize.id.clone(), stage };
            attempt = self.make(Move::Advance { attempt: attempt.id, resize }).await.unwrap();
        }
        self.silence("cell-1").await;
        attempt
    }

    pub async fn evidence(&self, attempt: &Attempt) -> Attestation {
        let bound = attempt.binding.clone();
        Attestation {
            environment: bound.environment,
            cell: bound.cell,
            incarnation: bound.incarnation,
            group: bound.group,
            fence_commit: bound.fence_commit,
            plan_digest: bound.plan_digest,
            operation: attempt.operation().cloned(),
            machines_gone: bound.machines,
            observed_at: self.ledger().await.now,
            checks: vec![Check::equal("live target size", Reason::GroupNotEmpty, 0, 0)],
        }
    }

    pub async fn attest(&self, attempt: &Attempt) -> Result<Attempt, Error> {
        self.make(Move::Attest {
            attempt: attempt.reference(),
            attestation: self.evidence(attempt).await,
            replacements: Vec::new(),
        })
        .await
    }

    pub async fn fence(&self, role: Role) -> Attempt {
        self.attest(&self.switched_off(role).await).await.unwrap()
    }

    pub async fn assert_no_fence(&self) {
        assert!(!self.status().await.fenced);
        assert_eq!(self.db.count("fences WHERE kind = 'fenced'").await, 0);
    }
}

pub trait Beat {
    /// A heartbeat with nothing beside it.
    async fn heartbeat(&self, cell: &CellId, beat: &Heartbeat) -> Result<HeartbeatAnswer, Error>;
}

impl Beat for Store {
    async fn heartbeat(&self, cell: &CellId, beat: &Heartbeat) -> Result<HeartbeatAnswer, Error> {
        let (cell, beat) = (cell.clone(), beat.clone());
        self.answer(cellfence_director::store::Call {
            cell,
            beat,
            machine: None,
            seen: None,
            habits: Default::default(),
        })
        .await
    }
}
