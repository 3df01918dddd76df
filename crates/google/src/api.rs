//! Requests to one Google service under this process's own identity.

use std::time::Duration;

use cellfence_client::http::{DEFAULT_LIMIT, Error, Http, Response};
use cellfence_client::{endpoint, metadata::Metadata, metadata::TokenKind};
use reqwest::{Method, RequestBuilder, StatusCode};
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use url::Url;

const MAX_PAGES: usize = 100;
/// A machine comes with its metadata, of up to 512 KB.
const MAX_PAGE_BYTES: usize = 64 << 20;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page<T> {
    #[serde(default = "Vec::new")]
    items: Vec<T>,
    next_page_token: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Api {
    http: Http,
    metadata: Metadata,
    base: String,
}

impl Api {
    pub fn new(http: &Http, metadata: &Metadata, base: &Url) -> Self {
        Self { http: http.clone(), metadata: metadata.clone(), base: endpoint::base(base).to_owned() }
    }

    /// `path` starts with a slash and may carry a query.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.http.client.request(method.clone(), format!("{}{path}", self.base));
        // Google's front end answers 411 to a POST that states no length.
        if method == Method::POST { request.header("content-length", "0") } else { request }
    }

    pub fn post_json(&self, path: &str, body: &impl Serialize) -> RequestBuilder {
        self.http.client.post(format!("{}{path}", self.base)).json(body)
    }

    /// The same service, for a caller that would rather do without than wait.
    pub fn within(&self, deadline: Duration) -> Self {
        Self { http: self.http.within(deadline), ..self.clone() }
    }

    pub(crate) fn upload(&self, path: &str, content_type: &str, body: Vec<u8>) -> RequestBuilder {
        self.http.client.post(format!("{}{path}", self.base)).header("content-type", content_type).body(body)
    }

    /// Renews the token once if the service calls it expired.
    pub async fn send(&self, request: RequestBuilder, limit: usize) -> Result<Response, Error> {
        let answer = self.send_once(&request, limit).await?;
        if answer.status != StatusCode::UNAUTHORIZED {
            return Ok(answer);
        }
        self.metadata.forget(&TokenKind::Access).await;
        self.send_once(&request, limit).await
    }

    /// `None` only if Google says that there is no such thing.
    pub async fn find<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, Error> {
        let answer = self.send(self.request(Method::GET, path), DEFAULT_LIMIT).await?;
        if answer.is(StatusCode::NOT_FOUND) { Ok(None) } else { answer.json().map(Some) }
    }

    /// Every page. With a filter, Compute may send an empty page before the last.
    pub(crate) async fn list<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        query: &[(&str, &str)],
    ) -> Result<Vec<T>, Error> {
        let (mut items, mut token) = (Vec::new(), None::<String>);
        for _ in 0..MAX_PAGES {
            let request = self.request(method.clone(), path).query(query).query(&[("pageToken", &token)]);
            let page: Page<T> = self.send(request, MAX_PAGE_BYTES).await?.json()?;
            items.extend(page.items);
            token = page.next_page_token.filter(|token| !token.is_empty());
            if token.is_none() {
                return Ok(items);
            }
        }
        Err(Error::NotUnderstood(format!("a list of more than {MAX_PAGES} pages")))
    }

    async fn send_once(&self, request: &RequestBuilder, limit: usize) -> Result<Response, Error> {
        let token = self.metadata.token(&TokenKind::Access).await?;
        let request = request.try_clone().ok_or_else(|| Error::NoAnswer("the request is malformed".into()))?;
        self.http.send(&request.bearer_auth(token.expose_secret()), limit).await
    }
}
