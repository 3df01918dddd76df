//! Moments as values. The core is told the time; it never asks.

use std::time::Duration;

use derive_more::Display;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A moment on the director's database clock, written as RFC 3339.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema, Display)]
#[schema(value_type = String, format = DateTime)]
#[display("{_0:.0}")]
pub struct Time(Timestamp);

/// A span as the wire and the database have it.
pub fn millis(span: Duration) -> u64 {
    span.as_millis().try_into().unwrap_or(u64::MAX)
}

impl Time {
    pub(crate) const EPOCH: Self = Self(Timestamp::UNIX_EPOCH);

    /// Saturates at the ends of the calendar.
    pub fn from_millis(millis: i64) -> Self {
        Self(Timestamp::from_millisecond(millis).unwrap_or(if millis < 0 { Timestamp::MIN } else { Timestamp::MAX }))
    }

    pub fn millis(self) -> i64 {
        self.0.as_millisecond()
    }

    /// The time of day in UTC.
    pub fn clock(self) -> String {
        self.0.strftime("%H:%M:%S").to_string()
    }

    /// Zero if `earlier` is not earlier.
    pub fn since(self, earlier: Time) -> Duration {
        Duration::from_millis(u64::try_from(self.millis() - earlier.millis()).unwrap_or(0))
    }

    pub fn plus(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span).unwrap_or(Timestamp::MAX))
    }

    pub fn minus(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(span).unwrap_or(Timestamp::MIN))
    }
}

/// A span as a person would say it: `12 s`, `5 min`, `3 h`.
pub fn format_duration(span: Duration) -> String {
    match span.as_secs() {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds => format!("{} h", seconds / 3600),
    }
}
