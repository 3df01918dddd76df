//! The real action binary against scripted stand-ins for GitHub, Google and the broker. No Terraform is needed.
#![cfg(test)]

mod broker;
mod checkout;
mod doctor;
mod identity;
mod inputs;
mod job;
mod mock;
mod review;
mod summary;
