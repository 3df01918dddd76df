//! The moment from which a permit counts, on three clocks.

use std::time::Duration;

use cellfence_core::millis;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

/// `/proc/uptime` counts in these.
const UPTIME_STEP: Duration = Duration::from_millis(10);

/// Time since one boot. It never steps back, goes on while the machine is suspended, and outlives the agent.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Uptime {
    pub boot_id: String,
    pub uptime_ms: u64,
}

impl Uptime {
    /// `None` where there is no `/proc`.
    pub(super) fn now() -> Option<Self> {
        let read = |path: &str| Some(std::fs::read_to_string(path).ok()?.split_whitespace().next()?.to_owned());
        let uptime = Duration::try_from_secs_f64(read("/proc/uptime")?.parse().ok()?).ok()?;
        Some(Self { boot_id: read("/proc/sys/kernel/random/boot_id")?, uptime_ms: millis(uptime) })
    }

    pub(super) fn plus(&self, span: Duration) -> Self {
        Self { uptime_ms: self.uptime_ms.saturating_add(millis(span)), ..self.clone() }
    }

    /// Zero if `end` has passed, or is of another boot.
    pub(super) fn until(&self, end: &Self) -> Duration {
        let left = if self.boot_id == end.boot_id { end.uptime_ms.saturating_sub(self.uptime_ms) } else { 0 };
        Duration::from_millis(left).saturating_sub(UPTIME_STEP)
    }
}

#[derive(Clone)]
pub(super) struct Moment {
    pub instant: Instant,
    pub unix_ms: i64,
    pub uptime: Option<Uptime>,
}

impl Moment {
    pub(super) fn now() -> Self {
        Self { instant: Instant::now(), unix_ms: Timestamp::now().as_millisecond(), uptime: Uptime::now() }
    }
}
