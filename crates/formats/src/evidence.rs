//! Evidence as a DSSE envelope around an in-toto statement, signed with ECDSA P-256 and SHA-256.
//!
//! A workflow's expressions cannot decode base64, so the predicate's fields are repeated beside the envelope's own.
//! DSSE readers ignore them, and [`verify`] fails if one differs from what was signed.

use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1, ParsedPublicKey};
use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE},
};
use cellfence_core::fences::evidence::{PREDICATE_TYPE, PREDICATE_TYPE_V1, STATEMENT_TYPE, Statement};
use rustls_pki_types::{SubjectPublicKeyInfoDer, pem::PemObject};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use crate::{bulk, text};

pub const MAX_BYTES: usize = 4 << 20;
const MAX_SIGNATURES: usize = 16;
const MAX_KEY_NAME_CHARS: usize = 300;
const PAYLOAD_TYPE: &str = "application/vnd.in-toto+json";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("is larger than {} MiB, which no evidence is", MAX_BYTES >> 20)]
    TooLarge,
    #[error("{0}, which no evidence has")]
    TooBulky(bulk::TooBulky),
    #[error(transparent)]
    Text(#[from] text::Error),
    #[error("is not a DSSE envelope ({0}); give the `evidence` output of a fenced or aborted attempt")]
    NoEnvelope(String),
    #[error("is not a P-256 public key in PEM; `gcloud kms keys versions get-public-key` prints one")]
    NoKey,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Invalid {
    #[error("it has no signature; run `resume` for its cell, and take the evidence from that run")]
    Unsigned,
    #[error("no signature fits this key; the evidence was changed, or another key version signed it")]
    BadSignature,
    #[error("no signature fits, though it names this very key; the evidence was changed or forged, so do not trust it")]
    Forged,
    #[error(
        "no signature fits, and it names a key that you did not give: {0}. If that key is yours, add it with --key"
    )]
    UnknownKey(String),
    #[error("it is signed, and is no evidence that this release of cellfence knows; try a newer one")]
    OtherKind,
    #[error("the field {0:?} beside the payload is not what was signed")]
    BadCopy(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Envelope {
    payload_type: String,
    payload: String,
    signatures: Vec<Signature>,
    #[serde(flatten)]
    copies: Map<String, Value>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Signature {
    #[serde(default)]
    keyid: String,
    sig: String,
    /// Of the public key in DER. It is not signed, so it only chooses the words of a refusal.
    #[serde(rename = "publicKeySha256", skip_serializing_if = "Option::is_none")]
    fingerprint: Option<String>,
}

pub struct PublicKey {
    key: ParsedPublicKey,
    fingerprint: String,
}

/// A statement that is ready to be signed.
pub struct Unsigned {
    payload: Vec<u8>,
    copies: Map<String, Value>,
}

impl Unsigned {
    pub fn of(statement: &Statement) -> Self {
        let statement = json!(statement);
        let copies = statement["predicate"].as_object().cloned().unwrap_or_default();
        Self { payload: statement.to_string().into_bytes(), copies }
    }

    /// What the key must sign.
    pub fn digest(&self) -> [u8; 32] {
        Sha256::digest(signed_bytes(PAYLOAD_TYPE, &self.payload)).into()
    }

    /// `signature` is the key's name and what it made of the digest, in DER.
    /// Naming the public key lets a verifier tell a forgery from a key that it lacks.
    pub fn seal(&self, signature: Option<(&str, &[u8])>, public_key: Option<&PublicKey>) -> Value {
        let fingerprint = public_key.map(|key| key.fingerprint.clone());
        let signature =
            signature.map(|(key, der)| Signature { keyid: key.to_owned(), sig: STANDARD.encode(der), fingerprint });
        json!(Envelope {
            payload_type: PAYLOAD_TYPE.to_owned(),
            payload: STANDARD.encode(&self.payload),
            signatures: signature.into_iter().collect(),
            copies: self.copies.clone(),
        })
    }
}

pub fn read(bytes: &[u8]) -> Result<Envelope, Unreadable> {
    if bytes.len() > MAX_BYTES {
        return Err(Unreadable::TooLarge);
    }
    let text = text::decode(bytes)?;
    bulk::at_most(bulk::MAX_MARKS, &text).map_err(Unreadable::TooBulky)?;
    serde_json::from_str(&text).map_err(|error| Unreadable::NoEnvelope(text::position(&error)))
}

pub fn read_key(bytes: &[u8]) -> Result<PublicKey, Unreadable> {
    let der =
        SubjectPublicKeyInfoDer::from_pem_slice(text::decode(bytes)?.as_bytes()).map_err(|_| Unreadable::NoKey)?;
    let key = ParsedPublicKey::new(&ECDSA_P256_SHA256_ASN1, der.as_ref()).map_err(|_| Unreadable::NoKey)?;
    Ok(PublicKey { key, fingerprint: format!("{:x}", Sha256::digest(der)) })
}

/// With whichever of the keys fits. The payload is parsed only after its signature has been checked.
pub fn verify(envelope: &Envelope, keys: &[PublicKey]) -> Result<Statement, Invalid> {
    if envelope.signatures.is_empty() {
        return Err(Invalid::Unsigned);
    }
    let is_signed = |payload: &Vec<u8>| {
        let message = signed_bytes(&envelope.payload_type, payload);
        let mut signatures = envelope.signatures.iter().take(MAX_SIGNATURES).filter_map(|it| decode(&it.sig));
        signatures.any(|signature| keys.iter().any(|key| key.key.verify_sig(&message, &signature).is_ok()))
    };
    let Some(payload) = decode(&envelope.payload).filter(is_signed) else {
        return Err(match envelope.signatures.iter().find_map(|it| Some((it.fingerprint.as_ref()?, &it.keyid))) {
            Some((named, _)) if keys.iter().any(|key| key.fingerprint == *named) => Invalid::Forged,
            Some((_, name)) => Invalid::UnknownKey(name.chars().take(MAX_KEY_NAME_CHARS).collect()),
            None => Invalid::BadSignature,
        });
    };
    let signed: Value = serde_json::from_slice(&payload).map_err(|_| Invalid::OtherKind)?;
    let is_ours = |it: &Statement| {
        it.kind == STATEMENT_TYPE && [PREDICATE_TYPE, PREDICATE_TYPE_V1].contains(&&*it.predicate_type)
    };
    let statement =
        Statement::deserialize(&signed).ok().filter(|it| is_ours(it) && envelope.payload_type == PAYLOAD_TYPE);
    let statement = statement.ok_or(Invalid::OtherKind)?;
    match envelope.copies.iter().find(|(name, copy)| signed["predicate"].get(name) != Some(copy)) {
        Some((name, _)) => Err(Invalid::BadCopy(name.chars().take(40).collect())),
        None => Ok(statement),
    }
}

/// DSSE's pre-authentication encoding.
fn signed_bytes(payload_type: &str, payload: &[u8]) -> Vec<u8> {
    [format!("DSSEv1 {} {payload_type} {} ", payload_type.len(), payload.len()).as_bytes(), payload].concat()
}

/// DSSE allows either alphabet.
fn decode(text: &str) -> Option<Vec<u8>> {
    STANDARD.decode(text).or_else(|_| URL_SAFE.decode(text)).ok()
}
