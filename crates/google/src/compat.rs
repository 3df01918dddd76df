//! Public paths of earlier releases.

#[deprecated = "use `cellfence_client::metadata`"]
pub mod credentials {
    pub use cellfence_client::metadata::{DEFAULT_METADATA_HOST, Metadata, TokenKind as Kind};
}

#[deprecated = "use `cellfence_client::http`"]
pub mod http {
    pub use cellfence_client::http::{DEFAULT_LIMIT, Error, Http, Response as Answer, shorten};
}
