//! Google's part: a signing key, and each machine's metadata server.

use std::{collections::HashMap, sync::Arc};

use aws_lc_rs::{
    encoding::AsDer,
    rsa::{KeyPair, KeySize},
};
use axum::{Json, Router, extract::Query, routing::get};
use base64::{Engine, engine::general_purpose::STANDARD};
use jsonwebtoken::{Algorithm, EncodingKey, Header, jwk::Jwk};
use serde_json::json;
use tokio::net::TcpListener;

const KEY_ID: &str = "test";

/// Returns the host and port.
pub async fn serve(routes: Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    tokio::spawn(axum::serve(listener, routes).into_future());
    address
}

#[derive(Clone)]
pub struct Google {
    key: Arc<EncodingKey>,
    pub keys_url: String,
}

impl Google {
    pub async fn start() -> Self {
        let der = STANDARD.encode(KeyPair::generate(KeySize::Rsa2048).unwrap().as_der().unwrap().as_ref());
        let pem = format!("-----BEGIN PRIVATE KEY-----\n{der}\n-----END PRIVATE KEY-----\n");
        let key = EncodingKey::from_rsa_pem(pem.as_bytes()).unwrap();
        let mut public = Jwk::from_encoding_key(&key, Algorithm::RS256).unwrap();
        public.common.key_id = Some(KEY_ID.to_owned());
        let host = serve(Router::new().route("/keys", get(Json(json!({"keys": [public]}))))).await;
        Self { key: Arc::new(key), keys_url: format!("http://{host}/keys") }
    }

    pub fn token(&self, account: &str, audience: &str, machine: Option<u32>) -> String {
        let place = |id: u32| json!({"project_id": "p", "zone": "us-east1-b", "instance_id": id.to_string()});
        self.token_on(account, audience, machine.map(place))
    }

    pub fn token_on(&self, account: &str, audience: &str, machine: Option<serde_json::Value>) -> String {
        let mut claims = json!({
            "iss": "https://accounts.google.com", "aud": audience, "email": format!("{account}@example.com"),
            "email_verified": true, "exp": jsonwebtoken::get_current_timestamp() + 3600,
        });
        if let Some(place) = machine {
            claims["google"] = json!({ "compute_engine": place });
        }
        let mut header = Header::new(Algorithm::RS256);
        header.kid = Some(KEY_ID.to_owned());
        jsonwebtoken::encode(&header, &claims, &self.key).unwrap()
    }

    /// Returns the value for `GCE_METADATA_HOST`.
    pub async fn metadata_server(&self, account: &str, machine: u32) -> String {
        let (google, account) = (self.clone(), account.to_owned());
        let identity = async move |Query(query): Query<HashMap<String, String>>| {
            let is_full = query.get("format").is_some_and(|format| format == "full");
            google.token(&account, &query["audience"], is_full.then_some(machine))
        };
        let routes = Router::new()
            .route("/computeMetadata/v1/instance/id", get(machine.to_string()))
            .route("/computeMetadata/v1/instance/service-accounts/default/identity", get(identity));
        serve(routes).await
    }
}
