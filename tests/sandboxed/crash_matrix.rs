//! Kills the broker before and after each write of a clean fence or restore, and drops each answer. Then follows only `next`.
//!
//! `CELLFENCE_CRASH_SEED=N` picks another sample, and `CELLFENCE_CRASH_REQUESTS` says how many requests each kind of
//! crash gets: a number, or `all`. With that the real Terraform runs, and otherwise its stand-in.

use std::{
    collections::BTreeMap,
    env, fmt,
    num::NonZeroUsize,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Mutex,
    thread,
};

use serde_json::Value;

use crate::adopted::many_machines;
use crate::recovery::scene::{LOCK_WRITE, MARK_SENT, START, STATE_WRITE, Scene};

const REQUESTS: &str = "CELLFENCE_CRASH_REQUESTS";
const EFFECTS: [&str; 3] = ["kill-before", "kill-after", "drop-response"];
const DEFAULT_SEED: u64 = 1;
const SAMPLED_PER_EFFECT: usize = 1;
/// Either way, the lease is twice taken and given back.
const LEASE_WRITES: usize = 4;
const MAX_SANDBOXES: usize = 3;
/// `prepare`, `apply`, and two more.
const MAX_RUNS: usize = 4;
/// Text that only one kind of write has. Some writes go out side by side, so a case counts within its kind.
const KINDS: [&str; 20] = [
    "name=lease.json",
    "name=fences/",
    "/registration",
    "/runs?",
    LOCK_WRITE,
    "default.tflock?",
    "name=plans/",
    ".tfplan?",
    "/resize?",
    "/stop?",
    "/admission",
    STATE_WRITE,
    r#""move":"open""#,
    START,
    MARK_SENT,
    r#""stage":"running""#,
    r#""stage":"done""#,
    r#""move":"attest""#,
    "/v1/evidence/",
    "/v1/audit",
];

/// In place of flags: the root `machines`, which always has the real Terraform.
const PLAIN: &[&str] = &["plain machines"];

/// How the engineer goes about it.
#[derive(Clone, Copy)]
struct Way {
    first_mode: &'static str,
    cells: usize,
    /// For `up`.
    flags: &'static [&'static str],
}

impl Way {
    /// For the clean fence and a sample.
    fn scene(self) -> Scene {
        let up = if env::var_os(REQUESTS).is_some() { Scene::with_terraform } else { Scene::up };
        let cells = self.cells * (1 + SAMPLED_PER_EFFECT * EFFECTS.len());
        let scene = if self.flags == PLAIN { Scene::with_cells(many_machines(cells)) } else { up(cells, self.flags) };
        if self.first_mode == "restore" { scene.ready_to_restore() } else { scene }
    }

    /// Returns the number of runs.
    fn fence(self, scene: &Scene) -> usize {
        let cells = Vec::from_iter((0..self.cells).map(|_| scene.cell()));
        let runs = scene.follow(self.first_mode, &cells.join(" "), MAX_RUNS);
        if self.first_mode == "restore" {
            runs.last().unwrap().restored();
            for cell in &cells {
                scene.assert_restored(cell, 1);
                assert_eq!(
                    (scene.resize_ids(cell).len(), scene.truth(cell)["admitting"].take()),
                    (1, (self.flags != PLAIN).into())
                );
            }
        } else {
            runs.last().unwrap().fenced();
            cells.iter().for_each(|cell| scene.assert_fenced_by_one_request(cell));
        }
        runs.len()
    }
}

struct Case {
    number: usize,
    write: &'static str,
    effect: &'static str,
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at number {} of {}", self.effect, self.number, self.write)
    }
}

#[test]
fn every_crash_ends_fenced_with_one_resize() {
    run_matrix(Way { first_mode: "prepare", cells: 1, flags: &[] });
}

#[test]
fn every_crash_of_a_fence_of_two_cells_ends_with_both_fenced() {
    run_matrix(Way { first_mode: "fence", cells: 2, flags: &[] });
}

#[test]
fn every_crash_ends_with_a_regional_cell_fenced() {
    run_matrix(Way { first_mode: "fence", cells: 1, flags: &["--regional"] });
}

#[test]
fn every_crash_ends_with_a_cell_that_has_no_agent_fenced() {
    run_matrix(Way { first_mode: "fence", cells: 1, flags: &["--agentless"] });
}

#[test]
fn every_crash_ends_with_a_plain_machine_fenced() {
    run_matrix(Way { first_mode: "fence", cells: 1, flags: PLAIN });
}

#[test]
fn every_crash_of_a_restore_of_two_cells_ends_with_one_start_each() {
    run_matrix(Way { first_mode: "restore", cells: 2, flags: &[] });
}

fn run_matrix(way: Way) {
    let per_effect = match env::var(REQUESTS).as_deref() {
        Ok("all") => usize::MAX,
        Ok(count) => count.parse::<NonZeroUsize>().expect("a number from 1, or `all`").get(),
        Err(_) => SAMPLED_PER_EFFECT,
    };
    let sandboxes = per_effect.div_ceil(SAMPLED_PER_EFFECT).min(MAX_SANDBOXES);
    let first = way.scene();
    let writes = clean_writes(way, &first);
    let queue = Mutex::new(cases(&writes, per_effect));
    let (total, mut first) = (queue.lock().unwrap().len(), Some(first));

    let outcomes: Vec<_> = thread::scope(|scope| {
        let (queue, scenes) = (&queue, (0..sandboxes).map(|_| first.take()));
        let workers: Vec<_> = scenes.map(|scene| scope.spawn(move || work(way, scene, queue))).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });

    let mut by_runs = BTreeMap::<usize, usize>::new();
    for runs in outcomes.iter().flatten() {
        *by_runs.entry(*runs).or_default() += 1;
    }
    let passed: usize = by_runs.values().sum();
    println!(
        "crash matrix for `{}` of {} {:?}: {} requests, {total} cases, {passed} passed, {} failed",
        way.first_mode,
        way.cells,
        way.flags,
        writes.len(),
        total - passed
    );
    println!("crash matrix: cases by runs of the action: {by_runs:?}");
    assert_eq!(passed, total);
}

/// The kind of each, sorted, so that a seed picks the same cases in every run.
fn clean_writes(way: Way, scene: &Scene) -> Vec<&'static str> {
    // A broker that starts registers the cells that have no agent. No later run repeats those writes.
    scene.reset_requests();
    way.fence(scene);
    let kind = |request: &Value| {
        let text = format!("{} {}", request["path"], request["body"]);
        KINDS.into_iter().find(|kind| text.contains(kind)).unwrap_or_else(|| panic!("a new kind of write: {text}"))
    };
    let mut writes: Vec<_> = scene.requests().iter().map(kind).collect();
    writes.sort_unstable();
    // How often the lease is renewed depends on the machine's load.
    let leases = writes.iter().position(|kind| *kind == KINDS[0]).unwrap();
    let renewals = writes.iter().filter(|kind| **kind == KINDS[0]).count().saturating_sub(LEASE_WRITES);
    writes.drain(leases..leases + renewals);
    writes
}

fn cases(writes: &[&'static str], per_effect: usize) -> Vec<Case> {
    let seed = env::var("CELLFENCE_CRASH_SEED").map_or(DEFAULT_SEED, |seed| seed.parse().expect("a whole number"));
    if per_effect < writes.len() {
        println!("crash matrix: sampling with CELLFENCE_CRASH_SEED={seed}");
    }
    let mut random = fastrand::Rng::with_seed(seed);
    let of_effect = |effect| {
        let numbered = writes.chunk_by(PartialEq::eq).flat_map(|same| (1..).zip(same));
        let every = numbered.map(|(number, write)| Case { number, write, effect });
        random.choose_multiple(every, per_effect.min(writes.len()))
    };
    EFFECTS.into_iter().flat_map(of_effect).collect()
}

/// For each case that it took from the queue, the number of runs, or `None` if the case failed.
fn work(way: Way, mut scene: Option<Scene>, queue: &Mutex<Vec<Case>>) -> Vec<Option<usize>> {
    let take = || queue.lock().unwrap().pop();
    let outcome = |case: Case| {
        // A failure takes its sandbox with it, so that no later case inherits the damage.
        let mut used = scene.take();
        let passed = catch_unwind(AssertUnwindSafe(move || {
            used = used.take().filter(Scene::has_cell);
            (suffer(way, used.get_or_insert_with(|| way.scene()), &case), used)
        }));
        passed.ok().map(|(runs, used)| {
            scene = used;
            runs
        })
    };
    std::iter::from_fn(take).map(outcome).collect()
}

fn suffer(way: Way, scene: &Scene, case: &Case) -> usize {
    println!("{}: {case}", way.first_mode);
    let brokers = scene.json("urls")["broker_pids"].take();
    let sprung_before = scene.sprung_traps().len();
    scene.reset_requests();
    scene.call("trap", &["--request", &case.number.to_string(), "--matching", case.write, case.effect]);

    let runs = way.fence(scene);

    assert_eq!(scene.sprung_traps().len(), sprung_before + 1, "the trap did not fire: {case}");
    let replaced = scene.json("urls")["broker_pids"] != brokers;
    assert_eq!(replaced, case.effect.starts_with("kill"), "whether the broker died: {case}");
    runs
}
