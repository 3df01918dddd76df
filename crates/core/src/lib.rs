//! The rules and wire types of cellfence. Nothing here does I/O, reads a clock or draws a random number.

pub mod api;
mod check;
pub mod fences;
mod ids;
pub mod inputs;
pub mod ownership;
mod reason;
mod time;
pub mod workspaces;

pub use check::*;
pub use fences::{attempt::*, change::Change};
pub use ids::*;
pub use reason::Reason;
pub use time::{Time, format_duration, millis};
