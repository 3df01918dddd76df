//! Assignments and migrations. Work leaves a cell in two ways only: the cell releases it, or loses all its keys.

use std::{collections::BTreeSet, time::Duration};

use cellfence_core::{
    CellId, Reason, WorkKey,
    api::{
        audit::Action,
        director::{Assign, Assignment, MAX_KEYS, MAX_REPLACEMENTS, Migrate},
    },
    ownership::{Replacement, Work, assignment},
};
use serde_json::json;
use sqlx::Row;
use tokio::time::Instant;

use super::{Locked, Store, cell, takes_work};
use crate::Error;

/// One transaction marks or moves this many keys, so that an assignment never waits long for it.
pub(super) const BATCH: u64 = MAX_KEYS as u64;
/// How long one call goes on with further batches.
pub(super) const BATCHES_FOR: Duration = Duration::from_secs(3);

/// How many keys go to each cell.
pub(super) type Shares = Vec<(CellId, u64)>;

impl Store {
    pub async fn assignment(&self, key: &WorkKey) -> Result<Assignment, Error> {
        let (now, generation) = self.generation().await?;
        generation.require_work(now)?;
        self.owner(key).await?.ok_or_else(|| Error::refused(Reason::NotFound, format!("{key} has no owner")))
    }

    pub async fn assign(&self, Assign { key, cell }: &Assign) -> Result<Assignment, Error> {
        let earlier = self.owner(key).await?;
        if let Some(owner) = &earlier {
            let locked = self.lock(&owner.cell).await?;
            locked.generation.require_work(locked.now)?;
            if !locked.known()?.has_lost_its_keys() {
                return Ok(owner.clone());
            }
        }
        let candidates = match cell {
            Some(cell) => vec![cell.clone()],
            None => self.emptiest().await?,
        };
        for cell in &candidates {
            // An ownerless key is moved under its old cell's lock, since that cell could otherwise get it back meanwhile.
            let mut locked = self.lock(earlier.as_ref().map_or(cell, |it| &it.cell)).await?;
            locked.generation.require_work(locked.now)?;
            if let Some(owner) = earlier.as_ref().filter(|_| locked.known().is_ok_and(|it| !it.has_lost_its_keys())) {
                return Ok(owner.clone());
            }
            sqlx::raw_sql(self.dialect.lock_room_to_assign).execute(&mut *locked.db).await?;
            if self.overview_in(&mut locked.db, cell, locked.now).await?.is_some_and(|it| it.has_room()) {
                match &earlier {
                    Some(_) => drop(self.give(&mut locked, &[key.to_string()], cell).await?),
                    None => {
                        let insert = "INSERT INTO assignments (work_key, cell, epoch) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
                        let insert = sqlx::query(insert).bind(key.as_str()).bind(cell.as_str());
                        insert.bind(self.new_epoch(&mut locked).await?).execute(&mut *locked.db).await?;
                    }
                }
                locked.commit().await?;
                return self.owner(key).await?.ok_or_else(|| Error::Unavailable(format!("{key} was released at once")));
            }
        }
        Err(Error::refused(Reason::NoRoom, format!("no cell can take {key}")))
    }

    /// Starts moving a cell's work. If it does not fit, nothing changes. Returns whether another call is needed.
    pub async fn migrate(&self, from: &CellId, wish: &Migrate) -> Result<bool, Error> {
        let (end, mut has_more) = (Instant::now() + BATCHES_FOR, self.mark_batch(from, wish, true).await?);
        while has_more && Instant::now() < end {
            has_more = self.mark_batch(from, wish, false).await?;
        }
        self.place(from, &wish.targets()).await.map(|()| has_more)
    }

    /// Keys that the cell has not released yet stay on it. A large cell takes several calls.
    pub async fn cancel_migration(&self, from: &CellId) -> Result<(), Error> {
        let (end, mut is_first) = (Instant::now() + BATCHES_FOR, true);
        while Instant::now() < end {
            let mut locked = self.lock(from).await?;
            locked.generation.require_whole()?;
            locked.known()?;
            sqlx::raw_sql(self.dialect.lock_room_to_migrate).execute(&mut *locked.db).await?;
            let targets = self.targets(&mut locked).await?;
            let keys = self.keys(&mut locked, targets.iter().map(Some), BATCH).await?;
            if keys.is_empty() {
                break;
            }
            self.mark(&mut locked, &keys, None).await?;
            if std::mem::take(&mut is_first) {
                self.note(&mut locked, Action::MigrationCancelled, "").await?;
            }
            locked.commit().await?;
        }
        Ok(())
    }

    /// Returns whether there is more to do.
    async fn mark_batch(&self, from: &CellId, wish: &Migrate, is_first: bool) -> Result<bool, Error> {
        let (mut locked, to) = (self.lock(from).await?, wish.targets());
        locked.generation.require_whole()?;
        locked.known()?;
        let rooms = self.rooms(&mut locked, &to).await?;
        let mut astray = self.targets(&mut locked).await?;
        astray.retain(|target| !wish.adds && rooms.iter().all(|(cell, _)| cell != target));
        let unowned = self.count_unowned(&mut locked, &astray).await?.unowned.saturating_sub(wish.keep);
        let shares = spread(unowned, &rooms);
        if shares.is_empty() || shares.iter().map(|(_, share)| share).sum::<u64>() < unowned {
            let named = Vec::from_iter(to.iter().map(CellId::as_str)).join(", ");
            let message = format!("{named} is not another healthy, admitting cell with room for {unowned}");
            return Err(Error::refused(Reason::NoRoom, message));
        }
        if is_first {
            let to =
                if let [(only, _)] = &shares[..] { format!("to {only}") } else { format!("({})", in_words(&shares)) };
            self.note(&mut locked, Action::Migration, &format!("{unowned} assignments {to}")).await?;
        }
        let mut keys = self.keys(&mut locked, astray.iter().map(Some).chain([None]), BATCH.min(unowned)).await?;
        for (cell, share) in spread(keys.len() as u64, &shares) {
            self.mark(&mut locked, &keys.split_off(keys.len() - share as usize), Some(&cell)).await?;
        }
        locked.commit().await?;
        Ok(unowned > BATCH)
    }

    async fn mark(&self, locked: &mut Locked, keys: &[String], to: Option<&CellId>) -> Result<(), Error> {
        let update = locked.query(self.dialect.releases.mark).bind(json!(keys).to_string());
        update.bind(to.map_or("", CellId::as_str)).execute(&mut *locked.db).await?;
        Ok(())
    }

    /// Only for keys that are ownerless. Returns how many were still on the locked cell.
    pub(super) async fn give(&self, locked: &mut Locked, keys: &[String], to: &CellId) -> Result<u64, Error> {
        let update = locked.query(self.dialect.releases.migrate).bind(json!(keys).to_string());
        let update = update.bind(to.as_str()).bind(self.new_epoch(locked).await?);
        Ok(update.execute(&mut *locked.db).await?.rows_affected())
    }

    /// Up to `limit` of the locked cell's keys that are on their way to one of `targets`, where `None` is nowhere.
    pub(super) async fn keys(
        &self,
        locked: &mut Locked,
        targets: impl Iterator<Item = Option<&CellId>>,
        limit: u64,
    ) -> Result<Vec<String>, Error> {
        let mut keys: Vec<String> = Vec::new();
        for target in Vec::from_iter(targets) {
            // The order makes Postgres go by the index, and not read again the rows that earlier batches took.
            let select = sqlx::query_scalar(match target {
                Some(_) => {
                    "SELECT work_key FROM assignments WHERE cell = $1 AND migrating_to BETWEEN $3 AND $3 ORDER BY migrating_to LIMIT $2"
                }
                None => {
                    "SELECT work_key FROM assignments WHERE cell = $1 AND migrating_to IS NULL ORDER BY cell, migrating_to LIMIT $2"
                }
            });
            let select = select.bind(locked.cell.as_str()).bind(limit as i64 - keys.len() as i64);
            let select = target.into_iter().fold(select, |select, target| select.bind(target.as_str()));
            keys.extend(select.fetch_all(&mut *locked.db).await?.into_iter().collect::<Vec<String>>());
        }
        Ok(keys)
    }

    /// The cells to which some of this one's keys are on their way. Each takes one step through the index.
    pub(super) async fn targets(&self, locked: &mut Locked) -> Result<Vec<CellId>, Error> {
        let mut targets: Vec<CellId> = Vec::new();
        loop {
            let select = "SELECT migrating_to FROM assignments WHERE cell = $1 AND migrating_to > $2 ORDER BY migrating_to LIMIT 1";
            let select = locked.query(select).bind(targets.last().map_or("", CellId::as_str));
            let Some(row) = select.fetch_optional(&mut *locked.db).await? else { return Ok(targets) };
            targets.push(cell::text(&row, "migrating_to")?);
        }
    }

    pub(super) async fn work(&self, locked: &mut Locked) -> Result<Work, Error> {
        let mut astray = Vec::new();
        for target in self.targets(locked).await? {
            let select = sqlx::query(concat!("SELECT 1 FROM cells t WHERE t.id = $1 AND ", takes_work!("$2")));
            let select = select.bind(target.as_str()).bind(self.stale_at(locked.now).millis());
            astray.extend(select.fetch_optional(&mut *locked.db).await?.is_none().then_some(target));
        }
        self.count_unowned(locked, &astray).await
    }

    /// Keys that are on their way to a cell of `astray` count as unowned.
    async fn count_unowned(&self, locked: &mut Locked, astray: &[CellId]) -> Result<Work, Error> {
        let select = locked.query("SELECT assigned, assigned - migrating AS unmarked FROM loads WHERE cell = $1");
        let Some(row) = select.fetch_optional(&mut *locked.db).await? else { return Ok(Work::default()) };
        let count = |name| row.try_get(name).map(i64::unsigned_abs);
        let mut work = Work { assignments: count("assigned")?, unowned: count("unmarked")? };
        for target in astray {
            let select = locked.query("SELECT COUNT(*) FROM assignments WHERE cell = $1 AND migrating_to = $2");
            let lost: i64 = select.bind(target.as_str()).fetch_one(&mut *locked.db).await?.try_get(0)?;
            work.unowned += lost.unsigned_abs();
        }
        Ok(work)
    }

    /// The room on those of `cells` that can take the locked cell's work. It stays as it is until the transaction ends.
    pub(super) async fn rooms(&self, locked: &mut Locked, cells: &[CellId]) -> Result<Shares, Error> {
        // Every transaction takes this lock before the one that a change of assignments takes.
        sqlx::raw_sql(self.dialect.lock_room_to_migrate).execute(&mut *locked.db).await?;
        let others = self.replacements(locked, cells).await?.into_iter().filter(|(cell, _)| *cell != locked.cell);
        Ok(others.filter_map(|(cell, it)| Some((cell, it.usable_room()?))).collect())
    }

    /// Those of `cells` that the director knows, each once.
    pub(super) async fn replacements(
        &self,
        locked: &mut Locked,
        cells: &[CellId],
    ) -> Result<Vec<(CellId, Replacement)>, Error> {
        if cells.len() > MAX_REPLACEMENTS {
            return Err(Error::refused(Reason::BadRequest, format!("name at most {MAX_REPLACEMENTS} replacements")));
        }
        let mut known = Vec::new();
        for cell in BTreeSet::from_iter(cells) {
            let overview = self.overview_in(&mut locked.db, cell, locked.now).await?;
            known.extend(overview.map(|it| (cell.clone(), it.as_replacement())));
        }
        Ok(known)
    }

    async fn owner(&self, key: &WorkKey) -> Result<Option<Assignment>, Error> {
        let select = sqlx::query(
            "SELECT a.cell, a.migrating_to, c.origin FROM assignments a JOIN cells c ON c.id = a.cell
             WHERE a.work_key = $1",
        );
        let Some(row) = select.bind(key.as_str()).fetch_optional(&self.pool).await? else { return Ok(None) };
        Ok(Some(Assignment {
            key: key.clone(),
            cell: cell::text(&row, "cell")?,
            origin: cell::text(&row, "origin")?,
            migrating_to: cell::optional_text(&row, "migrating_to")?,
        }))
    }
}

pub(super) fn spread(keys: u64, rooms: &Shares) -> Shares {
    let shares = assignment::spread(keys, &Vec::from_iter(rooms.iter().map(|(_, room)| *room)));
    rooms.iter().map(|(cell, _)| cell.clone()).zip(shares).collect()
}

pub(super) fn in_words(shares: &[(CellId, u64)]) -> String {
    let given = shares.iter().filter(|(_, share)| *share > 0);
    Vec::from_iter(given.map(|(cell, share)| format!("{share} to {cell}"))).join(", ")
}
