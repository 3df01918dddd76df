//! What cellfence's services share: reading settings, serving HTTP, and calling the director.

pub mod director;
pub mod serve;
pub mod settings;
