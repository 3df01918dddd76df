//! The director's public URL. It spreads requests over the instances, and can hold up, repeat or lose them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use axum::{
    Router,
    body::Bytes,
    extract::State,
    http::{HeaderMap, Method, StatusCode, Uri, header::AUTHORIZATION},
};
use serde_json::Value;

use crate::google::serve;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    /// The caller gets an error, and the request stays until `deliver_held`.
    Held,
    /// It is answered, and a copy stays until `deliver_held`.
    Repeated,
    AnswerLost,
    AnswerSlow(Duration),
}

#[derive(Clone)]
pub struct Request {
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
}

#[derive(Default)]
pub struct Network {
    pub instances: BTreeMap<usize, String>,
    pub cut_off: BTreeSet<u32>,
    /// Each befalls the next request whose path ends so.
    pub mishaps: Vec<(&'static str, Mishap)>,
    pub held: Vec<Request>,
    requests: usize,
}

#[derive(Clone)]
pub struct LoadBalancer {
    pub url: String,
    network: Arc<Mutex<Network>>,
    client: reqwest::Client,
}

impl LoadBalancer {
    pub async fn start() -> Self {
        let client = reqwest::Client::builder().no_proxy().timeout(Duration::from_secs(30)).build().unwrap();
        let mut balancer = Self { url: String::new(), network: Arc::default(), client };
        balancer.url = format!("http://{}", serve(Router::new().fallback(answer).with_state(balancer.clone())).await);
        balancer
    }

    pub fn network(&self) -> MutexGuard<'_, Network> {
        self.network.lock().unwrap()
    }

    pub async fn deliver_held(&self) -> Vec<StatusCode> {
        let held = std::mem::take(&mut self.network().held);
        let deliveries = held.into_iter().map(async |request| self.forward(request).await.0);
        futures_util::future::join_all(deliveries).await
    }

    async fn forward(&self, Request { method, uri, headers, body }: Request) -> (StatusCode, Bytes) {
        let instance = {
            let mut network = self.network();
            network.requests += 1;
            network.instances.values().cycle().nth(network.requests % 2).cloned()
        };
        let Some(instance) = instance else { return no_answer() };
        let send = async {
            let answer = self.client.request(method, format!("{instance}{uri}")).headers(headers).body(body).send();
            let answer = answer.await?;
            reqwest::Result::Ok((answer.status(), answer.bytes().await?))
        };
        send.await.unwrap_or_else(|_| no_answer())
    }
}

fn no_answer() -> (StatusCode, Bytes) {
    (StatusCode::GATEWAY_TIMEOUT, Bytes::new())
}

fn machine(headers: &HeaderMap) -> Option<u32> {
    let token = headers.get(AUTHORIZATION)?.to_str().ok()?.strip_prefix("Bearer ")?;
    let claims: Value = jsonwebtoken::dangerous::insecure_decode_claims(token).ok()?;
    claims["google"]["compute_engine"]["instance_id"].as_str()?.parse().ok()
}

async fn answer(
    State(balancer): State<LoadBalancer>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> (StatusCode, Bytes) {
    let request = Request { method, uri, headers, body };
    let mishap = {
        let mut network = balancer.network();
        if machine(&request.headers).is_some_and(|id| network.cut_off.contains(&id)) {
            return no_answer();
        }
        let due = network.mishaps.iter().position(|(end, _)| request.uri.path().ends_with(end));
        let mishap = due.map(|index| network.mishaps.remove(index).1);
        if matches!(mishap, Some(Mishap::Held | Mishap::Repeated)) {
            network.held.push(request.clone());
        }
        mishap
    };
    if mishap == Some(Mishap::Held) {
        return no_answer();
    }
    let answer = balancer.forward(request).await;
    match mishap {
        Some(Mishap::AnswerLost) => return no_answer(),
        Some(Mishap::AnswerSlow(delay)) => tokio::time::sleep(delay).await,
        _ => {}
    }
    answer
}
