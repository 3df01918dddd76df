//! The Terraform commands, each from an empty environment.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use cellfence_client::backoff::Backoff;
use cellfence_core::fences::plan::{
    Groups, Plan,
    hold_back::{Block, Ignore},
};
use cellfence_formats::{
    config::Root,
    plan,
    root::{self, ModuleManifest, StateLocation},
};
use secrecy::{ExposeSecret, SecretString};
use tempfile::{TempDir, TempPath};
use tokio_util::sync::CancellationToken;

pub use crate::command::{Cause, Engine, Error};
use crate::{
    command::Command,
    overrides,
    workdir::{Workdir, copy_tree},
};

/// The copy of the state that Terraform leaves when it cannot upload it. No apply lets it stay.
const UNSAVED_STATE: &str = "errored.tfstate";
/// A bucket takes one write a second to each name.
const PUSH_PAUSE: Duration = Duration::from_secs(1);
const PUSH_RETRIES: usize = 2;
/// Where `init` leaves the backend's settings.
const BACKEND_FILE: &str = "terraform.tfstate";
const HAS_CHANGES: i32 = 2;

/// By default Terraform and the provider spend half of a fence collecting garbage, and the provider writes a trace that
/// nobody reads. The limit is soft, holds for each process, and gives way to the service's own.
pub const FOR_SPEED: [(&str, &str); 3] = [("GOGC", "1000"), ("GOMEMLIMIT", "512MiB"), ("TF_LOG_SDK", "off")];

/// Environment variables that carry endpoints, a token or secret values.
pub type Variables = Vec<(String, SecretString)>;

/// Takes a plan's JSON and the name of the fence set's variable.
type PlanReader<T> = fn(io::PipeReader, &str) -> Result<T, plan::Error>;

#[derive(Clone, Debug)]
pub struct PlanOptions<'a> {
    pub target: &'a str,
    /// What the target uses. Terraform plans every instance of a resource that a target depends on, unless some of
    /// them are targets too. In a fleet that would be every cell's template.
    pub uses: &'a [String],
    /// Replaces the committed fence set, as a JSON list. Such a plan is for looking at, never for applying.
    pub fence_set: Option<String>,
}

/// One root and workspace, with a data directory of its own.
#[derive(Clone, Debug)]
pub struct Terraform {
    engine: Engine,
    root: Root,
    checkout: PathBuf,
    dir: PathBuf,
    data: Arc<TempDir>,
    /// The copy that `checkout` names, if this is for one plan only.
    _copy: Option<Arc<TempDir>>,
    lock_flag: &'static str,
    interrupt: CancellationToken,
}

impl Terraform {
    pub fn new(engine: Engine, workdir: &Workdir, checkout: &Path, root: Root) -> io::Result<Self> {
        let (dir, data) = (checkout.join(&root.dir), workdir.private_dir()?);
        // `bake` has downloaded these modules.
        if let Ok(manifest) = fs::read(dir.join(".terraform").join(ModuleManifest::PATH)) {
            fs::create_dir(data.path().join("modules"))?;
            fs::write(data.path().join(ModuleManifest::PATH), manifest)?;
        }
        let (checkout, data) = (checkout.to_owned(), Arc::new(data));
        Ok(Self {
            engine,
            root,
            checkout,
            dir,
            data,
            _copy: None,
            lock_flag: "-lock=true",
            interrupt: CancellationToken::new(),
        })
    }

    /// The same initialised root, in a copy whose override files ignore these changes. A saved plan carries the
    /// overrides with it, so the copy can go as soon as the plan is made.
    pub fn ignoring(&self, workdir: &Workdir, blocks: &BTreeMap<Block, Ignore>) -> io::Result<Self> {
        let copy = workdir.private_dir()?;
        let checkout = copy.path().join("checkout");
        copy_tree(&self.checkout, &checkout)?;
        let dir = checkout.join(&self.root.dir);
        overrides::write(&checkout, &dir, &ModuleManifest::read(self.data.path())?, blocks)?;
        Ok(Self { checkout, dir, _copy: Some(Arc::new(copy)), ..self.clone() })
    }

    /// For a caller that holds the state lock itself. At `interrupt`, a command writes its state and ends.
    pub fn under_own_lock(self, interrupt: CancellationToken) -> Self {
        Self { lock_flag: "-lock=false", interrupt, ..self }
    }

    /// Makes the module at `address` the root. The directory must be empty.
    pub async fn fetch_module(&self, address: &str, variables: &Variables) -> Result<(), Error> {
        let command = self.command("init", variables).args(["-input=false", "-backend=false"]);
        self.run(command.arg(format!("-from-module={address}"))).await
    }

    /// With no `location`, it is the backend that the root and its configuration name.
    pub async fn init(&self, location: Option<&StateLocation>, variables: &Variables) -> Result<(), Error> {
        let mut settings = self.root.backend.clone();
        settings.extend(
            location.iter().flat_map(|it| [("bucket".into(), it.bucket.clone()), ("prefix".into(), it.prefix.clone())]),
        );
        let command =
            self.command("init", variables).args(["-input=false", "-reconfigure"]).args(self.root.var_file_flags());
        self.run(command.args(settings.iter().map(|(key, value)| format!("-backend-config={key}={value}")))).await
    }

    /// Where `init` found the state to be. It records this before it installs providers or reads the state.
    pub fn state_location(&self) -> Result<StateLocation, root::Error> {
        root::initialised_location(&fs::read(self.data.path().join(BACKEND_FILE)).unwrap_or_default(), &self.root)
    }

    pub async fn plan(&self, options: &PlanOptions<'_>, out: &Path, variables: &Variables) -> Result<(), Error> {
        let command = self
            .plan_command(out, variables)
            .args(["-refresh=false".to_owned(), format!("-target={}", options.target)])
            .args(options.uses.iter().map(|address| format!("-target={address}")))
            .args(options.fence_set.iter().map(|set| format!("-var={}={set}", self.root.fence_set_variable)));
        self.run(command).await
    }

    /// Plans the whole root, and tells whether that changes anything, be it only an output.
    pub async fn plan_changes(&self, flags: &[&str], out: &Path, variables: &Variables) -> Result<bool, Error> {
        let command = self.plan_command(out, variables).arg("-detailed-exitcode").args(flags);
        Ok(command.run_until(HAS_CHANGES, &self.interrupt).await? == HAS_CHANGES)
    }

    fn plan_command(&self, out: &Path, variables: &Variables) -> Command {
        self.command("plan", variables)
            .args(["-input=false", self.lock_flag, "-out"])
            .arg(out)
            .args(self.root.var_file_flags())
    }

    pub async fn show(&self, plan_file: &Path, variables: &Variables) -> Result<Plan, Error> {
        self.show_as(|json, fence_set| plan::read(json, Some(fence_set)), plan_file, variables).await
    }

    pub async fn show_with_groups(&self, plan_file: &Path, variables: &Variables) -> Result<(Plan, Groups), Error> {
        self.show_as(|json, _| plan::read_with_groups(json), plan_file, variables).await
    }

    /// A root with a `const` variable needs its variables files here, and Terraform before 1.15 rejects the flag.
    async fn show_as<T: Send + 'static>(
        &self,
        read: PlanReader<T>,
        plan_file: &Path,
        variables: &Variables,
    ) -> Result<T, Error> {
        let show = || self.command("show", variables).arg("-json");
        match self.read_plan(read, show().arg(plan_file)).await {
            Err(Error::Failed { .. }) if !self.root.var_files.is_empty() => {
                self.read_plan(read, show().args(self.root.var_file_flags()).arg(plan_file)).await
            }
            shown => shown,
        }
    }

    /// The JSON goes through a pipe and is never held whole.
    async fn read_plan<T: Send + 'static>(&self, read: PlanReader<T>, show: Command) -> Result<T, Error> {
        let (reader, writer) = io::pipe().map_err(|cause| Error::Io { program: self.engine.program.clone(), cause })?;
        let variable = self.root.fence_set_variable.clone();
        let reading = tokio::task::spawn_blocking(move || read(reader, &variable));
        self.run(show.stdout(writer)).await?;
        let plan = reading.await.map_err(|error| Error::Unreadable(error.to_string()))?;
        plan.map_err(|error| Error::Unreadable(error.to_string()))
    }

    /// Ephemeral variables are not in a saved plan, so a root that has some needs its variables files again.
    pub async fn apply(&self, plan_file: &Path, with_var_files: bool, variables: &Variables) -> Result<(), Error> {
        let _leftover = TempPath::try_from_path(self.dir.join(UNSAVED_STATE));
        self.run_apply(plan_file, with_var_files, variables).await
    }

    /// If Terraform cannot upload its state, this pushes the copy that it leaves. An interrupt often causes that: it
    /// makes Terraform write twice at once, and a bucket takes one write a second.
    pub async fn apply_keeping_state(&self, plan_file: &Path, variables: &Variables) -> Result<(), Error> {
        let leftover = TempPath::try_from_path(self.dir.join(UNSAVED_STATE));
        let error = match self.run_apply(plan_file, false, variables).await {
            Err(error) if leftover.as_ref().is_ok_and(|it| it.exists()) => error,
            ended => return ended,
        };
        tokio::time::sleep(PUSH_PAUSE).await;
        let push = || self.command("state push", variables).args([self.lock_flag, UNSAVED_STATE]).run();
        match Backoff::new(PUSH_PAUSE, 2 * PUSH_PAUSE)
            .times(PUSH_RETRIES)
            .retry(push, |_| Some(PUSH_PAUSE), |_| ())
            .await
        {
            Ok(()) => Err(error),
            Err(_) => Err(Error::StateLost(Box::new(error))),
        }
    }

    async fn run_apply(&self, plan_file: &Path, with_var_files: bool, variables: &Variables) -> Result<(), Error> {
        let command = self.command("apply", variables).args(self.root.var_file_flags().filter(|_| with_var_files));
        self.run(command.args(["-input=false", self.lock_flag]).arg(plan_file)).await
    }

    fn command(&self, name: &'static str, variables: &Variables) -> Command {
        self.engine
            .command(name, &self.dir, self.data.path())
            .envs([("TF_WORKSPACE", &self.root.workspace)])
            .envs(variables.iter().map(|(name, value)| (name, value.expose_secret())))
    }

    async fn run(&self, command: Command) -> Result<(), Error> {
        command.run_until(0, &self.interrupt).await.map(drop)
    }
}
