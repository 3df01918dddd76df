//! IAM Credentials: acting as another service account.

use secrecy::SecretString;
use serde::Deserialize;
use serde_json::json;

use crate::{Api, Error};

pub const DEFAULT_URL: &str = "https://iamcredentials.googleapis.com";
const MAX_BYTES: usize = 64 << 10;

#[derive(Clone, Debug)]
pub struct Accounts(pub Api);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Generated {
    access_token: SecretString,
}

impl Accounts {
    /// A token that lasts one hour.
    pub async fn access_token(&self, email: &str) -> Result<SecretString, Error> {
        let body = json!({ "scope": ["https://www.googleapis.com/auth/cloud-platform"] }).to_string();
        let path = format!("/v1/projects/-/serviceAccounts/{email}:generateAccessToken");
        let request = self.0.upload(&path, "application/json", body.into_bytes());
        Ok(self.0.send(request, MAX_BYTES).await?.json::<Generated>()?.access_token)
    }
}
