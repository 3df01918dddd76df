//! The only crate that starts Terraform or OpenTofu. For the services it does so in a private directory, one run at a
//! time, with plans bound by their digest.

#[cfg(feature = "storage")]
pub mod clean_up;
pub mod command;
mod diagnostics;
pub mod image;
#[cfg(feature = "storage")]
pub mod lease;
mod overrides;
#[cfg(feature = "storage")]
pub mod plans;
mod process;
#[cfg(feature = "storage")]
pub mod state_lock;
pub mod terraform;
pub mod variables;
pub mod workdir;
