//! Public items of earlier releases that nothing here uses any more.

use crate::{Check, Reason, checkup};

#[deprecated = "the broker plans without a refresh, so there is no second plan to compare"]
pub fn needs_second_plan(refreshed: &[Check]) -> bool {
    refreshed.iter().any(|check| check.reason == Reason::PlanRejected)
}

#[deprecated = "use `checkup::plan`"]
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
    checkup::plan(refreshed, &[]).into_iter().map(explain).collect()
}

#[cfg(test)]
#[expect(deprecated)]
mod tests {
    use super::*;

    #[test]
    fn two_plans_are_told_apart_as_they_were() {
        let rejected = vec![Check::equal("planned changes", Reason::PlanRejected, 0, 1)];
        assert!(needs_second_plan(&rejected));
        assert_eq!(plans(rejected.clone(), Some(&[]))[0].reason, Reason::ConsoleEdit);
        assert_eq!(plans(rejected.clone(), Some(&rejected))[0].reason, Reason::UnappliedChange);
        assert!(plans(Vec::new(), None)[0].passed());
    }
}
