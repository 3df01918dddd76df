//! Which URLs a token may be sent to.

use std::str::FromStr;

use url::{Host, Url};

/// A URL that may be trusted with a token: https, or http on loopback.
#[derive(Clone, Debug)]
pub struct Endpoint(pub Url);

impl Endpoint {
    pub fn is_loopback(&self) -> bool {
        match self.0.host() {
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            host => host == Some(Host::Domain("localhost")),
        }
    }

    pub fn as_str(&self) -> &str {
        base(&self.0)
    }
}

impl FromStr for Endpoint {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let url = Self(Url::parse(text).map_err(|_| "not a URL")?);
        let is_secure = url.0.scheme() == "https" || (url.0.scheme() == "http" && url.is_loopback());
        is_secure.then_some(url).ok_or("not https, which only a loopback address may do without")
    }
}

/// An [`Endpoint`] with no user name or password in it, for a program whose log others can read.
pub fn private_url(text: &str) -> Result<Url, &'static str> {
    let Endpoint(url) = text.parse()?;
    (url.username().is_empty() && url.password().is_none()).then_some(url).ok_or("has a user name or password in it")
}

/// The URL without its trailing slash: a token's audience or issuer, or the prefix of a path.
pub fn base(url: &Url) -> &str {
    url.as_str().trim_end_matches('/')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_goes_only_to_https_or_to_loopback() {
        for (text, is_endpoint, is_private) in [
            ("https://director.example.com/a?b", true, true),
            ("http://localhost:8080", true, true),
            ("http://127.0.0.2", true, true),
            ("http://[::1]:8080", true, true),
            ("https://user:word@director.example.com", true, false),
            ("http://director.example.com", false, false),
            ("http://localhost.example.com", false, false),
            ("ftp://127.0.0.1", false, false),
            ("director", false, false),
        ] {
            assert_eq!(
                (text.parse::<Endpoint>().is_ok(), private_url(text).is_ok()),
                (is_endpoint, is_private),
                "{text}"
            );
        }
    }
}
