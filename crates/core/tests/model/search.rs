//! Breadth-first search over every state, so that a counterexample is a shortest one.

use std::{
    collections::{HashMap, HashSet, VecDeque, hash_map::Entry},
    fmt,
    hash::{DefaultHasher, Hash, Hasher},
};

use cellfence_core::{
    Status,
    api::broker::{Mode, Outcome},
};

use crate::{
    broker::{self, Broker},
    world::World,
};

/// Runs that an engineer may need, doing only what `next` says.
const MAX_RUNS: usize = 4;
const MAX_STEPS: usize = 200;
const MAX_ATTEMPTS: u128 = 12;

pub struct Counts {
    states: usize,
    transitions: usize,
    recoveries: usize,
}

#[derive(Debug)]
pub struct Broken {
    pub promise: String,
    trace: Vec<&'static str>,
}

impl fmt::Debug for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} states, {} transitions, {} recoveries", self.states, self.transitions, self.recoveries)
    }
}

impl fmt::Display for Broken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let same = self.trace.chunk_by(|one, other| one == other);
        let told: Vec<String> =
            same.map(|events| format!("{} ×{}", events[0], events.len()).replace(" ×1", "")).collect();
        write!(f, "{}, after: {}", self.promise, told.join("; "))
    }
}

/// States are kept as 64-bit fingerprints. Among ten million, the chance of any collision is three in a million.
fn fingerprint(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// `menu` limits the faults to those named. Empty means all.
pub fn explore(start: World, menu: &[&str]) -> Result<Counts, Broken> {
    let mut index = HashMap::from([(fingerprint(&start), 0u32)]);
    let mut parents: Vec<(u32, &'static str)> = vec![(0, "")];
    let mut queue = VecDeque::from([(0u32, start)]);
    let (mut faultless_edges, mut goals, mut recovered, mut transitions) = (Vec::new(), Vec::new(), HashSet::new(), 0);
    while let Some((id, world)) = queue.pop_front() {
        if let Some(promise) = violation(&world, &mut recovered) {
            return Err(broken(promise, id, &parents));
        }
        // A new attempt after an abort is the start over again, and would be so without end.
        if !world.history.aborted.is_empty() && world.status() != Some(Status::Aborted) {
            goals.push(id);
            continue;
        }
        goals.extend(is_goal(&world).then_some(id));
        for (event, mut after) in successors(&world, menu) {
            // The two brokers are alike, so their order is no difference.
            after.brokers.sort_by_cached_key(fingerprint);
            let faultless = after.faults_left == world.faults_left;
            let target = match index.entry(fingerprint(&after)) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(new) => {
                    let target = *new.insert(u32::try_from(parents.len()).unwrap());
                    parents.push((id, event));
                    queue.push_back((target, after));
                    target
                }
            };
            faultless_edges.extend(faultless.then_some((target, id)));
            transitions += 1;
        }
    }
    match stranded(parents.len(), faultless_edges, goals) {
        Some(id) => Err(broken("no dead end: neither fenced nor aborted can be reached".into(), id, &parents)),
        None => Ok(Counts { states: parents.len(), transitions, recoveries: recovered.len() }),
    }
}

fn broken(promise: String, mut id: u32, parents: &[(u32, &'static str)]) -> Broken {
    let mut trace = Vec::new();
    while id != 0 {
        let (parent, event) = parents[id as usize];
        trace.insert(0, event);
        id = parent;
    }
    Broken { promise, trace }
}

fn violation(world: &World, recovered: &mut HashSet<u64>) -> Option<String> {
    if !world.history.applied.is_disjoint(&world.history.aborted) {
        return Some("forward only: an attempt was both applied and aborted".into());
    }
    if world.attempt.as_ref().is_some_and(|it| u128::from_str_radix(it.id.as_str(), 16).unwrap() > MAX_ATTEMPTS) {
        return Some("no dead end: attempts succeed each other without end".into());
    }
    if let Some(promise) = world.history.broken {
        return Some(promise.into());
    }
    let crashed = World { brokers: [None, None], faults_left: 0, ..world.clone() };
    let is_new = world.flaw.is_none() && recovered.insert(fingerprint(&crashed));
    let lost =
        Mode::ALL.into_iter().find(|mode| is_new && *mode != Mode::Drain && !recovers(crashed.clone(), *mode))?;
    Some(format!("no dead end: following `next` from `{lost}` does not end well"))
}

fn is_goal(world: &World) -> bool {
    let ended =
        world.status() == Some(Status::Aborted) || (world.status() == Some(Status::Completed) && world.is_off());
    ended && !world.locked && world.plans.is_empty() && world.brokers == [None, None]
}

/// A state from which no goal can be reached without a fault.
fn stranded(states: usize, mut backwards: Vec<(u32, u32)>, mut reached: Vec<u32>) -> Option<u32> {
    backwards.sort_unstable();
    let mut safe = vec![false; states];
    reached.iter().for_each(|goal| safe[*goal as usize] = true);
    while let Some(id) = reached.pop() {
        let first = backwards.partition_point(|(target, _)| *target < id);
        for (_, source) in backwards[first..].iter().take_while(|(target, _)| *target == id) {
            if !std::mem::replace(&mut safe[*source as usize], true) {
                reached.push(*source);
            }
        }
    }
    (0..).zip(safe).find_map(|(id, safe)| (!safe).then_some(id))
}

/// Both brokers have died. An engineer runs `mode` and then only what `next` says, and the world takes its course.
fn recovers(mut world: World, mut mode: Mode) -> bool {
    world.beat();
    for _ in 0..MAX_RUNS {
        let ending = (0..MAX_STEPS).find_map(|_| {
            world.brokers[0].get_or_insert_with(|| Broker::new(mode));
            let ending = broker::step(&mut world, 0);
            take_course(&mut world);
            ending.flatten()
        });
        match ending {
            Some((Outcome::Fenced | Outcome::Aborted, _)) => return world.history.broken.is_none() && is_goal(&world),
            Some((_, Some(next))) => mode = next,
            // There was nothing to abort.
            Some((_, None)) => return mode == Mode::Abort && !world.status().is_some_and(Status::is_open),
            None => return false,
        }
    }
    false
}

fn take_course(world: &mut World) {
    if let Some(request) = world.delayed.take() {
        world.receive_resize(&request);
    }
    for (request, state) in world.operations.clone() {
        if state == crate::world::Operation::Running {
            world.resize(&request);
        }
    }
    if world.size == 0 {
        (world.machine, world.heard_lately) = (None, false);
    }
}

fn successors(world: &World, menu: &[&str]) -> Vec<(&'static str, World)> {
    let mut found = Vec::new();
    let mut happen = |faults: u8, event, change: &dyn Fn(&mut World)| {
        let offered = faults == 0 || menu.is_empty() || menu.contains(&event);
        if let Some(faults_left) = world.faults_left.checked_sub(faults).filter(|_| offered) {
            let mut after = World { faults_left, ..world.clone() };
            change(&mut after);
            found.push((event, after));
        }
    };
    world.natural_events(|event, change| happen(0, event, change));
    world.faults(|event, change| happen(1, event, change));
    for (index, broker) in world.brokers.iter().enumerate().filter_map(|(index, it)| Some((index, it.as_ref()?))) {
        let step = |world: &mut World| _ = broker::step(world, index);
        let lose_response = |world: &mut World| world.brokers[index].iter_mut().for_each(Broker::lose_response);
        happen(0, broker.mode.as_str(), &step);
        happen(1, "a broker crashes", &|world| world.brokers[index] = None);
        if broker.holds_lease {
            happen(1, "a broker sleeps past its lease", &|it| it.brokers[index].as_mut().unwrap().holds_lease = false);
        }
        if broker.is_mid_step() {
            happen(1, "a request or its answer is lost", &lose_response);
        }
        if let Some(request) = broker.about_to_send().filter(|_| world.delayed.is_none()) {
            happen(1, "a resize is delayed", &|world| {
                world.delayed = Some(request.clone());
                lose_response(world);
            });
            if !world.operations.contains_key(request) {
                happen(1, "Compute refuses the resize", &|it| it.brokers[index].as_mut().unwrap().meet_refusal());
            }
        }
    }
    if let Some(index) = world.brokers.iter().position(Option::is_none) {
        // `resume` takes the very steps of `apply`, so only the recoveries run it.
        for mode in [Mode::Prepare, Mode::Apply, Mode::Abort] {
            happen(0, mode.as_str(), &|world| {
                world.brokers[index] = Some(Broker::new(mode));
                broker::step(world, index);
            });
        }
    }
    found
}
