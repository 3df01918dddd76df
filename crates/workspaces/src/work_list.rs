//! Matching the claims at this commit with the records, to get the list of workspaces.

use std::collections::{BTreeMap, BTreeSet};

use cellfence_core::{
    Time,
    workspaces::{Condition, Desired, Record, Standing, pair},
};
use cellfence_formats::{
    claims::references::{self, Reference},
    schedule::Schedule,
};

use crate::{records::Stored, service::Service};

pub(crate) struct Entry {
    pub stored: Stored,
    /// The claim is still in the repository.
    pub claimed: bool,
    pub schedule: Option<Schedule>,
}

pub(crate) struct WorkList {
    /// Each after the workspaces whose outputs it reads. Deletions come last, in the opposite order.
    pub entries: Vec<Entry>,
    pub invalid: Vec<Standing>,
}

pub(crate) fn work_list(service: &Service, records: Vec<Stored>, now: Time) -> WorkList {
    let invalid = |name: &str, why: String| Standing::new(name, Condition::Invalid, vec![why]);
    let mut problems: Vec<Standing> = service.claims.errors().map(|it| invalid(&it.file, it.to_string())).collect();
    let mut wanted = Vec::new();
    for claim in &service.claims.valid {
        match claim.desired(&service.image.checkout) {
            Ok(desired) => wanted.push((desired, claim.schedule.clone())),
            Err(why) => problems.push(invalid(&claim.claim, why)),
        }
    }
    let claims: Vec<&Desired> = wanted.iter().map(|(desired, _)| desired).collect();
    let pairs = pair(&claims, &records.iter().map(|stored| &stored.record).collect::<Vec<_>>());
    let mut records: Vec<Option<Stored>> = records.into_iter().map(Some).collect();
    let mut claimed = Vec::new();
    for ((desired, schedule), index) in wanted.into_iter().zip(pairs) {
        match bring_up_to_date(service, index.and_then(|index| records[index].take()), &desired, now) {
            Ok(stored) => claimed.push(Entry { stored, claimed: true, schedule }),
            Err(why) => problems.push(invalid(&desired.claim, why)),
        }
    }
    // A claim that cannot be read is not a claim that was deleted.
    let unclaimed = records.into_iter().flatten().filter(|_| problems.is_empty());
    let unclaimed = unclaimed.map(|stored| Entry { stored, claimed: false, schedule: None }).collect();
    let mut entries = in_order(claimed);
    entries.extend(in_order(unclaimed).into_iter().rev());
    let shared = sharing(&entries);
    for entry in entries.extract_if(.., |entry| shared.contains(&entry.stored.record.desired.claim)) {
        let why = "it would share its state or record with another workspace; give the new one a tfStateKey".to_owned();
        problems.push(invalid(&entry.stored.record.desired.claim, why));
    }
    WorkList { entries, invalid: problems }
}

fn bring_up_to_date(service: &Service, stored: Option<Stored>, desired: &Desired, now: Time) -> Result<Stored, String> {
    let old_name = stored.as_ref().map(|stored| &stored.record.desired.claim).filter(|name| **name != desired.claim);
    if let Some(old_name) =
        old_name.filter(|name| service.settings.has_own(name) && !service.settings.has_own(&desired.claim))
    {
        return Err(format!("rename [workspaces.own.{old_name}] in cellfence.toml along with the claim"));
    }
    let existing = service.settings.existing_state(&service.image.checkout, &service.image.config, desired)?;
    let mut stored = match (stored, &existing) {
        (Some(stored), _) => stored,
        (None, Some(state)) => Stored::new(Record::new(desired.clone(), state.clone(), now)),
        (None, None) => Stored::new(Record::new(desired.clone(), service.settings.new_state(desired)?, now)),
    };
    let record = &mut stored.record;
    record.see(desired);
    if let Some(state) = existing.filter(|state| *state != record.state) {
        record.move_to(state);
    }
    record.service_account = service.settings.service_account(desired);
    Ok(stored)
}

fn sharing(entries: &[Entry]) -> BTreeSet<String> {
    let mut users: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for record in entries.iter().map(|entry| &entry.stored.record) {
        for key in [record.id.clone(), format!("{}/{}", record.state.bucket, record.state.state_object())] {
            users.entry(key).or_default().push(record.desired.claim.clone());
        }
    }
    users.into_values().filter(|claims| claims.len() > 1).flatten().collect()
}

/// Workspaces that read each other in a circle stay as they are, and fail on the output that is missing.
fn in_order(mut waiting: Vec<Entry>) -> Vec<Entry> {
    let mut ordered = Vec::new();
    loop {
        let names: BTreeSet<String> = waiting.iter().map(|entry| entry.stored.record.desired.claim.clone()).collect();
        let waits = |it: &Reference| matches!(it, Reference::Output { claim, .. } if names.contains(claim));
        let before = ordered.len();
        ordered.extend(
            waiting.extract_if(.., |it| !references::all(&it.stored.record.desired.spec.values).iter().any(waits)),
        );
        if ordered.len() == before {
            ordered.append(&mut waiting);
            return ordered;
        }
    }
}
