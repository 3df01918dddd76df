//! Settings from environment variables. Every mistake is collected, so that one deploy can mend them all.

use std::{fmt::Display, str::FromStr, time::Duration};

use anyhow::Context;
use jiff::SignedDuration;

const LONGEST: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

/// After a mistake, a getter notes the problem and goes on with its example, so that later mistakes are found too.
#[derive(Debug, Default)]
pub struct Settings {
    problems: Vec<String>,
}

/// A variable's value. Empty means unset.
pub fn variable(name: &str) -> Option<String> {
    std::env::var_os(name).map(|value| value.to_string_lossy().trim().to_owned()).filter(|value| !value.is_empty())
}

/// A comma-separated variable.
pub fn list(name: &str) -> Vec<String> {
    let items = variable(name).unwrap_or_default();
    items.split(',').map(str::trim).filter(|item| !item.is_empty()).map(str::to_owned).collect()
}

impl Settings {
    pub fn required<T: FromStr<Err: Display>>(&mut self, name: &str, example: &str) -> Option<T> {
        match variable(name) {
            Some(text) => self.parse(name, &text, example),
            None => self.problem(format!("{name} is not set (example: {example})")).or_else(|| example.parse().ok()),
        }
    }

    pub fn optional<T: FromStr<Err: Display>>(&mut self, name: &str, example: &str) -> Option<T> {
        self.parse(name, &variable(name)?, example)
    }

    pub fn or<T: FromStr<Err: Display>>(&mut self, name: &str, default: &str) -> Option<T> {
        self.parse(name, &variable(name).unwrap_or_else(|| default.to_owned()), default)
    }

    pub fn duration(&mut self, name: &str, default: &str) -> Option<Duration> {
        self.or::<Span>(name, default).map(|span| span.0)
    }

    pub fn problem<T>(&mut self, message: String) -> Option<T> {
        self.problems.push(message);
        None
    }

    /// The value that `read` builds, or everything that was wrong.
    pub fn read<T>(read: impl FnOnce(&mut Self) -> Option<T>) -> anyhow::Result<T> {
        let mut settings = Self::default();
        read(&mut settings).filter(|_| settings.problems.is_empty()).context(settings.problems.join("; "))
    }

    fn parse<T: FromStr<Err: Display>>(&mut self, name: &str, text: &str, example: &str) -> Option<T> {
        let parsed =
            text.parse().map_or_else(|error| self.problem(format!("{name}: {error} (example: {example})")), Some);
        parsed.or_else(|| example.parse().ok())
    }
}

/// A positive duration such as `45s` or `10m`.
#[derive(Clone, Copy, Debug)]
pub struct Span(pub Duration);

impl FromStr for Span {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let span = text.parse::<SignedDuration>().ok().and_then(|span| Duration::try_from(span).ok());
        let span = span.filter(|span| !span.is_zero() && *span <= LONGEST);
        span.map(Self).ok_or("expected a number and one of ms, s, m or h, above zero and under ten years")
    }
}
