//! Where an operator's Google ID token comes from.

use std::{path::PathBuf, process::Stdio, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use cellfence_google::{
    credentials::{DEFAULT_METADATA_HOST, Metadata},
    http::{Http, shorten},
};
use cellfence_service::{
    director::Identity,
    settings::{Endpoint, variable},
};
use tokio::{process::Command, time::timeout};

use crate::files;

const MAX_TOKEN_BYTES: usize = 16 << 10;
const GCLOUD_DEADLINE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
#[group(id = "credentials", multiple = false)]
pub(crate) struct Credentials {
    /// Read the ID token from this file [without a flag: CELLFENCE_ID_TOKEN holds the token]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Get the ID token from gcloud, as this service account [without a flag: CELLFENCE_IMPERSONATE]
    #[arg(long, value_name = "EMAIL")]
    impersonate: Option<String>,
    /// Get the ID token from the metadata server of the Google machine that this runs on
    #[arg(long)]
    metadata: bool,
}

pub(crate) fn metadata_server(http: &Http) -> Metadata {
    Metadata::new(http.clone(), variable("GCE_METADATA_HOST").as_deref().unwrap_or(DEFAULT_METADATA_HOST))
}

impl Credentials {
    pub(crate) async fn identity(&self, http: &Http, director: &Endpoint) -> Result<Identity> {
        self.choose(http, director, variable).await
    }

    /// A metadata server is never guessed at: a laptop has none, and would wait for it.
    async fn choose(&self, http: &Http, director: &Endpoint, variable: fn(&str) -> Option<String>) -> Result<Identity> {
        if let Some(path) = &self.token_file {
            token(&files::read(path, MAX_TOKEN_BYTES)?, "--token-file")
        } else if let Some(account) = &self.impersonate {
            impersonate(account, director).await
        } else if self.metadata {
            Ok(Identity::Metadata(metadata_server(http)))
        } else if let Some(text) = variable("CELLFENCE_ID_TOKEN") {
            token(text.as_bytes(), "CELLFENCE_ID_TOKEN")
        } else if let Some(account) = variable("CELLFENCE_IMPERSONATE") {
            impersonate(&account, director).await
        } else if variable("GCE_METADATA_HOST").is_some() {
            Ok(Identity::Metadata(metadata_server(http)))
        } else {
            bail!(
                "no ID token. Pass --impersonate with your operator service account, or --token-file, or set \
                 CELLFENCE_ID_TOKEN. On a Google machine, pass --metadata"
            )
        }
    }
}

async fn impersonate(account: &str, director: &Endpoint) -> Result<Identity> {
    let mut gcloud = Command::new("gcloud");
    gcloud.args(["auth", "print-identity-token", "--include-email", "--quiet"]);
    gcloud.arg(format!("--impersonate-service-account={account}")).arg(format!("--audiences={}", director.as_str()));
    let output = timeout(GCLOUD_DEADLINE, gcloud.stdin(Stdio::null()).kill_on_drop(true).output())
        .await
        .context("gcloud gave no token within a minute; check the network, or pass --token-file")?
        .context("cannot run gcloud; install it, or pass --token-file")?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    // gcloud warns about impersonation before it says what went wrong.
    let complaint = complaint.find("ERROR:").map_or(&*complaint, |start| &complaint[start..]);
    ensure!(
        output.status.success(),
        "gcloud gave no token for {account}. Run `gcloud auth login`, and check that you have \
         roles/iam.workloadIdentityUser on that account. gcloud said: {}",
        shorten(complaint.trim())
    );
    token(&output.stdout, "gcloud's output")
}

/// The error never repeats the text, which may be some other secret.
fn token(bytes: &[u8], source: &str) -> Result<Identity> {
    let text = String::from_utf8_lossy(bytes.trim_ascii());
    let is_jwt = text.len() <= MAX_TOKEN_BYTES
        && text.split('.').count() == 3
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    ensure!(is_jwt, "{source} does not hold an ID token; `gcloud auth print-identity-token` makes one");
    Ok(Identity::Token(text.into_owned().into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn without_credentials_no_metadata_server_is_chosen() {
        let nothing = Credentials { token_file: None, impersonate: None, metadata: false };
        let (http, director) = (Http::new(Duration::from_secs(1)).unwrap(), "http://127.0.0.1:0".parse().unwrap());
        let error = nothing.choose(&http, &director, |_| None).await.unwrap_err();
        assert!(error.to_string().contains("--impersonate"), "{error}");
    }
}
