//! Giving ownerless keys to other cells, a batch at a time. The cell that had them has lost them all already.

use std::collections::BTreeMap;

use cellfence_core::{
    CellId,
    api::audit::{Action, Event},
};
use tokio::time::Instant;

use super::{
    Locked, Store,
    work::{BATCH, BATCHES_FOR, Shares, in_words, spread},
};
use crate::Error;

impl Store {
    /// Does nothing for a cell that has its keys. The sweep goes on with what is left after a few seconds.
    pub(super) async fn place(&self, from: &CellId, preferred: &[CellId]) -> Result<(), Error> {
        let (end, mut moved) = (Instant::now() + BATCHES_FOR, BTreeMap::<CellId, u64>::new());
        loop {
            let anywhere = self.emptiest().await.unwrap_or_default();
            let mut locked = self.lock(from).await?;
            if !locked.known()?.has_lost_its_keys() || locked.generation.require_work(locked.now).is_err() {
                return Ok(());
            }
            let attempt = self.latest_attempt(&mut locked).await?;
            let bound = attempt.as_ref().map(|it| it.binding.replacements()).unwrap_or_default();
            let batch = self.place_batch(&mut locked, [preferred, &bound, &anywhere]).await?;
            let is_last = batch.iter().all(|(_, count)| *count == 0) || Instant::now() >= end;
            batch.into_iter().for_each(|(cell, count)| *moved.entry(cell).or_default() += count);
            if is_last {
                let words = in_words(&Vec::from_iter(moved));
                if !words.is_empty() {
                    let event = Event::new(Action::WorkMoved, Some(from), words);
                    self.append(&mut locked.db, locked.now, Event { attempt: attempt.map(|it| it.id), ..event })
                        .await?;
                }
                self.end_failover(&mut locked, Instant::now() < end).await?;
                return locked.commit().await;
            }
            locked.commit().await?;
        }
    }

    /// A key goes where it was on its way to, and otherwise to the first of these lists of cells that has room.
    async fn place_batch(&self, locked: &mut Locked, choices: [&[CellId]; 3]) -> Result<Shares, Error> {
        let targets = self.targets(locked).await?;
        for target in &targets {
            if !self.rooms(locked, std::slice::from_ref(target)).await?.is_empty() {
                let keys = self.keys(locked, [Some(target)].into_iter(), BATCH).await?;
                return Ok(vec![(target.clone(), self.give(locked, &keys, target).await?)]);
            }
        }
        let mut keys = self.keys(locked, targets.iter().map(Some).chain([None]), BATCH).await?;
        let mut given = Vec::new();
        for cells in choices {
            let shares = spread(keys.len() as u64, &self.rooms(locked, cells).await?);
            for (cell, share) in shares.into_iter().filter(|(_, share)| *share > 0) {
                let count = self.give(locked, &keys.split_off(keys.len() - share as usize), &cell).await?;
                given.push((cell, count));
            }
        }
        Ok(given)
    }

    /// The cell takes work again once it has no key left. If the others have no room, a cell that has healed gets the
    /// rest itself: its earlier holders are refused, and its new one has a higher epoch.
    async fn end_failover(&self, locked: &mut Locked, found_no_room: bool) -> Result<(), Error> {
        let row = locked.known()?;
        let has_healed = Some(row.record.heartbeat_at) > row.failed_over_at && row.record.admitting;
        if row.ownerless && ((found_no_room && has_healed) || self.work(locked).await?.assignments == 0) {
            locked.query("UPDATE cells SET ownerless = 0 WHERE id = $1").execute(&mut *locked.db).await?;
        }
        Ok(())
    }
}
