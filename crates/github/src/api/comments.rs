//! One comment on a pull request, kept up to date.

use cellfence_client::retry::{Failure, retry};
use reqwest::Method;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use super::{GitHub, interpret};
use crate::review::User;

/// A job's own token may not ask who it is.
const WORKFLOW_LOGIN: &str = "github-actions[bot]";

#[derive(Deserialize)]
struct Comment {
    id: u64,
    user: Option<User>,
    body: Option<String>,
}

impl GitHub {
    /// Makes this token's comment that starts with `marker` say `text`. If there is none, posts one only if `is_news`.
    /// Returns what it did, in words.
    pub async fn keep_comment(
        &self,
        pull: u64,
        marker: &str,
        text: &str,
        is_news: bool,
    ) -> Result<&'static str, Failure> {
        let (login, path) = (self.login().await?, format!("/issues/{pull}/comments"));
        let body = format!("{marker}\n{}", text.trim_end());
        let request = json!({"body": body});
        let is_own = |comment: &Comment| {
            comment.user.as_ref().is_some_and(|user| user.login == login)
                && comment.body.as_ref().is_some_and(|body| body.starts_with(marker))
        };
        // Every try looks first, since a comment whose answer was lost may be there.
        retry("GitHub", || async {
            let comments = self.list::<Comment>(&path).await?.ok_or_else(|| self.no_access())?;
            let (method, path, done) = match comments.into_iter().find(is_own) {
                Some(own) if own.body.as_ref() != Some(&body) => {
                    (Method::PATCH, format!("/issues/comments/{}", own.id), "updated the comment")
                }
                None if is_news => (Method::POST, path.clone(), "commented"),
                _ => return Ok("nothing new to say"),
            };
            self.write::<IgnoredAny>(method, &path, &request).await.map(|_| done)
        })
        .await
    }

    async fn login(&self) -> Result<String, Failure> {
        let ask = || async { interpret::<User>(&self.send(Method::GET, "/user", None).await?, "/user") };
        match retry("GitHub", ask).await {
            Ok(Some(user)) => Ok(user.content.login),
            Ok(None) | Err(Failure::Denied(_)) => Ok(WORKFLOW_LOGIN.to_owned()),
            Err(unknown) => Err(unknown),
        }
    }
}
