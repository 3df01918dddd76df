//! Logging, listening and stopping, the way Cloud Run expects.

use std::{io::Write, process::ExitCode, time::Duration};

use anyhow::Context;
use axum::{
    Router,
    http::{HeaderMap, StatusCode, header::AUTHORIZATION},
    middleware::from_fn,
    routing::get,
};
use cellfence_core::Reason;
use cellfence_process::{json_log, settings::variable, stop_signal};
use clap::Command;
pub use tokio_util::sync::CancellationToken;
use utoipa::openapi::OpenApi;

use crate::{auth::Rejection, connections, metrics};

/// Cloud Run sends SIGKILL ten seconds after SIGTERM.
const GRACE: Duration = Duration::from_secs(8);
/// On `/readyz`, this header tells a service that will never be ready from one that is starting.
pub const UNUSABLE: [(&str, &str); 1] = [("cellfence-unusable", "true")];

/// Serves until `stop`, then gives open requests and `wind_down` a few seconds together.
pub async fn serve(
    routes: Router,
    stop: &CancellationToken,
    wind_down: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    let port = variable("PORT").unwrap_or_else(|| "8080".to_owned());
    let address = variable("CELLFENCE_LISTEN").unwrap_or_else(|| format!("0.0.0.0:{port}"));
    let listener = connections::listen(&address)
        .await
        .with_context(|| format!("cannot listen on {address}; set CELLFENCE_LISTEN to a free IP:PORT"))?;
    tracing::info!(address = %listener.local_addr()?, "listening");
    // Cloud Run's front end answers `/healthz` itself, so only a probe of the container reaches that one.
    let routes = routes.route("/healthz", get(async || "ok")).route("/health", get(async || "ok"));
    let server = connections::accept(listener, routes.layer(from_fn(metrics::measure)), connections::capacity(), stop);
    let wind_down = async {
        stop.cancelled().await;
        wind_down.await;
    };
    let out_of_time = async {
        stop.cancelled().await;
        tokio::time::sleep(GRACE).await;
    };
    tokio::select! {
        _ = async { tokio::join!(server, wind_down) } => {}
        () = out_of_time => tracing::warn!("stopped with work unfinished"),
    }
    Ok(())
}

/// A misconfigured service stays up, so that the engineer reads the cause in the job and not in Cloud Run's log.
pub fn misconfigured(error: &anyhow::Error) -> Router {
    let problem = format!("{error:#}");
    tracing::error!(problem, "misconfigured, so every request is refused");
    Router::new()
        .route("/readyz", get((StatusCode::SERVICE_UNAVAILABLE, UNUSABLE, problem.clone())))
        .route("/metrics", get(async || metrics::Gauges::default()))
        .fallback(async || Rejection::refused(StatusCode::CONFLICT, Reason::BrokerMisconfigured, problem))
}

/// The token in `Authorization`, or an empty string.
pub fn bearer(headers: &HeaderMap) -> &str {
    let value = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
    let parts = value.and_then(|value| value.split_once(' '));
    parts.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map_or("", |(_, token)| token.trim())
}

/// Reads the service's command line, and serves unless that asks for something else. A fatal error is printed with its
/// causes, and without a backtrace.
pub async fn main(
    name: &'static str,
    about: &str,
    openapi: fn() -> OpenApi,
    serve: impl AsyncFnOnce(CancellationToken) -> anyhow::Result<()>,
) -> ExitCode {
    let line = Command::new(name)
        .version(env!("CARGO_PKG_VERSION"))
        .about(format!("{about} Settings come from CELLFENCE_* variables"))
        .subcommand(Command::new("openapi").about("Print the OpenAPI description of the routes"));
    let print = || Ok(writeln!(std::io::stdout(), "{}", serde_json::to_string_pretty(&openapi())?)?);
    let serve = async {
        json_log::init();
        serve(stop_signal()?).await
    };
    let ended = if line.get_matches().subcommand().is_some() { print() } else { serve.await };
    ended.inspect_err(|error| eprintln!("error: {error:#}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
