//! Replacing the CA in two steps, so that nobody is locked out by surprise.
//!
//! Between them both CAs are trusted. The new one signs for clients, and the old one still vouches for the controller, so
//! a host that was offline gets in and catches up.

use std::sync::{Arc, PoisonError};

use belay_protocol::tls::{Credentials, Fingerprint};
use belay_protocol::v1::{self, MachineState};
use tracing::info;

use super::{Operator, Service, State};
use crate::error::{Error, Result};
use crate::pki::Authority;
use crate::store::{Db, Durability};

const CURRENT: &str = "authority";
const NEXT: &str = "nextAuthority";
const NAMES_SHOWN: usize = 10;

/// Makes the CA if the store has none.
pub(super) fn load(db: Db, host_lifetime: std::time::Duration) -> Result<Authority> {
    if db.setting::<Credentials>(CURRENT)?.is_none() {
        db.set_setting(CURRENT, &Authority::generate()?)?;
    }
    let current = db.setting(CURRENT)?.ok_or(Error::internal("the CA was not stored"))?;
    Authority::load(current, db.setting::<Option<Credentials>>(NEXT)?.flatten(), host_lifetime)
}

impl Service {
    pub fn rotation(&self) -> Result<v1::Rotation> {
        describe(self.state().store.read(), &self.authority())
    }

    /// Asking again while a rotation is under way changes nothing.
    pub fn start_rotation(&self, by: &Operator) -> Result<v1::Rotation> {
        by.require_write()?;
        let mut state = self.state();
        if self.authority().next_der().is_none() {
            self.change_authority(&mut state, |db| db.set_setting(NEXT, &Authority::generate()?))?;
            info!("{} started a rotation of the CA", by.name());
        }
        describe(state.store.read(), &self.authority())
    }

    pub fn finish_rotation(&self, by: &Operator, force: bool) -> Result<v1::Rotation> {
        by.require_write()?;
        let mut state = self.state();
        let rotation = describe(state.store.read(), &self.authority())?;
        let behind = [rotation.operators_behind, rotation.machines_behind].concat();
        if !behind.is_empty() && !force {
            return Err(Error::NotNow(format!(
                "{} would be locked out, among them {}; hosts catch up when they connect, and operators with \
                 `belayctl operator renew`. --force goes ahead without them",
                behind.len(),
                behind[..behind.len().min(NAMES_SHOWN)].join(", ")
            )));
        }
        self.change_authority(&mut state, |db| {
            let none = || {
                Error::NotNow(
                    "no rotation is under way; start one with `belayctl ca rotate`".into(),
                )
            };
            db.set_setting(
                CURRENT,
                &db.setting::<Option<Credentials>>(NEXT)?.flatten().ok_or_else(none)?,
            )?;
            db.set_setting(NEXT, &None::<Credentials>)
        })?;
        info!("{} finished the rotation of the CA", by.name());
        describe(state.store.read(), &self.authority())
    }

    /// Each host then connects anew, and is told to renew.
    fn change_authority(
        &self,
        state: &mut State,
        change: impl FnOnce(Db) -> Result<()>,
    ) -> Result<()> {
        let lifetime = self.authority().host_lifetime;
        let authority = state
            .store
            .write(Durability::Now, |db| change(db).and_then(|()| load(db, lifetime)))?;
        *self.0.authority.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(authority);
        for id in state.sessions.keys().cloned().collect::<Vec<_>>() {
            state.hang_up(&id, Error::NotNow("the controller's CA has changed".into()));
            state.announce(&id);
        }
        Ok(())
    }
}

fn describe(db: Db, authority: &Authority) -> Result<v1::Rotation> {
    let fingerprint = |der| Fingerprint::of(der).to_string();
    let mut rotation = v1::Rotation { ca: fingerprint(&authority.der), ..v1::Rotation::default() };
    if let Some(next) = authority.next_der() {
        let trust = authority.trust();
        let machines = db
            .machines()?
            .into_iter()
            .filter(|it| it.state != MachineState::Rejected && it.trust != trust);
        rotation.next_ca = Some(fingerprint(next));
        rotation.machines_behind = machines.map(|it| it.labels.name.unwrap_or(it.id)).collect();
        rotation.operators_behind =
            db.accounts()?.into_iter().filter(|it| it.trust != trust).map(|it| it.name).collect();
    }
    Ok(rotation)
}
