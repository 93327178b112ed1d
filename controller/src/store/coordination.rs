//! What replicas need to work side by side: heartbeats, a lease, guards and relayed questions.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::events::Event;
use super::sql::{Db, Row, json, params};
use crate::domain::presence::Presence;
use crate::domain::rollout::REDIAL_TIMEOUT;
use crate::error::{Error, Result};

/// Longer than anyone waits for an answer.
const QUESTIONS_KEPT: Duration = Duration::from_mins(4);
const REPLICAS_KEPT: Duration = Duration::from_hours(24);

/// A rule that spans several records, which no one record's version can protect.
#[derive(Clone, Copy, Debug)]
pub enum Guard {
    /// No two machines are given one address.
    Addresses,
    /// There is one CA, and one rotation at a time.
    Authority,
    /// Imports have IDs of their own, and no two rows are for one host.
    Imports,
    /// Names are unique, and someone keeps full rights.
    Operators,
    /// One rollout runs at a time.
    Rollouts,
}

/// The right to drive rollouts. Each new holder has a higher epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lease {
    pub epoch: i64,
}

pub(super) fn millis(time: Duration) -> i64 {
    time.as_millis().try_into().unwrap_or(i64::MAX)
}

impl Db<'_> {
    /// Others who take this guard wait until the transaction ends. Take it before any row.
    pub fn guard(self, guard: Guard) -> Result<()> {
        let sql = "INSERT INTO guards VALUES ($1) ON CONFLICT (name) DO UPDATE SET name = $1";
        self.execute(sql, params![format!("{guard:?}")])
    }

    /// The replica counts as alive for this much longer. If it had ceased to, it has to take the
    /// lease anew, so that the time in which it stalled counts against no host.
    pub fn heartbeat(self, replica: &str, lasts: Duration) -> Result<()> {
        // One statement, so that its time cannot run out between the check and the renewal.
        let sql = "UPDATE replicas SET expires = now_ms() + $2 WHERE id = $1 AND expires > now_ms() RETURNING id";
        if self.any(sql, params![replica, millis(lasts)])? {
            return Ok(());
        }
        self.execute("UPDATE leases SET holder = '' WHERE holder = $1", params![replica])?;
        let sql = "INSERT INTO replicas VALUES ($1, now_ms() + $2) ON CONFLICT (id) DO UPDATE SET expires = excluded.expires";
        self.execute(sql, params![replica, millis(lasts)])
    }

    pub fn expire_replicas(self) -> Result<()> {
        self.execute("UPDATE replicas SET expires = now_ms() - 1 WHERE expires >= now_ms()", &[])
    }

    pub fn presence(self) -> Result<Presence> {
        let sql = "SELECT id, expires - now_ms() FROM replicas WHERE expires > now_ms() - $1";
        let read = |row: &mut Row| Ok((row.text()?, row.integer()?));
        let mut presence = Presence::default();
        for (id, left) in self.all(sql, params![millis(REDIAL_TIMEOUT)], read)? {
            if left > 0 { &mut presence.live } else { &mut presence.just_lost }.insert(id);
        }
        Ok(presence)
    }

    /// The lease and its holder, unless that replica has stopped.
    pub fn lease(self) -> Result<Option<(Lease, String)>> {
        let sql = "SELECT epoch, holder FROM leases JOIN replicas ON id = holder WHERE expires > now_ms()";
        self.one(sql, &[], |row| Ok((Lease { epoch: row.integer()? }, row.text()?)))
    }

    /// None if a live replica has it, or this one does not count as alive.
    pub fn take_lease(self, replica: &str) -> Result<Option<Lease>> {
        self.execute("INSERT INTO leases VALUES ('rollouts', '', 0) ON CONFLICT DO NOTHING", &[])?;
        self.execute("SELECT name FROM leases FOR UPDATE", &[])?;
        if self.lease()?.is_some() {
            return Ok(None);
        }
        let sql = "UPDATE leases SET holder = $1, epoch = epoch + 1
                   WHERE $1 IN (SELECT id FROM replicas WHERE expires > now_ms()) RETURNING epoch";
        self.one(sql, params![replica], |row| Ok(Lease { epoch: row.integer()? }))
    }

    /// Fails if another replica has taken the lease. Otherwise none can until the transaction ends.
    pub fn fence(self, lease: Lease) -> Result<()> {
        let held =
            self.any("SELECT name FROM leases WHERE epoch = $1 FOR UPDATE", params![lease.epoch])?;
        held.then_some(())
            .ok_or_else(|| Error::NotNow("another replica drives rollouts now".into()))
    }

    pub fn add_question(self, id: &str, replica: &str, question: &impl Serialize) -> Result<()> {
        self.announce(Event::Question);
        let sql = "INSERT INTO questions VALUES ($1, $2, now_ms(), 0, $3, NULL)";
        self.execute(sql, params![id, replica, json(question)?])
    }

    /// Those for this replica that are younger than `age`, by ID. Each is given out once.
    pub fn take_questions<T: DeserializeOwned>(
        self,
        replica: &str,
        age: Duration,
    ) -> Result<Vec<(String, T)>> {
        let sql = "UPDATE questions SET taken = 1 WHERE replica = $1 AND taken = 0 AND asked > now_ms() - $2
                   RETURNING id, question";
        self.all(sql, params![replica, millis(age)], |row| Ok((row.text()?, row.json()?)))
    }

    pub fn answer_question(self, id: &str, answer: &impl Serialize) -> Result<()> {
        self.execute("UPDATE questions SET answer = $2 WHERE id = $1", params![id, json(answer)?])
    }

    pub fn answer<T: DeserializeOwned>(self, id: &str) -> Result<Option<T>> {
        self.one(
            "SELECT answer FROM questions WHERE id = $1 AND answer IS NOT NULL",
            params![id],
            Row::json,
        )
    }

    /// Returns whether its replica had taken it, and so may have put it to the host.
    pub fn withdraw_question(self, id: &str) -> Result<bool> {
        let sql = "DELETE FROM questions WHERE id = $1 RETURNING taken";
        Ok(self.one(sql, params![id], Row::integer)? == Some(1))
    }

    pub(super) fn forget_old_replicas_and_questions(self) -> Result<()> {
        self.execute(
            "DELETE FROM questions WHERE asked < now_ms() - $1",
            params![millis(QUESTIONS_KEPT)],
        )?;
        self.execute(
            "DELETE FROM replicas WHERE expires < now_ms() - $1",
            params![millis(REPLICAS_KEPT)],
        )
    }
}
