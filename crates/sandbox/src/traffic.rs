//! Numbers the brokers' requests and springs traps on them.

use clap::{Args, ValueEnum, value_parser};
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::http::Call;

const MAX_RECORDED_BODY_BYTES: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Service {
    Compute,
    Storage,
    Director,
    Kms,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Effect {
    /// SIGKILL the broker, and discard the request
    KillBefore,
    /// Perform the request, and SIGKILL the broker before it hears the answer
    KillAfter,
    /// Perform the request, and break the connection
    DropResponse,
    /// Perform the request, and break the connection half-way through the answer
    TruncateResponse,
    /// SIGSTOP the broker, and hold the request until `thaw`
    FreezeBefore,
    /// Answer 503 once, without performing the request
    Fail,
    /// Answer 503 to this request and every one like it until `fault --clear`
    FailAlways,
    /// Answer 429 once, without performing the request
    Throttle,
}

#[derive(Args, Serialize, Deserialize)]
#[group(skip)]
pub struct Trap {
    /// The request's number, as `requests` gives it. With --matching, only those that match are counted
    #[arg(long, value_name = "N", required_unless_present = "matching", value_parser = value_parser!(u32).range(1..))]
    pub request: Option<u32>,
    /// Text in "METHOD path?query body" of any request, read or write, as sent or percent-decoded
    #[arg(long, value_name = "TEXT")]
    pub matching: Option<String>,
    pub effect: Effect,
}

impl Trap {
    pub fn on(text: String, effect: Effect) -> Self {
        Self { request: None, matching: Some(text), effect }
    }
}

#[derive(Default)]
pub struct Traffic {
    requests: Vec<Value>,
    pub traps: Vec<Trap>,
    /// Traps that have fired, so that a test can wait for one that is on a read.
    pub sprung: Vec<Value>,
    /// What the `broker-door-flaky` fault has still to do.
    pub door: Vec<Effect>,
}

impl Traffic {
    pub fn requests(&mut self, reset: bool) -> Value {
        if reset { std::mem::take(&mut self.requests) } else { self.requests.clone() }.into()
    }

    /// Records the request if it is a step, and returns the effect of the trap that it springs.
    pub fn arrive(&mut self, service: Service, broker: usize, call: &Call, is_step: bool) -> Option<Effect> {
        let number = is_step.then(|| self.requests.len() + 1);
        let effect = self.spring(call, number);
        // What goes to a bucket is state or a plan, and must not be shown.
        let shown = service != Service::Storage && call.body.len() <= MAX_RECORDED_BODY_BYTES;
        let entry = json!({
            "number": number, "broker": broker + 1, "service": service, "method": call.method.as_str(),
            "path": percent_decode_str(&call.target).decode_utf8_lossy(), "body": shown.then(|| call.json()),
            "trap": effect,
        });
        self.sprung.extend(effect.map(|_| entry.clone()));
        self.requests.extend(number.map(|_| entry));
        effect
    }

    fn spring(&mut self, call: &Call, number: Option<usize>) -> Option<Effect> {
        let has = |wanted: &str| {
            let body = String::from_utf8_lossy(&call.body);
            let targets = [call.target.as_str().into(), percent_decode_str(&call.target).decode_utf8_lossy()];
            targets.iter().any(|target| format!("{} {target} {body}", call.method).contains(wanted))
        };
        let position = self.traps.iter_mut().position(|trap| match (&mut trap.request, trap.matching.as_deref()) {
            (None, text) => text.is_some_and(has),
            (Some(wanted), None) => number == usize::try_from(*wanted).ok(),
            (Some(left), Some(text)) => {
                *left = left.saturating_sub((number.is_some() && has(text)).into());
                *left == 0
            }
        })?;
        let Trap { matching, effect, .. } = self.traps.remove(position);
        if effect == Effect::FailAlways {
            self.traps.push(Trap::on(matching.unwrap_or_else(|| format!("{} {} ", call.method, call.target)), effect));
        }
        Some(effect)
    }
}

#[cfg(test)]
mod tests {
    use axum::http::Method;

    use super::*;

    pub fn arrive(traffic: &mut Traffic, target: &str, is_step: bool) -> bool {
        traffic.arrive(Service::Compute, 0, &Call::new(Method::POST, target, "body"), is_step).is_some()
    }

    #[test]
    fn only_steps_are_numbered_and_a_trap_fires_once() {
        let mut traffic = Traffic::default();
        traffic.traps.push(Trap { request: Some(2), matching: None, effect: Effect::Fail });
        let fired = [true, false, true, true].map(|is_step| arrive(&mut traffic, "/a", is_step));
        assert_eq!(fired, [false, false, true, false]);
        assert_eq!(traffic.requests(true)[2]["number"], 3);
        assert_eq!(traffic.requests(false), json!([]));
    }

    #[test]
    fn with_a_text_only_the_steps_that_match_are_counted() {
        let mut traffic = Traffic::default();
        traffic.traps.push(Trap { request: Some(2), matching: Some("/a".into()), effect: Effect::Fail });
        let calls = [("/a", true), ("/b", true), ("/a", false), ("/a", true), ("/a", true)];
        assert_eq!(
            calls.map(|(target, is_step)| arrive(&mut traffic, target, is_step)),
            [false, false, false, true, false]
        );
    }

    #[test]
    fn fail_always_lasts_until_it_is_cleared() {
        let mut traffic = Traffic::default();
        traffic.traps.push(Trap::on("POST /o?name=a/b body".into(), Effect::FailAlways));
        let fired = ["/o?name=a%2Fb", "/other", "/o?name=a%2Fb"].map(|target| arrive(&mut traffic, target, true));
        assert_eq!(fired, [true, false, true]);
        traffic.traps.clear();
        assert!(!arrive(&mut traffic, "/o?name=a%2Fb", true));
    }
}
