//! Which repository a command works on, and with whose token.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, anyhow};
use cellfence_client::endpoint;
use cellfence_client::http;
use cellfence_github::api::{GitHub, PUBLIC_API, RepositoryName};
use cellfence_github::checkout;
use cellfence_process::{log, settings::variable};
use reqwest::Url;

const PUBLIC_HOST: &str = "github.com";
const GH_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Access {
    /// The repository on GitHub [default: GITHUB_REPOSITORY, or the remote `origin`]
    #[arg(long, value_name = "OWNER/NAME")]
    repo: Option<RepositoryName>,
}

impl Access {
    pub(super) async fn connect(&self, checkout: &Path) -> anyhow::Result<GitHub> {
        let api = variable("GITHUB_API_URL").unwrap_or_else(|| PUBLIC_API.to_owned());
        let api = endpoint::private_url(&api).map_err(|why| anyhow!("GITHUB_API_URL is {why}"))?;
        let repository = self.repository(checkout).await?;
        let token = match variable("GH_TOKEN").or_else(|| variable("GITHUB_TOKEN")) {
            Some(token) => token,
            None => token_of_gh(&api).await.context("found no GitHub token; set GH_TOKEN, or run `gh auth login`")?,
        };
        Ok(GitHub::new(http::client()?, &api, repository, Some(&token))?)
    }

    pub(super) async fn repository(&self, checkout: &Path) -> anyhow::Result<RepositoryName> {
        match (&self.repo, variable("GITHUB_REPOSITORY")) {
            (Some(named), _) => Ok(named.clone()),
            (None, Some(name)) => name.parse().map_err(|why| anyhow!("GITHUB_REPOSITORY is {why}")),
            (None, None) => {
                let origin =
                    checkout::origin(checkout).await.context("the checkout has no remote `origin`; pass --repo")?;
                // The address may hold a token, so it is never shown.
                let (host, name) =
                    split_remote(&origin).context("the remote `origin` names no repository; pass --repo")?;
                // GitHub also serves git from hosts below its own, such as ssh.github.com.
                let is_public = format!(".{host}").ends_with(&format!(".{PUBLIC_HOST}"));
                let is_served = is_public || variable("GITHUB_API_URL").is_some();
                is_served
                    .then_some(name)
                    .context("the remote `origin` is not on github.com; set GITHUB_API_URL, or pass --repo")
            }
        }
    }
}

/// For a command that describes a change, and may say the same on its pull request.
#[derive(clap::Args)]
pub struct Commenting {
    /// The top of the repository's checkout
    #[arg(long, value_name = "DIR", default_value = ".")]
    pub(super) checkout: PathBuf,
    /// Also keep one comment on this pull request up to date
    #[arg(long = "comment", value_name = "NUMBER")]
    pub(super) pull_request: Option<u64>,
    #[command(flatten)]
    pub(super) access: Access,
}

impl Commenting {
    /// A fork's token cannot write, and a missing comment must not hold up a merge, so GitHub's refusal is a warning.
    pub(super) async fn keep(&self, marker: &str, text: &str, is_news: bool) -> anyhow::Result<()> {
        let Some(number) = self.pull_request else { return Ok(()) };
        let github = self.access.connect(&self.checkout).await?;
        log::note(&match github.keep_comment(number, marker, text, is_news).await {
            Ok(done) => format!("{done} on #{number}"),
            Err(failure) => format!(
                "warning: cannot comment on #{number}: {failure}. That takes `pull-requests: write`, which a fork's job never has"
            ),
        });
        Ok(())
    }
}

/// Asks for the API's own host, so that no other host's token is sent to it.
async fn token_of_gh(api: &Url) -> Option<String> {
    let host = api.host_str()?;
    let mut gh = tokio::process::Command::new("gh");
    gh.args(["auth", "token", "--hostname", host.strip_prefix("api.").unwrap_or(host)]);
    let output =
        tokio::time::timeout(GH_TIMEOUT, gh.stdin(Stdio::null()).kill_on_drop(true).output()).await.ok()?.ok()?;
    let token = String::from_utf8(output.stdout).ok()?.trim().to_owned();
    (output.status.success() && !token.is_empty()).then_some(token)
}

/// The host and repository of `https://HOST/OWNER/NAME`, `ssh://git@HOST/OWNER/NAME` or `git@HOST:OWNER/NAME.git`.
fn split_remote(remote: &str) -> Option<(String, RepositoryName)> {
    let url =
        if remote.contains("://") { remote.to_owned() } else { format!("ssh://{}", remote.replacen(':', "/", 1)) };
    let url = Url::parse(&url).ok()?;
    let path = url.path().trim_matches('/');
    Some((url.host_str()?.to_owned(), path.strip_suffix(".git").unwrap_or(path).parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_a_remote_gives_its_repository() {
        for remote in [
            "https://github.com/acme/infra",
            "https://x:token@github.com/acme/infra.git/",
            "ssh://git@github.com:22/acme/infra.git",
            "git@github.com:acme/infra.git",
        ] {
            assert_eq!(
                split_remote(remote),
                Some(("github.com".to_owned(), "acme/infra".parse().unwrap())),
                "{remote}"
            );
        }
        for remote in ["/srv/git/infra", "https://example.com/a/b/c", ""] {
            assert_eq!(split_remote(remote), None, "{remote}");
        }
    }
}
