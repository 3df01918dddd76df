//! The operator's commands. Each is safe to repeat, and says what to do next.

mod audit;
mod moves;
mod recover;
mod table;
mod votes;

use std::{io::Write, process::ExitCode};

use anyhow::{Context, Result, anyhow};
use cellfence_client::director::{Director, Error, Identity};
use cellfence_client::http::{self, Http};
use cellfence_client::{endpoint::Endpoint, id_token::Credentials};
use cellfence_core::{
    AttemptId, CellId, Reason,
    api::director::{Admission, CellStatus, Refusal},
    fences::life::Condition,
};
use cellfence_process::{log::inert, settings::Span};
use reqwest::Method;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Let a cell take new work, which stops a fence that has not started, or keep new work off it
    Admission {
        #[arg(required = true, num_args = 1.., value_name = "CELL")]
        cells: Vec<CellId>,
        switch: Switch,
        #[command(flatten)]
        connection: Connection,
    },
    /// Start moving a cell's work to other cells, also what is on its way elsewhere
    Migrate {
        cell: CellId,
        /// Healthy, admitting cells, which share the work by their room
        #[arg(long, value_name = "A,B", value_delimiter = ',', required_unless_present = "cancel")]
        to: Vec<CellId>,
        /// How many keys to move [default: all]
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
        count: Option<u64>,
        /// Leave on the cell what it has not released yet
        #[arg(long, conflicts_with_all = ["to", "count"])]
        cancel: bool,
        #[command(flatten)]
        connection: Connection,
    },
    /// Even the load of the healthy, admitting cells by their capacity, with the fewest moves
    Rebalance {
        /// Only print the moves
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        connection: Connection,
    },
    /// End the watch of a cell that is off for good. Its records stay, and its heartbeats stay refused
    Retire {
        #[arg(required = true, value_name = "CELL")]
        cells: Vec<CellId>,
        #[command(flatten)]
        connection: Connection,
    },
    /// Let new incarnations of a fenced or released cell send heartbeats again, with admission off
    Reopen {
        #[arg(required = true, value_name = "CELL")]
        cells: Vec<CellId>,
        #[command(flatten)]
        connection: Connection,
    },
    /// Vote to move a silent cell's work without proof that it is off. It takes two operators
    ReleaseUnproven {
        #[arg(required = true, value_name = "CELL")]
        cells: Vec<CellId>,
        /// Why you believe that the cell is off. It is kept with the record
        #[arg(long, value_name = "TEXT")]
        reason: String,
        #[command(flatten)]
        connection: Connection,
    },
    /// Bring the fences back after the director's database was restored, and let work resume
    Recover(recover::Args),
    /// Show every cell
    Cells {
        /// Print a JSON array in place of the table
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        connection: Connection,
    },
    /// Show who changed or asked for what, and what was refused
    Audit {
        /// Only this cell's entries
        cell: Option<CellId>,
        /// How many of the latest entries
        #[arg(long, value_name = "N", default_value_t = 50)]
        count: usize,
        /// Print a JSON array in place of the table
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        connection: Connection,
    },
    /// Print the signed evidence of an attempt, for `cellfence evidence verify`
    Evidence {
        #[arg(required_unless_present = "cell")]
        attempt: Option<AttemptId>,
        /// That of this cell's latest fence
        #[arg(long, conflicts_with = "attempt")]
        cell: Option<CellId>,
        #[command(flatten)]
        connection: Connection,
    },
    /// Exit 0 if the cell is proved off, 1 if it is not, 2 if the director could not say
    IsFenced {
        cell: CellId,
        #[command(flatten)]
        connection: Connection,
    },
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Switch {
    On,
    Off,
}

#[derive(clap::Args)]
pub(crate) struct Connection {
    /// The director's URL
    #[arg(long, env = "CELLFENCE_DIRECTOR_URL", value_name = "URL")]
    director_url: Endpoint,
    /// How long to keep trying each call
    #[arg(long, value_name = "DURATION", default_value = "20s")]
    timeout: Span,
    #[command(flatten)]
    credentials: Credentials,
}

impl Connection {
    async fn open(&self) -> Result<Director> {
        let http = Http::new(self.timeout.0)?;
        let identity = Identity::Token(self.credentials.token(self.director_url.as_str()).await?.into());
        Ok(Director::new(http, self.director_url.clone(), identity))
    }
}

enum Printout {
    Yes(String),
    No(String),
}

type Printed = Result<Printout, Error>;

pub(crate) async fn run(command: Command) -> Result<ExitCode> {
    // To `is-fenced`, exit 1 is an answer about the cell, which a refusal is not.
    let refused = ExitCode::from(if matches!(command, Command::IsFenced { .. }) { 2 } else { 1 });
    let outcome = match command {
        Command::Admission { cells, switch, connection } => {
            each(&connection.open().await?, &cells, async |director, cell| admission(director, cell, switch).await)
                .await
        }
        Command::Migrate { cell, to, count, connection, .. } => match to.split_first() {
            Some((to, others)) => moves::migrate(&connection.open().await?, &cell, to, others, count).await,
            None => moves::cancel(&connection.open().await?, &cell).await,
        },
        Command::Rebalance { dry_run, connection } => {
            moves::rebalance(&connection.open().await?, dry_run, connection.timeout.0).await
        }
        Command::Retire { cells, connection } => each(&connection.open().await?, &cells, retire).await,
        Command::Recover(args) => return recover::run(args).await,
        Command::Reopen { cells, connection } => each(&connection.open().await?, &cells, reopen).await,
        Command::ReleaseUnproven { cells, reason, connection } => {
            votes::cast(&connection.open().await?, &cells, &reason).await
        }
        Command::IsFenced { cell, connection } => is_fenced(&connection.open().await?, &cell).await,
        Command::Audit { cell, count, json, connection } => {
            match audit::entries(&connection.open().await?, cell.as_ref(), count).await {
                Ok(entries) if json => Ok(Printout::Yes(serde_json::to_string_pretty(&entries)?)),
                entries => entries.map(|entries| Printout::Yes(audit::render(&entries))),
            }
        }
        Command::Evidence { attempt, cell, connection } => {
            let path = attempt
                .map(|id| format!("/v1/evidence/{id}"))
                .or(cell.map(|cell| format!("/v1/cells/{cell}/evidence")));
            let evidence = connection.open().await?.get::<serde_json::Value>(&path.unwrap_or_default()).await;
            evidence.map(|evidence| Printout::Yes(evidence.to_string()))
        }
        Command::Cells { json, connection } => match table::rows(&connection.open().await?).await {
            Ok(rows) if json => Ok(Printout::Yes(serde_json::to_string_pretty(&rows)?)),
            rows => rows.map(|rows| Printout::Yes(table::render(&rows))),
        },
    };
    let (text, code) = match outcome {
        Ok(Printout::Yes(text)) => (text, ExitCode::SUCCESS),
        Ok(Printout::No(text)) => (text, ExitCode::FAILURE),
        Err(Error::Refused(refusal)) => {
            writeln!(std::io::stderr(), "{}", explain_refusal(&refusal))?;
            return Ok(refused);
        }
        Err(Error::Unknown(error)) => return Err(explain_silence(&error)),
    };
    writeln!(std::io::stdout(), "{text}").context("cannot print the outcome")?;
    Ok(code)
}

/// A refusal for one of several cells is shown, and does not keep the others from their turn.
async fn each(director: &Director, cells: &[CellId], work: impl AsyncFn(&Director, &CellId) -> Printed) -> Printed {
    let (mut lines, mut is_done) = (Vec::new(), true);
    for cell in cells {
        let (text, done) = match work(director, cell).await {
            Ok(Printout::Yes(text)) => (text, true),
            Ok(Printout::No(text)) => (text, false),
            Err(Error::Refused(refusal)) if cells.len() > 1 => {
                (format!("{cell}: {}", explain_refusal(&refusal)), false)
            }
            Err(error) => return Err(error),
        };
        lines.push(text);
        is_done &= done;
    }
    Ok(if is_done { Printout::Yes } else { Printout::No }(lines.join("\n")))
}

async fn status(director: &Director, cell: &CellId) -> Result<CellStatus, Error> {
    let statuses: Vec<CellStatus> = director.get(&format!("/v1/status/cells?cell={cell}")).await?;
    let missing = || http::Error::NotUnderstood(format!("{cell} is not in it")).into();
    statuses.into_iter().find(|status| status.cell == *cell).ok_or_else(missing)
}

async fn admission(director: &Director, cell: &CellId, switch: Switch) -> Printed {
    let set = director.set_admission(cell, &Admission::by_operator(switch == Switch::On)).await?;
    Ok(Printout::Yes(if !set.stopped.is_empty() {
        let runs = inert(&Vec::from_iter(set.stopped.iter().map(ToString::to_string)).join(", "));
        format!(
            "Admission is on for {cell}. That stopped {runs}.\n\
             Next: run `cellfence status {cell}`, which says how to take it out of the fence set."
        )
    } else if set.admitting {
        format!(
            "Admission is on for {cell}.\nNext: `cellfence-ctl cells` shows whether it is healthy and has capacity."
        )
    } else {
        format!(
            "Admission is off for {cell}. It keeps the work that it has.\n\
             Next: to move that work, run `cellfence-ctl migrate {cell} --to OTHER`."
        )
    }))
}

async fn retire(director: &Director, cell: &CellId) -> Printed {
    director.call::<CellStatus>(Method::POST, &format!("/v1/cells/{cell}/retirement"), None::<&()>).await?;
    Ok(Printout::Yes(format!(
        "{cell} is retired. It is not watched any more, so `is-fenced` says no.\n\
         Next: take it out of your root, the fence set and `[incident]`, if you have not."
    )))
}

async fn reopen(director: &Director, cell: &CellId) -> Printed {
    let status: CellStatus = director.call(Method::POST, &format!("/v1/cells/{cell}/reopen"), None::<&()>).await?;
    Ok(Printout::Yes(if status.admitting {
        format!("{cell} is open and admitting already.\nNext: nothing.")
    } else {
        format!(
            "{cell} is open to new incarnations, with admission off.\n\
             Next: run `cellfence status {cell}`. To start it by hand, take it out of the fence set and apply as usual with \
             `cellfence plan guard --allow-restore {cell}`. Once it is healthy, run `cellfence-ctl admission {cell} on`."
        )
    }))
}

async fn is_fenced(director: &Director, cell: &CellId) -> Printed {
    let no = |why: &str, next: &str| Printout::No(format!("{cell} is not fenced: {why}.\nNext: {next}."));
    let status = status(director, cell).await?;
    if status.restored {
        return Err(Error::Refused(Refusal::new(Reason::LedgerRestored, Reason::LedgerRestored.meaning())));
    }
    Ok(match status.condition {
        Condition::Fenced => Printout::Yes(format!("{cell} is fenced.\nNext: its work may be given to another cell.")),
        Condition::Broken => {
            let why = inert(&status.broken.unwrap_or_default());
            no(&format!("its fence is broken ({why})"), "run `status`, and do what it says")
        }
        Condition::Healthy | Condition::Silent | Condition::Refused | Condition::NoAgent | Condition::Off => {
            no("it may serve", "to fence it, run `propose`, and after the merge `fence`")
        }
        Condition::Restoring => no("it is being restored", "run `status`, and do what it says"),
        Condition::Retired => no("it is retired, so nobody watches it", "`cellfence-ctl audit` has its history"),
        Condition::Fencing => no("a fence has started and is not proved", "wait for that run, or run `fence`"),
        Condition::Unproven => no("its work was released without proof", "fence it once Google answers again"),
        Condition::Unknown => no("this release does not know how it stands", "upgrade cellfence-ctl"),
    })
}

fn explain_refusal(refusal: &Refusal) -> String {
    let hint = match refusal.reason {
        Reason::TokenRejected => {
            "\nAn ID token lasts an hour, and needs an email and the director's URL as its audience."
        }
        Reason::CellUnknown => "\n`cellfence-ctl cells` lists the cells that the director knows.",
        _ => "",
    };
    let [reason, message, advice] = [refusal.reason.code(), &refusal.message, &refusal.advice].map(inert);
    format!("refused ({reason}): {message}\nNext: {advice}{hint}")
}

fn explain_silence(error: &http::Error) -> anyhow::Error {
    let next = match error {
        http::Error::Status { status: 401 | 403, .. } => {
            "check that the token has not expired, that its audience is the director's URL, and that its account may \
             invoke the director"
        }
        _ => "check the director's URL and its logs, then run this command again. It is safe to repeat",
    };
    anyhow!("the outcome is unknown: the director gave {}\nNext: {next}.", inert(&error.to_string()))
}
