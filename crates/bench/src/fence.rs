//! One dead cell taken to zero in three ways, in turn, on one sandbox.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde_json::Value;

use crate::Options;
use crate::figure::{Figure, median};
use crate::programs::{built, cost, seconds, succeed};
use crate::sandbox::Sandbox;

const CELL: &str = "cell-2";
const GROUP: &str = "zones/us-central1-b/instanceGroupManagers/relay-cell-2";
const DEADLINE: Duration = Duration::from_secs(120);
/// The bucket takes one write a second to each name, and no way should pay for the one before it.
const REST: Duration = Duration::from_millis(1200);

struct Ours {
    prepare: f64,
    apply: f64,
    to_resize: f64,
    to_record: f64,
    processes: usize,
    peak_megabytes: f64,
}

struct ByHand {
    steps: [f64; 4],
    to_resize: f64,
}

pub fn measure(options: &Options) -> Result<Vec<Figure>> {
    let each = options.cells.iter().map(|cells| at_size(*cells, options.rounds));
    Ok(each.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
}

fn at_size(cells: u16, rounds: u8) -> Result<Vec<Figure>> {
    eprintln!("Creating {cells} cells");
    let sandbox = Sandbox::up(cells)?;
    let (mut hand, mut ours, mut floor) = (Vec::new(), Vec::new(), Vec::new());
    for round in 1..=rounds {
        eprintln!("{cells} cells, round {round} of {rounds}");
        hand.push(by_hand(&sandbox)?);
        floor.push(bare_resize(&sandbox)?);
        ours.push(fence(&sandbox, REST)?);
    }
    let hurried = fence(&sandbox, Duration::ZERO)?;
    // Here the last condition comes true while the broker is waiting, and not by its own doing.
    sandbox.pace("4s")?;
    let waited = fence(&sandbox, REST)?;

    let name = |what: &str| format!("{cells} cells: {what}");
    let of_ours = |what, part: fn(&Ours) -> f64| Figure::new(name(what), median(ours.iter().map(part)), "s");
    let (ours_whole, hand_whole) =
        (median(ours.iter().map(|it| it.prepare + it.apply)), median(hand.iter().map(|it| it.steps.iter().sum())));
    let steps = ["init", "plan", "show", "apply"].into_iter().enumerate();
    let steps = steps.map(|(at, step)| {
        Figure::new(name(&format!("by hand, {step}")), median(hand.iter().map(|it| it.steps[at])), "s")
    });
    let later = median(ours.iter().map(|it| it.to_resize)) - median(hand.iter().map(|it| it.to_resize));
    let most = |part: fn(&Ours) -> f64| ours.iter().map(part).fold(0.0, f64::max);
    let ratio = [(3, 0.5), (300, 0.3)].into_iter().find_map(|(size, ratio)| (size == cells).then_some(ratio));
    let mut figures = vec![
        Figure::new(name("ours"), ours_whole, "s"),
        of_ours("ours, prepare", |it| it.prepare),
        of_ours("ours, apply", |it| it.apply),
        Figure::new(name("ours, with no pause between (one run)"), hurried.prepare + hurried.apply, "s"),
        Figure::new(name("by hand"), hand_whole, "s"),
    ];
    figures.extend(steps.chain([
        Figure::new(name("floor"), median(floor), "s"),
        Figure::new(name("ours ÷ by hand"), ours_whole / hand_whole, "").at_most(ratio),
        Figure::new(name("Terraform processes"), most(|it| it.processes as f64), "").at_most(3.0),
        Figure::new(name("resize request, later than by hand"), later, "s").at_most(1.5),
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

fn since(start: Timestamp, end: Timestamp) -> f64 {
    end.duration_since(start).as_secs_f64()
}

fn by_hand(sandbox: &Sandbox) -> Result<ByHand> {
    let (data, plan) = (tempfile::tempdir()?, sandbox.scratch("by-hand.tfplan").display().to_string());
    let mut began = Timestamp::now();
    let mut terraform = |arguments: &[&str]| {
        let mut command = sandbox.program("terraform", "pipeline")?;
        command.env("TF_DATA_DIR", data.path()).current_dir(sandbox.dir.join("repo/infra")).args(arguments);
        began = Timestamp::now();
        seconds(|| succeed(&mut command))
    };
    let only_ours = format!("-var=relay_gce_fenced_cells=[\"{CELL}\"]");
    let steps = [
        terraform(&["init"])?,
        terraform(&["plan", "-var-file=production.tfvars", &only_ours, "-out", &plan])?,
        terraform(&["show", "-json", &plan])?,
        terraform(&["apply", &plan])?,
    ];
    let to_resize = since(began, sandbox.moment("resize_requested")?);
    rewind(sandbox).map(|()| ByHand { steps, to_resize })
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

/// `reading` is the time between the two runs, in which an engineer reads the summary. It is not counted.
fn fence(sandbox: &Sandbox, reading: Duration) -> Result<Ours> {
    wait_for_silence(sandbox)?;
    let outputs = sandbox.scratch("outputs");
    let action = |mode: &str| {
        let mut command = sandbox.program(built("cellfence")?, "action")?;
        command.env("INPUT_MODE", mode).env("INPUT_CELL", CELL).env("INPUT_CONFIRM", format!("fence {CELL}"));
        command.env("GITHUB_OUTPUT", &outputs).env("GITHUB_STEP_SUMMARY", sandbox.scratch("summary"));
        anyhow::Ok(command)
    };
    let (prepare, apply, processes) = (action("prepare")?, action("apply")?, sandbox.terraform_processes()?);
    let prepare = cost(&prepare)?;
    fs::write(&outputs, "")?;
    sleep(reading);
    let (began, apply) = (Timestamp::now(), cost(&apply)?);
    let text = fs::read_to_string(&outputs)?;
    let evidence: Value =
        text.lines().find_map(|line| serde_json::from_str(line).ok().filter(Value::is_object)).unwrap_or_default();
    let log = String::from_utf8_lossy(&[prepare.output.stdout, apply.output.stdout].concat()).into_owned();
    ensure!(
        evidence["result"] == "fenced" && evidence["adopted"] == false && evidence["signatures"][0].is_object(),
        "no signed fence:\n{log}"
    );
    let last_condition = sandbox.moment("state_written")?.max(sandbox.moment("machine_gone")?);
    let ours = Ours {
        prepare: prepare.seconds,
        apply: apply.seconds,
        to_resize: since(began, sandbox.moment("resize_requested")?),
        to_record: since(last_condition, serde_json::from_value(evidence["attempt"]["ended_at"].clone())?),
        processes: sandbox.terraform_processes()? - processes,
        peak_megabytes: prepare.peak_megabytes.max(apply.peak_megabytes),
    };
    succeed(sandbox.program(built("cellfence-ctl")?, "operator")?.args(["reopen", CELL]))?;
    rewind(sandbox).map(|()| ours)
}

/// The cell died as the sandbox came up, and its heartbeat goes stale 45 seconds later.
fn wait_for_silence(sandbox: &Sandbox) -> Result<()> {
    let (mut list, start) = (sandbox.program(built("cellfence-ctl")?, "operator")?, Instant::now());
    list.args(["cells", "--json"]);
    loop {
        let cells: Vec<Value> = serde_json::from_str(&succeed(&mut list)?)?;
        if cells.iter().any(|cell| cell["cell"] == CELL && cell["healthy"] == false) {
            return Ok(());
        }
        ensure!(start.elapsed() < DEADLINE, "{CELL} did not fall silent");
        sleep(REST);
    }
}
