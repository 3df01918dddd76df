//! Where an operator's Google ID token comes from.

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use cellfence_process::{log::clip, settings};
use tokio::process::Command;
use tokio::time::timeout;

use crate::http::{self, Http};
use crate::metadata::Metadata;

const MAX_TOKEN_BYTES: usize = 16 << 10;
const MAX_COMPLAINT_BYTES: usize = 400;
const GCLOUD_DEADLINE: Duration = Duration::from_secs(60);
const METADATA_DEADLINE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[group(id = "credentials", multiple = false)]
pub struct Credentials {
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

impl Credentials {
    /// `audience` is the URL of the service that will be called.
    pub async fn token(&self, audience: &str) -> Result<String> {
        self.choose(audience, settings::variable).await
    }

    /// A metadata server is never guessed at: a laptop has none, and would wait for it.
    async fn choose(&self, audience: &str, variable: fn(&str) -> Option<String>) -> Result<String> {
        if let Some(path) = &self.token_file {
            let mut bytes = Vec::new();
            let read = File::open(path).and_then(|file| file.take(MAX_TOKEN_BYTES as u64 + 1).read_to_end(&mut bytes));
            read.with_context(|| format!("cannot read {}", path.display()))?;
            token(&bytes, "--token-file")
        } else if let Some(account) = &self.impersonate {
            impersonate(account, audience).await
        } else if self.metadata {
            from_metadata(audience).await
        } else if let Some(text) = variable("CELLFENCE_ID_TOKEN") {
            token(text.as_bytes(), "CELLFENCE_ID_TOKEN")
        } else if let Some(account) = variable("CELLFENCE_IMPERSONATE") {
            impersonate(&account, audience).await
        } else if variable("GCE_METADATA_HOST").is_some() {
            from_metadata(audience).await
        } else {
            bail!(
                "no ID token. Pass --impersonate with your operator service account, or --token-file, or set \
                 CELLFENCE_ID_TOKEN. On a Google machine, pass --metadata"
            )
        }
    }
}

async fn from_metadata(audience: &str) -> Result<String> {
    let metadata = Metadata::from_env(Http::without_retries(&http::client()?, METADATA_DEADLINE));
    let text =
        metadata.fetch_id_token(audience).await.context("the metadata server gave no ID token; pass --impersonate")?;
    token(text.as_bytes(), "the metadata server's answer")
}

async fn impersonate(account: &str, audience: &str) -> Result<String> {
    let mut gcloud = Command::new("gcloud");
    gcloud.args(["auth", "print-identity-token", "--include-email", "--quiet"]);
    gcloud.arg(format!("--impersonate-service-account={account}")).arg(format!("--audiences={audience}"));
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
        clip(complaint.trim(), MAX_COMPLAINT_BYTES)
    );
    token(&output.stdout, "gcloud's output")
}

/// The error never repeats the text, which may be some other secret.
fn token(bytes: &[u8], source: &str) -> Result<String> {
    let text = String::from_utf8_lossy(bytes.trim_ascii());
    let is_jwt = text.len() <= MAX_TOKEN_BYTES
        && text.split('.').count() == 3
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    ensure!(is_jwt, "{source} does not hold an ID token; `gcloud auth print-identity-token` makes one");
    Ok(text.into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn without_credentials_no_metadata_server_is_chosen() {
        let nothing = Credentials { token_file: None, impersonate: None, metadata: false };
        let error = nothing.choose("http://127.0.0.1:0", |_| None).await.unwrap_err();
        assert!(error.to_string().contains("--impersonate"), "{error}");
    }
}
