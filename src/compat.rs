//! Public paths of earlier releases.

#[deprecated = "these moved to `commands`, `cellfence_client`, `cellfence_github` and `cellfence_process`"]
pub use {
    crate::commands::{doctor, init, propose, status},
    cellfence_client::id_token,
    cellfence_github::{api as github, checkout, next_step},
    cellfence_process::{completions, log, table},
};

#[deprecated = "use `cellfence_client`"]
pub mod http {
    pub use cellfence_client::{endpoint::private_url, http::client, retry::Failure};
}

#[deprecated = "use `cellfence_github::markdown` and `cellfence_process::log`"]
pub mod markdown {
    pub use {cellfence_github::markdown::*, cellfence_process::log::clip};
}

#[deprecated = "use `cellfence_github::review`"]
pub mod review {
    pub use cellfence_github::review::{ReviewState as State, *};
}
