//! What cellfence's services share: serving HTTP, authenticating workflows, and starting and following runs.

pub mod auth;
mod compat;
mod connections;
pub mod limiter;
pub mod metrics;
pub mod runs;
pub mod serve;

#[expect(deprecated, reason = "these are their released paths")]
pub use compat::{director, door, settings, turns};
