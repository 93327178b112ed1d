//! The connection to the controller, on a thread of its own.

mod identity;
mod session;
mod supervisor;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use belay_protocol::dial::{self, BadUrl, ControllerUrl};
use belay_protocol::tls::{ClientTls, TlsError};
use belay_protocol::token::{BadToken, Token};
use belay_protocol::v1::{self, agent_client::AgentClient};
use tokio::sync::{Notify, oneshot, watch};
use tokio::time::timeout;

use self::identity::Identity;
use self::supervisor::Supervisor;
use crate::paths::Paths;
use crate::store::file::StoreError;

const CHECK_PATIENCE: Duration = Duration::from_secs(3);
/// Once connected. A controller that is merely busy must not get a good change undone.
const ANSWER_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Settings {
    /// None: the ones stored at enrolment.
    pub urls: Vec<String>,
    pub token: Option<String>,
}

pub enum Event {
    Connection(v1::ControllerStatus),
    Revision(v1::Revision),
    /// The controller has stored every outcome up to this one.
    Acknowledged {
        sequence: u64,
    },
    Plan {
        revision: v1::Revision,
        reply: Box<dyn FnOnce(Result<v1::Plan, String>) + Send>,
    },
    Reboot {
        reply: Box<dyn FnOnce(Result<(), String>) + Send>,
    },
}

#[derive(Debug, thiserror::Error)]
pub enum UplinkError {
    #[error(transparent)]
    Url(#[from] BadUrl),
    #[error(transparent)]
    Token(#[from] BadToken),
    #[error("there is a join token but no controller; add --controller URL")]
    NoUrl,
    #[error("this host is not enrolled; add --token with one from `belayctl token create`")]
    NoToken,
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error("cannot start the uplink's thread: {0}")]
    Thread(#[from] io::Error),
}

impl UplinkError {
    /// The settings are at fault, not the host.
    pub fn is_bad_input(&self) -> bool {
        matches!(self, Self::Url(_) | Self::Token(_) | Self::NoUrl | Self::NoToken)
    }
}

pub fn is_enrolled(paths: &Paths) -> bool {
    let enrolment = Identity::load(paths).ok().and_then(|identity| identity.enrolment);
    enrolment.is_some_and(|enrolment| !enrolment.removed)
}

/// In seconds since 1970.
pub fn certificate_expiry(paths: &Paths) -> Option<i64> {
    belay_protocol::tls::expiry(&Identity::load(paths).ok()?.enrolment?.credentials.certificate)
}

/// Where the controller was last found. Looks up no name, and needs no daemon.
pub fn last_addresses(paths: &Paths) -> Vec<IpAddr> {
    Identity::load(paths).map(|identity| identity.addresses).unwrap_or_default()
}

/// Whether reaching the controller takes a name look-up.
pub fn is_found_by_name(paths: &Paths) -> bool {
    let urls = Identity::load(paths).map(|identity| identity.urls).unwrap_or_default();
    urls.iter().filter_map(|url| url.parse::<ControllerUrl>().ok()).any(|url| url.ip().is_none())
}

/// The latest of all that the controller should know.
#[derive(Clone, Default)]
struct Reports {
    inventory: Option<v1::Inventory>,
    status: Option<v1::Status>,
    outcomes: Vec<v1::Outcome>,
}

/// What the handle and its thread share.
struct Shared {
    urls: Vec<ControllerUrl>,
    /// Unset until the host has enrolled.
    tls: watch::Sender<Option<ClientTls>>,
    reports: watch::Sender<Reports>,
    redial: Notify,
    on_event: Box<dyn Fn(Event) + Send + Sync>,
}

/// No method blocks. Dropping it ends the thread.
pub struct Uplink {
    shared: Arc<Shared>,
    runtime: tokio::runtime::Handle,
    _stop: oneshot::Sender<()>,
}

impl Uplink {
    /// `None` when no controller is configured.
    ///
    /// Enrolment waits for the first inventory, and the controller sends no revision before the
    /// first status.
    pub fn start(
        paths: &Paths,
        settings: Settings,
        on_event: impl Fn(Event) + Send + Sync + 'static,
    ) -> Result<Option<Self>, UplinkError> {
        let token: Option<Token> = settings.token.as_deref().map(str::parse).transpose()?;
        let identity = Identity::load(paths)?;
        let urls = choose_urls(&settings.urls, &identity)?;
        match (urls.is_empty(), &token, &identity.enrolment) {
            (true, None, _) => return Ok(None),
            (true, Some(_), _) => return Err(UplinkError::NoUrl),
            (false, None, None) => return Err(UplinkError::NoToken),
            (false, ..) => {}
        }
        let tls = identity.enrolment.as_ref().map(|enrolment| enrolment.tls()).transpose()?;
        let shared = Arc::new(Shared {
            urls,
            tls: watch::Sender::new(tls),
            reports: watch::Sender::default(),
            redial: Notify::new(),
            on_event: Box::new(on_event),
        });
        let supervisor = Supervisor::new(Arc::clone(&shared), paths.clone(), identity, token);

        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (stop, stopped) = oneshot::channel();
        let uplink = Self { shared, runtime: runtime.handle().clone(), _stop: stop };
        thread::Builder::new().name("uplink".into()).spawn(move || {
            runtime.spawn(supervisor.run());
            let _ = runtime.block_on(stopped);
        })?;
        Ok(Some(uplink))
    }

    /// Call this before [`Self::set_outcomes`], so that whoever waits for an outcome finds the
    /// status that goes with it.
    pub fn set_status(&self, status: v1::Status) {
        self.shared.reports.send_modify(|reports| reports.status = Some(status));
    }

    pub fn set_inventory(&self, inventory: v1::Inventory) {
        self.shared.reports.send_modify(|reports| reports.inventory = Some(inventory));
    }

    pub fn set_outcomes(&self, unacknowledged: Vec<v1::Outcome>) {
        self.shared.reports.send_modify(|reports| reports.outcomes = unacknowledged);
    }

    /// Proves that the controller can be reached now, which the open stream does not: a new name
    /// look-up, a new mTLS connection and an authenticated call.
    pub fn check(&self, done: impl FnOnce(Result<(), String>) + Send + 'static) {
        let shared = Arc::clone(&self.shared);
        self.runtime.spawn(async move {
            let tls = shared.tls.borrow().clone();
            done(check(&shared.urls, tls).await);
        });
    }

    /// The network has changed: drops the stream and dials now.
    pub fn reconnect(&self) {
        self.shared.redial.notify_one();
    }
}

/// As [`Uplink::check`], without the daemon. It blocks. With no `urls`, the stored ones are tried.
pub fn check_now(paths: &Paths, urls: &[String]) -> Result<(), String> {
    let prepare = || {
        let identity = Identity::load(paths)?;
        let tls = identity.enrolment.as_ref().map(|enrolment| enrolment.tls()).transpose()?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok::<_, UplinkError>((choose_urls(urls, &identity)?, tls, runtime))
    };
    let (urls, tls, runtime) = prepare().map_err(|error| error.to_string())?;
    let result = runtime.block_on(check(&urls, tls));
    // A name look-up that has timed out would keep the runtime from ending.
    runtime.shutdown_background();
    result
}

fn choose_urls(given: &[String], identity: &Identity) -> Result<Vec<ControllerUrl>, BadUrl> {
    if given.is_empty() { &identity.urls } else { given }.iter().map(|url| url.parse()).collect()
}

async fn check(urls: &[ControllerUrl], tls: Option<ClientTls>) -> Result<(), String> {
    let tls = tls.ok_or("this host is not enrolled")?;
    let connection = dial::connect(urls, &tls, CHECK_PATIENCE).await;
    let connection = connection.map_err(|error| error.to_string())?;
    let mut client = AgentClient::new(connection.channel);
    match timeout(ANSWER_PATIENCE, client.check(v1::CheckRequest {})).await {
        Ok(answer) => answer.map(drop).map_err(|status| dial::explain(&status)),
        Err(_) => Err(format!("{} took the connection but did not answer", connection.peer)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_a_configuration_is_refused_and_none_is_not() {
        let folder = tempfile::tempdir().unwrap();
        let paths = Paths::new(Some(folder.path().into()));
        let start = |urls: &[&str], token: Option<&str>| {
            let urls = urls.iter().map(ToString::to_string).collect();
            Uplink::start(&paths, Settings { urls, token: token.map(Into::into) }, drop)
        };
        let token = Token::new(belay_protocol::tls::Fingerprint::of(b""), [0; 18]).to_string();
        assert!(matches!(start(&[], None), Ok(None)));
        assert!(matches!(start(&[], Some(&token)), Err(UplinkError::NoUrl)));
        assert!(matches!(start(&["127.0.0.1:1"], None), Err(UplinkError::NoToken)));
        assert!(matches!(start(&["127.0.0.1:1"], Some("typo")), Err(UplinkError::Token(_))));
        assert!(matches!(start(&["http://127.0.0.1:1"], Some(&token)), Err(UplinkError::Url(_))));
        assert!(!is_enrolled(&paths));
    }
}
