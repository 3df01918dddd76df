//! What cellfence's services share: reading settings, serving HTTP, admitting and following runs, and calling the director.

mod connections;
pub mod director;
pub mod door;
mod log;
pub mod metrics;
pub mod runs;
pub mod serve;
pub mod settings;
pub mod turns;
