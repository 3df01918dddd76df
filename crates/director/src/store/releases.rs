//! What the holder of a cell's permit says about its work: confirming keys, releasing them, and stopping.

use std::collections::BTreeMap;

use cellfence_core::{
    CellId, Incarnation, Reason, WorkKey,
    api::director::{Confirm, Confirmed, HandBack, MAX_KEYS, Moved, Release},
    ownership::assignment::{Epoch, Held, Released},
};
use serde_json::json;
use sqlx::Row;

use super::{Locked, Store, cell};
use crate::Error;

/// `$keys` is a table whose column `value` has the texts of the JSON array `$2`. Adding nothing to `cell` keeps the
/// planner off its index, through which it would read all of a large cell's keys.
macro_rules! among {
    ($keys:literal) => {
        concat!(" WHERE cell || '' = $1 AND work_key IN (SELECT value FROM ", $keys, ")")
    };
}

macro_rules! statements {
    (keys: $keys:literal) => {
        releases::Statements {
            read: concat!(
                "SELECT work_key, epoch, (SELECT id FROM cells t WHERE t.id = migrating_to AND ",
                takes_work!("$3"),
                ") AS target FROM assignments",
                releases::among!($keys)
            ),
            migrate: concat!(
                "UPDATE assignments SET cell = $3, migrating_to = NULL, epoch = $4",
                releases::among!($keys)
            ),
            mark: concat!("UPDATE assignments SET migrating_to = NULLIF($3, '')", releases::among!($keys)),
            unassign: concat!("DELETE FROM assignments", releases::among!($keys)),
        }
    };
}
pub(super) use {among, statements};

pub(super) struct Statements {
    pub read: &'static str,
    pub migrate: &'static str,
    /// An empty target takes the mark away.
    pub mark: &'static str,
    pub unassign: &'static str,
}

impl Store {
    pub async fn confirm(&self, cell: &CellId, confirm: &Confirm) -> Result<Confirmed, Error> {
        let (locked, held) = self.held(cell, &confirm.incarnation, &confirm.keys).await?;
        locked.commit().await?;
        Ok(Confirmed { own: held.into_iter().map(|(key, held)| (key, held.epoch)).collect() })
    }

    pub async fn release(&self, cell: &CellId, release: &Release) -> Result<Moved, Error> {
        let (mut locked, held) = self.held(cell, &release.incarnation, &release.keys).await?;
        let mut leaving: BTreeMap<Option<CellId>, Vec<WorkKey>> = BTreeMap::new();
        for (key, held) in held {
            match held.release(release.epochs.get(&key).copied()) {
                Released::Stays => {}
                Released::MovesTo(target) => leaving.entry(Some(target)).or_default().push(key),
                Released::Unassigned => leaving.entry(None).or_default().push(key),
            }
        }
        let (statements, epoch, mut released) = (&self.dialect.releases, self.new_epoch(&mut locked).await?, 0);
        for (target, keys) in leaving {
            let keys = json!(keys).to_string();
            let change = match &target {
                Some(target) => locked.query(statements.migrate).bind(keys).bind(target.as_str()).bind(epoch),
                None => locked.query(statements.unassign).bind(keys),
            };
            released += change.execute(&mut *locked.db).await?.rows_affected();
        }
        if released > 0 {
            let refuse = locked.query(
                "UPDATE incarnations SET refused = 1 WHERE cell = $1 AND incarnation <> $2 AND held = 1 AND refused = 0",
            );
            refuse.bind(release.incarnation.as_str()).execute(&mut *locked.db).await?;
        }
        locked.commit().await?;
        Ok(Moved { released })
    }

    pub async fn hand_back(&self, cell: &CellId, HandBack { incarnation }: &HandBack) -> Result<(), Error> {
        let mut locked = self.lock(cell).await?;
        let row = locked.known()?;
        let permit_ms = row.permit_ms(row.permit().handed_back(incarnation, locked.now).ends);
        let update = locked.query("UPDATE cells SET permit_ms = $2 WHERE id = $1");
        update.bind(permit_ms).execute(&mut *locked.db).await?;
        locked.commit().await
    }

    /// Those of `keys` that the cell has, if `incarnation` may speak for them.
    async fn held(
        &self,
        cell: &CellId,
        incarnation: &Incarnation,
        keys: &[WorkKey],
    ) -> Result<(Locked, Vec<(WorkKey, Held)>), Error> {
        if keys.len() > MAX_KEYS {
            return Err(Error::refused(Reason::BadRequest, format!("name at most {MAX_KEYS} keys at a time")));
        }
        let mut locked = self.lock(cell).await?;
        let owner = locked.known()?;
        owner.permit().require_holder(incarnation)?;
        locked.generation.require_work(locked.now)?;
        if owner.has_lost_its_keys() {
            return Ok((locked, Vec::new()));
        }
        let select = locked.query(self.dialect.releases.read).bind(json!(keys).to_string());
        let select = select.bind(self.stale_at(locked.now).millis());
        let read = |row| {
            let epoch = Epoch(Row::try_get::<i64, _>(&row, "epoch")?.max(owner.holder_epoch).unsigned_abs());
            Ok((cell::text(&row, "work_key")?, Held { epoch, target: cell::optional_text(&row, "target")? }))
        };
        let held = select.fetch_all(&mut *locked.db).await?.into_iter().map(read).collect::<Result<_, Error>>()?;
        Ok((locked, held))
    }
}
