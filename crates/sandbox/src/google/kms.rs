//! Cloud KMS, with one key version, whose algorithm is `EC_SIGN_P256_SHA256`.

use anyhow::{Context, Result};
use aws_lc_rs::digest::{Digest, SHA256};
use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair, KeyPair};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use crc::{CRC_32_ISCSI, Crc};
use serde_json::{Value, json};

use super::iam::{Iam, Scope};
use super::{ApiError, ApiResult};
use crate::http::{Call, Reply};
use crate::names::{EVIDENCE_KEY, Identity};

const CRC32C: Crc<u32> = Crc::<u32>::new(&CRC_32_ISCSI);
const PEM_LINE_BYTES: usize = 48;

pub struct Kms(EcdsaKeyPair);

impl Kms {
    pub fn generate() -> Result<Self> {
        EcdsaKeyPair::generate(&ECDSA_P256_SHA256_ASN1_SIGNING).map(Self).context("cannot generate a P-256 key")
    }

    /// As `gcloud kms keys versions get-public-key` writes it.
    pub fn public_key_pem(&self) -> Result<String> {
        let der = self.0.public_key().as_der()?;
        let lines: String = der.as_ref().chunks(PEM_LINE_BYTES).map(|bytes| STANDARD.encode(bytes) + "\n").collect();
        Ok(format!("-----BEGIN PUBLIC KEY-----\n{lines}-----END PUBLIC KEY-----\n"))
    }

    pub fn answer(&self, iam: &Iam, who: Identity, call: &Call) -> ApiResult {
        let name = call.path().strip_prefix("/v1/").and_then(|method| method.strip_suffix("/publicKey"));
        let Some(name) = name.filter(|_| call.method == "GET") else { return self.sign(iam, who, call) };
        iam.require(who, Scope::EvidenceKey, "cloudkms.cryptoKeyVersions.viewPublicKey")?;
        let pem =
            self.public_key_pem().ok().filter(|_| name == EVIDENCE_KEY).ok_or_else(|| ApiError::not_found(name))?;
        Ok(Reply::ok(&json!({
            "name": name, "algorithm": "EC_SIGN_P256_SHA256", "protectionLevel": "SOFTWARE",
            "pemCrc32c": CRC32C.checksum(pem.as_bytes()).to_string(), "pem": pem,
        })))
    }

    fn sign(&self, iam: &Iam, who: Identity, call: &Call) -> ApiResult {
        let name = call.path().strip_prefix("/v1/").and_then(|method| method.strip_suffix(":asymmetricSign"));
        let name = name.filter(|_| call.method == "POST").ok_or_else(|| ApiError::unsupported(call))?;
        iam.require(who, Scope::EvidenceKey, "cloudkms.cryptoKeyVersions.useToSign")?;
        if name != EVIDENCE_KEY {
            return Err(ApiError::not_found(name));
        }
        let body = call.json();
        let hash = bytes(&body["digest"]["sha256"])?.filter(|_| body["data"].is_null());
        let hash = hash.ok_or_else(|| ApiError::invalid("The sandbox signs only a digest.sha256."))?;
        let digest = Digest::import_less_safe(&hash, &SHA256)
            .map_err(|_| ApiError::invalid("The digest has an incorrect length for SHA-256."))?;
        let signature = self.0.sign_digest(&digest).map_err(|_| ApiError::unavailable())?;
        let mut answer = json!({
            "name": name, "protectionLevel": "SOFTWARE", "signature": STANDARD.encode(signature),
            "signatureCrc32c": CRC32C.checksum(signature.as_ref()).to_string(),
        });
        // Protocol buffers' JSON leaves out a flag that is false.
        if check(&hash, &body["digestCrc32c"])? {
            answer["verifiedDigestCrc32c"] = true.into();
        }
        Ok(Reply::ok(&answer))
    }
}

/// Whether a checksum was sent. It may be a string or a number.
fn check(content: &[u8], checksum: &Value) -> ApiResult<bool> {
    let expected = CRC32C.checksum(content);
    if checksum.is_null() || *checksum == expected || checksum.as_str() == Some(&expected.to_string()) {
        return Ok(!checksum.is_null());
    }
    Err(ApiError::invalid("The checksum did not match the data."))
}

/// Protocol buffers' JSON takes either base64 alphabet, padded or not.
fn bytes(field: &Value) -> ApiResult<Option<Vec<u8>>> {
    let decode = |text: &str| URL_SAFE_NO_PAD.decode(text.trim_end_matches('=').replace('+', "-").replace('/', "_"));
    field.as_str().map(decode).transpose().map_err(|_| ApiError::invalid("Base64 decoding failed."))
}

#[cfg(test)]
mod tests {
    use aws_lc_rs::digest::digest;
    use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1, UnparsedPublicKey};
    use axum::http::Method;

    use super::*;
    use crate::http::text;

    fn ask(kms: &Kms, who: Identity, key: &str, body: &Value) -> Result<Value, u16> {
        let call = Call::new(Method::POST, &format!("/v1/{key}:asymmetricSign"), body.to_string());
        let reply = kms.sign(&Iam::load().unwrap(), who, &call).map_err(|error| error.code)?;
        Ok(serde_json::from_slice(&reply.body).unwrap())
    }

    #[test]
    fn the_published_key_verifies_a_signature_of_a_digest() {
        let (kms, hash) = (Kms::generate().unwrap(), digest(&SHA256, b"statement"));
        let mut body = json!({"digest": {"sha256": STANDARD.encode(hash)}});
        assert_eq!(ask(&kms, Identity::Broker, EVIDENCE_KEY, &body).unwrap()["verifiedDigestCrc32c"], Value::Null);
        body["digestCrc32c"] = CRC32C.checksum(hash.as_ref()).to_string().into();
        let answer = ask(&kms, Identity::Broker, EVIDENCE_KEY, &body).unwrap();
        let signature = STANDARD.decode(text(&answer["signature"])).unwrap();
        assert_eq!(answer["signatureCrc32c"], CRC32C.checksum(&signature).to_string());
        assert_eq!(answer["verifiedDigestCrc32c"], true);
        let pem = kms.public_key_pem().unwrap();
        let der = STANDARD.decode(pem.lines().filter(|line| !line.starts_with('-')).collect::<String>()).unwrap();
        UnparsedPublicKey::new(&ECDSA_P256_SHA256_ASN1, der).verify(b"statement", &signature).unwrap();
    }

    #[test]
    fn only_the_broker_signs_and_only_what_arrived_whole() {
        let (kms, digest) = (Kms::generate().unwrap(), json!({"sha256": STANDARD.encode([0; 32])}));
        // RFC 3720 gives this as the checksum of 32 zeros.
        let good = json!({"digest": digest, "digestCrc32c": 0x8a91_36aa_u32});
        assert!(ask(&kms, Identity::Broker, EVIDENCE_KEY, &good).is_ok());
        assert_eq!(ask(&kms, Identity::Requester, EVIDENCE_KEY, &good), Err(403));
        assert_eq!(ask(&kms, Identity::Broker, &format!("{EVIDENCE_KEY}0"), &good), Err(404));
        for bad in [json!({"digest": digest, "digestCrc32c": "1"}), json!({"digest": {"sha256": "AAAA"}}), json!({})] {
            assert_eq!(ask(&kms, Identity::Broker, EVIDENCE_KEY, &bad), Err(400), "{bad}");
        }
    }
}
