//! Cloud KMS: a signature over a SHA-256 digest, and the key that verifies it.

use base64::{Engine, engine::general_purpose::STANDARD};
use crc::{CRC_32_ISCSI, Crc};
use serde::Deserialize;
use serde_json::json;

use crate::{Api, Error};

pub const DEFAULT_URL: &str = "https://cloudkms.googleapis.com";
const MAX_BYTES: usize = 16 << 10;
pub(crate) const CRC32C: Crc<u32> = Crc::<u32>::new(&CRC_32_ISCSI);

#[derive(Clone, Debug)]
pub struct Kms(pub Api);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Signed {
    name: String,
    signature: String,
    signature_crc32c: String,
    #[serde(default)]
    verified_digest_crc32c: bool,
}

impl Kms {
    /// In PEM. `None` if there is no such version.
    pub async fn public_key(&self, key_version: &str) -> Result<Option<String>, Error> {
        #[derive(Deserialize)]
        struct PublicKey {
            pem: String,
        }
        Ok(self.0.find::<PublicKey>(&format!("/v1/{key_version}/publicKey")).await?.map(|key| key.pem))
    }

    /// A signature is kept for ever, so the checksums of both directions are checked.
    pub async fn sign(&self, key_version: &str, sha256: [u8; 32]) -> Result<Vec<u8>, Error> {
        let body = json!({
            "digest": { "sha256": STANDARD.encode(sha256) },
            "digestCrc32c": CRC32C.checksum(&sha256).to_string(),
        });
        let request = self.0.post_json(&format!("/v1/{key_version}:asymmetricSign"), &body);
        let signed: Signed = self.0.send(request, MAX_BYTES).await?.json()?;
        let is_intact = |signature: &Vec<u8>| {
            signed.verified_digest_crc32c
                && signed.name == key_version
                && signed.signature_crc32c == CRC32C.checksum(signature).to_string()
        };
        let signature = STANDARD.decode(&signed.signature).ok().filter(is_intact);
        signature.ok_or_else(|| Error::NotUnderstood("the signature was damaged on its way".into()))
    }
}
