//! Whether a fence may start. Once it has, none of these is asked again.

use crate::{
    CellId, Check, Reason, Role,
    fences::{facts::LiveGroup, ledger::Ledger},
    format_duration,
    ownership::CellRecord,
};

const IN_DIRECTOR: &str = "cell in the director";

pub fn cell_known(ledger: &Ledger) -> Check {
    let has_beaten = ledger.cell.as_ref().and_then(CellRecord::last_heartbeat).is_some();
    Check::equal(IN_DIRECTOR, Reason::CellUnknown, "known", if has_beaten { "known" } else { "no heartbeat ever" })
}

pub(crate) fn cell_registered(ledger: &Ledger) -> Check {
    Check::equal(IN_DIRECTOR, Reason::CellUnknown, "known", if ledger.cell.is_some() { "known" } else { "unknown" })
}

pub fn admission_off(cell: &CellRecord) -> Check {
    Check::equal("admission", Reason::AdmissionOn, "off", if cell.admitting { "on" } else { "off" })
}

pub fn no_autoscaler(group: &LiveGroup) -> Check {
    Check::equal("autoscaler", Reason::AutoscalerAttached, "none", if group.autoscaled { "attached" } else { "none" })
}

/// The guards that need only the ledger. The director repeats them in the transaction that starts an attempt.
pub fn work(role: &Role, ledger: &Ledger) -> Vec<Check> {
    let is_known = |cell: &&CellRecord| *role == Role::Agentless || cell.last_heartbeat().is_some();
    let Some(cell) = ledger.cell.as_ref().filter(is_known) else { return vec![cell_known(ledger)] };
    let mut checks = vec![admission_off(cell)];
    // A closed cell is refused and owns nothing, so switching it off again can cost nothing.
    if ledger.closed {
        return checks;
    }
    match role {
        Role::Source => checks.extend(drained(ledger, cell)),
        Role::FailedTarget { replacement } => checks.push(replacement_fit(ledger, replacement)),
        Role::Agentless => return checks,
    }
    let healthy = ledger.other_healthy_cells;
    checks.push(Check::new(
        "other healthy, admitting cells",
        Reason::LastHealthyCell,
        "1 or more",
        healthy,
        healthy > 0,
    ));
    checks
}

/// The guards on work and the room for it, with what no drain would mend first.
pub(crate) fn before_drain(role: &Role, replacement: Option<&CellId>, ledger: &Ledger) -> Vec<Check> {
    let mut checks = work(role, ledger);
    // A control plane of its own moves the work itself, and needs room for it too if a replacement is named.
    let has_own = replacement.is_some() && ledger.cell.as_ref().is_some_and(|it| it.heartbeat.assignments > Some(0));
    let must_migrate = *role == Role::Source && (ledger.work.unowned > 0 || has_own) && !ledger.closed;
    checks.extend(must_migrate.then(|| match replacement {
        Some(replacement) => replacement_fit(ledger, replacement),
        None => Check::equal("replacement_target in [incident]", Reason::ReplacementUnfit, "a cell", "none"),
    }));
    checks.sort_by_key(|check| check.reason.ends_with_drain());
    checks
}

/// A source's counts mean something only if they came from the machine that is about to be deleted.
pub fn heartbeat_speaks_for_group(role: &Role, ledger: &Ledger, group: &LiveGroup) -> Option<Check> {
    let sender = &ledger.cell.as_ref()?.heartbeat.instance_id;
    let running = group.instances.iter().find_map(|instance| instance.id.as_ref())?;
    (*role == Role::Source && !ledger.closed)
        .then(|| Check::equal("heartbeat's machine", Reason::HeartbeatUntrusted, running, sender))
}

fn drained(ledger: &Ledger, cell: &CellRecord) -> [Check; 4] {
    let beat = &cell.heartbeat;
    let idle = beat.leases == Some(0) && beat.connections == Some(0) && beat.assignments.unwrap_or(0) == 0;
    let age = format_duration(ledger.now.since(cell.heartbeat_at));
    [
        Check::equal("assignments with no migration", Reason::AssignmentsRemain, 0, ledger.work_to_move()),
        zero("leases", Reason::LeasesHeld, beat.leases),
        zero("connections", Reason::ConnectionsOpen, beat.connections),
        Check::new(
            "heartbeat",
            Reason::HeartbeatUntrusted,
            "fresh, or reporting no work",
            format!("{age} old, reporting {}", if idle { "no work" } else { "work" }),
            idle || !ledger.is_stale(cell.heartbeat_at),
        ),
    ]
}

fn zero(name: &str, reason: Reason, count: Option<u32>) -> Check {
    let observed = count.map_or_else(|| "never reported".to_owned(), |count| count.to_string());
    Check::new(name, reason, 0, observed, count == Some(0))
}

fn replacement_fit(ledger: &Ledger, first: &CellId) -> Check {
    let needed = ledger.work_to_move();
    let (observed, fit) = match &ledger.replacement {
        None => ("unknown to the director".to_owned(), false),
        Some(replacement) => (
            format!(
                "{}, {}, {}",
                if replacement.admitting { "admitting" } else { "not admitting" },
                if replacement.healthy { "fresh" } else { "silent or closed" },
                replacement
                    .room
                    .map_or_else(|| "capacity never reported".to_owned(), |room| format!("room for {room}")),
            ),
            replacement.usable_room().is_some_and(|room| room >= needed),
        ),
    };
    let expected = format!("admitting, fresh, room for {needed}");
    let others =
        if ledger.other_replacements == 0 { String::new() } else { format!(" and {} more", ledger.other_replacements) };
    Check::new(&format!("replacement {first}{others}"), Reason::ReplacementUnfit, expected, observed, fit)
}
