//! Kills the broker before and after each write of a clean fence, and drops each answer. Then follows only `next`.
//!
//! `CELLFENCE_CRASH_SEED=N` picks another sample, and `CELLFENCE_CRASH_MATRIX=all` runs every case.

use std::{
    collections::BTreeMap,
    env, fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Mutex,
    thread,
};

use serde_json::Value;

use crate::recovery::scene::Scene;

const EFFECTS: [&str; 3] = ["kill-before", "kill-after", "drop-response"];
const DEFAULT_SEED: u64 = 1;
const SAMPLED_PER_EFFECT: usize = 2;
const SANDBOXES_FOR_ALL: usize = 4;
const SOURCES_FOR_ALL: usize = 16;
/// The clean fence, the sample, and one to spare.
const SOURCES_FOR_SAMPLE: usize = 2 + SAMPLED_PER_EFFECT * EFFECTS.len();
/// `prepare`, `apply`, and two more.
const MAX_RUNS: usize = 4;
const MAX_AIMS: usize = 3;

struct Case {
    number: usize,
    write: String,
    effect: &'static str,
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at request {} ({})", self.effect, self.number, self.write)
    }
}

#[test]
fn every_crash_ends_fenced_with_one_resize() {
    let all = env::var("CELLFENCE_CRASH_MATRIX").inspect(|value| assert_eq!(value, "all")).is_ok();
    let (sandboxes, sources) = if all { (SANDBOXES_FOR_ALL, SOURCES_FOR_ALL) } else { (1, SOURCES_FOR_SAMPLE) };
    let first = Scene::up(sources, &[]);
    let writes = clean_writes(&first);
    let queue = Mutex::new(cases(&writes, all));
    let (total, mut first) = (queue.lock().unwrap().len(), Some(first));

    let outcomes: Vec<_> = thread::scope(|scope| {
        let (queue, scenes) = (&queue, (0..sandboxes).map(|_| first.take()));
        let workers: Vec<_> = scenes.map(|scene| scope.spawn(move || work(scene, sources, queue))).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });

    let mut by_runs = BTreeMap::<usize, usize>::new();
    for runs in outcomes.iter().flatten() {
        *by_runs.entry(*runs).or_default() += 1;
    }
    let passed: usize = by_runs.values().sum();
    println!("crash matrix: {} requests, {total} cases, {passed} fenced, {} failed", writes.len(), total - passed);
    println!("crash matrix: cases by runs of the action, prepare included: {by_runs:?}");
    assert_eq!(passed, total);
}

fn clean_writes(scene: &Scene) -> Vec<String> {
    let cell = scene.prepared_cell();
    scene.run("apply", &cell).fenced();
    scene.assert_fenced_by_one_request(&cell);
    let writes: Vec<_> = scene.requests().iter().map(describe).collect();
    for expected in ["move start", "resize", "default.tfstate", "move attest"] {
        assert!(writes.iter().any(|write| write.contains(expected)), "no {expected} in {writes:#?}");
    }
    writes
}

/// What a request does, without the ids that differ from one fence to the next.
fn describe(request: &Value) -> String {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let (path, body) = (text(&request["path"]), &request["body"]);
    let known = ["lease.json", "default.tflock", "default.tfstate", ".tfplan", "resize"];
    match known.into_iter().find(|name| path.contains(name)) {
        Some(name) => format!("{} {name}", text(&request["method"])),
        None => format!("move {} {}", text(&body["move"]), text(&body["resize"]["stage"])).trim_end().to_owned(),
    }
}

fn cases(writes: &[String], all: bool) -> Vec<Case> {
    let seed = env::var("CELLFENCE_CRASH_SEED").map_or(DEFAULT_SEED, |seed| seed.parse().expect("a whole number"));
    if !all {
        println!("crash matrix: sampling with CELLFENCE_CRASH_SEED={seed}");
    }
    let mut random = fastrand::Rng::with_seed(seed);
    let of_effect = |effect| {
        let every = (1..).zip(writes).map(|(number, write)| Case { number, write: write.clone(), effect });
        random.choose_multiple(every, if all { writes.len() } else { SAMPLED_PER_EFFECT })
    };
    EFFECTS.into_iter().flat_map(of_effect).collect()
}

/// For each case that it took from the queue, the number of runs, or `None` if the case failed.
fn work(mut scene: Option<Scene>, sources: usize, queue: &Mutex<Vec<Case>>) -> Vec<Option<usize>> {
    let take = || queue.lock().unwrap().pop();
    let outcome = |case: Case| {
        // A failure takes its sandbox with it, so that no later case inherits the damage.
        let mut used = scene.take();
        let passed = catch_unwind(AssertUnwindSafe(move || {
            let runs = (0..MAX_AIMS).find_map(|_| {
                used = used.take().filter(Scene::has_cell);
                suffer(used.get_or_insert_with(|| Scene::up(sources, &[])), &case)
            });
            (runs.unwrap_or_else(|| panic!("the trap never hit {case}")), used)
        }));
        passed.ok().map(|(runs, used)| {
            scene = used;
            runs
        })
    };
    std::iter::from_fn(take).map(outcome).collect()
}

/// `None` if the trap hit another write: on a starved machine a lease can lapse, which shifts the numbers.
fn suffer(scene: &Scene, case: &Case) -> Option<usize> {
    let cell = scene.cell();
    println!("{cell}: {case}");
    let brokers = scene.json("urls")["broker_pids"].take();
    scene.reset_requests();
    scene.call("trap", &["--request", &case.number.to_string(), case.effect]);

    let runs = scene.follow("prepare", &cell, MAX_RUNS);

    runs.last().unwrap().fenced();
    scene.assert_fenced_by_one_request(&cell);
    let trapped = &scene.requests()[case.number - 1];
    assert_eq!(trapped["trap"], case.effect, "the trap did not fire: {case}");
    let replaced = scene.json("urls")["broker_pids"] != brokers;
    assert_eq!(replaced, case.effect.starts_with("kill"), "whether the broker died: {case}");
    (describe(trapped) == case.write).then_some(runs.len())
}
