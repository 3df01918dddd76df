//! Breadth-first search over every state, so that a counterexample is a shortest one.

use std::{
    collections::{HashMap, VecDeque, hash_map::Entry},
    fmt,
    hash::{DefaultHasher, Hash, Hasher},
};

/// What a model says about one state.
pub struct Visit<S> {
    /// From every state, some goal must be reachable by natural events alone.
    pub is_goal: bool,
    pub events: Vec<Event<S>>,
}

pub struct Event<S> {
    pub name: &'static str,
    pub is_natural: bool,
    pub after: S,
}

#[derive(Debug)]
pub struct Counts {
    states: usize,
    transitions: usize,
}

#[derive(Debug)]
pub struct Broken {
    pub promise: String,
    trace: Vec<&'static str>,
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} states, {} transitions", self.states, self.transitions)
    }
}

impl fmt::Display for Broken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let same = self.trace.chunk_by(|one, other| one == other);
        let tell = |events: &[&str]| match events {
            [once] => (*once).to_owned(),
            _ => format!("{} ×{}", events[0], events.len()),
        };
        let told: Vec<String> = same.map(tell).collect();
        write!(f, "{}, after: {}", self.promise, told.join("; "))
    }
}

/// States are kept as 64-bit fingerprints. Among ten million, the chance of any collision is three in a million.
pub fn fingerprint(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// `visit` fails with the promise that a state breaks. `dead_end` is the promise that an unreachable goal breaks.
pub fn search<S: Hash>(
    start: S,
    dead_end: &str,
    mut visit: impl FnMut(&S) -> Result<Visit<S>, String>,
) -> Result<Counts, Broken> {
    let mut index = HashMap::from([(fingerprint(&start), 0u32)]);
    let mut parents: Vec<(u32, &'static str)> = vec![(0, "")];
    let mut queue = VecDeque::from([(0u32, start)]);
    let (mut natural_edges, mut goals, mut transitions) = (Vec::new(), Vec::new(), 0);
    while let Some((id, state)) = queue.pop_front() {
        let Visit { is_goal, events } = visit(&state).map_err(|promise| broken(promise, id, &parents))?;
        goals.extend(is_goal.then_some(id));
        for Event { name, is_natural, after } in events {
            let target = match index.entry(fingerprint(&after)) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(new) => {
                    let target = *new.insert(u32::try_from(parents.len()).unwrap());
                    parents.push((id, name));
                    queue.push_back((target, after));
                    target
                }
            };
            natural_edges.extend(is_natural.then_some((target, id)));
            transitions += 1;
        }
    }
    match stranded(parents.len(), natural_edges, goals) {
        Some(id) => Err(broken(dead_end.into(), id, &parents)),
        None => Ok(Counts { states: parents.len(), transitions }),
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

/// A state from which no goal can be reached.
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
