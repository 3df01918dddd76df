//! Asks Terraform which groups a root makes, and which id takes each to zero.
//!
//! It runs `terraform test` with mock providers in a copy of the checkout: no credentials, no state, no cloud.

mod copy;
mod engine;
mod output;
mod probe;
mod validate;

use cellfence_formats::sources::{self, Place};

pub use self::engine::{Engine, EngineChoice};
pub(crate) use self::{
    output::DataSource,
    probe::{Session, Survey},
    validate::validate,
};

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("cannot copy the checkout to a temporary directory: {0}")]
    Copy(#[source] std::io::Error),
    #[error("cannot run `{command}`: {cause}")]
    Run { command: String, cause: std::io::Error },
    #[error("`{command}` did not end within {seconds} s")]
    TimedOut { command: String, seconds: u64 },
    /// `is_invalid` if no plan of these sources could succeed, with or without mocks.
    #[error("`{command}` failed{}: {what}", place.iter().map(|it| format!(" at {it}")).collect::<String>())]
    Failed { command: String, what: String, place: Option<Place>, is_invalid: bool },
    #[error(transparent)]
    Sources(#[from] sources::Error),
}
