//! Public paths of earlier releases.

#[deprecated = "use `cellfence_client::director`"]
pub use cellfence_client::director;

#[deprecated = "use `cellfence_process::settings` and `cellfence_client::endpoint`"]
pub mod settings {
    pub use {cellfence_client::endpoint::Endpoint, cellfence_process::settings::*};
}

#[deprecated = "use `auth`"]
pub mod door {
    use axum::Json;
    use cellfence_core::api::broker::Progress;

    pub use crate::auth::{Authenticator as Door, Rejection as NoRun, *};
    use crate::runs::{Reporter, Runs};

    impl<T> Admitted<T> {
        #[deprecated = "use `follow_as`, which names the run's mode"]
        pub async fn follow<F>(
            self,
            runs: &Runs,
            start: impl FnOnce(T, String, Reporter) -> F,
        ) -> Result<Json<Progress>, NoRun>
        where
            F: Future<Output = ()> + Send + 'static,
        {
            self.follow_as("other", runs, start).await
        }
    }
}

#[deprecated = "use `limiter`"]
pub mod turns {
    pub use crate::limiter::{FairLimiter as Turns, Quota as Share, Slot as Turn, *};
}

pub(crate) mod runs {
    #[deprecated = "use `Reporter`"]
    pub use crate::runs::Reporter as Journal;
}
