//! `cellfence evidence verify`. It needs no network.

use std::io::{self, Write};

use anyhow::Context;
use cellfence_core::api::broker::Outcome;
use cellfence_core::fences::{evidence::Predicate, preserved};
use cellfence_core::{CellId, Check, Commit, InvalidId, Reason, WorkflowRun, blocking};
use cellfence_formats::evidence;
use cellfence_process::log;

use super::{Exit, Input};

#[derive(clap::Args)]
pub struct Args {
    /// The `evidence` output, or what `cellfence-ctl evidence` prints
    file: Input,
    /// The public key of the key version that signed it, in PEM; repeat it to try several
    #[arg(long, visible_alias = "public-key", value_name = "PEM", required = true)]
    key: Vec<Input>,
    /// Fail unless it is about this cell
    #[arg(long)]
    cell: Option<CellId>,
    /// Fail unless it binds this fence commit, or this was the one that was typed
    #[arg(long, value_name = "SHA", value_parser = commit)]
    commit: Option<Commit>,
    /// Fail unless the attempt ended this way
    #[arg(long, value_parser = ["fenced", "restored", "aborted"], default_value = "fenced")]
    result: String,
}

fn commit(text: &str) -> Result<Commit, InvalidId> {
    text.trim().to_lowercase().parse()
}

pub(super) fn run(args: &Args) -> anyhow::Result<Exit> {
    let read = |key: &Input| evidence::read_key(&key.bytes(evidence::MAX_BYTES)?).with_context(|| key.name());
    let keys = args.key.iter().map(read).collect::<anyhow::Result<Vec<_>>>()?;
    let envelope = evidence::read(&args.file.bytes(evidence::MAX_BYTES)?).with_context(|| args.file.name())?;
    let verified = evidence::verify(&envelope, &keys).map_err(|invalid| invalid.to_string());
    match verified.and_then(|statement| as_expected(args, statement.predicate)) {
        Ok(signed) => {
            describe(&signed).iter().try_for_each(|line| writeln!(io::stdout(), "{}", log::inert(line)))?;
            Ok(Exit::Yes)
        }
        Err(why) => {
            log::note(&format!("not verified: {why}"));
            Ok(Exit::No)
        }
    }
}

fn as_expected(args: &Args, signed: Predicate) -> Result<Predicate, String> {
    let bound = &signed.attempt.binding;
    let commit = bound.typed_commit.as_ref().filter(|typed| args.commit.as_ref() == Some(typed));
    let commit = commit.unwrap_or(&bound.fence_commit);
    let same = |name, asked: Option<&str>, found: &str| {
        asked.map(|asked| Check::equal(name, Reason::EvidenceMismatch, asked, found))
    };
    let checks = [
        same("cell", args.cell.as_ref().map(CellId::as_str), bound.cell.as_str()),
        same("commit", args.commit.as_ref().map(Commit::as_str), commit.as_str()),
        same("result", Some(&args.result), signed.result.as_str()),
    ];
    match blocking(&checks.into_iter().flatten().collect::<Vec<_>>()) {
        Some(check) => Err(format!("the signature is good, and the evidence is of something else ({check})")),
        None => Ok(signed),
    }
}

fn describe(signed: &Predicate) -> Vec<String> {
    let (attempt, bound, asked) = (&signed.attempt, &signed.attempt.binding, &signed.asked_by);
    let ended = attempt.ended_at.map(|at| format!(" at {at}")).unwrap_or_default();
    let what = match signed.result {
        Outcome::Fenced => format!("{} in {} was fenced{ended}", bound.cell, bound.environment),
        Outcome::Restored => format!("{} in {} was switched on again{ended}", bound.cell, bound.environment),
        _ => {
            format!("the fence of {} in {} was aborted{ended}, so this proves no fence", bound.cell, bound.environment)
        }
    };
    let review = signed
        .review
        .as_ref()
        .map(|it| format!("pull request {}, approved by {}", it.pull_request, it.approvers.join(", ")));
    let run = |it: &WorkflowRun| format!("{} run {}, try {}", it.repository, it.run_id, it.run_attempt);
    let runs = Vec::from_iter(signed.runs.iter().map(run));
    let passed = |checks: &[Check]| checks.iter().filter(|it| it.passed()).count();
    let facts = [
        ("attempt", Some(attempt.id.to_string())),
        (
            if bound.target.placement.is_machine() { "machine" } else { "group" },
            Some(format!("{} (id {})", bound.group.link, bound.group.id)),
        ),
        ("route", Some(bound.target.route.to_string())),
        ("proof", Some(signed.proof.to_string())),
        ("incarnation", Some(bound.incarnation.to_string())),
        ("stateful", Some(preserved::describe(&bound.preserved)).filter(|it| !it.is_empty())),
        ("fence commit", Some(bound.fence_commit.to_string())),
        ("undoes", bound.undoes.as_ref().map(Commit::to_string)),
        ("typed commit", bound.typed_commit.as_ref().map(Commit::to_string)),
        ("review", review),
        ("proposed in", signed.proposal.as_ref().map(ToString::to_string)),
        ("its approvers", signed.proposal.as_ref().map(|it| it.approvers.join(", ")).filter(|it| !it.is_empty())),
        ("workflow runs", Some(runs.join(", ")).filter(|it| !it.is_empty())),
        ("prepared by", Some(asked.prepare.clone())),
        ("started by", asked.start.clone()),
        ("ended by", asked.end.clone()),
        ("plan SHA-256", Some(bound.plan_digest.to_string())),
        ("resize", signed.operation.as_ref().map(ToString::to_string).or(signed.adopted.then(|| "adopted".to_owned()))),
        (
            "checks passed",
            Some(format!("{} before the apply, {} after it", passed(&signed.guards), passed(&signed.checks))),
        ),
    ];
    let facts = facts.into_iter().filter_map(|(name, value)| Some(format!("  {name:14} {}", value?)));
    std::iter::once(format!("verified: {what}")).chain(facts).collect()
}
