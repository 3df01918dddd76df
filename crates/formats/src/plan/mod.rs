//! Reads the output of `terraform show -json PLAN` or `tofu show -json PLAN` as a stream.
//!
//! Each resource change is reduced as it arrives, and of prior state and configuration at most the groups' addresses
//! are kept, so memory follows the largest resource and not the plan.

mod change;
mod document;
mod groups;
mod inventory;
mod meter;

use std::io::{self, BufRead, BufReader, Read};

use cellfence_core::fences::plan::{Groups, Plan};
use serde::Deserializer as _;
use serde_json::error::Category;

use self::document::Document;
pub use self::meter::Limit;
use self::meter::{MAX_PIECE_BYTES, Meter};
use crate::{text, tfvars};

pub const MAX_BYTES: u64 = 2 << 30;
const BUFFER_BYTES: usize = 64 << 10;
const HOW: &str = "give it the output of `terraform show -json PLANFILE`";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read the plan")]
    Io(#[source] io::Error),
    #[error("the plan is larger than {} GiB; plan with -target", MAX_BYTES >> 30)]
    TooLarge,
    #[error("{0}; plan with -target")]
    Limit(Limit),
    #[error("the input is empty; {HOW}")]
    Empty,
    #[error("this is a binary saved plan or another archive, not JSON; {HOW}")]
    Binary,
    #[error("this is a Terraform state file, not a plan; {HOW}")]
    State,
    #[error("this is the log of `terraform plan -json`, not a plan; {HOW}")]
    Log,
    #[error("this JSON is not a Terraform plan; {HOW}")]
    NotAPlan,
    #[error(
        "the input does not start with a JSON object; {HOW}, and if a wrapper prints lines around it, turn the \
         wrapper off (setup-terraform: `terraform_wrapper: false`)"
    )]
    TextBefore,
    #[error(
        "more text follows the plan at {0}; if a wrapper prints it, turn the wrapper off (setup-terraform: \
         `terraform_wrapper: false`)"
    )]
    TextAfter(String),
    #[error(
        "the input holds several plans, as Terragrunt prints them for several roots; give one plan at a time, in a \
         run of its own"
    )]
    Several,
    #[error("the plan is cut short at {0}; write it again")]
    Truncated(String),
    #[error("the plan is not valid JSON at {0}; {HOW}, unedited")]
    Syntax(String),
    #[error("a field of the plan is missing, repeated or of the wrong type at {0}; {HOW}, unedited")]
    Shape(String),
    #[error("the plan's variable `{0}` is not a list of cell ids")]
    FenceSet(String),
}

/// Reads one plan. Of its variables only `keep_variable` is kept, as [`Plan::fence_set`].
pub fn read(reader: impl Read, keep_variable: Option<&str>) -> Result<Plan, Error> {
    Ok(read_limited(reader, keep_variable, None)?.0)
}

/// Reads one plan, and what the guard needs to know of its groups.
pub fn read_with_groups(reader: impl Read) -> Result<(Plan, Groups), Error> {
    read_limited(reader, None, Some(Groups::default()))
}

fn read_limited(
    reader: impl Read,
    keep_variable: Option<&str>,
    groups: Option<Groups>,
) -> Result<(Plan, Groups), Error> {
    let mut limited = reader.take(MAX_BYTES);
    let plan = parse(&mut limited, keep_variable, groups);
    if limited.limit() == 0 { Err(Error::TooLarge) } else { plan }
}

fn parse(reader: &mut dyn Read, keep_variable: Option<&str>, groups: Option<Groups>) -> Result<(Plan, Groups), Error> {
    let mut reader = BufReader::with_capacity(BUFFER_BYTES, text::decoding_reader(reader));
    expect_object(&mut (&mut reader).take(MAX_PIECE_BYTES))?;
    let meter = Meter::default();
    let mut json = serde_json::Deserializer::from_reader(BufReader::with_capacity(BUFFER_BYTES, meter.watch(reader)));
    let document = json.deserialize_map(Document::new(&meter, keep_variable, groups));
    let document = document.map_err(|error| meter.passed.get().map_or_else(|| unreadable(error), Error::Limit))?;
    document.expect_plan()?;
    if let Err(error) = json.end() {
        let is_plan = json.deserialize_map(Document::new(&meter, None, None)).is_ok_and(|it| it.expect_plan().is_ok());
        return Err(if is_plan { Error::Several } else { Error::TextAfter(text::position(&error)) });
    }
    let ids = keep_variable.zip(document.variable);
    let ids = ids.map(|(name, raw)| tfvars::ids_from_json(&raw).ok_or_else(|| Error::FenceSet(name.to_owned())));
    Ok((Plan { fence_set: ids.transpose()?, ..document.plan }, document.groups.unwrap_or_default()))
}

fn unreadable(error: serde_json::Error) -> Error {
    match error.classify() {
        Category::Io => Error::Io(error.into()),
        Category::Eof => Error::Truncated(text::position(&error)),
        Category::Syntax => Error::Syntax(text::position(&error)),
        Category::Data => Error::Shape(text::position(&error)),
    }
}

fn expect_object(reader: &mut impl BufRead) -> Result<(), Error> {
    loop {
        let buffer = reader.fill_buf().map_err(Error::Io)?;
        match buffer.trim_ascii_start() {
            [] if buffer.is_empty() => return Err(Error::Empty),
            [] => {
                let blank = buffer.len();
                reader.consume(blank);
            }
            [b'{', ..] => return Ok(()),
            [b'P', b'K', ..] | [0x1f, 0x8b, ..] => return Err(Error::Binary),
            _ => return Err(Error::TextBefore),
        }
    }
}
