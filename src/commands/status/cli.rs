//! `cellfence status`.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anstyle::{AnsiColor, Style};
use anyhow::Context;
use cellfence_core::CellId;
use cellfence_core::api::broker::{Outcome, Report};
use cellfence_core::api::fleet::CellView;
use cellfence_github::next_step::Workflows;
use cellfence_process::{log, table};
use serde_json::json;

use crate::commands::Exit;
use crate::commands::status;

const WATCH_PAUSE: Duration = Duration::from_secs(5);
const CLEAR_SCREEN: &str = "\x1b[2J\x1b[H";
const ALARM: Style = AnsiColor::Red.on_default().bold();

#[derive(clap::Args)]
pub struct Args {
    /// The cell that the next step should be about
    cell: Option<CellId>,
    /// Print one line of JSON in place of the table
    #[arg(long)]
    json: bool,
    /// Look again every 5 seconds, until interrupted
    #[arg(long)]
    watch: bool,
    #[command(flatten)]
    source: status::Source,
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run(args: &Args) -> anyhow::Result<Exit> {
    loop {
        match args.source.read(args.cell.as_ref()).await {
            Ok(report) => {
                show(args, &report).context("cannot print the status")?;
                if !args.watch {
                    return Ok(if report.result == Outcome::Alarm { Exit::No } else { Exit::Yes });
                }
            }
            Err(error) if args.watch => log::note(&format!("error: {error:#}")),
            Err(error) => return Err(error),
        }
        tokio::time::sleep(WATCH_PAUSE).await;
    }
}

fn show(args: &Args, report: &Report) -> io::Result<()> {
    let (cells, gaps) = report.fleet().map(|fleet| (&fleet.cells[..], &fleet.gaps[..])).unwrap_or_default();
    let subject = status::subject(report);
    let focus = subject.cells.first();
    let advice =
        focus.map_or_else(|| report.advice.clone(), |cell| report.advice.replace(" CELL", &format!(" {cell}")));
    let command = report.next.and_then(|next| Workflows::default().command(next, &subject));
    if args.json {
        let Report { result, reason, message, next, broker_commit, unserved, .. } = report;
        let whole = json!({
            "result": result, "reason": reason, "message": message, "next": next, "advice": advice, "command": command,
            "broker_commit": broker_commit, "focus": focus, "gaps": gaps, "cells": cells, "unserved": unserved,
        });
        return writeln!(io::stdout(), "{whole}");
    }
    if args.watch && io::stdout().is_terminal() {
        write!(io::stdout(), "{CLEAR_SCREEN}")?;
    }
    // This stream drops the colours for a pipe, and under NO_COLOR.
    let mut out = anstream::stdout().lock();
    let bold = Style::new().bold();
    let headline = if report.result == Outcome::Alarm { ALARM } else { bold };
    let lead = report.lead();
    lead.as_deref()
        .into_iter()
        .chain(report.message.lines())
        .try_for_each(|line| writeln!(out, "{headline}{}{headline:#}", log::inert(line)))?;
    gaps.iter().try_for_each(|gap| writeln!(out, "Not seen: {}", log::inert(gap)))?;
    writeln!(out)?;
    let styles = std::iter::once(bold).chain(cells.iter().map(style));
    for (line, style) in table::aligned(status::HEADINGS, cells.iter().map(status::row)).iter().zip(styles) {
        writeln!(out, "{style}{line}{style:#}")?;
    }
    writeln!(out, "\n{bold}Next:{bold:#} {}", log::inert(&advice))?;
    command.iter().try_for_each(|command| writeln!(out, "  {command}"))
}

fn style(view: &CellView) -> Style {
    match (&view.alarm, view.next) {
        (Some(_), _) => ALARM,
        (None, Some(_)) => AnsiColor::Yellow.on_default(),
        (None, None) => Style::new(),
    }
}
