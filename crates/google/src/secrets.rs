//! Secret Manager: reading one version.

use base64::{Engine, engine::general_purpose::STANDARD};
use reqwest::Method;
use secrecy::SecretString;
use serde::Deserialize;

use crate::{Api, Error};

pub const DEFAULT_URL: &str = "https://secretmanager.googleapis.com";
const MAX_BYTES: usize = 256 << 10;

#[derive(Clone, Debug)]
pub struct Secrets(pub Api);

#[derive(Deserialize)]
struct Accessed {
    payload: Payload,
}

#[derive(Deserialize)]
struct Payload {
    #[serde(default)]
    data: String,
}

impl Secrets {
    /// `version` is `projects/P/secrets/S/versions/V`.
    pub async fn access(&self, version: &str) -> Result<SecretString, Error> {
        let request = self.0.request(Method::GET, &format!("/v1/{version}:access"));
        let accessed: Accessed = self.0.send(request, MAX_BYTES).await?.json()?;
        let text = STANDARD.decode(accessed.payload.data).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        text.map(SecretString::from).ok_or_else(|| Error::NotUnderstood("the secret is not text".into()))
    }
}
