//! One dead cell taken to zero in four ways, in turn, on one sandbox.

use std::fs;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde_json::Value;

use crate::Options;
use crate::figure::{Figure, median};
use crate::programs::{Cost, built, cost, seconds, succeed};
use crate::sandbox::Sandbox;

const CELL: &str = "cell-2";
const GROUP: &str = "zones/us-central1-b/instanceGroupManagers/relay-cell-2";
const ONLY_OURS: &str = r#"-var=relay_gce_fenced_cells=["cell-2"]"#;
const TARGET: &str = r#"-target=module.cells.google_compute_instance_group_manager.cell["cell-2"]"#;
const DEADLINE: Duration = Duration::from_secs(120);
/// The bucket takes one write a second to each name, and no way should pay for the one before it.
const REST: Duration = Duration::from_millis(1200);

struct Ours {
    whole: f64,
    to_record: f64,
    processes: Vec<(String, f64)>,
    peak_megabytes: f64,
}

impl Ours {
    fn seconds_in(&self, commands: &[&str]) -> f64 {
        self.processes.iter().filter(|(command, _)| commands.contains(&command.as_str())).map(|(_, time)| time).sum()
    }
}

pub fn measure(options: &Options) -> Result<Vec<Figure>> {
    let each = options.cells.iter().map(|cells| at_size(options, *cells));
    Ok(each.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
}

fn at_size(options: &Options, cells: u16) -> Result<Vec<Figure>> {
    eprintln!("Creating {cells} cells");
    let (sandbox, rounds) = (Sandbox::up(options, cells, &[])?, options.rounds);
    let (mut hand, mut expert, mut ours, mut floor) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for round in 1..=rounds {
        eprintln!("{cells} cells, round {round} of {rounds}");
        hand.push(by_hand(&sandbox)?);
        expert.push(by_an_expert(&sandbox)?);
        floor.push(bare_resize(&sandbox)?);
        ours.push(fence(&sandbox)?);
    }
    // Here the last condition comes true while the broker is waiting, and not by its own doing.
    sandbox.pace("4s")?;
    let waited = fence(&sandbox)?;

    let name = |what: &str| format!("{cells} cells: {what}");
    let of_ours = |what, part: fn(&Ours) -> f64| Figure::new(name(what), median(ours.iter().map(part)), "s");
    let (whole, expert) = (median(ours.iter().map(|it| it.whole)), median(expert));
    let hand_whole = median(hand.iter().map(|steps| steps.iter().sum()));
    let steps = ["init", "plan", "show", "apply"].into_iter().enumerate();
    let steps = steps
        .map(|(at, step)| Figure::new(name(&format!("by hand, {step}")), median(hand.iter().map(|it| it[at])), "s"));
    let most = |part: fn(&Ours) -> f64| ours.iter().map(part).fold(0.0, f64::max);
    let ratio = [(3, 0.55), (300, 0.25)].into_iter().find_map(|(size, ratio)| (size == cells).then_some(ratio));
    let mut figures = vec![Figure::new(name("ours"), whole, "s"), Figure::new(name("by hand"), hand_whole, "s")];
    figures.extend(steps.chain([
        of_ours("ours, in Terraform's plan", |it| it.seconds_in(&["plan"])),
        of_ours("ours, in Terraform's show", |it| it.seconds_in(&["show"])),
        of_ours("ours, in Terraform's apply", |it| it.seconds_in(&["apply"])),
        of_ours("ours, outside Terraform", |it| it.whole - it.seconds_in(&["plan", "show", "apply"])),
        Figure::new(name("an expert"), expert, "s"),
        Figure::new(name("floor"), median(floor), "s"),
        Figure::new(name("ours ÷ by hand"), whole / hand_whole, "").at_most(ratio),
        Figure::new(name("ours ÷ the expert"), whole / expert, "").at_most((cells == 3).then_some(0.65)),
        Figure::new(name("Terraform processes"), most(|it| it.processes.len() as f64), "").at_most(3.0),
        of_ours("last condition to recorded fence", |it| it.to_record).at_most(1.0),
        Figure::new(name("the same, after a slow deletion (one run)"), waited.to_record, "s").at_most(1.0),
        Figure::new(name("action's peak memory"), most(|it| it.peak_megabytes), "MB").at_most(20.0),
    ]));
    Ok(figures)
}

fn rewind(sandbox: &Sandbox) -> Result<()> {
    ensure!(sandbox.json("inspect")?["cells"][CELL]["live_size"] == 0, "{CELL} was not taken to zero");
    sandbox.call("rewind", &[])?;
    sleep(REST);
    Ok(())
}

/// Runs each command in turn and times it.
fn terraform<const N: usize>(sandbox: &Sandbox, data: Option<&Path>, commands: [&[&str]; N]) -> Result<[f64; N]> {
    let mut times = [0.0; N];
    for (time, arguments) in times.iter_mut().zip(commands) {
        let mut command = sandbox.program("terraform", "pipeline")?;
        command.envs(data.map(|dir| ("TF_DATA_DIR", dir))).current_dir(sandbox.dir.join("repo/infra")).args(arguments);
        *time = seconds(|| succeed(&mut command))?;
    }
    rewind(sandbox).map(|()| times)
}

fn by_hand(sandbox: &Sandbox) -> Result<[f64; 4]> {
    let (data, plan) = (tempfile::tempdir()?, sandbox.scratch("by-hand.tfplan").display().to_string());
    let planning = ["plan", "-var-file=production.tfvars", ONLY_OURS, "-out", &plan];
    terraform(sandbox, Some(data.path()), [&["init"], &planning, &["show", "-json", &plan], &["apply", &plan]])
}

/// The root is initialised already, and the plan is read on the terminal.
fn by_an_expert(sandbox: &Sandbox) -> Result<f64> {
    let plan = sandbox.scratch("expert.tfplan").display().to_string();
    let planning = ["plan", "-var-file=production.tfvars", ONLY_OURS, TARGET, "-refresh=false", "-out", &plan];
    Ok(terraform(sandbox, None, [&planning, &["apply", &plan]])?.iter().sum())
}

#[tokio::main(flavor = "current_thread")]
async fn bare_resize(sandbox: &Sandbox) -> Result<f64> {
    let (compute, token) = (sandbox.json("urls")?["compute"].take(), sandbox.call("token", &["admin"])?);
    let project = format!("{}/compute/v1/projects/cellfence-sandbox", compute.as_str().context("no Compute")?);
    let (client, start) = (reqwest::Client::builder().no_proxy().timeout(DEADLINE).build()?, Instant::now());
    let mut request = client.post(format!("{project}/{GROUP}/resize?size=0"));
    loop {
        let operation: Value = request.bearer_auth(&token).send().await?.error_for_status()?.json().await?;
        ensure!(start.elapsed() < DEADLINE, "the bare resize did not end");
        if operation["status"] == "DONE" {
            break;
        }
        let link =
            operation["selfLink"].as_str().and_then(|link| link.split_once("/zones/")).context("no operation")?;
        request = client.get(format!("{project}/zones/{}", link.1));
    }
    let took = start.elapsed().as_secs_f64();
    rewind(sandbox).map(|()| took)
}

fn run_fence(sandbox: &Sandbox, cells: &str) -> Result<Cost> {
    let mut command = sandbox.program(built("cellfence")?, "action")?;
    command.env("INPUT_MODE", "fence").env("INPUT_CELL", cells).env("INPUT_CONFIRM", format!("fence {cells}"));
    command.env("GITHUB_OUTPUT", sandbox.scratch("outputs")).env("GITHUB_STEP_SUMMARY", sandbox.scratch("summary"));
    fs::write(sandbox.scratch("outputs"), "")?;
    cost(&command)
}

/// Busy cells, with the default waits: one, and then nine others in one run.
pub fn measure_live(options: &Options) -> Result<Vec<Figure>> {
    let many = if options.tiny { 2 } else { 9 };
    let sandbox = Sandbox::up(options, many + 3, &["--busy"])?;
    let mut times = Vec::new();
    for numbers in [1..=1, 2..=many + 1] {
        let cells = Vec::from_iter(numbers.map(|number| format!("cell-{number}"))).join(" ");
        eprintln!("Fencing {cells}");
        sandbox.call("run", &["propose", &cells])?;
        sandbox.call("merge", &[])?;
        times.push(run_fence(&sandbox, &cells)?.seconds);
    }
    Ok(vec![
        Figure::new("1 live cell", times[0], "s"),
        Figure::new(format!("{many} live cells"), times[1], "s"),
        Figure::new(format!("{many} ÷ 1"), times[1] / times[0], "").at_most(2.2),
    ])
}

fn fence(sandbox: &Sandbox) -> Result<Ours> {
    let (outputs, processes) = (sandbox.scratch("outputs"), sandbox.terraform_processes()?.len());
    let run = run_fence(sandbox, CELL)?;
    let text = fs::read_to_string(&outputs)?;
    let evidence: Value =
        text.lines().find_map(|line| serde_json::from_str(line).ok().filter(Value::is_object)).unwrap_or_default();
    ensure!(
        evidence["result"] == "fenced" && evidence["adopted"] == false && evidence["signatures"][0].is_object(),
        "no signed fence: {evidence}"
    );
    let last_condition = sandbox.moment("state_written")?.max(sandbox.moment("machine_gone")?);
    let recorded: Timestamp = serde_json::from_value(evidence["attempt"]["ended_at"].clone())?;
    let ours = Ours {
        whole: run.seconds,
        to_record: recorded.duration_since(last_condition).as_secs_f64(),
        processes: sandbox.terraform_processes()?.split_off(processes),
        peak_megabytes: run.peak_megabytes,
    };
    succeed(sandbox.program(built("cellfence-ctl")?, "operator")?.args(["reopen", CELL]))?;
    rewind(sandbox).map(|()| ours)
}
