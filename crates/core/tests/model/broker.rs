//! A broker, cut into the smallest steps that others can come between. Every decision is the real `next`'s.
//!
//! A broker that has lost its lease still finishes the step that it is in, so nothing here leans on the lease.

use cellfence_core::{
    AttemptId, RequestId, Resize, Stage,
    api::broker::{Mode, Outcome, Request},
    ledger::Move,
    next::{self, Basis, Draft, Fresh, Memory, Run, Step},
};

use crate::world::{Operation, World};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Broker {
    pub mode: Mode,
    draft: Option<Box<Draft>>,
    pub holds_lease: bool,
    /// The lock that exists is the generation that this broker made or judged.
    knows_lock: bool,
    doing: Doing,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Doing {
    Look,
    Move(Box<Move>),
    Unlock,
    LockToPlan(Box<Basis>),
    SavePlan(Box<Basis>),
    Terraform(Job, At),
}

/// An apply, or with `settling` only its resize.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Job {
    attempt: AttemptId,
    request: RequestId,
    group_life: u8,
    serial: u64,
    resize: bool,
    settling: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum At {
    Lock,
    MarkSent,
    Send,
    Record(Stage),
    Poll,
    ReadGroup,
    WriteState(u32),
}

/// How a run ended: with a result and a `next`, or in a wait.
pub type Ending = Option<(Outcome, Option<Mode>)>;

impl Broker {
    pub fn new(mode: Mode) -> Self {
        Self { mode, draft: None, holds_lease: false, knows_lock: false, doing: Doing::Look }
    }

    pub fn is_mid_step(&self) -> bool {
        self.doing != Doing::Look
    }

    /// The step failed as far as the broker can tell, whatever it did.
    pub fn lose_response(&mut self) {
        (self.doing, self.knows_lock) = (Doing::Look, false);
    }

    pub fn about_to_send(&self) -> Option<&RequestId> {
        match &self.doing {
            Doing::Terraform(job, At::Send) => Some(&job.request),
            _ => None,
        }
    }
}

pub fn request(mode: Mode, world: &World) -> Request {
    let cell = "cell".parse().unwrap();
    Request { mode, confirm: mode.confirmation(&cell), cell, fence_commit: world.scope().commit, attempt_id: None }
}

/// Ids that follow from the ledger, so that equal histories give equal states.
pub fn fresh(world: &World) -> Fresh {
    let last = world.attempt.as_ref().map_or(0, |attempt| u128::from_str_radix(attempt.id.as_str(), 16).unwrap());
    Fresh {
        attempt: AttemptId::from_random((last + 1).to_be_bytes()),
        request: RequestId::from_random((world.history.plan_of.len() as u128).to_be_bytes()),
    }
}

/// One step of broker `index`. Returns the ending, if that was its last.
pub fn step(world: &mut World, index: usize) -> Option<Ending> {
    let mut broker = world.brokers[index].take().unwrap();
    broker.doing = match std::mem::replace(&mut broker.doing, Doing::Look) {
        Doing::Look => match look(world, &mut broker) {
            Ok(doing) => doing,
            Err(ending) => {
                tidy(world, &broker);
                return Some(ending);
            }
        },
        Doing::Move(change) => {
            if world.make_move(&change) {
                broker.draft = None;
            }
            Doing::Look
        }
        Doing::Unlock => {
            unlock(world, &mut broker);
            Doing::Look
        }
        Doing::LockToPlan(basis) if lock(world, &mut broker) => Doing::SavePlan(basis),
        Doing::LockToPlan(_) => Doing::Look,
        Doing::SavePlan(basis) => {
            unlock(world, &mut broker);
            let digest: cellfence_core::Digest = format!("{:064x}", basis.state.serial).parse().unwrap();
            world.plans.insert(digest.clone());
            broker.draft = Some(Box::new(Draft { basis: *basis, checked: Ok(digest), held_back: Vec::new() }));
            Doing::Look
        }
        Doing::Terraform(job, at) => terraform(world, &mut broker, job, at),
    };
    world.brokers[index] = Some(broker);
    None
}

fn look(world: &mut World, broker: &mut Broker) -> Result<Doing, Ending> {
    let memory =
        Memory { holds_lease: broker.holds_lease, draft: broker.draft.as_deref().cloned(), ..Memory::default() };
    let (request, scope, fresh) = (request(broker.mode, world), world.scope(), fresh(world));
    let run = Run { request: &request, actor: "engineer", scope: &scope, memory: &memory, fresh: &fresh };
    let job = |request: Option<RequestId>, resize| {
        let attempt = world.attempt.as_ref().unwrap();
        let (settling, request) = (request.is_some(), request.unwrap_or_else(|| attempt.resize.id.clone()));
        Job {
            attempt: attempt.id.clone(),
            request,
            group_life: world.group_life,
            serial: world.serial,
            resize,
            settling,
        }
    };
    Ok(match next::next(run, &world.facts(broker.mode == Mode::Abort)) {
        Step::Finish(verdict) => {
            if verdict.result == Outcome::Fenced {
                let off = world.size == 0 && world.state_size == 0 && world.machine.is_none() && !world.heard_lately;
                world.require(off && world.fenced, "no false fence: reported for a cell that is not off");
            }
            return Err(Some((verdict.result, verdict.next)));
        }
        // A run that waits keeps nothing, so it is the same as a run that ends and one that starts.
        Step::Wait(_) => return Err(None),
        Step::TakeLease if world.brokers.iter().flatten().any(|other| other.holds_lease) => return Err(None),
        Step::TakeLease => {
            broker.holds_lease = true;
            Doing::Look
        }
        Step::ReleaseLock { .. } => {
            broker.knows_lock = true;
            Doing::Unlock
        }
        Step::Plan(basis) => Doing::LockToPlan(Box::new(basis)),
        Step::Move(mut change) => {
            // Their words would only multiply the states.
            match &mut change {
                Move::Attest { attestation, .. } => attestation.checks.truncate(1),
                Move::Start { checks, .. } | Move::Abort { checks, .. } => checks.clear(),
                _ => {}
            }
            Doing::Move(Box::new(change))
        }
        Step::StopAdmitting | Step::Migrate { .. } => unreachable!("the model runs no drain"),
        Step::Apply { resize } => Doing::Terraform(job(None, resize), At::Lock),
        Step::Settle(request) => Doing::Terraform(job(Some(request), true), At::MarkSent),
    })
}

fn terraform(world: &mut World, broker: &mut Broker, job: Job, at: At) -> Doing {
    let mut record = |stage| {
        let resize = Resize { id: job.request.clone(), stage };
        world.make_move(&Move::Advance { attempt: job.attempt.clone(), resize })
    };
    let after = |stage: &Stage| match stage {
        _ if job.settling => None,
        Stage::Running { .. } => Some(At::Poll),
        Stage::Done { .. } => Some(At::ReadGroup),
        _ => None,
    };
    let next = match at {
        At::Lock => {
            let plan = world.history.plan_of[&job.request].clone();
            world.history.applied.insert(plan);
            let usable = lock(world, broker) && world.serial == job.serial;
            let same_group = world.group_life == job.group_life;
            (usable && (same_group || !job.resize)).then_some(if job.resize { At::MarkSent } else { At::ReadGroup })
        }
        At::MarkSent if record(Stage::Sent) => {
            let known = world.attempt.as_ref().unwrap().resizes().find(|resize| resize.id == job.request).unwrap();
            if known.stage == Stage::Sent { Some(At::Send) } else { after(&known.stage) }
        }
        At::MarkSent => None,
        At::Send => {
            world.receive_resize(&job.request);
            Some(At::Record(world.stage(&job.request)))
        }
        At::Record(stage) => record(stage.clone()).then(|| after(&stage)).flatten(),
        // Still running is the resize deadline passing.
        At::Poll => {
            (world.operations[&job.request] != Operation::Running).then(|| At::Record(world.stage(&job.request)))
        }
        At::ReadGroup => Some(At::WriteState(world.size)),
        At::WriteState(size) => {
            if world.serial == job.serial {
                (world.state_size, world.serial) = (size, world.serial + 1);
            }
            return Doing::Unlock;
        }
    };
    match next {
        Some(at) => Doing::Terraform(job, at),
        None => {
            broker.knows_lock = false;
            Doing::Look
        }
    }
}

fn lock(world: &mut World, broker: &mut Broker) -> bool {
    broker.knows_lock = !std::mem::replace(&mut world.locked, true);
    broker.knows_lock
}

fn unlock(world: &mut World, broker: &mut Broker) {
    if std::mem::take(&mut broker.knows_lock) {
        world.locked = false;
        world.brokers.iter_mut().flatten().for_each(|other| other.knows_lock = false);
    }
}

fn tidy(world: &mut World, broker: &Broker) {
    if broker.holds_lease || !world.brokers.iter().flatten().any(|other| other.holds_lease) {
        unlock(world, &mut Broker { knows_lock: true, ..broker.clone() });
        let bound = world.attempt.as_ref().filter(|it| it.status.is_open()).map(|it| it.binding.plan_digest.clone());
        world.plans.retain(|plan| Some(plan) == bound.as_ref());
    }
}
