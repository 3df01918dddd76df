//! Reads the output of `terraform show -json PLAN` or `tofu show -json PLAN` as a stream.
//!
//! Prior state, planned values, drift and configuration are skipped, and each resource change is reduced as it
//! arrives, so memory follows the largest resource and not the plan.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::io::{self, BufRead, BufReader, Read};

use cellfence_core::plan::{Action, GroupDiff, Kind, Plan, ResourceChange};
use serde::de::{self, IgnoredAny, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::error::Category;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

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
    #[error("the plan is cut short at {0}; write it again")]
    Truncated(String),
    #[error("the plan is not valid JSON at {0}; {HOW}, unedited")]
    Syntax(String),
    #[error("a field of the plan is missing, repeated, too deeply nested or of the wrong type at {0}; {HOW}, unedited")]
    Shape(String),
    #[error("the plan's variable `{0}` is not a list of cell ids")]
    FenceSet(String),
}

/// Reads one plan. Of its variables only `keep_variable` is kept, as [`Plan::fence_set`].
pub fn read(mut reader: impl Read, keep_variable: Option<&str>) -> Result<Plan, Error> {
    let mut limited = (&mut reader as &mut dyn Read).take(MAX_BYTES);
    let document = parse(&mut limited);
    if limited.limit() == 0 {
        return Err(Error::TooLarge);
    }
    document?.into_plan(keep_variable)
}

fn parse(reader: &mut dyn Read) -> Result<Document, Error> {
    let mut reader = BufReader::with_capacity(BUFFER_BYTES, text::decoding_reader(reader).map_err(Error::Io)?);
    expect_object(&mut reader)?;
    let mut json = serde_json::Deserializer::from_reader(reader);
    let document = Document::deserialize(&mut json).map_err(|error| match error.classify() {
        Category::Io => Error::Io(error.into()),
        Category::Eof => Error::Truncated(text::position(&error)),
        Category::Syntax => Error::Syntax(text::position(&error)),
        Category::Data => Error::Shape(text::position(&error)),
    })?;
    document.expect_plan()?;
    json.end().map_err(|error| Error::TextAfter(text::position(&error)))?;
    Ok(document)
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

#[derive(Deserialize)]
struct Document {
    format_version: Option<String>,
    errored: Option<bool>,
    variables: Option<BTreeMap<String, Variable>>,
    resource_changes: Option<Changes>,
    deferred_changes: Option<Vec<DeferredChange>>,
    action_invocations: Option<Vec<Addressed>>,
    deferred_action_invocations: Option<Vec<DeferredInvocation>>,
    // The rest only tell a plan from its look-alikes.
    planned_values: Option<IgnoredAny>,
    lineage: Option<IgnoredAny>,
    values: Option<IgnoredAny>,
    #[serde(rename = "@level")]
    log_level: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Variable {
    value: Option<Box<RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Addressed {
    address: String,
}

#[derive(Deserialize)]
struct DeferredChange {
    #[serde(default)]
    resource_change: Addressed,
}

#[derive(Deserialize)]
struct DeferredInvocation {
    #[serde(default)]
    action_invocation: Addressed,
}

impl Document {
    fn expect_plan(&self) -> Result<(), Error> {
        let has_plan_fields =
            self.planned_values.is_some() || self.resource_changes.is_some() || self.errored.is_some();
        if self.lineage.is_some() || self.values.is_some() {
            Err(Error::State)
        } else if self.log_level.is_some() {
            Err(Error::Log)
        } else if self.format_version.is_none() || !has_plan_fields {
            Err(Error::NotAPlan)
        } else {
            Ok(())
        }
    }

    fn fence_set(&self, name: &str) -> Result<Option<BTreeSet<String>>, Error> {
        let Some(raw) = self.variables.as_ref().and_then(|all| all.get(name)?.value.as_ref()) else {
            return Ok(None);
        };
        tfvars::ids_from_json(raw).map(Some).ok_or_else(|| Error::FenceSet(name.to_owned()))
    }

    fn into_plan(self, keep_variable: Option<&str>) -> Result<Plan, Error> {
        let fence_set = keep_variable.map(|name| self.fence_set(name)).transpose()?.flatten();
        let deferred_actions = self.deferred_action_invocations.into_iter().flatten().map(|it| it.action_invocation);
        let actions = self.action_invocations.into_iter().flatten().chain(deferred_actions);
        Ok(Plan {
            format_version: self.format_version.unwrap_or_default(),
            errored: self.errored.unwrap_or(false),
            changes: self.resource_changes.unwrap_or_default().0,
            deferred: self.deferred_changes.into_iter().flatten().map(|it| it.resource_change.address).collect(),
            provider_actions: actions.map(|action| action.address).collect(),
            fence_set,
        })
    }
}

/// The resource changes that are not inert.
#[derive(Default)]
struct Changes(Vec<ResourceChange>);

impl<'de> Deserialize<'de> for Changes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self::default())
    }
}

impl<'de> Visitor<'de> for Changes {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of resource changes")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some(entry) = entries.next_element::<Entry>()? {
            let change = entry.reduce().map_err(|_| de::Error::custom("unreadable attributes"))?;
            if !change.is_inert() {
                self.0.push(change);
            }
        }
        Ok(self)
    }
}

#[derive(Deserialize)]
struct Entry {
    address: String,
    previous_address: Option<String>,
    mode: String,
    #[serde(rename = "type")]
    resource_type: String,
    deposed: Option<IgnoredAny>,
    change: Change,
}

#[derive(Deserialize)]
struct Change {
    actions: Vec<String>,
    importing: Option<IgnoredAny>,
    before: Option<Box<RawValue>>,
    after: Option<Box<RawValue>>,
    after_unknown: Option<Box<RawValue>>,
}

impl Entry {
    fn reduce(self) -> serde_json::Result<ResourceChange> {
        let kind = Kind::of(&self.mode, &self.resource_type);
        let action = Action::of(&self.change.actions.iter().map(String::as_str).collect::<Vec<_>>());
        let diff = if action == Action::NoOp { None } else { self.change.group_diff()? };
        Ok(ResourceChange {
            moved: self.previous_address.is_some_and(|previous| previous != self.address),
            imported: self.change.importing.is_some(),
            deposed: self.deposed.is_some(),
            address: self.address,
            kind,
            action,
            paths: diff.as_ref().map(GroupDiff::paths).unwrap_or_default(),
            group: diff.filter(|_| kind.is_group()),
        })
    }
}

impl Change {
    fn group_diff(&self) -> serde_json::Result<Option<GroupDiff>> {
        let (Some(before), Some(after)) = (&self.before, &self.after) else {
            return Ok(None);
        };
        let before: Map<String, Value> = serde_json::from_str(before.get())?;
        let after: Map<String, Value> = serde_json::from_str(after.get())?;
        let unknown: Value = serde_json::from_str(self.after_unknown.as_deref().map_or("null", RawValue::get))?;
        Ok(Some(GroupDiff::between(&before, &after, &unknown)))
    }
}
