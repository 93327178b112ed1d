//! Settings, tokens and keys.

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Db, Json};
use crate::error::Result;

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JoinToken {
    /// Of the secret.
    pub digest: String,
    pub expires: Timestamp,
    pub created_by: String,
    pub uses: u32,
    pub max_uses: Option<u32>,
    pub revoked: bool,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Account {
    pub key: String,
    pub name: String,
    pub read_only: bool,
    pub created_by: String,
    /// The digest of the CA bundle that it was last given.
    pub trust: String,
}

impl Db<'_> {
    pub fn setting<T: DeserializeOwned>(self, name: &str) -> Result<Option<T>> {
        self.one_json("SELECT value FROM settings WHERE name = ?", [name])
    }

    pub fn set_setting(self, name: &str, value: &impl Serialize) -> Result<()> {
        self.execute("REPLACE INTO settings VALUES (?, ?)", (name, Json(value)))
    }

    pub fn save_token(self, token: &JoinToken) -> Result<()> {
        let row = (&token.digest, token.expires.as_millisecond(), Json(token));
        self.execute("REPLACE INTO tokens VALUES (?, ?, ?)", row)
    }

    pub fn token(self, digest: &str) -> Result<Option<JoinToken>> {
        self.one_json("SELECT record FROM tokens WHERE digest = ?", [digest])
    }

    pub fn tokens(self) -> Result<Vec<JoinToken>> {
        self.all_json("SELECT record FROM tokens ORDER BY expires", [])
    }

    pub fn forget_tokens_expired_before(self, time: Timestamp) -> Result<()> {
        self.execute("DELETE FROM tokens WHERE expires < ?", [time.as_millisecond()])
    }

    pub fn save_account(self, account: &Account) -> Result<()> {
        let row = (&account.key, &account.name, Json(account));
        self.execute("REPLACE INTO operators VALUES (?, ?, ?)", row)
    }

    pub fn account(self, key: &str) -> Result<Option<Account>> {
        self.one_json("SELECT record FROM operators WHERE key = ?", [key])
    }

    pub fn accounts(self) -> Result<Vec<Account>> {
        self.all_json("SELECT record FROM operators ORDER BY name", [])
    }

    pub fn delete_accounts(self, name: &str) -> Result<()> {
        self.execute("DELETE FROM operators WHERE name = ?", [name])
    }

    pub fn revoke(self, key: &str, machine: &str, by: &str, time: Timestamp) -> Result<()> {
        let row = [key, machine, by, &time.to_string()];
        self.execute("INSERT INTO revoked_keys VALUES (?, ?, ?, ?)", row)
    }

    pub fn is_revoked(self, key: &str) -> Result<bool> {
        Ok(self.one::<bool>("SELECT true FROM revoked_keys WHERE key = ?", [key])?.is_some())
    }
}
