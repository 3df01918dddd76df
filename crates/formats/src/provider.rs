//! A provider's source, and the providers that every root may use.

use std::str::FromStr;

use derive_more::Display;

/// None of these runs a program or fetches a URL of the root's choosing.
pub const ALWAYS_ALLOWED: [&str; 5] = ["google", "google-beta", "random", "null", "time"];
const PUBLIC_REGISTRIES: [&str; 2] = ["registry.terraform.io/", "registry.opentofu.org/"];
const BUILT_IN: &str = "terraform.io/builtin/terraform";

/// `namespace/name`, after a host unless that is a public registry.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Display)]
pub struct Provider(String);

impl Provider {
    pub fn new(source: &str) -> Self {
        let source = source.to_lowercase();
        let short = PUBLIC_REGISTRIES.iter().find_map(|host| source.strip_prefix(host)).unwrap_or(&source);
        Self(match short {
            "terraform" => BUILT_IN.to_owned(),
            _ if short.contains('/') => short.to_owned(),
            _ => format!("hashicorp/{short}"),
        })
    }
}

impl FromStr for Provider {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_valid = text.split('/').count() <= 3 && text.split('/').all(|part| !part.is_empty());
        is_valid.then(|| Self::new(text)).ok_or("expected a provider's source, such as hashicorp/google")
    }
}
