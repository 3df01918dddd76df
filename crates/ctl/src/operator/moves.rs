//! `cellfence-ctl migrate` and `rebalance`

use std::time::Duration;

use cellfence_client::director::{Director, Error};
use cellfence_core::{
    CellId, Reason,
    api::director::{Evacuation, Migrate, Refusal},
    ownership::balance::{self, Load, Transfer},
};
use reqwest::Method;
use tokio::time::{Instant, sleep};

use super::{Printed, Printout, status};

/// One call marks keys for a few seconds.
const MAX_CALLS: usize = 200;
const POLL: Duration = Duration::from_secs(1);

async fn counts(director: &Director) -> Result<Vec<Evacuation>, Error> {
    director.get("/v1/status/evacuation").await
}

/// Repeats the call while the director has more keys to mark.
async fn mark(director: &Director, cell: &CellId, wish: &Migrate) -> Result<Evacuation, Error> {
    let mut left = director.migrate(cell, wish).await?;
    for _ in 0..MAX_CALLS {
        if !left.is_partial {
            break;
        }
        eprintln!("{} of {} assignments are on their way", left.migrating, left.assignments);
        left = director.migrate(cell, wish).await?;
    }
    Ok(left)
}

pub(super) async fn migrate(
    director: &Director,
    cell: &CellId,
    to: &CellId,
    others: &[CellId],
    count: Option<u64>,
) -> Printed {
    let before = status(director, cell).await?;
    let keep = count.map_or(0, |count| before.assignments.saturating_sub(count));
    let left = mark(director, cell, &Migrate { keep, ..Migrate::all(to.clone(), others.to_vec()) }).await?;
    let done = match left.assignments {
        0 => format!("The director holds no assignments on {cell}."),
        all => format!(
            "{} of {all} assignments are leaving {cell}. Each moves when the cell releases it or is fenced.",
            left.migrating
        ),
    };
    let next = match (count, before.admitting) {
        (Some(_), _) => "watch `cellfence-ctl cells`.".to_owned(),
        (None, true) => {
            format!("{cell} still admits new work. Run `cellfence-ctl admission {cell} off`, then this command again.")
        }
        (None, false) => {
            format!("watch `cellfence-ctl cells`. To switch {cell} off, run `propose`, and after the merge `fence`.")
        }
    };
    Ok(Printout::Yes(format!("{done}\nNext: {next}")))
}

pub(super) async fn cancel(director: &Director, cell: &CellId) -> Printed {
    let path = format!("/v1/cells/{cell}/migrations/cancellation");
    for _ in 0..MAX_CALLS {
        let left: Evacuation = director.call(Method::POST, &path, None::<&()>).await?;
        if left.migrating == 0 {
            return Ok(Printout::Yes(format!(
                "Nothing is leaving {cell}, which holds {}. What it has released stays where it went.\n\
                 Next: if a fence is draining it, run `cellfence-ctl admission {cell} on`, which stops that run.",
                left.assignments
            )));
        }
        eprintln!("{} assignments are still on their way", left.migrating);
    }
    Ok(Printout::No(format!("Something keeps moving the work of {cell}.\nNext: run `cellfence status {cell}`.")))
}

/// Waits for the moves until none has ended for `patience`. They go on without this command.
pub(super) async fn rebalance(director: &Director, dry_run: bool, patience: Duration) -> Printed {
    let (statuses, before) = tokio::try_join!(director.statuses(), counts(director))?;
    if statuses.iter().any(|status| status.restored) {
        return Err(Error::Refused(Refusal::new(Reason::LedgerRestored, Reason::LedgerRestored.meaning())));
    }
    let takers = statuses.iter().filter(|status| status.healthy && status.admitting);
    let cells = takers.filter_map(|status| Some((before.iter().find(|it| it.cell == status.cell)?, status.room?)));
    let (cells, loads): (Vec<&Evacuation>, Vec<Load>) = cells.map(|(it, room)| (it, Load::after(it, room))).unzip();
    let transfers = balance::transfers(&loads);
    if transfers.is_empty() {
        return Ok(Printout::Yes(format!(
            "The load of {} healthy, admitting cells is even.\nNext: nothing.",
            cells.len()
        )));
    }
    let line = |it: &Transfer| format!("{} from {} to {}\n", it.keys, cells[it.from].cell, cells[it.to].cell);
    let (plan, all): (String, u64) = (transfers.iter().map(line).collect(), transfers.iter().map(|it| it.keys).sum());
    if dry_run {
        return Ok(Printout::Yes(format!("{plan}{all} keys would move.\nNext: run this without --dry-run.")));
    }
    let mut staying = Vec::from_iter(cells.iter().map(|it| it.assignments - it.migrating));
    for Transfer { from, to, keys } in &transfers {
        staying[*from] = staying[*from].saturating_sub(*keys);
        let wish = Migrate { keep: staying[*from], adds: true, ..Migrate::all(cells[*to].cell.clone(), Vec::new()) };
        mark(director, &cells[*from].cell, &wish).await?;
    }
    let gives = |cell: &CellId| transfers.iter().any(|it| cells[it.from].cell == *cell);
    let (mut left, mut moved_at) = (u64::MAX, Instant::now());
    while moved_at.elapsed() < patience {
        let now = counts(director).await?.iter().filter(|it| gives(&it.cell)).map(|it| it.migrating).sum();
        if now == 0 {
            return Ok(Printout::Yes(format!("{plan}{all} keys have moved.\nNext: nothing.")));
        }
        if now < left {
            eprintln!("{now} keys are still on their way");
            (left, moved_at) = (now, Instant::now());
        }
        sleep(POLL).await;
    }
    Ok(Printout::Yes(format!(
        "{plan}{left} keys move when their cells release them.\nNext: watch `cellfence-ctl cells`."
    )))
}
