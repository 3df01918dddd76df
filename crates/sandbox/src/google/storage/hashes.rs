//! The two checksums of an object, in base64.

use base64::{Engine, engine::general_purpose::STANDARD};
use crc::{CRC_32_ISCSI, Crc};
use md5::{Digest, Md5};
use serde_json::Value;

use crate::google::{ApiError, ApiResult};
use crate::http::Call;

const CRC32C: Crc<u32> = Crc::<u32>::new(&CRC_32_ISCSI);

pub struct Hashes {
    pub crc32c: String,
    pub md5: String,
}

impl Hashes {
    pub fn of(content: &[u8]) -> Self {
        Self {
            crc32c: STANDARD.encode(CRC32C.checksum(content).to_be_bytes()),
            md5: STANDARD.encode(Md5::digest(content)),
        }
    }

    /// A client may state them in the resource, or in a header of the request that ends the upload.
    pub fn check(&self, resource: &Value, call: &Call) -> ApiResult<()> {
        let header = call.header("x-goog-hash").unwrap_or_default();
        for (field, name, own) in [("crc32c", "crc32c=", &self.crc32c), ("md5Hash", "md5=", &self.md5)] {
            let in_header = header.split(',').find_map(|it| it.trim().strip_prefix(name));
            if let Some(stated) = [resource[field].as_str(), in_header].into_iter().flatten().find(|it| it != own) {
                return Err(ApiError::invalid(format!(
                    "Provided {field} \"{stated}\" doesn't match calculated \"{own}\"."
                )));
            }
        }
        Ok(())
    }
}
