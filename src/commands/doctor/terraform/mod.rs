//! Asks Terraform which groups a root makes, and which id takes each to zero.
//!
//! It runs `terraform test` with mock providers in a copy of the checkout: no credentials, no state, no cloud.

mod copy;
mod engine;
mod group;
mod output;
mod probe;
mod validate;

use cellfence_engine::command::Program;
use cellfence_formats::sources::{self, Place};

pub use self::engine::{Engine, EngineChoice};
pub(crate) use self::{
    group::{Group, Link},
    output::DataSource,
    probe::{Session, Survey},
    validate::validate,
};

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("that needs `terraform` on PATH, or `tofu`, for a root that is written for OpenTofu")]
    NoEngine,
    #[error("cannot work in a temporary copy of the checkout: {0}")]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Run(#[from] cellfence_engine::command::Error),
    /// `is_invalid` if no plan of these sources could succeed, with or without mocks.
    #[error("`{command}` failed{}: {what}", place.iter().map(|it| format!(" at {it}")).collect::<String>())]
    Failed { command: String, what: String, place: Option<Place>, is_invalid: bool },
    #[error(transparent)]
    Sources(#[from] sources::Error),
}

impl Error {
    /// The engine gave no answer that names a fault in the sources.
    fn unexplained(program: Program, verb: &str, what: &str) -> Self {
        Self::Failed { command: format!("{program} {verb}"), what: what.to_owned(), place: None, is_invalid: false }
    }
}
