//! Identifiers. Each is checked when it is made, so it is safe in a URL, an object name or a log line.

use std::{str::FromStr, sync::Arc};

use derive_more::Display;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};
use utoipa::ToSchema;

/// The error for text that is not a valid identifier. Its message never quotes the text.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("not {what}: expected {shape}, such as {example}")]
pub struct InvalidId {
    pub what: &'static str,
    pub shape: &'static str,
    pub example: &'static str,
}

macro_rules! id {
    ($(#[$doc:meta])* $name:ident, $what:literal, $shape:literal, $example:literal, $valid:expr) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema, Display)]
        #[serde(try_from = "String")]
        #[schema(value_type = String, example = $example)]
        pub struct $name(Arc<str>);

        impl $name {
            pub const EXAMPLE: &'static str = $example;

            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = InvalidId;

            fn from_str(text: &str) -> Result<Self, InvalidId> {
                let valid: fn(&str) -> bool = $valid;
                valid(text).then(|| Self(text.into())).ok_or(InvalidId { what: $what, shape: $shape, example: $example })
            }
        }

        impl TryFrom<String> for $name {
            type Error = InvalidId;

            fn try_from(text: String) -> Result<Self, InvalidId> {
                text.parse()
            }
        }
    };
}

/// Stands for a cell's id in a pattern.
pub const PLACEHOLDER: &str = "{cell}";

/// The id that gives `text` when it fills each placeholder of `pattern`.
pub fn id_in(pattern: &str, text: &str) -> Option<CellId> {
    let (start, places) = (pattern.find(PLACEHOLDER)?, pattern.matches(PLACEHOLDER).count());
    let length = text.len().checked_sub(pattern.len() - places * PLACEHOLDER.len())? / places;
    let id = text.get(start..start + length)?;
    id.parse().ok().filter(|_| pattern.replace(PLACEHOLDER, id) == text)
}

id!(CellId, "a cell id", "up to 63 letters, digits, '-', '_' or '.'", "cell-1", |text| is_name(text, 63, ""));
id!(Environment, "an environment", "up to 63 letters, digits, '-', '_' or '.'", "production", |text| {
    is_name(text, 63, "")
});
id!(
    /// One life of a cell's process: picked at random when it starts.
    Incarnation, "an incarnation", "up to 128 letters, digits, '-', '_' or '.'", "7d1c0e9a4b52f386",
    |text| is_name(text, 128, "")
);
id!(
    /// 128 random bits.
    AttemptId, "an attempt id", "32 lower-case hex digits", "3f2a9c1e5b7d4086a1c3e5f709b2d4c6", |text| is_hex(text, 32)
);
id!(Commit, "a full commit SHA", "40 lower-case hex digits", "2d7dc31f0a4b5c6d7e8f90a1b2c3d4e5f6071829", |text| {
    is_hex(text, 40)
});
id!(
    /// The SHA-256 of a saved plan.
    Digest, "a SHA-256 digest", "64 lower-case hex digits",
    "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855", |text| is_hex(text, 64)
);
id!(
    /// The `requestId` by which Compute recognises a repeated resize.
    RequestId, "a request id", "a UUID", "6f1e2d3c-4b5a-4978-8695-a4b3c2d1e0f9",
    |text| text.len() == 36 && is_hex(&text.replace('-', ""), 32)
);
id!(
    /// The id that Compute gives a machine or group. One that is recreated under the same name gets a new id.
    NumericId, "a Compute id", "a number of up to 20 digits", "5204871936650127843",
    |text| (1..=20).contains(&text.len()) && !text.starts_with('0') && text.bytes().all(|byte| byte.is_ascii_digit())
);
id!(Operation, "an operation name", "up to 128 letters, digits or '-'", "operation-1766640000000-5f3a", |text| {
    is_name(text, 128, "")
});
id!(
    /// The service's own name for one unit of work.
    WorkKey, "a work key", "up to 200 letters, digits, '-', '_', '.', ':' or '@'", "tenant-42",
    |text| is_name(text, 200, ":@")
);
id!(
    /// Where clients reach a cell.
    Origin, "an origin", "a scheme and a host, with no path", "https://cell-1.relay.example.com",
    |text| authority(text).is_some_and(|authority| is_name(authority, 260, ":"))
);
id!(
    /// A Compute resource, without the endpoint that Google and Terraform spell in several ways.
    Link, "a Compute link", "a path from projects/", "projects/p/zones/us-east1-b/instanceGroupManagers/cell-1",
    |text| text.len() <= 512 && text.starts_with("projects/") && text.split('/').all(|part| is_name(part, 128, ":"))
);

id!(
    /// A zone of one project.
    Zone, "a zone", "a path from projects/", "projects/p/zones/us-east1-b",
    |text| text.parse::<Link>().is_ok() && matches!(Vec::from_iter(text.split('/'))[..], [_, _, "zones", _])
);

fn is_name(text: &str, limit: usize, extra: &str) -> bool {
    text.len() <= limit
        && text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.chars().all(|each| each.is_ascii_alphanumeric() || "-_.".contains(each) || extra.contains(each))
}

fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

fn authority(origin: &str) -> Option<&str> {
    ["https://", "http://", "wss://", "ws://"].iter().find_map(|scheme| origin.strip_prefix(scheme))
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Values for the non-null heartbeat columns of a cell that has never called.
pub(crate) fn placeholders() -> (Incarnation, NumericId, Origin) {
    (Incarnation("none".into()), NumericId("1".into()), Origin("https://none.invalid".into()))
}

impl AttemptId {
    pub fn from_random(bytes: [u8; 16]) -> Self {
        Self(hex(&bytes).into())
    }
}

impl RequestId {
    /// A version 4 UUID.
    pub fn from_random(mut bytes: [u8; 16]) -> Self {
        bytes[6] = bytes[6] & 0x0f | 0x40;
        bytes[8] = bytes[8] & 0x3f | 0x80;
        let groups = [&bytes[..4], &bytes[4..6], &bytes[6..8], &bytes[8..10], &bytes[10..]];
        Self(groups.map(hex).join("-").into())
    }
}

impl Digest {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self::from_sha256(Sha256::digest(bytes).into())
    }

    pub fn from_sha256(bytes: [u8; 32]) -> Self {
        Self(hex(&bytes).into())
    }

    /// The digest of no bytes, bound when there is nothing left to apply.
    pub fn of_empty_plan() -> Self {
        Self("e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855".into())
    }
}

impl Origin {
    /// The host in lower case, without a port.
    pub fn host(&self) -> String {
        let authority = authority(&self.0).unwrap_or_default();
        authority.split(':').next().unwrap_or_default().to_ascii_lowercase()
    }
}

impl Zone {
    pub fn machine(&self, id: &NumericId) -> Link {
        Link(format!("{self}/instances/{id}").into())
    }
}

impl Link {
    /// Takes a full self link or a relative id.
    pub fn from_url(url: &str) -> Result<Self, InvalidId> {
        url.find("/projects/").map_or(url, |start| &url[start + 1..]).parse()
    }

    pub fn name(&self) -> &str {
        self.0.rsplit('/').next().unwrap_or_default()
    }

    /// `projects/P/zones/Z`, `projects/P/regions/R` or `projects/P/global`.
    pub fn location(&self) -> &str {
        self.0.rsplitn(3, '/').nth(2).unwrap_or_default()
    }

    /// `projects/P/zones/Z`, or `None` for a regional or global resource.
    pub fn zone(&self) -> Option<&str> {
        Some(self.location()).filter(|location| location.split('/').nth(2) == Some("zones"))
    }

    pub fn is_machine(&self) -> bool {
        self.0.rsplit('/').nth(1) == Some("instances")
    }

    /// The machine with this id in the same zone.
    pub fn machine(&self, id: &NumericId) -> Option<Link> {
        Some(Self(format!("{}/instances/{id}", self.zone()?).into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_cannot_leave_a_path_or_a_line() {
        for text in ["", "..", "a/b", "a b", "a\nb", "-a", "é", "a?b", &"a".repeat(64)] {
            assert!(text.parse::<CellId>().is_err(), "{text:?}");
        }
        assert!("projects/p/../q".parse::<Link>().is_err());
        assert!("https://a.example.com/path".parse::<Origin>().is_err());
    }

    #[test]
    fn links_are_equal_whatever_the_endpoint() {
        let link = Link::from_url("https://www.googleapis.com/compute/v1/projects/p/zones/z/instances/a").unwrap();
        assert_eq!(link, Link::from_url("projects/p/zones/z/instances/a").unwrap());
        assert_eq!(link.zone(), Some("projects/p/zones/z"));
        assert_eq!(Link::from_url("projects/p/regions/r/instanceGroupManagers/a").unwrap().zone(), None);
    }

    #[test]
    fn random_ids_parse_back() {
        assert!(RequestId::from_random([0; 16]).as_str().parse::<RequestId>().is_ok());
        assert!(AttemptId::from_random([255; 16]).as_str().parse::<AttemptId>().is_ok());
    }
}
