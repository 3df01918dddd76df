//! Verifies RS256 tokens against an issuer's published keys. Serves Google's ID tokens and GitHub's alike.

use std::{collections::HashMap, time::Duration};

use cellfence_client::{
    endpoint,
    http::{self, Http},
};
use cellfence_core::Link;
use jsonwebtoken::{Algorithm, DecodingKey, Validation, errors::ErrorKind};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::{sync::Mutex, time::Instant};

pub const GOOGLE_KEYS_URL: &str = "https://www.googleapis.com/oauth2/v3/certs";
const GOOGLE_ISSUERS: [&str; 2] = ["https://accounts.google.com", "accounts.google.com"];

const MAX_TOKEN_BYTES: usize = 16 << 10;
const MAX_KEYS_BYTES: usize = 1 << 20;
/// A key that the issuer withdrew stops working after this long.
const KEYS_MAX_AGE: Duration = Duration::from_secs(3600);
/// Made-up key ids must not turn into a flood of requests to the issuer.
const FETCH_INTERVAL: Duration = Duration::from_secs(1);
/// While the issuer is down, tokens with a known key are held up by it no more often than this.
const COOL_DOWN: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the token {0}")]
    Rejected(&'static str),
    #[error("cannot fetch the issuer's keys: {0}")]
    KeysUnavailable(http::Error),
}

/// Whom a Google ID token stands for.
#[derive(Clone, Debug)]
pub struct Account {
    /// In lower case.
    pub email: String,
    /// Only in a token that a machine's metadata server gave in the full format.
    pub machine: Option<Link>,
    /// That machine's project and name.
    pub machine_name: Option<(String, String)>,
}

pub struct Verifier {
    http: Http,
    keys_url: String,
    /// Where the issuer says where its keys are. It beats `keys_url`.
    discovery_url: Option<String>,
    issuers: Vec<String>,
    keys: Mutex<Keys>,
    /// Held while fetching, so that tokens with a known key never wait for the issuer.
    last_fetch: Mutex<Option<Fetch>>,
}

struct Fetch {
    began: Instant,
    /// `None` if its caller went away first.
    outcome: Option<Result<(), http::Error>>,
}

#[derive(Default)]
struct Keys {
    by_id: HashMap<String, DecodingKey>,
    fetched: Option<Instant>,
}

impl Verifier {
    pub fn new(http: Http, keys_url: String, issuers: Vec<String>) -> Self {
        Self { http, keys_url, discovery_url: None, issuers, keys: Mutex::default(), last_fetch: Mutex::default() }
    }

    /// An enterprise's issuer has a path of its own, and its keys are not below that.
    pub fn of_github(http: Http, issuer: &str) -> Self {
        let discovery_url = Some(format!("{issuer}/.well-known/openid-configuration"));
        Self { discovery_url, ..Self::new(http, format!("{issuer}/.well-known/jwks"), vec![issuer.to_owned()]) }
    }

    pub fn of_google(http: Http, keys_url: String) -> Self {
        Self::new(http, keys_url, GOOGLE_ISSUERS.map(str::to_owned).into())
    }

    pub async fn account(&self, token: &str, audiences: &[String]) -> Result<Account, Error> {
        #[derive(Deserialize)]
        struct Claims {
            email: String,
            email_verified: bool,
            #[serde(default)]
            google: Value,
        }
        let claims: Claims = self.verify(token, audiences).await?;
        let part = |name: &str| claims.google["compute_engine"][name].as_str();
        let machine = || {
            let (project, zone, id) = (part("project_id")?, part("zone")?, part("instance_id")?);
            format!("projects/{project}/zones/{zone}/instances/{id}").parse().ok()
        };
        let machine_name =
            part("project_id").zip(part("instance_name")).map(|(project, name)| (project.into(), name.into()));
        let account = Account { email: claims.email.to_ascii_lowercase(), machine: machine(), machine_name };
        claims.email_verified.then_some(account).ok_or(Error::Rejected("has an email that is not verified"))
    }

    pub async fn verify<T: DeserializeOwned>(&self, token: &str, audiences: &[String]) -> Result<T, Error> {
        let header = Some(token).filter(|token| token.len() <= MAX_TOKEN_BYTES).map(jsonwebtoken::decode_header);
        let key_id = header.and_then(Result::ok).and_then(|header| header.kid);
        let key = self.key(&key_id.ok_or(Error::Rejected("is missing or is not a signed JWT"))?).await?;
        let mut validation = Validation::new(Algorithm::RS256);
        validation.validate_nbf = true;
        validation.set_required_spec_claims(&["exp", "iss", "aud"]);
        validation.set_issuer(&self.issuers);
        validation.set_audience(audiences);
        let decoded = jsonwebtoken::decode(token, &key, &validation).map_err(|error| {
            Error::Rejected(match error.kind() {
                ErrorKind::ExpiredSignature => "has expired",
                ErrorKind::ImmatureSignature => "is not valid yet",
                ErrorKind::InvalidIssuer => "has another issuer",
                ErrorKind::InvalidAudience => "has another audience",
                ErrorKind::MissingRequiredClaim(_) | ErrorKind::Json(_) => "lacks a required claim",
                _ => "has a bad signature",
            })
        })?;
        Ok(decoded.claims)
    }

    async fn key(&self, id: &str) -> Result<DecodingKey, Error> {
        let asked_at = Instant::now();
        match self.cached(id).await {
            (Some(key), true) => return Ok(key),
            (Some(_), false) => {
                if let Ok(mut last) = self.last_fetch.try_lock()
                    && last.as_ref().is_none_or(|last| last.began.elapsed() >= COOL_DOWN)
                {
                    // An outage of the issuer's key server must not lock out tokens whose key is known.
                    let _ = self.fetch_in_turn(&mut last).await;
                }
            }
            // The key may be newer than any earlier fetch. Tokens that wait together share the next one.
            (None, _) => {
                let mut last = self.last_fetch.lock().await;
                if let (Some(key), _) = self.cached(id).await {
                    return Ok(key);
                }
                let shared = last.as_ref().filter(|last| last.began >= asked_at).and_then(|last| last.outcome.clone());
                let outcome = if let Some(outcome) = shared { outcome } else { self.fetch_in_turn(&mut last).await };
                outcome.map_err(Error::KeysUnavailable)?;
            }
        }
        self.cached(id).await.0.ok_or(Error::Rejected("is signed by a key that the issuer does not publish"))
    }

    async fn fetch_in_turn(&self, last: &mut Option<Fetch>) -> Result<(), http::Error> {
        if let Some(last) = last {
            tokio::time::sleep_until(last.began + FETCH_INTERVAL).await;
        }
        let fetch = last.insert(Fetch { began: Instant::now(), outcome: None });
        fetch.outcome.insert(self.fetch().await).clone()
    }

    async fn cached(&self, id: &str) -> (Option<DecodingKey>, bool) {
        let keys = self.keys.lock().await;
        (keys.by_id.get(id).cloned(), keys.fetched.is_some_and(|at| at.elapsed() < KEYS_MAX_AGE))
    }

    async fn current_keys_url(&self) -> Result<String, http::Error> {
        #[derive(Deserialize)]
        struct Discovery {
            jwks_uri: String,
        }
        let Some(url) = &self.discovery_url else { return Ok(self.keys_url.clone()) };
        let answer = self.http.send(&self.http.client.get(url), MAX_KEYS_BYTES).await?;
        if answer.status.is_client_error() {
            return Ok(self.keys_url.clone());
        }
        let url = endpoint::private_url(&answer.json::<Discovery>()?.jwks_uri);
        url.map(String::from).map_err(|why| http::Error::NotUnderstood(format!("the issuer's jwks_uri {why}")))
    }

    async fn fetch(&self) -> Result<(), http::Error> {
        #[derive(Deserialize)]
        struct KeySet {
            keys: Vec<Key>,
        }
        #[derive(Deserialize)]
        struct Key {
            kid: Option<String>,
            n: Option<String>,
            e: Option<String>,
        }
        let set: KeySet =
            self.http.send(&self.http.client.get(self.current_keys_url().await?), MAX_KEYS_BYTES).await?.json()?;
        let usable = |key: Key| Some((key.kid?, DecodingKey::from_rsa_components(&key.n?, &key.e?).ok()?));
        let by_id = set.keys.into_iter().filter_map(usable).collect();
        *self.keys.lock().await = Keys { by_id, fetched: Some(Instant::now()) };
        Ok(())
    }
}
