//! A fence's alarm. Whether one counts is decided by [`cellfence_core::fences::watch`].

use cellfence_client::http::shorten;
use cellfence_core::{
    CellId,
    api::{audit::Action, director::Alarm},
    fences::watch,
};

use super::{Locked, Store};
use crate::Error;

impl Store {
    /// Records what a look of the broker's found.
    pub async fn set_alarm(&self, cell: &CellId, alarm: &Alarm) -> Result<(), Error> {
        let mut locked = self.lock(cell).await?;
        locked.known()?;
        if watch::counts(&self.read_ledger(&mut locked, &[]).await?, alarm) {
            match &alarm.broken {
                Some(why) => self.raise_alarm(&mut locked, &shorten(why)).await?,
                None => {
                    locked.query("UPDATE cells SET broken = NULL WHERE id = $1").execute(&mut *locked.db).await?;
                    self.note(&mut locked, Action::FenceHolds, "").await?;
                }
            }
        }
        locked.commit().await
    }

    /// Raising it again moves `broken_at` on, so that no look that began earlier can end it.
    pub(super) async fn raise_alarm(&self, locked: &mut Locked, why: &str) -> Result<(), Error> {
        let row = locked.known()?;
        let at = locked.now.millis().max(row.broken_at.map_or(0, |last| last.millis() + 1));
        let update = locked.query("UPDATE cells SET broken = $2, broken_at = $3 WHERE id = $1");
        update.bind(why).bind(at).execute(&mut *locked.db).await?;
        if row.broken.is_none() {
            self.note(locked, Action::FenceBroken, why).await?;
        }
        Ok(())
    }
}
