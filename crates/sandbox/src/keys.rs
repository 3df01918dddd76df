//! An RS256 signing key and its JWKS.

use anyhow::{Context, Result};
use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rsa::{KeyPair, KeySize};
use aws_lc_rs::signature::KeyPair as _;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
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
        let n = URL_SAFE_NO_PAD.encode(pair.public_key().modulus().big_endian_without_leading_zero());
        let e = URL_SAFE_NO_PAD.encode(pair.public_key().exponent().big_endian_without_leading_zero());
        let id = random_id();
        Ok(Self {
            private: EncodingKey::from_rsa_pem(pem.as_bytes())?,
            public: DecodingKey::from_rsa_components(&n, &e)?,
            jwks: json!({"keys": [{"kty": "RSA", "alg": "RS256", "use": "sig", "kid": id, "n": n, "e": e}]}),
            id,
        })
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
