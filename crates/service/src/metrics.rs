//! Prometheus metrics. Every label's value is a constant or a route's pattern, so no caller can add a series.

use std::{sync::LazyLock, time::Instant};

use axum::{
    extract::{MatchedPath, Request},
    http::{StatusCode, header::CONTENT_TYPE},
    middleware::Next,
    response::{IntoResponse, Response},
};
use cellfence_core::api::broker::Report;
use prometheus_client::{
    encoding::text::{encode, encode_registry},
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::{Registry, Unit},
};

const PREFIX: &str = "cellfence";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// A long poll takes 20 s.
const LATENCY_BUCKETS_SECONDS: [f64; 10] = [0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 25.0];

type Labels<const N: usize> = [(&'static str, String); N];

static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);

struct Metrics {
    registry: Registry,
    requests: Family<Labels<2>, Counter>,
    latency: Family<Labels<1>, Histogram>,
    runs: Family<Labels<3>, Counter>,
}

impl Metrics {
    fn new() -> Self {
        let (mut registry, requests, runs) = (Registry::with_prefix(PREFIX), Family::default(), Family::default());
        let latency = Family::<_, _>::new_with_constructor(|| Histogram::new(LATENCY_BUCKETS_SECONDS));
        registry.register("http_requests", "Requests answered", requests.clone());
        registry.register_with_unit("http_request_duration", "Time to answer", Unit::Seconds, latency.clone());
        registry.register("runs", "Runs that ended", runs.clone());
        Self { registry, requests, latency, runs }
    }
}

pub(crate) fn count_run(mode: &'static str, report: &Report) {
    let (result, reason) = (report.result.as_str().into(), report.reason.code().into());
    METRICS.runs.get_or_create(&[("mode", mode.into()), ("result", result), ("reason", reason)]).inc();
}

/// What is true at one scrape. It is the answer to `/metrics`.
pub struct Gauges(Registry);

impl Default for Gauges {
    fn default() -> Self {
        Self(Registry::with_prefix(PREFIX))
    }
}

impl Gauges {
    pub fn set(&mut self, name: &'static str, help: &'static str, count: usize) {
        let gauge = Gauge::<i64>::default();
        gauge.set(count.try_into().unwrap_or(i64::MAX));
        self.0.register(name, help, gauge);
    }

    pub fn set_by(
        &mut self,
        name: &'static str,
        help: &'static str,
        label: &'static str,
        counts: impl IntoIterator<Item = (&'static str, usize)>,
    ) {
        let family = Family::<_, Gauge>::default();
        for (value, count) in counts {
            family.get_or_create(&[(label, value)]).set(count.try_into().unwrap_or(i64::MAX));
        }
        self.0.register(name, help, family);
    }
}

pub(crate) async fn measure(request: Request, next: Next) -> Response {
    let route = request.extensions().get::<MatchedPath>().map_or("unmatched", MatchedPath::as_str).to_owned();
    let start = Instant::now();
    let response = next.run(request).await;
    METRICS.latency.get_or_create(&[("route", route.clone())]).observe(start.elapsed().as_secs_f64());
    METRICS.requests.get_or_create(&[("route", route), ("status", response.status().as_str().into())]).inc();
    response
}

impl IntoResponse for Gauges {
    /// With the counters of this process.
    fn into_response(self) -> Response {
        let mut text = String::new();
        match encode_registry(&mut text, &self.0).and_then(|()| encode(&mut text, &METRICS.registry)) {
            Ok(()) => ([(CONTENT_TYPE, OPEN_METRICS)], text).into_response(),
            Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
        }
    }
}

#[cfg(test)]
mod tests {
    use axum::{Router, middleware::from_fn, routing::get};
    use cellfence_core::{Reason, api::broker::Outcome};

    use super::*;

    #[tokio::test]
    async fn a_scrape_has_gauges_and_routes_but_no_paths() {
        let gauges = async || {
            let mut gauges = Gauges::default();
            gauges.set("open_attempts", "Attempts", 2);
            gauges.set_by("cells", "Cells", "standing", [("open", 3)]);
            gauges
        };
        count_run("apply", &Report::new(Outcome::Refused, Reason::BadRequest, "free text"));
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let routes = Router::new()
            .route("/cells/{cell}", get(async || "ok"))
            .route("/metrics", get(gauges))
            .layer(from_fn(measure));
        tokio::spawn(axum::serve(listener, routes).into_future());
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let fetch = async |path: &str| client.get(format!("{url}{path}")).send().await.unwrap().text().await.unwrap();
        for path in ["/cells/chosen-1", "/cells/chosen-2", "/chosen-3"] {
            fetch(path).await;
        }

        let text = fetch("/metrics").await;
        for line in [
            r#"cellfence_http_requests_total{route="/cells/{cell}",status="200"} 2"#,
            r#"cellfence_http_requests_total{route="unmatched",status="404"} 1"#,
            r#"cellfence_http_request_duration_seconds_count{route="/cells/{cell}"} 2"#,
            r#"cellfence_runs_total{mode="apply",result="refused",reason="bad-request"} 1"#,
            r#"cellfence_cells{standing="open"} 3"#,
            "cellfence_open_attempts 2",
        ] {
            assert!(text.lines().any(|found| found == line), "{line} is not in {text}");
        }
        assert!(!text.contains("chosen") && text.ends_with("# EOF\n"), "{text}");
    }
}
