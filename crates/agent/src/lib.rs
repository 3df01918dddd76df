//! The cell's agent. It carries the service's report to the director, and the answer back as a permit.

mod clock;
mod files;
#[cfg(target_os = "linux")]
mod helpers;
mod permit;
mod report;
mod service;
#[cfg_attr(not(target_os = "linux"), path = "unsupported.rs")]
mod supervisor;
mod work;

use std::{ffi::OsString, path::PathBuf, process::ExitCode, str::FromStr, time::Duration};

use anyhow::{Context, Result, bail};
use cellfence_client::director::{self, Director, Identity};
use cellfence_client::http::{self, Http};
use cellfence_client::{backoff::Backoff, endpoint::Endpoint, metadata::Metadata};
use cellfence_core::{
    CellId, Incarnation, InvalidId, NumericId, Origin, Reason, api::director::Heartbeat, ownership::failover::Habits,
};
use cellfence_process::{json_log, settings::Span, stop_signal};
use tokio::time::{Instant, sleep, sleep_until, timeout};

#[cfg(target_os = "linux")]
pub use self::helpers::run_if_helper;
#[cfg(not(target_os = "linux"))]
pub use self::supervisor::run_if_helper;
use self::{
    clock::Moment,
    permit::PermitFile,
    report::{Reading, Report, Source},
    supervisor::Supervisor,
    work::Released,
};

const CALL_DEADLINE: Duration = Duration::from_secs(10);
const REPORT_DEADLINE: Duration = Duration::from_secs(4);
const FIRST_INTERVAL: Duration = Duration::from_secs(1);
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
const LONGEST_INTERVAL: Duration = Duration::from_secs(5);
/// Several heartbeats in a row may be lost before the cell is stale.
const BEATS_PER_WINDOW: u32 = 6;
/// How often the report is read between heartbeats, while the service confirms keys or has some to release.
const REPORT_INTERVAL: Duration = Duration::from_millis(100);
const HAND_BACK_DEADLINE: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Args {
    /// The director's URL
    #[arg(long, env = "CELLFENCE_DIRECTOR_URL", value_name = "URL")]
    director_url: Endpoint,
    /// Where the service reports its incarnation and counts: a file, or a loopback URL
    #[arg(long, env = "CELLFENCE_REPORT", value_name = "FILE|URL")]
    report: Source,
    /// The file in which the agent tells the service whether it may serve
    #[arg(long, env = "CELLFENCE_PERMIT", value_name = "FILE")]
    permit: PathBuf,
    /// The counts in a report file that is older than this are unknown
    #[arg(long, env = "CELLFENCE_REPORT_MAX_AGE", value_name = "DURATION", default_value = "15s")]
    report_max_age: Span,
    /// This cell's id [default: the machine's metadata key cell-id]
    #[arg(long, env = "CELLFENCE_CELL")]
    cell: Option<CellId>,
    /// Where clients reach this cell [default: the machine's metadata key cell-origin]
    #[arg(long, env = "CELLFENCE_ORIGIN")]
    origin: Option<Origin>,
}

/// Runs until SIGTERM or SIGINT. The last permit stays and runs out by itself, unless the service has stopped too.
/// With a `command`, it supervises that, and the process's `main` must begin with [`run_if_helper`].
pub async fn run(args: Args, command: Vec<OsString>) -> Result<ExitCode> {
    json_log::init();
    let stop = stop_signal()?;
    let Some(mut agent) = stop.run_until_cancelled(Agent::start(args, command)).await.transpose()? else {
        return Ok(ExitCode::SUCCESS);
    };
    while stop.run_until_cancelled(agent.round()).await.is_some() {}
    let supervised = agent.last_seen.clone().filter(|it| agent.supervises(it));
    if !agent.stop_service(true).await {
        return Ok(ExitCode::FAILURE);
    }
    let last_look = async {
        let stopping = agent.fresh_report().await.filter(|report| report.stopping).map(|report| report.incarnation);
        if let Some(incarnation) = supervised.or(stopping) {
            agent.hand_back(&incarnation).await;
        }
    };
    let _ = timeout(HAND_BACK_DEADLINE, last_look).await;
    Ok(ExitCode::SUCCESS)
}

struct Machine {
    cell: CellId,
    origin: Origin,
    id: NumericId,
}

impl Machine {
    async fn find(args: &Args, metadata: &Metadata) -> Result<Self> {
        let cell = match &args.cell {
            Some(cell) => cell.clone(),
            None => ask(metadata, "instance/attributes/cell-id").await.context("pass --cell")?,
        };
        let origin = match &args.origin {
            Some(origin) => origin.clone(),
            None => ask(metadata, "instance/attributes/cell-origin").await.context("pass --origin")?,
        };
        let id = ask(metadata, "instance/id").await.context("run the agent on the cell's own machine")?;
        Ok(Self { cell, origin, id })
    }
}

/// A machine's metadata server can be late at boot.
async fn ask<T: FromStr<Err = InvalidId>>(metadata: &Metadata, path: &str) -> Result<T> {
    const BOOT_DEADLINE: Duration = Duration::from_secs(120);
    let again =
        |error: &http::Error| (!matches!(error, http::Error::Status { status: 404, .. })).then_some(FIRST_INTERVAL);
    let tell = |error: &http::Error| tracing::warn!(%error, "waiting for the metadata server");
    match Backoff::default().until(Instant::now() + BOOT_DEADLINE).retry(|| metadata.value(path), again, tell).await {
        Ok(text) => text.parse().with_context(|| format!("the metadata server's {path}")),
        Err(http::Error::Status { status: 404, .. }) => bail!("the metadata server has no {path}"),
        Err(error) => bail!("the metadata server gave {error}"),
    }
}

struct Agent {
    args: Args,
    machine: Machine,
    director: Director,
    service: Http,
    permit: PermitFile,
    /// Names the director and the cell.
    source: String,
    handed_back: Option<Incarnation>,
    interval: Duration,
    last_seen: Option<Incarnation>,
    /// The director has heard that the counts are unknown. From then on the agent is silent, or a dead service would
    /// look healthy.
    said_unknown: bool,
    /// The last one logged.
    report_problem: Option<String>,
    /// As of the last good report. One that is missing says nothing about them.
    habits: Habits,
    supervisor: Option<Supervisor>,
    has_started_service: bool,
    /// The incarnation of the tree before this one.
    outside: Option<Incarnation>,
}

impl Agent {
    async fn start(args: Args, command: Vec<OsString>) -> Result<Self> {
        let supervisor = (!command.is_empty()).then(|| Supervisor::new(command, &args.permit)).transpose()?;
        let mut permit = PermitFile::open(args.permit.clone())?;
        let http = Http::new(CALL_DEADLINE)?;
        let metadata = Metadata::from_env(http.clone());
        let machine = permit.during(Machine::find(&args, &metadata)).await?;
        tracing::info!(cell = %machine.cell, origin = %machine.origin, machine = %machine.id, "started");
        let mut agent = Self {
            director: Director::new(http, args.director_url.clone(), Identity::Metadata(metadata)),
            service: Http::new(REPORT_DEADLINE)?,
            last_seen: permit.incarnation().cloned(),
            source: format!("{} {}", args.director_url.as_str(), machine.cell),
            handed_back: None,
            interval: FIRST_INTERVAL,
            said_unknown: false,
            report_problem: None,
            args,
            machine,
            permit,
            habits: Habits::default(),
            supervisor,
            has_started_service: false,
            outside: None,
        };
        agent.keep_service_running().await.context("cannot start the service")?;
        Ok(agent)
    }

    /// One heartbeat, and the time until the next.
    async fn round(&mut self) {
        if let Err(error) = self.keep_service_running().await {
            tracing::error!(error = format!("{error:#}"), "cannot start the service");
            return self.permit.during(sleep(FIRST_INTERVAL)).await;
        }
        let (began, mut released) = (Instant::now(), Released::Nothing);
        match self.fresh_report().await {
            Some(report) if report.stopping => {
                if self.stop_service(true).await {
                    self.hand_back(&report.incarnation).await;
                }
            }
            Some(report) => {
                self.said_unknown = false;
                self.habits = Habits {
                    confirms: Some(report.confirm.is_some()),
                    supervised: self.supervises(&report.incarnation),
                };
                if self.beat(&report.incarnation, Some(&report)).await == Heard::Accepted {
                    released = self.pass_on_keys(&report).await;
                }
            }
            None => {
                if let Some(incarnation) = self.last_seen.clone().filter(|_| !self.said_unknown) {
                    self.said_unknown = self.beat(&incarnation, None).await != Heard::Nothing;
                }
            }
        }
        self.wait_for_next_round(began + self.interval, released).await;
    }

    /// A drain goes as fast as the service lets go: each release is followed at once by the next list of keys.
    async fn wait_for_next_round(&mut self, next: Instant, released: Released) {
        let is_draining = !self.permit.keys().release.is_empty() && released != Released::Failed;
        if released == Released::Migrating {
            return;
        }
        while (is_draining || self.habits.confirms == Some(true)) && Instant::now() + REPORT_INTERVAL < next {
            self.permit.during(sleep(REPORT_INTERVAL)).await;
            let Some(report) = self.fresh_report().await else { break };
            self.confirm_new_keys(&report).await;
            if is_draining
                && self.permit.is_held_by(&report.incarnation)
                && self.permit.keys().has_news(&report.released)
            {
                return;
            }
        }
        self.permit.during(sleep_until(next)).await;
    }

    async fn fresh_report(&mut self) -> Option<Report> {
        let reading = self.args.report.read(&self.service, self.args.report_max_age.0);
        let problem = match self.permit.during(reading).await {
            Ok(Reading::Fresh(report)) => {
                self.last_seen = Some(report.incarnation.clone());
                self.report_problem = None;
                return Some(report);
            }
            Ok(Reading::Stale(incarnation)) => {
                self.last_seen = Some(incarnation);
                "it is older than --report-max-age".to_owned()
            }
            Err(error) => format!("{error:#}"),
        };
        if self.report_problem.as_ref() != Some(&problem) {
            tracing::warn!(problem, "no usable report from the service, so its counts are unknown");
        }
        self.report_problem = Some(problem);
        None
    }

    /// With no report, the counts are unknown.
    async fn beat(&mut self, incarnation: &Incarnation, report: Option<&Report>) -> Heard {
        let heartbeat = Heartbeat {
            incarnation: incarnation.clone(),
            instance_id: self.machine.id.clone(),
            origin: self.machine.origin.clone(),
            leases: report.and_then(|it| it.leases),
            connections: report.and_then(|it| it.connections),
            capacity: report.and_then(|it| it.capacity),
            assignments: report.and_then(|it| it.assignments),
        };
        let (sent, seen) = (Moment::now(), self.permit.seen(&self.source, incarnation));
        let call = self.director.heartbeat(&self.machine.cell, &heartbeat, seen, self.habits);
        match self.permit.during(call).await {
            Ok(answer) => {
                let share = Duration::from_millis(answer.stale_after_ms) / BEATS_PER_WINDOW;
                self.interval = share.clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL);
                if !self.limit_service(&sent, Duration::from_millis(answer.permit_ms)).await {
                    return Heard::Nothing;
                }
                self.permit.grant(&self.source, incarnation, answer, &sent);
                Heard::Accepted
            }
            // A rejected token says nothing about the cell, and passes when Google rotates its keys.
            Err(director::Error::Refused(refusal)) if refusal.reason != Reason::TokenRejected => {
                let is_for_ever = refusal.reason == Reason::IncarnationFenced;
                self.permit.refuse(incarnation, refusal);
                if is_for_ever {
                    self.stop_service(false).await;
                }
                Heard::Refused
            }
            Err(error) => {
                tracing::warn!(%error, "a heartbeat failed");
                Heard::Nothing
            }
        }
    }
}

#[derive(PartialEq, Eq)]
enum Heard {
    Accepted,
    Refused,
    Nothing,
}
