//! One plan for a whole run: which record each claim has, what is left alone, and what waits for what.

use std::collections::{BTreeMap, BTreeSet};

use super::{Condition, Desired, Record, Standing, StateLocation, identity::identify, policy::Operation};
use crate::{Digest, Time};

/// A claim, with what the repository's configuration adds to it.
#[derive(Clone, Debug)]
pub struct Wanted {
    pub desired: Desired,
    /// Where its state goes if it is new.
    pub state: StateLocation,
    /// The configuration names that state, so a record must follow it there.
    pub is_handed_over: bool,
    /// It has a section under `[workspaces.own]`.
    pub has_own: bool,
    pub service_account: Option<String>,
    /// Of the local modules that its root calls, if any lie outside the root's directory.
    pub modules: Option<Digest>,
    /// The defaults file changes it.
    pub is_defaulted: bool,
    /// A mistake that Terraform would let through. It stops a change, and not what was applied already.
    pub mistake: Option<String>,
}

/// What a run knows before it starts.
pub struct Facts<'a> {
    pub claims: &'a [Wanted],
    /// Some claim could not be read.
    pub some_unread: bool,
    /// The claim that a person has asked to reconcile.
    pub named: Option<&'a str>,
    /// The names under `[workspaces.own]`.
    pub own: &'a BTreeSet<String>,
    /// The claims whose outputs a claim reads.
    pub sources: fn(&Desired) -> BTreeSet<String>,
    pub now: Time,
}

/// Why a workspace is left alone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hold {
    pub condition: Condition,
    pub why: String,
}

#[derive(Clone, Debug)]
pub struct Step {
    /// Its claim's name, or its last one.
    pub name: String,
    /// Brought up to date with the claim, if that is certain to be its own.
    pub record: Record,
    /// Its index among the records that were given. `None` if it is new.
    pub stored: Option<usize>,
    /// Its index among the claims. `None` if the claim is gone.
    pub claim: Option<usize>,
    /// The steps that must end first. All come earlier, unless this one is held.
    pub after: Vec<usize>,
    pub hold: Option<Hold>,
}

/// Sources before their readers, and then the deletions, readers first.
#[derive(Clone, Debug)]
pub struct RunPlan {
    pub steps: Vec<Step>,
    sources: fn(&Desired) -> BTreeSet<String>,
}

impl Hold {
    fn new(condition: Condition, why: impl ToString) -> Self {
        Self { condition, why: why.to_string() }
    }
}

impl Step {
    fn hold(&mut self, condition: Condition, why: impl ToString) {
        self.hold.get_or_insert_with(|| Hold::new(condition, why));
    }

    /// The record cannot follow the claim, so a later deletion would be judged by a policy that is out of date.
    fn dispute(&mut self, condition: Condition, why: impl ToString) {
        self.record.disputed = true;
        self.hold(condition, why);
    }

    /// A new claim that is disputed gets no record: it may be another record's claim, or have its id.
    pub fn keeps_record(&self) -> bool {
        self.stored.is_some() || !self.record.disputed
    }

    pub fn answers_to(&self, name: &str) -> bool {
        self.name == name || self.record.desired.answers_to(name)
    }
}

impl RunPlan {
    pub fn new(records: &[Record], facts: &Facts) -> Self {
        let desired = Vec::from_iter(facts.claims.iter().map(|it| &it.desired));
        let found = identify(&desired, records, facts.some_unread);
        let (mut steps, is_in_doubt) = (Vec::new(), records.iter().any(|it| it.disputed));
        for (at, wanted) in facts.claims.iter().enumerate() {
            let stored = found.tied.get(&at).copied();
            let new = || Record::new(wanted.desired.clone(), wanted.state.clone(), facts.now);
            let (name, record) = (wanted.desired.claim.clone(), stored.map_or_else(new, |at| records[at].clone()));
            let mut step = Step { name, record, stored, claim: Some(at), after: Vec::new(), hold: None };
            match found.unclear_claims.get(&at) {
                Some(why) => step.dispute(Condition::Refused, why),
                None => follow(&mut step, wanted, facts, is_in_doubt),
            }
            steps.push(step);
        }
        let taken = BTreeSet::from_iter(found.tied.values());
        for (at, record) in records.iter().enumerate().filter(|(at, _)| !taken.contains(at)) {
            let (name, record) = (record.desired.claim.clone(), record.clone());
            let mut step = Step { name, record, stored: Some(at), claim: None, after: Vec::new(), hold: None };
            found.unclear_records.get(&at).into_iter().for_each(|why| step.dispute(Condition::Refused, why));
            steps.push(step);
        }
        refuse_sharing(&mut steps);
        let mut plan = Self { steps, sources: facts.sources };
        plan.order(facts);
        plan.hold_deletions(facts.some_unread);
        plan
    }

    fn order(&mut self, facts: &Facts) {
        let (mut claimed, mut gone): (Vec<_>, Vec<_>) = self.steps.drain(..).partition(|it| it.claim.is_some());
        let reads =
            |step: &Step| (facts.sources)(step.claim.map_or(&step.record.desired, |at| &facts.claims[at].desired));
        let names = BTreeSet::from_iter(claimed.iter().map(|it| it.name.clone()));
        for step in &mut claimed {
            if let Some(missing) = reads(step).difference(&names).next() {
                step.hold(
                    Condition::Invalid,
                    format!("it reads an output of {missing}, and no valid claim has that name"),
                );
            }
        }
        let mut circle = sort(&mut claimed, reads);
        circle
            .iter_mut()
            .for_each(|it| it.hold(Condition::Invalid, "its references lead round in a circle; remove one"));
        claimed.append(&mut circle);
        let places = BTreeMap::from_iter(claimed.iter().enumerate().map(|(at, it)| (it.name.clone(), at)));
        for step in claimed.iter_mut().filter(|it| it.hold.is_none()) {
            step.after = reads(step).iter().filter_map(|name| places.get(name).copied()).collect();
        }
        let circle = sort(&mut gone, reads);
        self.steps = claimed;
        for step in circle.into_iter().chain(gone.into_iter().rev()) {
            let waits =
                |(_, other): &(usize, &Step)| other.claim.is_some() || self.still_reads(&other.record, &step.name);
            let after = self.steps.iter().enumerate().filter(waits).map(|(at, _)| at).collect();
            self.steps.push(Step { after, ..step });
        }
    }

    fn hold_deletions(&mut self, some_unread: bool) {
        let is_invalid = |step: &Step| step.hold.as_ref().is_some_and(|it| it.condition == Condition::Invalid);
        let any_invalid = some_unread || self.steps.iter().any(is_invalid);
        for step in self.steps.iter_mut().filter(|it| it.claim.is_none()) {
            // A claim that cannot be read is not a claim that was deleted.
            step.record.unclaimed |= !some_unread;
            if any_invalid {
                step.hold(Condition::Deferred, "it has no claim, and nothing is deleted while a claim is invalid");
            } else if step.record.disputed && !step.record.forgotten {
                let why = "its claim went away while it was refused, so no review saw a deletion. To destroy it, put \
                           the claim back and remove it again. To keep the resources, run mode `forget`";
                step.hold(Condition::Refused, why);
            }
        }
    }

    fn still_reads(&self, record: &Record, source: &str) -> bool {
        record.applied_inputs.as_ref().is_some_and(|it| it.sources.contains(source))
            || (self.sources)(&record.desired).contains(source)
    }

    /// Why step `at` must not start, given how the steps before it have ended. `ended` has no step that did not run.
    pub fn wait<'a>(&self, at: usize, ended: impl Fn(usize) -> Option<&'a Standing>) -> Option<Hold> {
        let step = &self.steps[at];
        let why = step.after.iter().find_map(|other| {
            let (before, standing) = (&self.steps[*other], ended(*other));
            let name = &before.name;
            let condition = standing.map(|it| it.condition);
            let is_stuck = condition
                .is_some_and(|it| it >= Condition::Deferred && ![Condition::Drifted, Condition::Overdue].contains(&it));
            if step.claim.is_some() {
                return is_stuck.then(|| format!("it waits for {name}, whose outputs it reads"));
            }
            if is_stuck && standing.is_some_and(|it| it.operation == Some(Operation::Created)) {
                return Some(format!("nothing is deleted until {name} has been created"));
            }
            let has_let_go = matches!(condition, Some(Condition::Applied | Condition::Deleted | Condition::Forgotten));
            (!has_let_go && self.still_reads(&before.record, &step.name))
                .then(|| format!("it is deleted only after {name}, which reads its outputs"))
        });
        why.map(|why| Hold::new(Condition::Deferred, why))
    }

    /// The steps with this name, and the claims that read them, directly or not.
    pub fn with_readers(&self, name: &str) -> BTreeSet<usize> {
        let mut chosen = BTreeSet::new();
        for (at, step) in self.steps.iter().enumerate() {
            if step.answers_to(name) || (step.claim.is_some() && step.after.iter().any(|it| chosen.contains(it))) {
                chosen.insert(at);
            }
        }
        chosen
    }
}

/// Brings the record of a step up to date with its claim.
///
/// While a record is disputed, some claim has no record. So what looks like an edit may be that claim under this name.
fn follow(step: &mut Step, wanted: &Wanted, facts: &Facts, is_in_doubt: bool) {
    let (desired, old_name) = (&wanted.desired, step.record.desired.claim.clone());
    let is_named = facts.named.is_some_and(|name| desired.answers_to(name));
    if facts.own.contains(&old_name) && !wanted.has_own {
        let why = format!("rename [workspaces.own.{old_name}] in cellfence.toml along with the claim");
        return step.dispute(Condition::Invalid, why);
    }
    if step.record.forgotten && !is_named {
        let why = "remove its claim, or run `reconcile` with `workspace` set to manage it again";
        return step.hold(Condition::Forgotten, why);
    }
    if wanted.is_defaulted && !step.record.follows_defaults && !is_named {
        let why = "the defaults file changes it, and an earlier release ignored that file. To accept the defaults, run \
                   `reconcile` with `workspace` set";
        return step.dispute(Condition::Deferred, why);
    }
    let record = &mut step.record;
    record.unclaimed |= is_in_doubt && record.desired.digest != desired.digest;
    record.see(desired);
    if wanted.is_handed_over && wanted.state != record.state {
        record.move_to(wanted.state.clone());
    }
    (record.forgotten, record.follows_defaults) = (false, true);
    record.service_account.clone_from(&wanted.service_account);
    let is_applied = record.applied.as_ref().is_some_and(|it| it.digest == desired.digest);
    wanted.mistake.iter().filter(|_| !is_applied).for_each(|why| step.hold(Condition::Invalid, why));
}

fn refuse_sharing(steps: &mut [Step]) {
    let mut users: BTreeMap<String, Vec<usize>> = BTreeMap::new();
    for (at, Step { record, .. }) in steps.iter().enumerate() {
        for key in [record.id.clone(), format!("{}/{}", record.state.bucket, record.state.state_object())] {
            users.entry(key).or_default().push(at);
        }
    }
    for sharing in users.into_values().filter(|it| it.len() > 1) {
        let names = Vec::from_iter(sharing.iter().map(|at| steps[*at].name.as_str())).join(" and ");
        let stored = sharing.iter().filter(|at| steps[**at].stored.is_some()).count();
        for step in sharing {
            let step = &mut steps[step];
            step.record.disputed = true;
            // The one that has always had the state goes on.
            if stored > 1 || step.stored.is_none() {
                step.hold(
                    Condition::Invalid,
                    format!("{names} would share one state or record; give the new one a tfStateKey"),
                );
            }
        }
    }
}

/// Puts each step after those that it reads, and takes out the ones for which a circle makes that impossible.
fn sort(steps: &mut Vec<Step>, reads: impl Fn(&Step) -> BTreeSet<String>) -> Vec<Step> {
    let mut waiting = Vec::from_iter(steps.drain(..).map(|step| (reads(&step), step)));
    loop {
        let (names, before) = (BTreeSet::from_iter(waiting.iter().map(|(_, it)| it.name.clone())), steps.len());
        steps.extend(waiting.extract_if(.., |(sources, _)| sources.is_disjoint(&names)).map(|(_, step)| step));
        if steps.len() == before {
            return waiting.into_iter().map(|(_, step)| step).collect();
        }
    }
}
