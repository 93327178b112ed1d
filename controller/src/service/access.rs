//! Hosts' access: enrolment, renewal, and the check behind every call.

use std::time::SystemTime;

use belay_protocol::v1::{self, MachineState};
use jiff::Timestamp;
use tracing::info;

use super::{Service, tokens, view};
use crate::error::{Error, Result};
use crate::pki::{self, Claim, Role};
use crate::store::{Db, Durability, Machine};

const ENROL_AGAIN: &str = "to enrol it again, give it a new token from `belayctl token create`";
/// For each token, so that one which has leaked does not keep out the hosts of another.
pub(super) const MOST_PENDING: u32 = 10_000;

/// Proof that the caller is this host. Only [`Service::host`] makes one.
#[derive(Clone)]
pub struct Host {
    pub(super) id: String,
    pub(super) half_life: SystemTime,
}

impl Service {
    pub fn host(&self, claim: &Claim) -> Result<Host> {
        if claim.role != Role::Host {
            return Err(Error::Forbidden("this call needs a host's certificate".into()));
        }
        Ok(Host { id: known(self.state().store.read(), &claim.key)?, half_life: claim.half_life })
    }

    pub fn is_approved(&self, host: &Host) -> Result<bool> {
        let machine = self.state().store.read().machine(&host.id)?;
        Ok(machine.is_some_and(|machine| machine.state == MachineState::Approved))
    }

    /// The request's signature proves the key. A copy of the request gains only a certificate for a key that is not theirs.
    pub fn renew(&self, csr: &str) -> Result<v1::EnrolResponse> {
        let key = pki::requested_key(csr)?;
        let id = known(self.state().store.read(), &pki::fingerprint(&key))?;
        self.certify_host(id, &key)
    }

    fn certify_host(
        &self,
        machine_id: String,
        key: &rcgen::PublicKey,
    ) -> Result<v1::EnrolResponse> {
        let authority = self.authority();
        let certificate = authority.certify(Role::Host, &machine_id, key)?;
        Ok(v1::EnrolResponse { certificate, ca_bundle: authority.pem.clone(), machine_id })
    }

    /// The key is the identity. Hardware that looks like a known machine's is still a new machine.
    pub fn enrol(&self, request: v1::EnrolRequest) -> Result<v1::EnrolResponse> {
        let public_key = pki::requested_key(&request.csr)?;
        let key = pki::fingerprint(&public_key);
        let mut state = self.state();
        let id = state.store.write(Durability::Now, |db| {
            // A repeat after a lost reply succeeds even if the token has expired in between.
            if let Some(id) = db.id_with_key(&key)? {
                return Ok(id);
            }
            if db.is_revoked(&key)? {
                return Err(removed());
            }
            let token = tokens::redeem(db, &request.secret)?;
            if db.pending_with_token(&token)? >= MOST_PENDING {
                return Err(Error::NotNow(format!(
                    "{MOST_PENDING} hosts with this join token are pending; approve or remove some"
                )));
            }
            add_machine(db, key, token, &request.inventory.unwrap_or_default())
        })?;
        state.announce(&id);
        drop(state);
        info!(machine = %id, "enrolled");
        self.certify_host(id, &public_key)
    }
}

pub(super) fn removed() -> Error {
    Error::Unknown(format!("this host was removed from the controller; {ENROL_AGAIN}"))
}

fn known(db: Db, key: &str) -> Result<String> {
    match db.id_with_key(key)? {
        Some(id) => Ok(id),
        None if db.is_revoked(key)? => Err(removed()),
        None => {
            Err(Error::Unknown(format!("the controller has no record of this host; {ENROL_AGAIN}")))
        }
    }
}

fn add_machine(db: Db, key: String, token: String, inventory: &v1::Inventory) -> Result<String> {
    let machine = Machine {
        id: format!("{:016x}", u64::from_be_bytes(pki::random()?)),
        key,
        token: Some(token),
        trust: String::new(),
        state: MachineState::Pending,
        labels: Default::default(),
        enrolled_at: Timestamp::now(),
        approval: None,
        latest: None,
        outcome: None,
        current: None,
        spec: Default::default(),
        description: view::describe(inventory),
        status: None,
        agent_version: None,
        last_seen: None,
    };
    if db.machine(&machine.id)?.is_some() {
        return Err(Error::internal("drew a machine ID that is taken"));
    }
    db.save_machine(&machine)?;
    db.save_inventory(&machine, inventory)?;
    Ok(machine.id)
}
