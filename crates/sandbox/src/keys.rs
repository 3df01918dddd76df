//! An RS256 signing key and its JWKS.

use anyhow::{Context, Result};
use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rsa::{KeyPair, KeySize};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use serde_json::{Value, json};

use crate::names::random_id;

pub struct SigningKey {
    id: String,
    private: EncodingKey,
    public: DecodingKey,
    pub jwks: Value,
}

impl SigningKey {
    pub fn generate() -> Result<Self> {
        let pair = KeyPair::generate(KeySize::Rsa2048).context("cannot generate an RSA key")?;
        let der = STANDARD.encode(pair.as_der()?.as_ref());
        let pem = format!("-----BEGIN PRIVATE KEY-----\n{der}\n-----END PRIVATE KEY-----\n");
        let (id, private) = (random_id(), EncodingKey::from_rsa_pem(pem.as_bytes())?);
        let mut jwk = Jwk::from_encoding_key(&private, Algorithm::RS256)?;
        (jwk.common.key_id, jwk.common.public_key_use) = (Some(id.clone()), Some(PublicKeyUse::Signature));
        Ok(Self { id, private, public: DecodingKey::from_jwk(&jwk)?, jwks: json!({"keys": [jwk]}) })
    }

    pub fn sign(&self, claims: &Value) -> Result<String> {
        let mut header = Header::new(Algorithm::RS256);
        header.kid = Some(self.id.clone());
        jsonwebtoken::encode(&header, claims, &self.private).context("cannot sign a token")
    }

    /// The claims of an unexpired token that this key signed for one of `audiences`.
    pub fn verify(&self, token: &str, audiences: &[&str]) -> Option<Value> {
        let mut validation = Validation::new(Algorithm::RS256);
        validation.leeway = 0;
        validation.set_audience(audiences);
        jsonwebtoken::decode(token, &self.public, &validation).ok().map(|token| token.claims)
    }
}
