//! The GitHub action, and its checks of a checkout and of a commit's review.
//!
//! Nothing here can write to the cloud or to the director.

pub mod action;
pub mod checkout;
pub mod completions;
pub mod doctor;
pub mod github;
pub mod http;
pub mod id_token;
pub mod init;
pub mod log;
pub mod markdown;
pub mod next_step;
pub mod propose;
pub mod review;
pub mod status;
pub mod table;
pub mod terraform;
