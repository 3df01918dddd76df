//! The rules and wire types of cellfence. Nothing here does I/O, reads a clock or draws a random number.

pub mod api;
mod attempt;
pub mod attest;
mod check;
pub mod checkup;
mod compat;
pub mod evidence;
pub mod facts;
pub mod gate;
pub mod guards;
mod ids;
pub mod ledger;
pub mod next;
pub mod picture;
pub mod plan;
pub mod policy;
mod reason;
pub mod route;
pub mod sight;
pub mod status;
mod time;
pub mod workspace;

pub use attempt::*;
pub use check::*;
pub use ids::*;
pub use reason::Reason;
pub use time::{Time, spoken};
