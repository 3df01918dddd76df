//! One task of the action: the early checks, then following the broker to its report.
//!
//! The run can be dropped at any `await`, by a signal or by the timeout. So whatever the last report needs is kept in
//! [`Job`] and not on the stack.

use std::time::Duration;

use cellfence_client::backoff::Backoff;
use cellfence_client::broker::{self, Broker, Reply};
use cellfence_client::http;
use cellfence_client::retry::{self, Failure};
use cellfence_core::api::broker::{
    Answer, AttemptSummary, Deployed, FenceAnswer, Mode, Next, Outcome, Progress, Report, STOPS_PATH, StopRequest,
};
use cellfence_core::fences::status as fleet_status;
use cellfence_core::{CellId, Check, Commit, Reason, blocking, fences::doctor as findings};
use cellfence_github::api::GitHub;
use cellfence_process::log;
use reqwest::Client;
use serde_json::json;
use tokio::time::sleep;

use super::commits::Commits;
use super::identity::TokenSource;
use super::inputs::Settings;
use super::task::Task;
use super::{Ended, Stop};
use crate::commands::doctor::terraform::Engine;
use crate::commands::{doctor, propose, status};

/// Keeps a broker that answers at once, with no news, from being asked in a tight loop.
const IDLE_PAUSE: Duration = Duration::from_millis(200);
const DEPLOY_PAUSE: Duration = Duration::from_secs(2);
const STATUS_RETRIES: usize = 2;
/// A longer `Retry-After` is not worth obeying in an incident.
const MAX_BROKER_PAUSE: Duration = Duration::from_secs(30);

pub(super) struct Job<'a> {
    settings: &'a Settings,
    task: &'a Task,
    commits: &'a Commits,
    /// The commit that the engineer gave, or else the checkout's.
    typed: Option<Commit>,
    /// Once the task has ended.
    report: Option<Report>,
    pull_request: Option<String>,
    /// The action's own checks so far.
    checks: Vec<Check>,
    attempt: Option<AttemptSummary>,
    /// Once true, nothing but the broker's own report can say that nothing changed.
    maybe_delivered: bool,
    /// A call got no usable answer, so another instance of the broker may still be working on it.
    lost_a_call: bool,
    /// The reason with which the broker answered the stop of a cancelled job.
    stop_answer: Option<Reason>,
    /// What to report if time runs out now.
    waiting_for: Stop,
}

impl<'a> Job<'a> {
    pub fn new(settings: &'a Settings, task: &'a Task, commits: &'a Commits) -> Self {
        let waiting_for = Stop::unknown(Reason::TimedOut, "The checkout was still being inspected.");
        Self {
            settings,
            task,
            commits,
            typed: task.commit().cloned(),
            report: None,
            pull_request: None,
            checks: Vec::new(),
            attempt: None,
            maybe_delivered: false,
            lost_a_call: false,
            stop_answer: None,
            waiting_for,
        }
    }

    pub async fn perform(&mut self) {
        self.report = Some(match self.check_and_follow().await {
            Ok(report) => self.complete(report),
            Err(stop) => self.stopped(stop),
        });
    }

    /// `otherwise` tells how a task stands that has not ended.
    pub fn end(mut self, otherwise: impl Fn(&Self) -> Report) -> Ended<'a> {
        let report = self.report.take().unwrap_or_else(|| otherwise(&self));
        Ended { task: self.task, commit: self.typed, report, pull_request: self.pull_request }
    }

    fn say(&self, line: &str) {
        match self.task.fence().filter(|_| self.settings.tasks.len() > 1) {
            Some(fence) => log::line(&format!("{}: {line}", fence.cell)),
            None => log::line(line),
        }
    }

    /// The cell whose fence this task could start.
    fn stoppable(&self) -> Option<&'a CellId> {
        self.task.fence().filter(|_| self.task.needs_review()).map(|fence| &fence.cell)
    }

    /// Asks until the broker has answered. The caller sets the deadline.
    pub async fn stop_the_broker(&mut self) {
        let Some(cell) = self.stoppable().filter(|_| self.maybe_delivered && self.report.is_none()) else { return };
        let (Ok(client), Settings { federation, broker: url, .. }) = (http::client(), self.settings) else { return };
        let mut broker = Broker::new(&client, url, (STOPS_PATH, json!(StopRequest { stop: cell.clone() })), Some(cell));
        let mut identity = TokenSource::new(&client, federation, url, broker.audience());
        while let Ok(tokens) = identity.tokens().await {
            if let Reply::Progress(progress) = broker.poll(&tokens.google.text, &tokens.github.text).await {
                self.stop_answer = progress.report.map(|report| report.reason).filter(|reason| !reason.may_pass());
                if self.stop_answer.is_some() {
                    return;
                }
                broker.start_over();
            }
            sleep(IDLE_PAUSE).await;
        }
    }

    pub fn cancelled(&self) -> Report {
        let message = match (&self.stop_answer, self.stoppable()) {
            _ if !self.maybe_delivered => "The job was cancelled before the broker had the request.",
            (Some(Reason::RunStopped), _) => {
                "The job was cancelled, and that stopped this run before it switched anything off or on. Admission may be off."
            }
            (Some(Reason::AlreadyStarted), _) => {
                "The job was cancelled after the attempt had started, so the broker goes on."
            }
            (_, Some(_)) => {
                "The job was cancelled, and the broker could not be told, so it may go on. To stop it, run `abort`."
            }
            (_, None) => "The job was cancelled. That does not stop the broker, which goes on with the request.",
        };
        self.stopped(Stop::unknown(Reason::Cancelled, message))
    }

    pub fn timed_out(&self) -> Report {
        let waited = jiff::SignedDuration::try_from(self.settings.timeout).unwrap_or_default();
        let message = format!("Stopped waiting after {waited:#}. {}", self.waiting_for.message);
        self.stopped(Stop { message, ..self.waiting_for.clone() })
    }

    fn stopped(&self, stop: Stop) -> Report {
        let result = if stop.is_definite && !self.maybe_delivered { Outcome::Refused } else { Outcome::Unfinished };
        // No mode can succeed at a commit that was not reviewed.
        let next = (stop.reason != Reason::UnreviewedCommit).then_some(self.task.again()).flatten();
        let advice = stop
            .reason
            .advice_before(next.or(self.task.again().filter(|it| matches!(it, Next::Run(mode) if mode.is_whole()))));
        self.complete(Report { next, advice, ..Report::new(result, stop.reason, stop.message) })
    }

    fn complete(&self, mut report: Report) -> Report {
        report.checks.extend(self.checks.iter().cloned());
        if report.attempt().is_none() && self.attempt.is_some() {
            let known = report.fence().cloned().unwrap_or_default();
            report.answer = Answer::Fence(Box::new(FenceAnswer { attempt: self.attempt.clone(), ..known }));
        }
        // The broker has not seen the checkout, so its verdict is drawn again over all the checks.
        if matches!(report.reason, Reason::NoFindings | Reason::DoctorFindings)
            && !self.checks.iter().all(Check::passed)
        {
            return Report { broker_commit: report.broker_commit, ..findings::report(report.checks) };
        }
        report
    }

    async fn check_and_follow(&mut self) -> Result<Report, Stop> {
        let (Settings { github_api, github_token, repository, .. }, task) = (self.settings, self.task);
        log::line(&format!("cellfence {}: {task}", env!("CARGO_PKG_VERSION")));
        let client = http::client().map_err(|error| {
            let message = format!("HTTPS cannot be set up: {:#}.", anyhow::Error::from(error));
            Stop::definite(Reason::RunnerUnusable, message)
        })?;
        let github = GitHub::new(client.clone(), github_api, repository.clone(), github_token.as_deref())
            .map_err(github_stop)?;
        if task.needs_review() {
            let checkout = self.commits.checkout(&self.settings.checkout).await?;
            let checks = checkout.checks(self.typed.get_or_insert(checkout.head.clone()));
            self.require(checks)?;
        }
        match task {
            Task::Doctor(_) => self.examine_checkout()?,
            Task::Propose(request) => return Ok(self.propose(&client, &github, request).await),
            Task::Status { request, fail_on_outage } => {
                let mut seen = self.status(&client, &github, request.cell.as_ref()).await?;
                propose::add_unreviewed(&github, &self.settings.checkout, &mut seen).await;
                self.pull_request = propose::add_open_proposal(&github, &mut seen).await;
                return Ok(if *fail_on_outage { fleet_status::outage_as_alarm(seen) } else { seen });
            }
            Task::Fence(_) | Task::Workspaces { .. } => {}
        }
        let mut report = self.follow(&client, &github).await?;
        if let Some(fence) = task.fence().filter(|fence| fence.mode == Mode::Fence) {
            self.pull_request = propose::add_unmerged_proposal(&github, &mut report, &fence.cell).await;
        }
        Ok(report)
    }

    /// With no status the engineer can still name the roles, so its absence stops nothing here.
    async fn propose(&mut self, client: &Client, github: &GitHub, request: &propose::Request) -> Report {
        let status = self.status(client, github, None).await.unwrap_or_else(|stop| self.stopped(stop));
        if status.fleet().is_none() {
            log::line(&format!("there is no status ({}): {}", status.reason, status.message));
        }
        self.waiting_for = Stop::unknown(Reason::GithubUnavailable, "GitHub had not yet opened the pull request.");
        let request = propose::Request { deployed: status.broker_commit.clone(), ..request.clone() };
        let proposal = propose::propose(github, &self.settings.checkout, &request, status.fleet()).await;
        self.pull_request = proposal.link;
        proposal.report
    }

    async fn status(&mut self, client: &Client, github: &GitHub, cell: Option<&CellId>) -> Result<Report, Stop> {
        let asked = self.follow(client, github).await;
        // Looking changes nothing, whatever became of the call.
        self.maybe_delivered = false;
        let (gap, director) = match (&asked, &self.settings.director) {
            (Ok(report), Some(url)) if report.reason == Reason::BrokerMisconfigured => (&report.message, url),
            (Err(stop), Some(url)) if stop.reason == Reason::BrokerUnavailable => (&stop.message, url),
            _ => return asked,
        };
        let token = TokenSource::new(client, &self.settings.federation, director, String::new()).google_token().await?;
        status::from_director(client, director, &token.text, gap.clone(), cell)
            .await
            .map_err(|failure| Stop::unknown(Reason::BrokerUnavailable, format!("{gap} The director gave {failure}.")))
    }

    /// Findings do not stop the run: one report should name everything.
    fn examine_checkout(&mut self) -> Result<(), Stop> {
        let report = doctor::report(&self.settings.checkout, &Engine::default(), None)
            .map_err(|error| Stop::definite(Reason::NoCheckout, format!("{error:#}")))?;
        self.checks.extend(report.checks());
        Ok(())
    }

    /// The checks of an earlier commit's review give way to these.
    async fn check_review(&mut self, github: &GitHub, commit: &Commit, patient: bool) -> Result<(), Stop> {
        if !self.task.needs_review() {
            return Ok(());
        }
        self.waiting_for = Stop::unknown(Reason::GithubUnavailable, "GitHub had not yet said who reviewed the commit.");
        let verdict = self.commits.review(github, commit, self.settings.required_approvals, patient).await;
        self.checks.retain(|check| check.reason != Reason::UnreviewedCommit);
        self.require(verdict.map_err(github_stop)?.checks)
    }

    /// The commit to send: the typed one, or the broker's if that counts as the same.
    async fn reviewed_commit(&mut self, client: &Client, github: &GitHub) -> Result<Option<Commit>, Stop> {
        let Some(typed) = self.typed.clone() else {
            let Some(fence) = self.task.fence() else { return Ok(None) };
            let unknown =
                format!("The broker does not say which commit it is at, so `{}` needs `fence_commit`.", fence.mode);
            let deployed = self.deployed(client).await?.ok_or_else(|| Stop::definite(Reason::BadRequest, unknown))?;
            return Ok(Some(deployed.commit));
        };
        let is_doctor = matches!(self.task, Task::Doctor(_));
        match self.check_review(github, &typed, false).await {
            Err(stop) if stop.reason != Reason::UnreviewedCommit => return Err(stop),
            Ok(()) if !is_doctor => return Ok(Some(typed)),
            _ => {}
        }
        let commit = self.brokers_equal(client, github).await.unwrap_or_default().unwrap_or(typed);
        self.check_review(github, &commit, true).await.map(|()| Some(commit))
    }

    /// The broker's commit, if the typed one is a later one with the same inputs.
    async fn brokers_equal(&self, client: &Client, github: &GitHub) -> Result<Option<Commit>, Stop> {
        let (Some(typed), Ok(Some(deployed))) = (&self.typed, self.deployed(client).await) else { return Ok(None) };
        let counts =
            deployed.commit != *typed && self.commits.counts_as(github, typed, &deployed).await.map_err(github_stop)?;
        Ok(counts.then_some(deployed.commit))
    }

    async fn deployed(&self, client: &Client) -> Result<Option<Deployed>, Stop> {
        let Settings { federation, broker: url, .. } = self.settings;
        let token = TokenSource::new(client, federation, url, String::new()).google_token().await?;
        let asked = retry::retry("the broker", || broker::deployed(client, url, &token.text)).await;
        asked.map_err(|failure| Stop::unknown(Reason::BrokerUnavailable, format!("The broker gave {failure}.")))
    }

    fn connect<'c>(&self, client: &'c Client, commit: Option<&Commit>) -> (Broker<'c>, TokenSource<'c>)
    where
        'a: 'c,
    {
        let (Settings { federation, broker: url, .. }, task) = (self.settings, self.task);
        let broker = Broker::new(client, url, task.call(commit, self.typed.as_ref()), task.fence().map(|it| &it.cell));
        let identity = TokenSource::new(client, federation, url, broker.audience());
        (broker, identity)
    }

    fn require(&mut self, checks: Vec<Check>) -> Result<(), Stop> {
        self.checks.extend(checks);
        blocking(&self.checks).map_or(Ok(()), |check| Err(Stop::definite(check.reason.clone(), check.reason.meaning())))
    }

    async fn follow(&mut self, client: &Client, github: &GitHub) -> Result<Report, Stop> {
        let (settings, typed) = (self.settings, self.typed.clone());
        let (mut broker, mut identity) = self.connect(client, typed.as_ref());
        let reviewed = async {
            let commit = self.reviewed_commit(client, github).await?;
            self.waiting_for =
                Stop::unknown(Reason::IdentityUnavailable, "GitHub and Google had not yet issued this job's tokens.");
            Ok(commit)
        };
        // The tokens are fetched meanwhile, and used only if the review passes.
        let (commit, tokens) = tokio::try_join!(reviewed, async { Ok::<_, Stop>(identity.tokens().await) })?;
        tokens?;
        if commit != typed {
            (broker, identity) = self.connect(client, commit.as_ref());
        }
        self.waiting_for = Stop::unknown(Reason::BrokerUnavailable, "The broker had not answered.");

        let tries = if self.task.can_do_without_an_answer() { STATUS_RETRIES } else { usize::MAX };
        let mut backoff = Backoff::default().times(tries);
        loop {
            let tokens = identity.tokens().await?;
            // A signal may arrive while the call is in flight.
            let was_delivered = std::mem::replace(&mut self.maybe_delivered, true);
            let reply = broker.poll(&tokens.google.text, &tokens.github.text).await;
            self.maybe_delivered = was_delivered || matches!(reply, Reply::Progress(_) | Reply::Unknown(_));
            self.lost_a_call |= matches!(reply, Reply::Unknown(_));
            let failure = match reply {
                Reply::Progress(progress) => match self.absorb(*progress).await {
                    Some(report)
                        if self.lost_a_call && report.result == Outcome::Refused && report.reason.may_pass() =>
                    {
                        return Ok(self.in_doubt(report));
                    }
                    Some(report) => return Ok(report),
                    None => {
                        backoff = Backoff::default().times(tries);
                        continue;
                    }
                },
                Reply::Rejected(report) if report.reason == Reason::TokenRejected && was_delivered => {
                    identity.forget();
                    Failure::unknown(format!("it rejected a token ({})", report.message))
                }
                Reply::Rejected(report) if !self.is_broker_behind(github, &report).await => {
                    return Ok(if self.maybe_delivered { self.in_doubt(*report) } else { *report });
                }
                Reply::Rejected(_) => {
                    if let Some(own) = self.brokers_equal(client, github).await? {
                        self.check_review(github, &own, true).await?;
                        (broker, identity) = self.connect(client, Some(&own));
                    } else {
                        self.say(&format!("{} Waiting.", self.waiting_for.message));
                        sleep(DEPLOY_PAUSE).await;
                        broker.start_over();
                    }
                    continue;
                }
                Reply::DeniedByCloudRun { status } if was_delivered => {
                    identity.forget();
                    Failure::unknown(format!("HTTP {status} from Cloud Run"))
                }
                Reply::DeniedByCloudRun { status } => {
                    let account = &settings.federation.service_account;
                    let message =
                        format!("Cloud Run answered HTTP {status}: it does not let {account} call the broker.");
                    return Err(Stop::definite(Reason::BrokerDenied, message));
                }
                Reply::NotSent(failure) | Reply::Unknown(failure) => failure,
            };
            self.say(&format!("broker: {failure}; asking again"));
            self.waiting_for =
                Stop::unknown(Reason::BrokerUnavailable, format!("The last call to the broker: {failure}."));
            let asked = failure.pause().unwrap_or_default().min(MAX_BROKER_PAUSE);
            sleep(backoff.pause(asked).ok_or_else(|| self.waiting_for.clone())?).await;
        }
    }

    async fn absorb(&mut self, progress: Progress) -> Option<Report> {
        self.attempt = progress.attempt.or(self.attempt.take());
        progress.events.iter().for_each(|event| self.say(event));
        match progress.events.last() {
            Some(event) => {
                self.waiting_for = Stop::unknown(Reason::TimedOut, format!("The broker goes on. It last said: {event}"))
            }
            None if progress.report.is_some() => {}
            None => {
                if self.waiting_for.reason != Reason::TimedOut {
                    self.waiting_for = Stop::unknown(Reason::TimedOut, "The broker goes on.");
                }
                sleep(IDLE_PAUSE).await;
            }
        }
        progress.report
    }

    /// Whether the broker is merely behind `fence_commit`, which either counts as its own or is being deployed.
    async fn is_broker_behind(&mut self, github: &GitHub, report: &Report) -> bool {
        let deployed = report.broker_commit.as_ref().filter(|_| report.reason == Reason::WrongCommit);
        let Some((deployed, wanted)) = deployed.zip(self.typed.as_ref()).filter(|(one, other)| one != other) else {
            return false;
        };
        let message = format!(
            "The broker is still at {deployed}, and {wanted} has not been deployed. If no deploy is under way, run again with `fence_commit` set to {deployed}."
        );
        self.waiting_for = Stop::definite(Reason::WrongCommit, message);
        self.commits.descends(github, wanted, deployed).await.unwrap_or_else(|failure| {
            self.say(&format!("GitHub cannot say whether the broker's commit is the older one: {failure}"));
            false
        })
    }

    fn in_doubt(&self, mut report: Report) -> Report {
        report.result = Outcome::Unfinished;
        report.next = report.next.or(self.task.again());
        report.message.push_str("\nAn earlier call of this run may have been carried out.");
        report
    }
}

fn github_stop(failure: Failure) -> Stop {
    match failure {
        Failure::Denied(why) => Stop::definite(Reason::GithubDenied, format!("GitHub refused: {why}.")),
        unknown => Stop::unknown(Reason::GithubUnavailable, format!("GitHub: {unknown}.")),
    }
}
