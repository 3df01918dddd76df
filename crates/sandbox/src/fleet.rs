//! The instances of one service, run as Cloud Run runs them: each is replaced, on an empty disk, when it ends.

use std::fs::{self, File, OpenOptions};
use std::io::Write;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;
use rustix::process::Signal;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{ChildStdout, Command};
use tokio::time::{Instant, sleep};

use crate::http::{self, text};
use crate::layout::Layout;
use crate::process_tree::{self, POLL, Process, send, wait_for};

/// Cloud Run's time between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(10);
/// How long an instance's children outlive it.
const AFTERLIFE: Duration = Duration::from_millis(500);
/// How long a request waits at the door for an instance to start.
const QUEUE_DEADLINE: Duration = Duration::from_secs(10);
const READY_DEADLINE: Duration = Duration::from_secs(180);
const FREEZE_DEADLINE: Duration = Duration::from_secs(3600);

#[derive(Default)]
struct InstanceState {
    pid: Option<u32>,
    /// Set while it takes requests.
    url: Option<String>,
    frozen: bool,
    orphans: Vec<Process>,
    /// How many times it has ended.
    ends: u32,
}

pub struct Instance {
    name: String,
    layout: Layout,
    state: Mutex<InstanceState>,
}

impl Instance {
    /// Takes the instance out of service and signals it. Returns the process that was signalled.
    fn stop(&self, signal: Signal) -> Option<u32> {
        let mut state = self.state.lock();
        let pid = state.pid?;
        state.url = None;
        // Stopped, it cannot start a child that we would miss.
        send(pid, Signal::STOP);
        state.orphans.extend(process_tree::descendants(pid));
        send(pid, signal);
        send(pid, Signal::CONT);
        Some(pid)
    }

    async fn ended(&self, pid: u32) -> bool {
        wait_for(GRACE, || (self.state.lock().pid != Some(pid)).then_some(())).await.is_some()
    }

    pub async fn kill(&self) {
        if let Some(pid) = self.stop(Signal::KILL) {
            self.ended(pid).await;
        }
    }

    /// Sends SIGTERM, and SIGKILL after the grace period.
    async fn terminate(&self) {
        if let Some(pid) = self.stop(Signal::TERM)
            && !self.ended(pid).await
        {
            self.kill().await;
        }
    }

    /// Stops the process until it is thawed or ends.
    pub async fn freeze(&self) {
        {
            let mut state = self.state.lock();
            let Some(pid) = state.pid else { return };
            send(pid, Signal::STOP);
            state.frozen = true;
        }
        wait_for(FREEZE_DEADLINE, || (!self.state.lock().frozen).then_some(())).await;
    }

    async fn run_once(self: &Arc<Self>, launch: &impl Fn(&Path) -> Command) -> Result<()> {
        let disk = self.layout.disk(&self.name);
        if disk.exists() {
            fs::remove_dir_all(&disk)?;
        }
        fs::create_dir(&disk)?;
        let log = OpenOptions::new().create(true).append(true).open(self.layout.log(&self.name))?;
        let mut command = launch(&disk);
        command.current_dir(&disk).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(log.try_clone()?);
        let mut child = command.spawn()?;
        self.state.lock().pid = child.id();
        let copier = child.stdout.take().map(|output| tokio::spawn(self.clone().copy_log(output, log)));
        let ended = child.wait().await;
        {
            let mut state = self.state.lock();
            (state.pid, state.url, state.frozen) = (None, None, false);
            state.ends += 1;
        }
        sleep(AFTERLIFE).await;
        self.end_orphans().await;
        copier.inspect(|copier| copier.abort());
        eprintln!("{} ended: {}", self.name, ended?);
        Ok(())
    }

    async fn end_orphans(&self) {
        let orphans = std::mem::take(&mut self.state.lock().orphans);
        process_tree::end(orphans).await;
    }

    async fn copy_log(self: Arc<Self>, output: ChildStdout, mut log: File) {
        let mut lines = BufReader::new(output).split(b'\n');
        while let Ok(Some(mut line)) = lines.next_segment().await {
            let entry: Value = serde_json::from_slice(&line).unwrap_or_default();
            if entry["message"] == "listening" {
                let mut state = self.state.lock();
                state.url = state.pid.map(|_| format!("http://{}", text(&entry["address"])));
            }
            line.push(b'\n');
            log.write_all(&line).ok();
        }
    }

    async fn ready(&self) -> Result<()> {
        let client = http::client(GRACE)?;
        let (end, ends) = (Instant::now() + READY_DEADLINE, self.state.lock().ends);
        while Instant::now() < end && self.state.lock().ends == ends {
            let url = self.state.lock().url.clone();
            if let Some(url) = url
                && let Ok(answer) = client.get(format!("{url}/readyz")).send().await
            {
                if answer.status().is_success() {
                    return Ok(());
                }
                // A misconfigured broker stays up to say so, and will never be ready.
                let is_unusable = answer.headers().contains_key("cellfence-unusable");
                ensure!(!is_unusable, "the broker cannot use this commit: {}", answer.text().await?);
            }
            sleep(POLL * 3).await;
        }
        let path = self.layout.log(&self.name);
        let log = fs::read_to_string(&path).unwrap_or_default();
        bail!("{} did not become ready. {} ends: {}", self.name, path.display(), log.lines().last().unwrap_or_default())
    }
}

#[derive(Default)]
pub struct Fleet {
    pub service: &'static str,
    /// The commit that new instances start from. Empty until one is deployed.
    pub commit: Mutex<String>,
    /// The container image that they start from, in place of the binary.
    pub image: Mutex<Option<String>>,
    pub instances: Vec<Arc<Instance>>,
    turn: AtomicUsize,
    closed: Arc<AtomicBool>,
}

impl Fleet {
    pub fn new(service: &'static str, size: u8, layout: &Layout) -> Self {
        let instance = |number| {
            Arc::new(Instance { name: format!("{service}-{number}"), layout: layout.clone(), state: Mutex::default() })
        };
        Self { service, instances: (1..=size).map(instance).collect(), ..Self::default() }
    }

    /// Keeps one instance running. `launch` is given its disk.
    pub fn keep(&self, index: usize, launch: impl Fn(&Path) -> Command + Send + Sync + 'static) {
        let (instance, closed) = (self.instances[index].clone(), self.closed.clone());
        tokio::spawn(async move {
            while !closed.load(Ordering::SeqCst) {
                if let Err(error) = instance.run_once(&launch).await {
                    eprintln!("cannot run {}: {error:#}", instance.name);
                    instance.state.lock().ends += 1;
                    sleep(AFTERLIFE).await;
                }
            }
        });
    }

    pub async fn ready(&self) -> Result<()> {
        futures_util::future::try_join_all(self.instances.iter().map(|instance| instance.ready())).await.map(drop)
    }

    /// The URL of the next instance in turn. A frozen one gets requests only when there is no other.
    pub async fn pick(&self) -> Option<String> {
        let (turn, size) = (self.turn.fetch_add(1, Ordering::Relaxed), self.instances.len());
        wait_for(QUEUE_DEADLINE, || {
            let states = (0..size).map(|step| self.instances[(turn + step) % size].state.lock());
            let serving = states.filter_map(|state| Some((state.frozen, state.url.clone()?)));
            serving.min_by_key(|(frozen, _)| *frozen).map(|(_, url)| url)
        })
        .await
    }

    pub fn pids(&self) -> Vec<Option<u32>> {
        self.instances.iter().map(|instance| instance.state.lock().pid).collect()
    }

    pub fn thaw(&self) -> Result<()> {
        let mut thawed = false;
        for mut state in self.instances.iter().map(|instance| instance.state.lock()).filter(|state| state.frozen) {
            send(state.pid.context("a frozen instance has no process")?, Signal::CONT);
            (state.frozen, thawed) = (false, true);
        }
        ensure!(thawed, "no broker is frozen; set a freeze-before trap and wait for it to fire");
        Ok(())
    }

    /// Ends every instance as a deployment does. Their replacements start by themselves.
    pub async fn restart(&self) {
        futures_util::future::join_all(self.instances.iter().map(|instance| instance.terminate())).await;
    }

    /// Ends every instance for good.
    pub async fn close(&self) {
        self.closed.store(true, Ordering::SeqCst);
        self.restart().await;
        for instance in &self.instances {
            instance.end_orphans().await;
        }
    }
}
