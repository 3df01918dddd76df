//! The names that earlier releases had.

use crate::lease::{Held, LeaseGuard};

#[deprecated = "use `LeaseGuard`"]
pub type Tenure = LeaseGuard;

impl Held {
    #[deprecated = "use `lease_guard`"]
    pub fn tenure(&self) -> &LeaseGuard {
        self.lease_guard()
    }
}
