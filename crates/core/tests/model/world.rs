//! One cell, its group, its state and the director, with everything that can happen to them unasked.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use cellfence_core::{
    Attempt, Change, Digest, GroupIdentity, Link, RequestId, Resize, Review, Role, Stage, StateVersion, Status, Time,
    api::director::Heartbeat,
    fences::{
        attest,
        facts::{Facts, LiveGroup, Lock, ManagedInstance, SavedPlan, StateGroup},
        ledger::{self, Ledger, Move},
        next::Scope,
        route::{Backend, Destination, HostRule, Routing, UrlMap},
        stops::Runs,
        target::{Placement, ProofKind},
    },
    ownership::{self, CellRecord, Contact, Replacement, Work},
    workspaces::policy::Policy,
};

use crate::{broker::Broker, plain::Plain, round_trip::Trip, stops::Stops, watch::Watch};

/// The clock stands still: expiry and staleness are events.
const NOW_MS: i64 = 1_800_000_000_000;

/// A safeguard taken out, to show that the search notices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Flaw {
    /// To an abort, a started attempt still reads as pending.
    StartedNotWritten,
    /// Compute takes every copy of a resize for a new one.
    NoRequestId,
    /// The last contact always seems to come from the bound incarnation.
    NoIncarnationCheck,
    PrepareForgetsRequests,
    /// The gate sends the resize without first marking it as sent.
    NoWriteAhead,
    /// A completed attempt does not say which runs acted on it.
    RunsForgotten,
    /// Machines are not looked for by their names.
    NoNamesakes,
    /// The director lets a stopped run start.
    StartIgnoresStop,
    /// The director lets a stopped run switch admission off.
    AdmissionIgnoresStop,
    /// The director takes a stop after the start.
    StopIgnoresStart,
    /// The transaction that starts an attempt does not look at the cell's work again.
    StartIgnoresWork,
    /// A look that did not search for machines by name counts as one that found none.
    UnmadeCheckPasses,
    /// A look ends an alarm that was raised after it began.
    OldLookEndsAlarm,
    /// A recovery leaves the backup's fences as they are.
    RecoveryTrustsBackup,
    /// The director keeps a cell fenced until its restore is complete.
    ReopensLate,
    /// A fence may supersede a restore whose start is on its way.
    FenceIgnoresStart,
    /// Any commit that does not list the cell may undo its fence, also one from before that fence.
    AnyCommitUnfences,
    /// A plain machine is proved off as a group is, by its status alone.
    StatusIsProof,
    LastStartUnread,
    ScheduleUnread,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Machine {
    pub id: u8,
    pub incarnation: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operation {
    Running,
    Done,
    Failed,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct World {
    pub role: Role,
    pub flaw: Option<Flaw>,
    pub faults_left: u8,
    /// The engineers use `fence`, and not its single steps.
    pub in_one_run: bool,
    /// Set if runs can be stopped, and the cell holds work while it admits.
    pub stops: Option<Stops>,
    /// Set if the fence is watched.
    pub watch: Option<Watch>,
    /// Set if the cell is a plain machine. `size` is then 0 from the moment that it begins to stop.
    pub plain: Option<Plain>,
    /// Set if merges take the cell out of the fence set, and put it back.
    pub trip: Option<Trip>,

    pub admitting: bool,
    pub attempt: Option<Attempt>,
    pub fenced: bool,
    pub last_caller: Machine,
    pub last_accepted: Machine,
    pub callers: BTreeSet<u8>,
    pub heard_lately: bool,

    pub group_deleted: bool,
    pub group_life: u8,
    pub size: u32,
    /// Being deleted, if `size` is zero.
    pub machine: Option<Machine>,
    /// It has left the group and runs on.
    pub abandoned: Option<Machine>,
    /// Whether the machines call the director.
    pub has_agent: bool,
    pub operations: BTreeMap<RequestId, Operation>,
    /// A resize that is still somewhere on the network.
    pub delayed: Option<RequestId>,

    pub state_size: u32,
    pub serial: u64,
    pub locked: bool,
    pub plans: BTreeSet<Digest>,
    pub brokers: [Option<Broker>; 2],

    pub history: History,
}

/// What really happened, which no part of the system gets to see. A plan is known by its first request id.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct History {
    /// The confirmed plan that each request id serves.
    pub plan_of: BTreeMap<RequestId, RequestId>,
    pub applied: BTreeSet<RequestId>,
    /// The runs of `fence` that have begun to apply the latest attempt or a predecessor.
    pub applied_in: BTreeSet<String>,
    pub changed: BTreeSet<RequestId>,
    pub aborted: BTreeSet<RequestId>,
    pub broken: Option<&'static str>,
}

pub fn link(path: &str) -> Link {
    format!("projects/p/{path}").parse().unwrap()
}

fn machine_link(machine: Machine) -> Link {
    link(&format!("zones/z/instances/{}", machine.id))
}

fn caller(id: u8) -> ownership::Machine {
    ownership::Machine { id: id.to_string().parse().unwrap(), link: Some(machine_link(Machine { id, incarnation: 0 })) }
}

impl World {
    pub fn new(role: Role, flaw: Option<Flaw>, faults_left: u8) -> Self {
        let machine = Machine { id: 1, incarnation: 1 };
        let has_agent = role != Role::Agentless;
        Self {
            has_agent,
            abandoned: None,
            role,
            flaw,
            faults_left,
            in_one_run: false,
            stops: None,
            watch: None,
            plain: None,
            trip: None,
            admitting: false,
            attempt: None,
            fenced: false,
            last_caller: machine,
            last_accepted: machine,
            callers: has_agent.then_some(machine.id).into_iter().collect(),
            heard_lately: has_agent,
            group_deleted: false,
            group_life: 1,
            size: 1,
            machine: Some(machine),
            operations: BTreeMap::new(),
            delayed: None,
            state_size: 1,
            serial: 1,
            locked: false,
            plans: BTreeSet::new(),
            brokers: [None, None],
            history: History::default(),
        }
    }

    pub fn in_one_run(self) -> Self {
        Self { in_one_run: true, admitting: true, ..self }
    }

    /// That of the latest attempt, if it is a fence.
    pub fn status(&self) -> Option<Status> {
        self.attempt.as_ref().filter(|it| it.binding.change == Change::Off).map(|attempt| attempt.status)
    }

    pub fn is_off(&self) -> bool {
        let may_start = self.plain.as_ref().is_some_and(Plain::may_start);
        self.size == 0
            && (self.state_size == 0 || self.group_deleted)
            && self.machine.or(self.abandoned).is_none()
            && !may_start
    }

    pub fn require(&mut self, holds: bool, promise: &'static str) {
        self.history.broken = self.history.broken.or((!holds).then_some(promise));
    }

    pub fn scope(&self) -> Scope {
        Scope {
            environment: "production".parse().unwrap(),
            commit: "c".repeat(40).parse().unwrap(),
            ancestors: Default::default(),
            review: Review { pull_request: 1, approvers: Vec::new() },
            role: Some(self.role.clone()),
            replacements: vec!["replacement".parse().unwrap()],
            proposal: None,
            in_fence_set: Ok(true),
            fence_set_place: "fence set".to_owned(),
            policy: Policy::Apply,
            proof: if self.role == Role::Agentless { ProofKind::Compute } else { ProofKind::Heartbeat },
            allow_data_loss: false,
        }
    }

    pub fn ledger(&self, aborting: bool) -> Ledger {
        let heard_at = Time::from_millis(NOW_MS - if self.heard_lately { 0 } else { 100_000 });
        let heard_at = if self.callers.is_empty() { CellRecord::NEVER } else { heard_at };
        let heartbeat = Heartbeat {
            incarnation: self.last_accepted.incarnation.to_string().parse().unwrap(),
            instance_id: self.last_accepted.id.to_string().parse().unwrap(),
            origin: "https://cell.example.com".parse().unwrap(),
            leases: Some(self.stops.as_ref().is_some_and(|it| it.holds_work).into()),
            connections: Some(0),
            capacity: Some(1),
            assignments: None,
        };
        let mut contact = Contact {
            at: heard_at,
            incarnation: self.last_caller.incarnation.to_string().parse().unwrap(),
            instance_id: self.last_caller.id.to_string().parse().unwrap(),
        };
        let mut attempt = self.attempt.clone();
        match (self.flaw, &mut attempt) {
            (Some(Flaw::NoIncarnationCheck), Some(it)) => contact.incarnation = it.binding.incarnation.clone(),
            (Some(Flaw::StartedNotWritten), Some(it)) if aborting && it.status == Status::Started => {
                it.status = Status::Pending;
            }
            (Some(Flaw::FenceIgnoresStart), Some(it))
                if it.binding.change == Change::On && self.commit().is_multiple_of(2) =>
            {
                it.resize.stage = Stage::Unsent;
            }
            (Some(Flaw::RunsForgotten), Some(it)) if it.status == Status::Completed => it.runs.clear(),
            _ => {}
        }
        Ledger {
            now: Time::from_millis(NOW_MS),
            environment: "production".parse().unwrap(),
            stale_after_ms: 45_000,
            silence_ms: 0,
            attempt_lifetime_ms: 3_600_000,
            cell: Some(CellRecord { admitting: self.admitting, heartbeat, heartbeat_at: heard_at, contact }),
            work: Work::default(),
            replacement: Some(Replacement { admitting: true, healthy: true, room: Some(1) }),
            replacements: vec!["replacement".parse().unwrap()],
            permit_term_ms: 150_000,
            runs: Runs { way_back: self.trip.as_ref().and_then(|it| it.way_back.clone()), ..self.runs() },
            retired: false,
            closed_at: self.fenced.then(|| Time::from_millis(NOW_MS - 50_000)),
            other_healthy_cells: 1,
            attempt,
            closed: self.fenced,
            fenced: self.fenced,
            broken: self.watch.as_ref().and_then(|it| it.has_alarm.then(String::new)),
            broken_at: self.watch.as_ref().map(|it| Time::from_millis(it.raised_since_slow_look.into())),
            machines: Vec::from_iter(self.callers.iter().map(|id| caller(*id))),
            never_called: self.callers.is_empty(),
            permit_ends: Some(heard_at.plus(Duration::from_secs(150))),
            unheard_ms: 0,
            restored: self.watch.as_ref().is_some_and(|it| it.restored),
        }
    }

    pub fn facts(&self, aborting: bool) -> Facts {
        let (ledger, attempt) = (self.ledger(aborting), self.attempt.as_ref());
        let (group, instance_group) = (link("zones/z/instanceGroupManagers/g"), link("zones/z/instanceGroups/g"));
        let backend = link("global/backendServices/b");
        let rule =
            HostRule { hosts: vec!["cell.example.com".into()], targets: vec![Destination::Service(backend.clone())] };
        let instance = |machine: Machine| ManagedInstance {
            link: link("zones/z/instances/vm"),
            id: machine.id.to_string().parse().ok(),
            action: String::new(),
            is_running: self.size == 1,
        };
        let mut gone = attempt.map(|it| attest::named_machines(&it.binding, &ledger)).unwrap_or_default();
        let existing: BTreeSet<Link> = self.machine.into_iter().chain(self.abandoned).map(machine_link).collect();
        gone.retain(|named| !existing.contains(named));
        let running =
            attempt.into_iter().flat_map(Attempt::resizes).filter(|it| matches!(it.stage, Stage::Running { .. }));
        let mut polled = running.map(|resize| Resize { id: resize.id.clone(), stage: self.stage(&resize.id) });
        let saved = attempt.is_some_and(|attempt| self.plans.contains(&attempt.binding.plan_digest));
        self.as_its_kind(Facts {
            saved_machine: Ok(None),
            state: Ok(Some(StateGroup {
                version: StateVersion { lineage: "l".into(), serial: self.serial },
                generation: self.serial as i64,
                link: group.clone(),
                size: self.state_size,
            })),
            group: Ok((!self.group_deleted).then(|| LiveGroup {
                identity: GroupIdentity {
                    link: group,
                    id: self.group_life.to_string().parse().unwrap(),
                    template: link("global/instanceTemplates/t"),
                },
                placement: Placement::Zonal { zone: "projects/p/zones/z".parse().unwrap() },
                base_instance_name: String::new(),
                preserved: Vec::new(),
                instance_group: instance_group.clone(),
                size: self.size,
                stopped: 0,
                suspended: 0,
                stable: self.machine.is_some() == (self.size == 1),
                starter: None,
                to_save: None,
                rules_out_saves: None,
                last_start: None,
                instances: self.machine.map(instance).into_iter().collect(),
            })),
            routing: Ok(Routing {
                backends: vec![Backend {
                    link: backend,
                    groups: vec![instance_group],
                    draining: std::time::Duration::ZERO,
                }],
                url_maps: vec![UrlMap { link: link("global/urlMaps/m"), rules: vec![rule], paths: Vec::new() }],
                ..Routing::default()
            }),
            machines_gone: Ok(gone),
            namesakes: Ok(if self.flaw == Some(Flaw::NoNamesakes) { BTreeSet::new() } else { existing }),
            finished_resize: Ok(polled.find(|resize| !resize.stage.in_flight())),
            lock: Ok(if self.locked { Lock::Ours { generation: 1 } } else { Lock::Free }),
            saved_plan: Ok(if saved { SavedPlan::Intact } else { SavedPlan::Missing }),
            ledger: Ok(ledger),
        })
    }

    /// What Compute says about a request that it has received.
    pub fn stage(&self, request: &RequestId) -> Stage {
        let operation = request.as_str().parse().unwrap();
        match self.operations[request] {
            Operation::Running => Stage::Running { operation },
            Operation::Done => Stage::Done { operation },
            Operation::Failed => Stage::Failed { operation, error: String::new() },
        }
    }

    pub fn receive_resize(&mut self, request: &RequestId) {
        if !self.operations.contains_key(request) || self.flaw == Some(Flaw::NoRequestId) {
            self.operations.insert(request.clone(), Operation::Running);
        }
    }

    /// The director's transaction. Returns whether it committed.
    pub fn make_move(&mut self, change: &Move) -> bool {
        let mut ledger = self.ledger(matches!(change, Move::Abort { .. }));
        match self.flaw {
            _ if ledger.restored => return false,
            Some(Flaw::StartIgnoresStop) => ledger.runs = Default::default(),
            Some(Flaw::StartIgnoresWork) => ledger.cell.as_mut().unwrap().heartbeat.leases = Some(0),
            _ => {}
        }
        let Ok(written) = ledger::apply(&ledger, change) else { return false };
        self.follow_trip(&written);
        let (request, mut current) = (written.current.resize.id.clone(), written.current);
        match change {
            Move::Open { binding, .. } => {
                let has_applied =
                    binding.requested_in.as_ref().is_some_and(|it| self.history.applied_in.contains(&it.run_id));
                self.require(!has_applied, "one change: a run that had applied its plan bound the cell anew");
                self.history
                    .applied_in
                    .retain(|_| ledger.attempt_of(binding.change).is_some_and(|it| it.status.is_open()));
                self.history.plan_of.insert(request.clone(), request);
                current.earlier_resizes.retain(|_| self.flaw != Some(Flaw::PrepareForgetsRequests));
            }
            Move::Retry { .. } => {
                let plan = self.history.plan_of[&self.attempt.as_ref().unwrap().resize.id].clone();
                self.history.plan_of.insert(request, plan);
            }
            Move::Start { run, .. } => {
                let is_stopped = self.is_told_stopped(run.as_ref().map(|it| it.id() as u8));
                self.require(!is_stopped, "stopped: a stopped run started an attempt");
                let is_busy = self.heard_lately && self.stops.as_ref().is_some_and(|it| it.holds_work);
                self.require(!is_busy, "drained first: a live cell that holds work was started on");
            }
            Move::Abort { .. } => _ = self.history.aborted.insert(self.history.plan_of[&request].clone()),
            Move::Attest { .. } if current.binding.change == Change::Off => {
                self.fenced = true;
                self.plain.iter_mut().for_each(|it| it.ran_since_fence = false);
                self.watch.iter_mut().for_each(|it| (it.has_alarm, it.last_look_showed_off) = (false, true));
                let harmless = self.delayed.as_ref().is_none_or(|request| self.operations.contains_key(request));
                self.require(harmless, "one change: fenced while a resize can still land");
                let was_ours = self.history.changed.contains(&self.history.plan_of[&request]);
                self.require(
                    !was_ours || current.operation().is_some(),
                    "no false fence: our resize is called adopted",
                );
                let right_process = current.binding.incarnation.as_str() == self.last_caller.incarnation.to_string();
                self.require(right_process && !self.heard_lately, "no false fence: recorded for the wrong process");
            }
            _ => {}
        }
        let was_started = self.status() == Some(Status::Started);
        let still_forward = matches!(current.status, Status::Started | Status::Completed);
        self.require(!was_started || still_forward, "forward only: a started attempt went back");
        self.attempt = Some(current);
        true
    }

    /// What happens by itself in a world with no faults.
    pub fn natural_events(&self, mut happen: impl FnMut(&'static str, &dyn Fn(&mut World))) {
        self.watch_events(&mut happen);
        self.plain_events(&mut happen);
        if !self.admitting && self.stops.as_ref().is_some_and(|it| it.holds_work) {
            happen("the cell lets go of its work", &World::let_go);
        }
        if self.machine.is_some() && self.has_agent {
            happen("the cell beats", &World::beat);
        }
        if self.abandoned.is_some() {
            happen("somebody deletes the abandoned machine", &|world| world.abandoned = None);
        }
        if self.heard_lately {
            happen("the heartbeat goes stale", &|world| world.heard_lately = false);
        }
        if self.size == 0 && self.machine.is_some() {
            happen("the machine goes", &|world| world.machine = None);
        }
        if self.has_lost_fenced_group() {
            happen("the pipeline makes the group again", &World::remake_group);
        }
        for request in self.running_operations() {
            happen("Compute resizes", &|world| world.resize(request));
        }
        if let Some(request) = &self.delayed {
            happen("the delayed resize arrives", &|world| {
                world.delayed = None;
                world.receive_resize(request);
            });
        }
    }

    pub fn faults(&self, mut happen: impl FnMut(&'static str, &dyn Fn(&mut World))) {
        self.watch_faults(&mut happen);
        self.stop_faults(&mut happen);
        self.plain_faults(&mut happen);
        if self.role == Role::Agentless && self.machine.is_some() && self.abandoned.is_none() {
            happen("the group abandons its machine", &|world| {
                world.abandoned = world.machine.take();
                if world.size == 1 {
                    world.boot();
                }
            });
            // As when a team tries the agent out on a cell whose proof is still `compute`.
            happen("an agent starts", &|world| world.has_agent = true);
        }
        if self.machine.is_some() && self.has_agent {
            happen("the cell restarts", &|world| world.machine.as_mut().unwrap().incarnation = 10 + world.faults_left);
        }
        match self.size {
            _ if self.group_deleted => {}
            1 => happen("somebody resizes to 0", &|world| world.size = 0),
            _ => happen("somebody resizes to 1", &World::boot),
        }
        happen("somebody recreates the group", &|world| {
            world.group_life += 1;
            world.boot();
        });
        if self.status() == Some(Status::Started) && !self.group_deleted {
            // Compute refuses a resize that is still on its way.
            happen("somebody deletes the group", &|it| (it.group_deleted, it.size, it.delayed) = (true, 0, None));
        }
        for request in self.running_operations() {
            happen("the operation fails", &|world| _ = world.operations.insert(request.clone(), Operation::Failed));
        }
        if self.attempt.as_ref().is_some_and(|it| it.status.is_open()) {
            happen("the attempt expires", &|it| it.attempt.as_mut().unwrap().expires_at = Time::from_millis(NOW_MS));
            happen("the plan is lost", &|world| world.plans.clear());
            if !self.locked {
                happen("somebody writes the state", &|world| world.serial += 1);
            }
        }
    }

    fn running_operations(&self) -> impl Iterator<Item = &RequestId> {
        self.operations.iter().filter(|(_, state)| **state == Operation::Running).map(|(request, _)| request)
    }

    /// The watch rings, and its advice is an ordinary apply.
    pub fn has_lost_fenced_group(&self) -> bool {
        self.group_deleted
            && self.attempt.as_ref().is_some_and(|it| it.status == Status::Completed && !it.group_deleted)
    }

    pub fn remake_group(&mut self) {
        (self.group_deleted, self.group_life) = (false, self.group_life + 1);
    }

    pub fn boot(&mut self) {
        let id = 20 + self.faults_left + 10 * self.commit();
        self.plain.iter_mut().for_each(Plain::boot);
        (self.group_deleted, self.size, self.machine) = (false, 1, Some(Machine { id, incarnation: id }));
    }

    pub fn beat(&mut self) {
        let Some(machine) = self.machine.filter(|_| self.has_agent) else { return };
        (self.last_caller, self.heard_lately) = (machine, true);
        self.callers.insert(machine.id);
        if self.fenced {
            self.raise_alarm();
        }
        if !self.fenced && self.status() != Some(Status::Started) {
            self.last_accepted = machine;
        }
    }

    pub fn resize(&mut self, request: &RequestId) {
        self.operations.insert(request.clone(), Operation::Done);
        if self.trip.as_ref().is_some_and(|it| it.starts.contains_key(request)) {
            return self.start(request);
        }
        self.plain.iter_mut().for_each(|it| it.host_failed = false);
        if std::mem::take(&mut self.size) == 1 {
            let first = self.history.changed.insert(self.history.plan_of[request].clone());
            self.require(first, "one change: a plan changed the group twice");
            self.require(self.status() == Some(Status::Started), "one change: a resize outside a started attempt");
        }
    }
}
