//! Join tokens.

use std::time::Duration;

use belay_protocol::tls::Fingerprint;
use belay_protocol::token::Token;
use belay_protocol::v1;
use jiff::Timestamp;
use tracing::info;

use super::{Operator, Service, rfc3339};
use crate::error::{Error, Result};
use crate::pki;
use crate::store::{Db, Durability, JoinToken};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// An expired token is remembered this long, so that a host can be told what is wrong with it.
const AFTERLIFE: Duration = DAY.saturating_mul(30);
const ID_LENGTH: usize = 12;

impl Service {
    pub fn create_token(
        &self,
        by: &Operator,
        request: v1::CreateTokenRequest,
    ) -> Result<v1::CreateTokenResponse> {
        by.require_write()?;
        let (now, ttl) = (Timestamp::now(), request.ttl_ms.map_or(DAY, Duration::from_millis));
        let expires = now.checked_add(ttl).ok().filter(|&expires| expires > now);
        let expires = expires.ok_or(Error::invalid("ttl", "give a lifetime such as 30m or 7d"))?;
        if request.max_uses == Some(0) {
            return Err(Error::invalid("uses", "give at least 1, or leave it out for any number"));
        }
        let token = Token::new(Fingerprint::of(&self.authority().der), pki::random()?);
        let (digest, created_by) = (Token::digest(&token.secret), by.name().into());
        let record = JoinToken {
            digest,
            expires,
            created_by,
            uses: 0,
            max_uses: request.max_uses,
            revoked: false,
        };
        self.state().store.write(Durability::Now, |db| {
            db.forget_tokens_expired_before(now.checked_sub(AFTERLIFE).unwrap_or_default())?;
            db.save_token(&record)
        })?;
        let id = view(&record).id;
        info!("{} created join token {id}, which expires at {expires:.0}", by.name());
        Ok(v1::CreateTokenResponse { token: token.to_string(), expires: rfc3339(expires), id })
    }

    pub fn tokens(&self) -> Result<Vec<v1::JoinToken>> {
        Ok(self.state().store.read().tokens()?.iter().map(view).collect())
    }

    pub fn revoke_token(&self, by: &Operator, wanted: &str) -> Result<v1::JoinToken> {
        by.require_write()?;
        let digest = wanted.parse().map(|token: Token| Token::digest(&token.secret)).ok();
        let is_wanted = |token: &JoinToken| {
            Some(&token.digest) == digest.as_ref() || view(token).id == wanted.trim()
        };
        let revoked = self.state().store.write(Durability::Now, |db| {
            let unknown =
                || Error::NotFound("there is no such token; see `belayctl token list`".into());
            let token = JoinToken {
                revoked: true,
                ..db.tokens()?.into_iter().find(is_wanted).ok_or_else(unknown)?
            };
            db.save_token(&token).map(|()| view(&token))
        })?;
        info!("{} revoked join token {}", by.name(), revoked.id);
        Ok(revoked)
    }
}

/// Counts one use of a token, if it has any left. Returns its digest.
pub(super) fn redeem(db: Db, secret: &str) -> Result<String> {
    let digest = Token::digest(secret);
    let problem = match db.token(&digest)? {
        None => "the controller does not know this join token".into(),
        Some(token) => match flaw(&token) {
            Some((_, problem)) => format!("the join token {problem}"),
            None => {
                db.save_token(&JoinToken { uses: token.uses.saturating_add(1), ..token })?;
                return Ok(digest);
            }
        },
    };
    Err(Error::Forbidden(format!("{problem}; make another with `belayctl token create`")))
}

/// Why it no longer works: as a state, and in words.
fn flaw(token: &JoinToken) -> Option<(&'static str, String)> {
    if token.revoked {
        Some(("revoked", "was revoked".into()))
    } else if token.max_uses.is_some_and(|most| token.uses >= most) {
        Some(("used-up", "is used up".into()))
    } else {
        (Timestamp::now() >= token.expires)
            .then(|| ("expired", format!("expired at {:.0}", token.expires)))
    }
}

fn view(token: &JoinToken) -> v1::JoinToken {
    v1::JoinToken {
        id: token.digest.chars().take(ID_LENGTH).collect(),
        created_by: token.created_by.clone(),
        expires: rfc3339(token.expires),
        uses: token.uses,
        max_uses: token.max_uses,
        state: flaw(token).map_or("valid", |(state, _)| state).into(),
    }
}
