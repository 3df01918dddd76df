//! Every heartbeat is read, judged and written by the same code, alone or in a batch.

use std::time::Duration;

use aws_lc_rs::hmac;
use cellfence_core::{
    CellId, Link, Time,
    api::director::{Heartbeat, HeartbeatAnswer, MAX_KEYS, Refusal, Standing},
    ownership::{
        CellRecord, Contact,
        failover::Habits,
        permit::{self, Caller, Past},
        restore::{Claim, Claimant, Generation, Position, Seen, Sign},
    },
};
use serde_json::{Value, json};
use sqlx::{AnyConnection, Row, any::AnyRow};

use super::{
    Locked, Store,
    cell::{self, CellRow},
    millis, read_generation,
};
use crate::Error;

/// How many earlier machines of one cell are remembered. One that is dropped has no permit, and is back if it calls.
const MAX_MACHINES: i64 = 256;

/// `$beats` is a table of the elements of the JSON array `$1`. The limit tells the planner that they are few.
macro_rules! statements {
    (beats: $beats:literal, lock: $lock:literal, now: $now:expr) => {
        heartbeats::Statements {
            lock: concat!("SELECT id FROM cells WHERE id IN (SELECT value ->> 'cell' FROM ", $beats, " LIMIT $2) ", $lock),
            read: concat!(
                "SELECT c.*, g.*, (", $now, ") AS now, (SELECT migrating FROM loads l WHERE l.cell = c.id) AS migrating,
                    (SELECT 2 * refused + held FROM incarnations i
                        WHERE i.cell = c.id AND i.incarnation = beat ->> 'incarnation') AS past
                FROM (SELECT value AS beat FROM ", $beats, " LIMIT $2) AS beats, cells c, generation g
                WHERE c.id = beat ->> 'cell'"
            ),
            write: concat!(
                "UPDATE cells SET incarnation = beat ->> 'incarnation', instance_id = beat ->> 'instance_id',
                    origin = beat ->> 'origin', leases = CAST(beat ->> 'leases' AS BIGINT),
                    connections = CAST(beat ->> 'connections' AS BIGINT), capacity = CAST(beat ->> 'capacity' AS BIGINT),
                    own_assignments = CAST(beat ->> 'assignments' AS BIGINT), heartbeat_at = CAST(beat ->> 'at' AS BIGINT),
                    permit_ms = CAST(beat ->> 'permit_ms' AS BIGINT), serial = CAST(beat ->> 'serial' AS BIGINT),
                    contact_incarnation = beat ->> 'contact_incarnation', contact_instance_id = beat ->> 'contact_id',
                    contact_machine = beat ->> 'contact_machine', contact_at = CAST(beat ->> 'contact_at' AS BIGINT),
                    earlier_permit_ends = CAST(beat ->> 'earlier_ends' AS BIGINT), confirms = CAST(beat ->> 'confirms' AS BIGINT),
                    supervised = CAST(beat ->> 'supervised' AS BIGINT)
                FROM (SELECT value AS beat FROM ", $beats, " LIMIT $2) AS beats WHERE id = beat ->> 'cell'"
            ),
        }
    };
}
pub(super) use statements;

pub(super) struct Statements {
    /// Passes over a row that is held, so a batch waits for nobody.
    pub lock: &'static str,
    /// A statement of its own, so that it sees all that was committed before the rows were taken.
    pub read: &'static str,
    pub write: &'static str,
}

/// A heartbeat with what came beside it.
#[derive(Clone, Debug)]
pub struct Call {
    pub cell: CellId,
    pub beat: Heartbeat,
    /// The machine that Google's token names.
    pub machine: Option<Link>,
    pub seen: Option<Seen>,
    pub habits: Habits,
}

/// A call with the terms by which it is judged.
#[derive(Clone)]
pub(super) struct Pending {
    pub call: Call,
    stale_after: Duration,
    permit_term: Duration,
}

pub(super) struct Judged {
    before: CellRow,
    pub after: CellRow,
    /// `None` for an incarnation that was never heard from.
    past: Option<Past>,
    /// Set if the cell's claim to a later ledger is unproved, and could be seconded.
    claimant: Option<Claimant>,
    shows_restore: bool,
    has_leaving_work: bool,
    pub answer: Result<HeartbeatAnswer, Refusal>,
}

impl Judged {
    /// Whether the cell's own row is all that there is to read and write.
    pub(super) fn is_routine(&self) -> bool {
        let is_known = self.past == Some(Past::Held) && !self.has_new_caller() && !self.has_new_holder();
        self.answer.is_ok() && is_known && !self.shows_restore && self.claimant.is_none() && !self.has_leaving_work
    }

    fn has_new_holder(&self) -> bool {
        self.before.record.heartbeat.incarnation != self.after.record.heartbeat.incarnation
    }

    fn has_new_caller(&self) -> bool {
        self.before.record.contact.instance_id != self.after.record.contact.instance_id
    }
}

impl Pending {
    /// Refused or not, the heartbeat is recorded as contact: a cell that still calls is not off.
    fn judge(&self, row: &AnyRow) -> Result<Judged, Error> {
        let (Call { cell, beat, machine, seen, habits }, before) = (&self.call, CellRow::read(row, self.stale_after)?);
        let (now, stored) = read_generation(row)?;
        let sign = signer(&cell::text::<String>(row, "position_key")?, cell);
        let claim = seen.map_or(Claim::None, |seen| stored.claim(seen, before.serial, &sign));
        let counts = claim == Claim::Unproved && before.standing() == Standing::Open && stored.restored_at.is_none();
        let claimant = counts.then(|| Claimant { cell: cell.clone(), at: now });
        let first = cell::optional_text(row, "claimant")?.zip(row.try_get::<Option<i64>, _>("claimed_at")?);
        let first = first.map(|(cell, at)| Claimant { cell, at: Time::from_millis(at) });
        let is_seconded =
            first.zip(claimant.as_ref()).is_some_and(|(first, it)| first.is_seconded_by(it, self.permit_term));
        let shows_restore = stored.restored_at.is_none() && (claim == Claim::Proved || is_seconded);
        let generation = Generation { restored_at: stored.restored_at.or(shows_restore.then_some(now)), ..stored };
        let past = row.try_get::<Option<i64>, _>("past")?.map(|past| match past {
            0 => Past::NeverHeld,
            1 => Past::Held,
            _ => Past::Refused,
        });
        let (incarnation, instance_id) = (beat.incarnation.clone(), beat.instance_id.clone());
        let caller = Caller {
            incarnation: &incarnation,
            machine: &instance_id,
            past: past.unwrap_or_default(),
            seen: *seen,
            claim,
        };
        let granted = before.permit().grant(caller, before.standing(), &generation, now, self.permit_term);

        let mut after = before.clone();
        let is_this_machine = |link: &Link| link.name() == instance_id.as_str();
        after.contact_machine = machine.iter().chain(&before.contact_machine).find(|it| is_this_machine(it)).cloned();
        after.record.contact = Contact { at: now, incarnation, instance_id };
        let answer = granted.map(|permit| {
            let position = Position::after(generation.number, before.serial, &sign);
            (after.permit_ends, after.earlier_permit_ends) = (permit.ends, permit.earlier_ends);
            (after.serial, after.habits, after.record.heartbeat_at) = (position.serial, *habits, now);
            after.record.heartbeat = permit::remembered(beat, &before.record.heartbeat);
            HeartbeatAnswer {
                admitting: before.record.admitting && generation.require_work(now).is_ok(),
                release: Vec::new(),
                stale_after_ms: millis(self.permit_term.min(self.stale_after)),
                permit_ms: millis(self.permit_term),
                position,
            }
        });
        let has_leaving_work = row.try_get::<Option<i64>, _>("migrating")? > Some(0)
            && generation.restored_at.is_none()
            && !before.ownerless;
        Ok(Judged { before, after, past, claimant, shows_restore, has_leaving_work, answer })
    }
}

fn signer(secret: &str, cell: &CellId) -> impl Sign + use<> {
    let (key, cell) = (hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), cell.clone());
    move |generation: u64, count: u64| {
        let tag = hmac::sign(&key, format!("{cell} {generation} {count}").as_bytes());
        u32::from_be_bytes(tag.as_ref().first_chunk().copied().unwrap_or_default())
    }
}

impl Statements {
    /// Judges calls whose cells' rows this transaction holds.
    pub(super) async fn judge(&self, db: &mut AnyConnection, calls: &[&Pending]) -> Result<Vec<Judged>, Error> {
        let named = |it: &&Pending| json!({ "cell": it.call.cell, "incarnation": it.call.beat.incarnation });
        let select = sqlx::query(self.read).bind(Value::from_iter(calls.iter().map(named)).to_string());
        let mut judged = Vec::new();
        for row in select.bind(calls.len() as i64).fetch_all(db).await? {
            let cell: CellId = cell::text(&row, "id")?;
            judged.extend(calls.iter().find(|it| it.call.cell == cell).map(|it| it.judge(&row)).transpose()?);
        }
        Ok(judged)
    }

    pub(super) async fn write(&self, db: &mut AnyConnection, judged: &[Judged]) -> Result<(), Error> {
        let columns = |Judged { after: row, .. }: &Judged| {
            let (beat, contact) = (&row.record.heartbeat, &row.record.contact);
            json!({
                "cell": row.id, "incarnation": beat.incarnation, "instance_id": beat.instance_id, "origin": beat.origin,
                "leases": beat.leases, "connections": beat.connections, "capacity": beat.capacity,
                "assignments": beat.assignments, "at": row.record.heartbeat_at.millis(),
                "permit_ms": row.permit_ms(row.permit_ends), "serial": row.serial,
                "contact_incarnation": contact.incarnation, "contact_id": contact.instance_id,
                "contact_machine": row.contact_machine, "contact_at": contact.at.millis(),
                "earlier_ends": row.earlier_permit_ends.millis(), "confirms": row.habits.confirms.map(u8::from),
                "supervised": u8::from(row.habits.supervised),
            })
        };
        let update = sqlx::query(self.write).bind(Value::from_iter(judged.iter().map(columns)).to_string());
        update.bind(judged.len() as i64).execute(db).await?;
        Ok(())
    }
}

impl Store {
    pub async fn answer(&self, call: Call) -> Result<HeartbeatAnswer, Error> {
        self.note_listening_soon();
        let pending = Pending { call, stale_after: self.terms.stale_after, permit_term: self.terms.permit_term };
        if let Some(answer) = self.batches.accept(pending.clone()).await {
            return Ok(answer);
        }
        let (_slot, Call { cell, beat, .. }) = (self.lone_heartbeats.acquire().await, &pending.call);
        let mut locked = self.lock_registered(cell, beat, None).await?;
        let judged = self.dialect.heartbeats.judge(&mut locked.db, &[&pending]).await?;
        self.dialect.heartbeats.write(&mut locked.db, &judged).await?;
        let mut judged = judged.into_iter().next().ok_or_else(cell::unknown)?;
        self.remember(&mut locked, &judged).await?;
        if let (Ok(answer), true) = (&mut judged.answer, judged.has_leaving_work) {
            let leaving = locked.query(
                "SELECT work_key FROM assignments WHERE cell = $1 AND migrating_to IS NOT NULL ORDER BY migrating_to LIMIT $2",
            );
            let rows = leaving.bind(MAX_KEYS as i64).fetch_all(&mut *locked.db).await?;
            answer.release = rows.iter().map(|row| cell::text(row, "work_key")).collect::<Result<_, _>>()?;
        }
        locked.commit().await?;
        Ok(judged.answer?)
    }

    /// What a heartbeat leaves outside the cell's row.
    async fn remember(&self, locked: &mut Locked, judged: &Judged) -> Result<(), Error> {
        let Judged { before, after, .. } = judged;
        let contact = &after.record.contact;
        if judged.past.is_none() || (judged.past == Some(Past::NeverHeld) && judged.answer.is_ok()) {
            let upsert = locked.query(
                "INSERT INTO incarnations (cell, incarnation, held) VALUES ($1, $2, $3)
                 ON CONFLICT (cell, incarnation) DO UPDATE SET held = $3",
            );
            let upsert = upsert.bind(contact.incarnation.as_str());
            upsert.bind(i64::from(judged.answer.is_ok())).execute(&mut *locked.db).await?;
        }
        if judged.has_new_holder() {
            let update = locked.query("UPDATE cells SET holder_epoch = $2 WHERE id = $1");
            update.bind(self.new_epoch(locked).await?).execute(&mut *locked.db).await?;
        }
        if judged.has_new_caller() {
            remember_machine(locked, before).await?;
        }
        if before.closed == Some(Standing::Fenced) {
            self.raise_alarm(locked, &format!("a heartbeat came from machine {}", contact.instance_id)).await?;
        }
        if let Some(Claimant { cell, at }) = &judged.claimant {
            tracing::warn!(%cell, "a cell names a permit that this director did not grant");
            let update = sqlx::query("UPDATE generation SET claimant = $1, claimed_at = $2");
            update.bind(cell.as_str()).bind(at.millis()).execute(&mut *locked.db).await?;
        }
        if judged.shows_restore {
            self.notice_restore(locked, "its agent has seen a later ledger").await?;
        }
        Ok(())
    }

    /// For a cell with no agent. One that is known already stays as it is.
    pub async fn register(&self, cell: &CellId) -> Result<(), Error> {
        self.lock_registered(cell, &CellRecord::never_called().heartbeat, Some(CellRecord::NEVER)).await?.commit().await
    }

    /// A cell that is not known gets a row first, as heard `at` or now, with no permit out.
    pub(super) async fn lock_registered(
        &self,
        cell: &CellId,
        beat: &Heartbeat,
        at: Option<Time>,
    ) -> Result<Locked, Error> {
        let mut locked = self.lock(cell).await?;
        if locked.row.is_some() {
            return Ok(locked);
        }
        let insert = locked.query(
            "INSERT INTO cells (id, incarnation, instance_id, origin, heartbeat_at, permit_ms,
                                contact_incarnation, contact_instance_id, contact_at)
             VALUES ($1, $2, $3, $4, $5, 0, $2, $3, $5) ON CONFLICT (id) DO NOTHING",
        );
        let insert = insert.bind(beat.incarnation.as_str()).bind(beat.instance_id.as_str()).bind(beat.origin.as_str());
        insert.bind(at.unwrap_or(locked.now).millis()).execute(&mut *locked.db).await?;
        locked.commit().await?;
        self.lock(cell).await
    }
}

/// Keeps the caller that `row` names, as another takes its place.
async fn remember_machine(locked: &mut Locked, row: &CellRow) -> Result<(), Error> {
    let Some(machine) = row.last_machine() else { return Ok(()) };
    let upsert = locked.query(
        "INSERT INTO machines (cell, instance_id, link, called_at) VALUES ($1, $2, NULLIF($3, ''), $4)
         ON CONFLICT (cell, instance_id) DO UPDATE SET link = COALESCE(excluded.link, machines.link), called_at = $4",
    );
    upsert
        .bind(machine.id.as_str())
        .bind(machine.link.as_ref().map_or("", Link::as_str))
        .bind(row.record.contact.at.millis())
        .execute(&mut *locked.db)
        .await?;
    let forget = locked.query(
        "DELETE FROM machines WHERE cell = $1 AND instance_id <> $2
           AND instance_id NOT IN (SELECT instance_id FROM machines WHERE cell = $1 ORDER BY called_at DESC LIMIT $3)",
    );
    forget.bind(row.record.heartbeat.instance_id.as_str()).bind(MAX_MACHINES).execute(&mut *locked.db).await?;
    Ok(())
}
