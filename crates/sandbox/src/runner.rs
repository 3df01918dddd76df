//! Runs the action as GitHub's runner does, and Terraform as an ordinary pipeline does.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{ExitCode, ExitStatus};

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use tokio::process::Command;
use tokio::signal::unix::{SignalKind, signal};

use crate::cli::{self, Program, Run, Workflow};
use crate::environment::Variables;
use crate::layout::{Layout, sibling};
use crate::{client, process_tree};

pub async fn run(
    layout: &Layout,
    Run { mode, cell, workflow, inputs: overrides, rerun, out, .. }: Run,
) -> Result<ExitCode> {
    let out = &out.unwrap_or_else(|| layout.top().join("last"));
    let usual = match mode.trim().to_lowercase().as_str() {
        "doctor" => Workflow::Doctor,
        "reconcile" | "sync" | "forget" => Workflow::Workspaces,
        "pause" => Workflow::DeployWorkspaces,
        "status" => Workflow::Status,
        "propose" => Workflow::Propose,
        _ => Workflow::Fence,
    };
    let mut variables = variables(layout, Program::Action(workflow.unwrap_or(usual))).await?;
    if let Some(id) = rerun {
        variables.extend([("GITHUB_RUN_ID".into(), id.to_string()), ("GITHUB_RUN_ATTEMPT".into(), "2".into())]);
        variables.entry("ACTIONS_ID_TOKEN_REQUEST_URL".into()).or_default().push_str(&format!("&rerun={id}"));
    }
    let verb = Some(mode.trim().to_lowercase())
        .filter(|mode| ["abort", "drain", "release", "restore"].contains(&mode.as_str()));
    let confirm = format!("{} {}", verb.as_deref().unwrap_or("fence"), cell.trim());
    let inputs = [("mode", mode.as_str()), ("cell", &cell), ("confirm", &confirm), ("attempt_id", "")];
    let inputs = inputs.map(|(name, value)| (name.to_owned(), value.to_owned())).into_iter().chain(overrides);

    // Each run has files of its own, so that runs can overlap.
    let files = tempfile::Builder::new().prefix("run-").tempdir_in(layout.top())?;
    let (outputs, summary) = (files.path().join("output"), files.path().join("summary"));
    File::create(&outputs)?;
    File::create(&summary)?;
    fs::create_dir_all(out).with_context(|| format!("cannot create {}", out.display()))?;

    let mut action = Command::new(sibling("cellfence")?);
    action.env_clear().envs(&variables).current_dir(layout.repo());
    action.envs(inputs.map(|(name, value)| (format!("INPUT_{}", name.replace(' ', "_").to_uppercase()), value)));
    action.env("GITHUB_OUTPUT", &outputs).env("GITHUB_STEP_SUMMARY", &summary).env("RUNNER_TEMP", files.path());
    let mut log = File::create(out.join("log"))?;
    writeln!(log, "Workflow run {}", variables.get("GITHUB_RUN_ID").map_or("", String::as_str))?;
    let status = supervise(action, log).await?;

    fs::copy(summary, out.join("summary.md"))?;
    let outputs = parse_outputs(&fs::read_to_string(outputs)?).context("the action wrote a malformed GITHUB_OUTPUT")?;
    fs::write(out.join("outputs.json"), serde_json::to_string_pretty(&outputs)? + "\n")?;
    if outputs.get("next").is_some_and(|next| !next.is_empty()) {
        let dir = layout.top().display();
        eprintln!("In this sandbox, use `cellfence-sandbox run {dir} MODE CELL` in place of `gh workflow run`.");
        eprintln!("`cellfence-sandbox merge {dir}` approves and merges a proposal.");
    }
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    Ok(code.and_then(|code| u8::try_from(code).ok()).map_or(ExitCode::FAILURE, ExitCode::from))
}

async fn supervise(mut action: Command, log: File) -> Result<ExitStatus> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let (reader, writer) = std::io::pipe()?;
    // A group of its own, or Ctrl-C would reach it twice.
    action.process_group(0).stdin(std::process::Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
    let mut child = action.spawn().context("cannot start the action")?;
    // The command holds the pipe's writing end, and the copy ends only when that is closed.
    drop(action);
    let pid = child.id().context("the action has no process id")?;
    let copy = tokio::task::spawn_blocking(move || copy_log(reader, log));
    let status = loop {
        tokio::select! {
            status = child.wait() => break status?,
            _ = interrupt.recv() => process_tree::send(pid, Signal::INT),
            _ = terminate.recv() => process_tree::send(pid, Signal::TERM),
        }
    };
    copy.await??;
    Ok(status)
}

/// A runner swallows `add-mask` commands. It would also mask their values, but here a leak should show.
fn copy_log(output: impl Read, mut log: File) -> Result<()> {
    for line in BufReader::new(output).split(b'\n') {
        let line = [&line?[..], b"\n"].concat();
        if !line.starts_with(b"::add-mask::") {
            log.write_all(&line)?;
            std::io::stdout().write_all(&line).ok();
        }
    }
    Ok(())
}

fn parse_outputs(text: &str) -> Result<BTreeMap<String, String>> {
    let (mut outputs, mut lines) = (BTreeMap::new(), text.lines());
    while let Some(line) = lines.find(|line| !line.is_empty()) {
        let (name, value) = match line.split_once("<<").filter(|(name, _)| !name.contains('=')) {
            Some((name, delimiter)) => {
                ensure!(lines.clone().any(|line| line == delimiter), "{name} has no closing delimiter");
                (name, lines.by_ref().take_while(|line| *line != delimiter).collect::<Vec<_>>().join("\n"))
            }
            None => line.split_once('=').map(|(name, value)| (name, value.into())).context("a line has no name")?,
        };
        outputs.insert(name.to_owned(), value);
    }
    Ok(outputs)
}

/// Becomes Terraform, so that its streams, signals and exit code are the caller's.
pub async fn terraform(layout: &Layout, args: &[OsString]) -> Result<ExitCode> {
    let engine = client::settings(layout)?.engine;
    let variables = variables(layout, Program::Pipeline).await?;
    let root = client::send(layout, &cli::Command::Urls { dir: layout.top().into() }).await?["terraform_root"].take();
    let mut command = std::process::Command::new(&engine);
    command.env_clear().envs(variables);
    Err(command.current_dir(crate::http::text(&root)).args(args).exec())
        .with_context(|| format!("cannot start {engine}"))
}

async fn variables(layout: &Layout, program: Program) -> Result<Variables> {
    Ok(serde_json::from_value(client::send(layout, &cli::Command::Env { dir: layout.top().into(), program }).await?)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outputs_are_read_in_both_of_the_runners_forms() {
        let outputs = parse_outputs("a=1<<2\nb<<END\nc=3\n\nlast\nEND\nempty<<END\nEND\n").unwrap();
        assert_eq!(serde_json::json!(outputs), serde_json::json!({"a": "1<<2", "b": "c=3\n\nlast", "empty": ""}));
    }

    #[test]
    fn malformed_outputs_are_errors() {
        assert!(parse_outputs("a<<END\nnever closed\n").is_err());
        assert!(parse_outputs("no name\n").is_err());
    }
}
