//! `cellfence-ctl release-unproven`

use std::{collections::BTreeMap, time::Duration};

use cellfence_client::director::Director;
use cellfence_core::{
    CellId,
    api::director::{Standing, Vote, Votes},
};
use cellfence_process::log::inert;
use reqwest::Method;
use tokio::time::{Instant, sleep};

use super::{Printed, Printout, each, status};

const POLL: Duration = Duration::from_millis(500);
/// The votes stand after this, and the director carries them out by itself.
const LONGEST_WAIT: Duration = Duration::from_secs(600);

/// Every vote is cast before any wait, so that the cells' permits run out side by side.
pub(super) async fn cast(director: &Director, cells: &[CellId], reason: &str) -> Printed {
    let (vote, mut answers) = (Vote { reason: reason.to_owned() }, BTreeMap::new());
    for cell in cells {
        let path = format!("/v1/cells/{cell}/unproven-release");
        answers.insert(cell, director.call::<Votes>(Method::POST, &path, Some(&vote)).await);
    }
    let end = Instant::now() + LONGEST_WAIT;
    each(director, cells, async |director, cell| outcome(director, cell, answers[cell].clone()?, end).await).await
}

async fn outcome(director: &Director, cell: &CellId, votes: Votes, end: Instant) -> Printed {
    let (voters, mut now) = (inert(&votes.operators.join(", ")), status(director, cell).await?);
    if let Some(why) = &votes.waiting {
        eprintln!("{cell}: waiting, since {}", inert(why));
        while now.votes >= votes.operators.len() as u64 && Instant::now() < end {
            sleep(POLL).await;
            now = status(director, cell).await?;
        }
    }
    Ok(match now.standing {
        Standing::Unproven | Standing::Fenced => Printout::Yes(format!(
            "The work of {cell} is released without proof. Votes: {voters}. The cell is not fenced and may still run.\n\
             Next: its keys move by themselves. Fence the cell once Google answers again."
        )),
        _ if now.votes < votes.operators.len() as u64 || now.votes == 0 => Printout::No(format!(
            "{cell} has renewed its permit, so the votes have lapsed.\n\
             Next: to take its work away, run `propose`, and after the merge `fence`."
        )),
        _ if votes.waiting.is_some() => Printout::No(format!(
            "The votes stand, and the permit of {cell} has not run out yet.\nNext: watch `cellfence-ctl cells`."
        )),
        _ => Printout::No(format!(
            "Your vote is recorded, and the work of {cell} is not released yet. Votes: {voters}. They lapse if the cell \
             renews its permit.\n\
             Next: a second operator, with another service account, runs \
             `cellfence-ctl release-unproven {cell} --reason TEXT`."
        )),
    })
}
