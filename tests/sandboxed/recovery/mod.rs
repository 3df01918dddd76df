//! Forward from anything: faults, dead brokers, locks and outages in the middle of a fence.
//!
//! A test named `field_...` restates a failure that users of a similar tool reported.

mod after_prepare;
mod after_start;
mod dead_ends;
mod gate;
mod locks;
mod lost_messages;
mod outages;
pub mod scene;
mod still_running;
mod stops;
