//! Who may call: tokens, enrolment, and the check behind every call.

use std::time::Duration;

use belay_protocol::tls::{Credentials, Fingerprint};
use belay_protocol::token::Token;
use belay_protocol::v1::{self, MachineState};
use jiff::Timestamp;
use tracing::info;

use super::{Service, rfc3339, view};
use crate::error::{Error, Result};
use crate::pki::{self, Claim, Role};
use crate::store::{Db, Durability, Machine};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// An expired token is remembered this long, so that a host can be told what is wrong with it.
const TOKEN_AFTERLIFE: Duration = DAY.saturating_mul(30);
const ENROL_AGAIN: &str = "to enrol it again, give it a new token from `belayctl token create`";

/// Proof that the caller is an operator. Only [`Service::operator`] makes one.
#[derive(Clone)]
pub struct Operator {
    name: String,
}

impl Operator {
    pub fn name(&self) -> &str {
        &self.name
    }
}

/// Proof that the caller is this host. Only [`Service::host`] makes one.
#[derive(Clone)]
pub struct Host {
    pub(super) id: String,
}

impl Service {
    pub fn operator(&self, claim: &Claim) -> Result<Operator> {
        if claim.role != Role::Operator {
            return Err(Error::Forbidden("this call needs an operator's certificate".into()));
        }
        let name = self.state().store.read().operator_name(&claim.key)?;
        let unknown = || Error::Unknown("the controller does not know these credentials".into());
        Ok(Operator { name: name.ok_or_else(unknown)? })
    }

    pub fn host(&self, claim: &Claim) -> Result<Host> {
        if claim.role != Role::Host {
            return Err(Error::Forbidden("this call needs a host's certificate".into()));
        }
        let state = self.state();
        let db = state.store.read();
        match db.id_with_key(&claim.key)? {
            Some(id) => Ok(Host { id }),
            None if db.is_revoked(&claim.key)? => Err(removed()),
            None => Err(Error::Unknown(format!(
                "the controller has no record of this host; {ENROL_AGAIN}"
            ))),
        }
    }

    /// For whoever holds the data folder, and so the CA's key as well.
    pub fn add_operator(&self, name: &str) -> Result<Credentials> {
        let key = rcgen::KeyPair::generate()?;
        let certificate = self.authority().certify(Role::Operator, name, &key)?;
        self.state()
            .store
            .write(Durability::Now, |db| db.add_operator(&pki::fingerprint(&key), name))?;
        Ok(Credentials { certificate, key: key.serialize_pem() })
    }

    pub fn create_token(
        &self,
        by: &Operator,
        ttl: Option<Duration>,
    ) -> Result<v1::CreateTokenResponse> {
        let now = Timestamp::now();
        let expires = now.checked_add(ttl.unwrap_or(DAY)).ok().filter(|&expires| expires > now);
        let expires = expires.ok_or(Error::invalid("ttl", "give a lifetime such as 30m or 7d"))?;
        let token = Token::new(Fingerprint::of(&self.authority().der), pki::random()?);
        self.state().store.write(Durability::Now, |db| {
            db.forget_tokens_expired_before(now.checked_sub(TOKEN_AFTERLIFE).unwrap_or_default())?;
            db.add_token(&Token::digest(&token.secret), expires, by.name())
        })?;
        info!("{} created a join token that expires at {expires:.0}", by.name());
        Ok(v1::CreateTokenResponse { token: token.to_string(), expires: rfc3339(expires) })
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
            check_token(db, &request.secret)?;
            add_machine(db, key, &request.inventory.unwrap_or_default())
        })?;
        state.announce(&id);
        drop(state);
        info!(machine = %id, "enrolled");
        Ok(v1::EnrolResponse {
            certificate: self.authority().certify(Role::Host, &id, &public_key)?,
            ca_bundle: self.authority().pem.clone(),
            machine_id: id,
        })
    }
}

pub(super) fn removed() -> Error {
    Error::Unknown(format!("this host was removed from the controller; {ENROL_AGAIN}"))
}

fn check_token(db: Db, secret: &str) -> Result<()> {
    let problem = match db.token_expiry(&Token::digest(secret))? {
        Some(expires) if Timestamp::now() < expires => return Ok(()),
        Some(expires) => format!("the join token expired at {expires:.0}"),
        None => "the controller does not know this join token".into(),
    };
    Err(Error::Forbidden(format!("{problem}; make another with `belayctl token create`")))
}

fn add_machine(db: Db, key: String, inventory: &v1::Inventory) -> Result<String> {
    let machine = Machine {
        id: format!("{:016x}", u64::from_be_bytes(pki::random()?)),
        key,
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
