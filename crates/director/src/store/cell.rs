//! One row of `cells`.

use std::{fmt::Display, str::FromStr};

use cellfence_core::{
    AttemptId, CellId, Reason, Time,
    api::director::{Heartbeat, Standing},
    ownership::{CellRecord, Contact},
};
use sqlx::{Row, any::AnyRow};

use crate::Error;

#[derive(Clone, Debug)]
pub(super) struct CellRow {
    pub id: CellId,
    pub record: CellRecord,
    pub fencing: bool,
    /// [`Standing::Fenced`] or [`Standing::Unproven`].
    pub closed: Option<Standing>,
    pub attempt_id: Option<AttemptId>,
}

impl CellRow {
    pub(super) fn read(row: &AnyRow) -> Result<Self, Error> {
        let flag = |name| row.try_get::<i64, _>(name).map(|value| value != 0);
        let time = |name| row.try_get(name).map(Time::from_millis);
        let count = |name| row.try_get::<Option<i64>, _>(name).map(|it| it.and_then(|it| u32::try_from(it).ok()));
        let heartbeat = Heartbeat {
            incarnation: text(row, "incarnation")?,
            instance_id: text(row, "instance_id")?,
            origin: text(row, "origin")?,
            leases: count("leases")?,
            connections: count("connections")?,
            capacity: count("capacity")?,
            assignments: count("own_assignments")?,
        };
        let contact = Contact {
            at: time("contact_at")?,
            incarnation: text(row, "contact_incarnation")?,
            instance_id: text(row, "contact_instance_id")?,
        };
        Ok(Self {
            id: text(row, "id")?,
            record: CellRecord {
                admitting: flag("admitting")?,
                heartbeat,
                heartbeat_at: time("heartbeat_at")?,
                contact,
            },
            fencing: flag("fencing")?,
            closed: closed(row)?,
            attempt_id: optional_text(row, "attempt_id")?,
        })
    }

    pub(super) fn standing(&self) -> Standing {
        standing(self.fencing, self.closed)
    }

    pub(super) fn require_open(&self) -> Result<(), Error> {
        let why = match self.standing() {
            Standing::Open => return Ok(()),
            Standing::Fencing => "is being fenced",
            Standing::Fenced => "is fenced",
            Standing::Unproven => "had its work released without proof",
        };
        Err(Error::refused(Reason::CellClosed, format!("{} {why}", self.id)))
    }
}

pub(super) fn closed(row: &AnyRow) -> Result<Option<Standing>, Error> {
    let kind = optional_text::<String>(row, "closed")?;
    Ok(kind.map(|kind| if kind == "fenced" { Standing::Fenced } else { Standing::Unproven }))
}

pub(super) fn standing(fencing: bool, closed: Option<Standing>) -> Standing {
    match closed {
        Some(Standing::Fenced) | None if fencing => Standing::Fencing,
        closed => closed.unwrap_or(Standing::Open),
    }
}

pub(super) fn unknown() -> Error {
    Error::refused(Reason::CellUnknown, "no heartbeat has ever come from this cell")
}

pub(super) fn text<T: FromStr<Err: Display>>(row: &AnyRow, column: &str) -> Result<T, Error> {
    optional_text(row, column)?.ok_or_else(|| Error::Unavailable(format!("column {column} is null")))
}

pub(super) fn optional_text<T: FromStr<Err: Display>>(row: &AnyRow, column: &str) -> Result<Option<T>, Error> {
    let value = row.try_get::<Option<String>, _>(column)?.map(|value| value.parse());
    value.transpose().map_err(|error| Error::Unavailable(format!("column {column} is {error}")))
}
