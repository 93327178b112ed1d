//! Settings, tokens and keys.

use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Db, Json};
use crate::error::Result;

impl Db<'_> {
    pub fn setting<T: DeserializeOwned>(self, name: &str) -> Result<Option<T>> {
        self.one_json("SELECT value FROM settings WHERE name = ?", [name])
    }

    pub fn set_setting(self, name: &str, value: &impl Serialize) -> Result<()> {
        self.execute("REPLACE INTO settings VALUES (?, ?)", (name, Json(value)))
    }

    pub fn add_token(self, digest: &str, expires: Timestamp, created_by: &str) -> Result<()> {
        let row = (digest, expires.as_millisecond(), created_by);
        self.execute("INSERT INTO tokens VALUES (?, ?, ?)", row)
    }

    pub fn token_expiry(self, digest: &str) -> Result<Option<Timestamp>> {
        let expires = self.one("SELECT expires FROM tokens WHERE digest = ?", [digest])?;
        Ok(expires.and_then(|milliseconds| Timestamp::from_millisecond(milliseconds).ok()))
    }

    pub fn forget_tokens_expired_before(self, time: Timestamp) -> Result<()> {
        self.execute("DELETE FROM tokens WHERE expires < ?", [time.as_millisecond()])
    }

    pub fn add_operator(self, key: &str, name: &str) -> Result<()> {
        self.execute("INSERT INTO operators VALUES (?, ?)", [key, name])
    }

    pub fn operator_name(self, key: &str) -> Result<Option<String>> {
        self.one("SELECT name FROM operators WHERE key = ?", [key])
    }

    pub fn revoke(self, key: &str, machine: &str, by: &str, time: Timestamp) -> Result<()> {
        let row = [key, machine, by, &time.to_string()];
        self.execute("INSERT INTO revoked_keys VALUES (?, ?, ?, ?)", row)
    }

    pub fn is_revoked(self, key: &str) -> Result<bool> {
        Ok(self.one::<bool>("SELECT true FROM revoked_keys WHERE key = ?", [key])?.is_some())
    }
}
