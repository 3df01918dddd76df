//! What every cellfence program shares: settings, logs, tables and signals.
//!
//! Text from outside stays text: it cannot end a log line, drive a terminal or command GitHub's runner.

pub mod completions;
pub mod json_log;
pub mod log;
pub mod settings;
pub mod table;

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// Cancelled at the first SIGTERM or SIGINT.
pub fn stop_signal() -> std::io::Result<CancellationToken> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let stop = CancellationToken::new();
    let signalled = stop.clone();
    tokio::spawn(async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        tracing::info!("stopping");
        signalled.cancel();
    });
    Ok(stop)
}
