//! Operators' credentials.

use belay_protocol::tls::Credentials;
use belay_protocol::v1;
use rcgen::PublicKeyData;
use tracing::info;

use super::Service;
use crate::error::{Error, Result};
use crate::pki::{self, Claim, Role};
use crate::store::{Account, Db, Durability};

const LONGEST_NAME: usize = 64;

/// Proof that the caller is an operator. Only [`Service::operator`] makes one.
#[derive(Clone)]
pub struct Operator(Account);

impl Operator {
    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub fn may_change(&self) -> bool {
        !self.0.read_only
    }

    /// Also guards what shows a secret, or sends a host anything.
    pub fn require_write(&self) -> Result<()> {
        let refusal =
            || Error::Forbidden(format!("the credentials of {} are read-only", self.name()));
        self.may_change().then_some(()).ok_or_else(refusal)
    }
}

impl Service {
    pub fn operator(&self, claim: &Claim) -> Result<Operator> {
        if claim.role != Role::Operator {
            return Err(Error::Forbidden("this call needs an operator's certificate".into()));
        }
        let unknown = || Error::Unknown("the controller does not know these credentials".into());
        self.state().store.read().account(&claim.key)?.map(Operator).ok_or_else(unknown)
    }

    /// For whoever holds the data folder, and so the CA's key as well.
    pub fn add_operator(&self, name: &str) -> Result<Credentials> {
        let key = belay_protocol::tls::key_pair()?;
        let account = account(&key, name, false, "belay-controller");
        let issued =
            self.state().store.write(Durability::Now, |db| self.issue(db, account, &key))?;
        Ok(Credentials { certificate: issued.certificate, key: key.serialize_pem() })
    }

    pub fn create_operator(
        &self,
        by: &Operator,
        request: v1::CreateOperatorRequest,
    ) -> Result<v1::IssuedCertificate> {
        by.require_write()?;
        let (name, key) = (request.name.trim(), pki::requested_key(&request.csr)?);
        let allowed = |it: char| it.is_ascii_alphanumeric() || "-_.@".contains(it);
        if !(1..=LONGEST_NAME).contains(&name.len()) || !name.chars().all(allowed) {
            return Err(Error::invalid(
                "name",
                format!("use 1 to {LONGEST_NAME} letters, digits and `-_.@`"),
            ));
        }
        let new = account(&key, name, request.read_only, by.name());
        let issued = self.state().store.write(Durability::Now, |db| {
            match db
                .accounts()?
                .iter()
                .find(|it| it.name.eq_ignore_ascii_case(name) || it.key == new.key)
            {
                Some(it) => Err(Error::invalid(
                    "name",
                    format!("{} has credentials already; revoke them first", it.name),
                )),
                None => self.issue(db, new, &key),
            }
        })?;
        info!(read_only = request.read_only, "{} issued credentials to {name}", by.name());
        Ok(issued)
    }

    pub fn renew_operator(&self, by: &Operator, csr: &str) -> Result<v1::IssuedCertificate> {
        let key = pki::requested_key(csr)?;
        self.state().store.write(Durability::Now, |db| {
            // Read again, so that a revocation since the caller was let in is not undone.
            let own =
                db.account(&pki::fingerprint(&key))?.filter(|account| account.key == by.0.key);
            self.issue(
                db,
                own.ok_or(Error::invalid("csr", "it is not for the caller's own key"))?,
                &key,
            )
        })
    }

    pub fn operators(&self) -> Result<Vec<v1::OperatorAccount>> {
        let view = |Account { name, read_only, created_by, .. }| v1::OperatorAccount {
            name,
            read_only,
            created_by,
        };
        Ok(self.state().store.read().accounts()?.into_iter().map(view).collect())
    }

    pub fn revoke_operator(&self, by: &Operator, name: &str) -> Result<()> {
        by.require_write()?;
        self.state().store.write(Durability::Now, |db| {
            let (named, others): (Vec<_>, Vec<_>) =
                db.accounts()?.into_iter().partition(|it| it.name == name);
            if named.is_empty() {
                return Err(Error::NotFound(format!(
                    "there is no operator {name:?}; see `belayctl operator list`"
                )));
            }
            if others.iter().all(|account| account.read_only) {
                return Err(Error::NotNow(format!(
                    "{name} is the last operator with full rights; create another first"
                )));
            }
            db.delete_accounts(name)
        })?;
        info!("{} revoked the credentials of {name}", by.name());
        Ok(())
    }

    fn issue(
        &self,
        db: Db,
        account: Account,
        key: &impl PublicKeyData,
    ) -> Result<v1::IssuedCertificate> {
        let authority = self.authority();
        let certificate = authority.certify(Role::Operator, &account.name, key)?;
        db.save_account(&Account { trust: authority.trust(), ..account })?;
        Ok(v1::IssuedCertificate { certificate, ca_bundle: authority.pem.clone() })
    }
}

fn account(key: &impl PublicKeyData, name: &str, read_only: bool, by: &str) -> Account {
    Account {
        key: pki::fingerprint(key),
        name: name.into(),
        read_only,
        created_by: by.into(),
        trust: String::new(),
    }
}
