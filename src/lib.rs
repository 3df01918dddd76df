//! The GitHub action, and its checks of a checkout and of a commit's review.

pub mod log;
