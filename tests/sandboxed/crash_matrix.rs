//! Kills the broker before and after each write of a clean fence, and drops each answer. Then follows only `next`.
//!
//! `CELLFENCE_CRASH_SEED=N` picks another sample, and `CELLFENCE_CRASH_REQUESTS` says how many requests each kind of
//! crash gets: a number, or `all`.

use std::{
    collections::BTreeMap,
    env, fmt,
    num::NonZeroUsize,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Mutex,
    thread,
};

use serde_json::Value;

use crate::recovery::scene::Scene;

const EFFECTS: [&str; 3] = ["kill-before", "kill-after", "drop-response"];
const DEFAULT_SEED: u64 = 1;
const SAMPLED_PER_EFFECT: usize = 2;
const MAX_SANDBOXES: usize = 3;
/// The clean fence, the sample, and one to spare.
const SOURCES: usize = 2 + SAMPLED_PER_EFFECT * EFFECTS.len();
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
    let per_effect = match env::var("CELLFENCE_CRASH_REQUESTS").as_deref() {
        Ok("all") => usize::MAX,
        Ok(count) => count.parse::<NonZeroUsize>().expect("a number from 1, or `all`").get(),
        Err(_) => SAMPLED_PER_EFFECT,
    };
    let sandboxes = per_effect.div_ceil(SAMPLED_PER_EFFECT).min(MAX_SANDBOXES);
    let first = Scene::up(SOURCES, &[]);
    let writes = clean_writes(&first);
    let queue = Mutex::new(cases(&writes, per_effect));
    let (total, mut first) = (queue.lock().unwrap().len(), Some(first));

    let outcomes: Vec<_> = thread::scope(|scope| {
        let (queue, scenes) = (&queue, (0..sandboxes).map(|_| first.take()));
        let workers: Vec<_> = scenes.map(|scene| scope.spawn(move || work(scene, queue))).collect();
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

fn cases(writes: &[String], per_effect: usize) -> Vec<Case> {
    let seed = env::var("CELLFENCE_CRASH_SEED").map_or(DEFAULT_SEED, |seed| seed.parse().expect("a whole number"));
    if per_effect < writes.len() {
        println!("crash matrix: sampling with CELLFENCE_CRASH_SEED={seed}");
    }
    let mut random = fastrand::Rng::with_seed(seed);
    let of_effect = |effect| {
        let every = (1..).zip(writes).map(|(number, write)| Case { number, write: write.clone(), effect });
        random.choose_multiple(every, per_effect.min(writes.len()))
    };
    EFFECTS.into_iter().flat_map(of_effect).collect()
}

/// For each case that it took from the queue, the number of runs, or `None` if the case failed.
fn work(mut scene: Option<Scene>, queue: &Mutex<Vec<Case>>) -> Vec<Option<usize>> {
    let take = || queue.lock().unwrap().pop();
    let outcome = |case: Case| {
        // A failure takes its sandbox with it, so that no later case inherits the damage.
        let mut used = scene.take();
        let passed = catch_unwind(AssertUnwindSafe(move || {
            let runs = (0..MAX_AIMS).find_map(|_| {
                used = used.take().filter(Scene::has_cell);
                suffer(used.get_or_insert_with(|| Scene::up(SOURCES, &[])), &case)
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
