//! Why a request to the director failed.

use axum::{
    Extension, Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use cellfence_core::{Reason, api::director::Refusal};
use cellfence_google::token;
use cellfence_service::limiter::Busy;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Busy(#[from] Busy),
    #[error("database: {0}")]
    Database(#[from] sqlx::Error),
    #[error(transparent)]
    Task(#[from] tokio::task::JoinError),
    /// Such as a record that a newer release wrote, or keys that cannot be fetched.
    #[error("{0}")]
    Unavailable(String),
}

impl Error {
    pub(crate) fn refused(reason: Reason, message: impl Into<String>) -> Self {
        Self::Refused(Refusal::new(reason, message))
    }
}

impl From<token::Error> for Error {
    fn from(error: token::Error) -> Self {
        match error {
            token::Error::Rejected(_) => Self::refused(Reason::TokenRejected, error.to_string()),
            token::Error::KeysUnavailable(_) => Self::Unavailable(error.to_string()),
        }
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        if let Self::Busy(busy) = self {
            return busy.answer(Json(Refusal::new(Reason::DirectorUnavailable, busy.to_string())));
        }
        let Self::Refused(refusal) = self else {
            tracing::error!(error = %self, "request failed");
            let refusal = Refusal::new(Reason::DirectorUnavailable, "the director's log has the cause");
            return (StatusCode::SERVICE_UNAVAILABLE, Json(refusal)).into_response();
        };
        let status = match refusal.reason {
            Reason::BadRequest => StatusCode::BAD_REQUEST,
            Reason::TokenRejected => StatusCode::UNAUTHORIZED,
            Reason::Forbidden => StatusCode::FORBIDDEN,
            Reason::NotFound | Reason::CellUnknown => StatusCode::NOT_FOUND,
            _ => StatusCode::CONFLICT,
        };
        (status, Extension(refusal.clone()), Json(refusal)).into_response()
    }
}
