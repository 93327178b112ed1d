//! One-time links, and the sign-ins to the web page that they start. Both are kept only in memory.

use std::collections::HashMap;
use std::sync::{MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use belay_protocol::tls::Fingerprint;
use belay_protocol::v1;
use jiff::Timestamp;
use tracing::info;
use url::{Host, Url};

use super::{Operator, Service, rfc3339};
use crate::error::{Error, Result};
use crate::pki::{self, Claim};

const LINK_LASTS: Duration = Duration::from_mins(10);
const USUAL_SIGN_IN: Duration = Duration::from_hours(8);
const LONGEST_SIGN_IN: Duration = Duration::from_hours(7 * 24);
/// Of links and of sign-ins, for each credential. The oldest makes way.
const MOST_GRANTS: usize = 100;

/// Where browsers find the page. The host may be unspecified, such as `0.0.0.0`.
pub struct WebAddress(pub Url);

/// A browser that has signed in.
#[derive(Clone)]
pub struct SignIn {
    pub operator: Operator,
    /// What the browser's cookie holds.
    pub secret: String,
}

#[derive(Default)]
pub(super) struct SignIns {
    address: Option<WebAddress>,
    links: Grants,
    browsers: Grants,
}

/// By the digest of their secret, so that the time of a look-up says nothing about it.
#[derive(Default)]
struct Grants(HashMap<String, Grant>);

struct Grant {
    /// Checked afresh on each use, so a sign-in has the rights that its credential has now.
    claim: Claim,
    expires: Instant,
    sign_in_lasts: Duration,
}

fn digest(secret: &str) -> String {
    Fingerprint::of(secret.as_bytes()).to_string()
}

impl Grants {
    /// Returns the new secret.
    fn add(&mut self, grant: Grant, now: Instant) -> Result<String> {
        self.0.retain(|_, old| now < old.expires);
        let own: Vec<_> = self.0.iter().filter(|(_, old)| old.claim == grant.claim).collect();
        let oldest = own.iter().min_by_key(|(_, old)| old.expires);
        if let Some(key) = oldest.filter(|_| own.len() >= MOST_GRANTS).map(|old| old.0.clone()) {
            self.0.remove(&key);
        }
        let secret = data_encoding::HEXLOWER.encode(&pki::random::<20>()?);
        self.0.insert(digest(&secret), grant);
        Ok(secret)
    }
}

impl Service {
    pub fn set_web_address(&self, address: WebAddress) {
        self.sign_ins().address = Some(address);
    }

    pub fn create_web_login(
        &self,
        claim: Claim,
        request: &v1::CreateWebLoginRequest,
    ) -> Result<v1::CreateWebLoginResponse> {
        let by = self.operator(&claim)?;
        let sign_in_lasts = request.ttl_ms.map_or(USUAL_SIGN_IN, Duration::from_millis);
        if sign_in_lasts.is_zero() || sign_in_lasts > LONGEST_SIGN_IN {
            return Err(Error::invalid("ttl", "give a lifetime of up to 7 days, such as 8h"));
        }
        let mut sign_ins = self.sign_ins();
        let address = sign_ins.address.as_ref().ok_or(Error::NotNow(
            "the controller serves no web page; start it with --web 127.0.0.1:7444".into(),
        ))?;
        let mut url = address.as_seen_from(&request.host);
        let now = Instant::now();
        let grant = Grant { claim, expires: now + LINK_LASTS, sign_in_lasts };
        url.set_path(&format!("/login/{}", sign_ins.links.add(grant, now)?));
        info!("{} asked for a link to the web page", by.name());
        let expires = Timestamp::now().checked_add(LINK_LASTS).map_err(Error::internal)?;
        Ok(v1::CreateWebLoginResponse { url: url.into(), expires: rfc3339(expires) })
    }

    /// Spends a link. Also returns how long the sign-in lasts.
    pub fn sign_in(&self, link: &str, now: Instant) -> Result<(SignIn, Duration)> {
        let spent = || Error::Unknown("this link has been used already, or has expired".into());
        let link = self.sign_ins().links.0.remove(&digest(link));
        let link = link.filter(|link| now < link.expires).ok_or_else(spent)?;
        let (operator, lasts) = (self.operator(&link.claim)?, link.sign_in_lasts);
        let secret = self.sign_ins().browsers.add(Grant { expires: now + lasts, ..link }, now)?;
        info!("{} signed in to the web page", operator.name());
        Ok((SignIn { operator, secret }, lasts))
    }

    pub fn signed_in(&self, secret: &str, now: Instant) -> Result<SignIn> {
        let sign_ins = self.sign_ins();
        let grant = sign_ins.browsers.0.get(&digest(secret)).filter(|grant| now < grant.expires);
        let claim = grant.ok_or(Error::Unknown("your sign-in has ended".into()))?.claim.clone();
        drop(sign_ins);
        Ok(SignIn { operator: self.operator(&claim)?, secret: secret.into() })
    }

    pub fn sign_out(&self, sign_in: &SignIn) {
        self.sign_ins().browsers.0.remove(&digest(&sign_in.secret));
    }

    fn sign_ins(&self) -> MutexGuard<'_, SignIns> {
        self.0.sign_ins.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl WebAddress {
    fn as_seen_from(&self, dialled: &str) -> Url {
        let mut url = self.0.clone();
        let everywhere = match url.host() {
            Some(Host::Ipv4(address)) => address.is_unspecified(),
            Some(Host::Ipv6(address)) => address.is_unspecified(),
            _ => false,
        };
        if everywhere {
            // A name that no URL can hold leaves the link as it is.
            let _ = match dialled.parse() {
                Ok(address) => url.set_ip_host(address),
                Err(_) => url.set_host(Some(dialled)).map_err(drop),
            };
        }
        url
    }
}
