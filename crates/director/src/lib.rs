//! The director knows the cells and keeps the ledger of attempts and fences.

mod auth;
mod error;
mod fleets;
pub mod gauges;
pub mod routes;
pub mod settings;
pub mod store;

pub use error::Error;
