//! What was written against the release, commit 9bd97b3, still compiles, and what it wrote still opens.

#![allow(clippy::unwrap_used, reason = "a test's helpers fail by panicking")]

#[allow(dead_code, deprecated, reason = "compiling is the test, and an old path may be deprecated")]
mod api;
// The release's `crates/ctl/examples/router.rs`, byte for byte.
#[allow(dead_code, deprecated, reason = "compiling is the test, and an old path may be deprecated")]
#[rustfmt::skip]
mod router;
#[allow(deprecated, reason = "an old path may be deprecated")]
mod stored;
