//! The paths and names that earlier releases had.
#![allow(deprecated)]

#[deprecated = "moved into `fences` and `workspaces`"]
pub use crate::{
    fences::{attest, evidence, facts, guards, picture, plan, route, status},
    time::format_duration as spoken,
    workspaces::{self as workspace, policy},
};

pub(crate) mod broker_api {
    #[deprecated = "renamed after mode `doctor`"]
    pub use crate::api::broker::{DOCTOR_PATH as CHECKUPS_PATH, DoctorRequest as CheckupRequest};
}

pub(crate) mod pairing {
    use std::collections::BTreeSet;

    use crate::workspaces::{Desired, Record};

    /// For each claim, the index of its record. A state key binds tightest, then the claim's name, then Terraform's.
    #[deprecated = "it takes unrelated claims for renames; use `run_plan::RunPlan`"]
    pub fn pair(claims: &[&Desired], records: &[&Record]) -> Vec<Option<usize>> {
        let ties: [fn(&Desired, &Record) -> bool; 3] = [
            |claim, record| claim.state_key.is_some() && claim.state_key == record.desired.state_key,
            |claim, record| claim.claim == record.desired.claim,
            |claim, record| {
                claim.name == record.desired.name && (claim.state_key.is_none() || record.desired.state_key.is_none())
            },
        ];
        let mut paired = vec![None; claims.len()];
        let mut free: BTreeSet<usize> = (0..records.len()).collect();
        for tie in ties {
            for (claim, slot) in claims.iter().zip(&mut paired).filter(|(_, slot)| slot.is_none()) {
                *slot = free.iter().copied().find(|index| tie(claim, records[*index]));
                free.retain(|index| Some(*index) != *slot);
            }
        }
        paired
    }
}

#[deprecated = "use `fences::ledger` and `ownership`"]
pub mod ledger {
    pub use crate::{
        fences::ledger::*,
        ownership::{CellRecord, Contact, Replacement, Work},
    };
}

#[deprecated = "use `fences::known::KnownFacts`"]
pub mod sight {
    pub use crate::fences::known::KnownFacts as Sight;
}

#[deprecated = "use `fences::next`"]
pub mod next {
    use crate::fences::ledger::Move;
    pub use crate::fences::next::{FreshIds as Fresh, RunContext as Run, *};

    impl Step {
        #[deprecated = "the broker reads the ledger again before every step"]
        pub fn is_safe_on_an_old_ledger(&self) -> bool {
            let is_compared = |change: &Move| !matches!(change, Move::Advance { .. } | Move::Stall { .. });
            matches!(self, Self::TakeLease | Self::Plan(_)) || matches!(self, Self::Move(change) if is_compared(change))
        }
    }
}

#[deprecated = "use `fences::doctor`"]
pub mod checkup {
    pub use crate::fences::doctor::*;
    use crate::{Check, Reason};

    #[deprecated = "the broker plans without a refresh, so there is no second plan to compare"]
    pub fn needs_second_plan(refreshed: &[Check]) -> bool {
        refreshed.iter().any(|check| check.reason == Reason::PlanRejected)
    }

    #[deprecated = "use `fences::doctor::plan`"]
    pub fn plans(refreshed: Vec<Check>, unrefreshed: Option<&[Check]>) -> Vec<Check> {
        let cause = match unrefreshed {
            None => Reason::PlanRejected,
            Some([]) => Reason::ConsoleEdit,
            Some(_) => Reason::UnappliedChange,
        };
        let explain = |check: Check| match check.reason {
            Reason::UnappliedChange => Check { reason: cause.clone(), ..check },
            _ => check,
        };
        plan(refreshed, &[]).into_iter().map(explain).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::checkup::*;
    use crate::{Check, Reason};

    #[test]
    fn two_plans_are_told_apart_as_they_were() {
        let rejected = vec![Check::equal("planned changes", Reason::PlanRejected, 0, 1)];
        assert!(needs_second_plan(&rejected));
        assert_eq!(plans(rejected.clone(), Some(&[]))[0].reason, Reason::ConsoleEdit);
        assert_eq!(plans(rejected.clone(), Some(&rejected))[0].reason, Reason::UnappliedChange);
        assert!(plans(Vec::new(), None)[0].passed());
    }
}
