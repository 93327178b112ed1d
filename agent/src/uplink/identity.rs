//! The host's key and certificate, and where its controller is.

use std::net::IpAddr;
use std::path::PathBuf;

use belay_protocol::tls::{ClientTls, Credentials, TlsError};
use serde::{Deserialize, Serialize};

use crate::sys::paths::Paths;
use crate::sys::stored::{self, StoreError, Stored};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Identity {
    /// Those in use at the last successful connection.
    pub urls: Vec<String>,
    pub addresses: Vec<IpAddr>,
    pub enrolment: Option<Enrolment>,
    pub application: Option<Application>,
    /// Digests of the tokens that this host has enrolled with. One may stay in its settings, and must not undo a removal.
    pub spent_tokens: Vec<String>,
}

impl Stored for Identity {
    const FORMAT: u32 = 1;
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Enrolment {
    pub machine_id: String,
    pub credentials: Credentials,
    pub ca_bundle: String,

    /// The controller has said that it no longer knows this host.
    pub removed: bool,
}

/// A key that is on disk before the controller sees it, so that asking again after a lost reply
/// or a crash finds the same machine.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Application {
    pub key: String,
    pub token_digest: String,
}

impl Identity {
    pub fn load(paths: &Paths) -> Result<Self, StoreError> {
        Ok(stored::load(&path(paths))?.unwrap_or_default())
    }

    /// Changes this only once the change is on disk, and writes nothing if there is none.
    pub fn update(
        &mut self,
        paths: &Paths,
        edit: impl FnOnce(&mut Self),
    ) -> Result<(), StoreError> {
        let mut next = self.clone();
        edit(&mut next);
        if next != *self {
            stored::save(&path(paths), &next)?;
            *self = next;
        }
        Ok(())
    }
}

impl Enrolment {
    pub fn tls(&self) -> Result<ClientTls, TlsError> {
        ClientTls::mutual(&self.ca_bundle, &self.credentials)
    }
}

fn path(paths: &Paths) -> PathBuf {
    paths.state_dir().join("identity.json")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::samples;

    #[test]
    fn stored_identities_open_whole_with_a_usable_key() {
        let identities = samples::open_whole::<Identity>("identity.json");
        let enrolments = Vec::from_iter(identities.into_iter().filter_map(|it| it.enrolment));
        assert!(!enrolments.is_empty() && enrolments.iter().all(|it| it.tls().is_ok()));
    }
}
