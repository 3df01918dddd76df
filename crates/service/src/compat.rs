//! Public paths of earlier releases.

#[deprecated = "use `cellfence_client::director`"]
pub use cellfence_client::director;

#[deprecated = "use `cellfence_process::settings` and `cellfence_client::endpoint`"]
pub mod settings {
    pub use {cellfence_client::endpoint::Endpoint, cellfence_process::settings::*};
}
