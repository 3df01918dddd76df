//! What cellfence's services share: reading settings, serving HTTP, admitting and following runs, and calling the director.

mod compat;
mod connections;
pub mod door;
pub mod metrics;
pub mod runs;
pub mod serve;
pub mod turns;

use cellfence_process::json_log as log;
pub use compat::*;
