//! Enrols, keeps a stream open, and dials again when it breaks.

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use belay_protocol::dial::{self, ControllerUrl, DialError, LONGEST_DELAY, delay};
use belay_protocol::tls::{self, ClientTls, Credentials, Fingerprint, TlsError};
use belay_protocol::token::Token;
use belay_protocol::v1::{self, enrolment_client::EnrolmentClient};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tonic::{Code, Status};
use tracing::{info, warn};

use super::identity::{Application, Enrolment, Identity};
use super::session::Session;
use super::{Event, Shared};
use crate::sys::paths::Paths;
use crate::sys::stored::StoreError;

const DIAL_TIMEOUT: Duration = Duration::from_secs(10);
const CALL_TIMEOUT: Duration = Duration::from_secs(30);
const RENEWAL_RETRY: Duration = Duration::from_secs(10 * 60);

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Dial(#[from] DialError),
    #[error("{}", dial::explain(.0))]
    Call(#[from] Status),
    #[error("the controller took the connection but did not answer")]
    Silent(#[from] tokio::time::error::Elapsed),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error("connecting anew with a renewed certificate")]
    Renewed,
}

impl Failure {
    fn is_removal(&self) -> bool {
        matches!(self, Self::Call(status) if status.code() == Code::Unauthenticated)
    }

    /// The connection broke before the controller said a word, as it does over an expired certificate.
    fn suggests_expired_certificate(&self) -> bool {
        match self {
            Self::Call(status) => std::error::Error::source(status).is_some(),
            Self::Dial(error) => error.was_dropped(),
            _ => false,
        }
    }

    /// The controller has removed this host, or is another one than it enrolled with.
    fn needs_enrolment(&self) -> bool {
        self.is_removal() || matches!(self, Self::Dial(error) if error.is_untrusted())
    }
}

pub struct Supervisor {
    shared: Arc<Shared>,
    paths: Paths,
    identity: Identity,
    /// The join token, unless this host has enrolled with it before.
    fresh_token: Option<Token>,
    published: Option<v1::ControllerStatus>,
    connected_at: Option<Instant>,
}

impl Supervisor {
    pub fn new(
        shared: Arc<Shared>,
        paths: Paths,
        identity: Identity,
        token: Option<Token>,
    ) -> Self {
        let fresh_token =
            token.filter(|token| !identity.spent_tokens.contains(&Token::digest(&token.secret)));
        Self { shared, paths, identity, fresh_token, published: None, connected_at: None }
    }

    pub async fn run(mut self) {
        let shared = Arc::clone(&self.shared);
        let mut failures = 0;
        self.publish(|_| {});
        loop {
            // Every step of an attempt can be repeated, so it can be dropped at any point.
            let Err(failure) = tokio::select! {
                ended = self.attempt() => ended,
                () = shared.redial.notified() => {
                    (failures, self.connected_at) = (0, None);
                    self.publish(|status| status.connected = false);
                    continue;
                }
            };
            self.report(&failure);
            // A stream that ends at once, as between two clones of one host, does not count.
            if self.connected_at.take().is_some_and(|since| since.elapsed() > LONGEST_DELAY) {
                failures = 0;
            }
            failures = tokio::select! {
                () = sleep(delay(failures, fastrand::f64())) => failures.saturating_add(1),
                () = shared.redial.notified() => 0,
            };
        }
    }

    async fn attempt(&mut self) -> Result<Infallible, Failure> {
        loop {
            let tls = self.shared.tls.borrow().clone();
            if let Some(tls) = tls {
                let Err(mut failure) = self.stream(&tls).await;
                if self.connected_at.is_none() && failure.suggests_expired_certificate() {
                    failure = self.renew().await.err().unwrap_or(Failure::Renewed);
                }
                if self.fresh_token.is_none() || !failure.needs_enrolment() {
                    return Err(failure);
                }
            }
            let token = self.fresh_token.clone();
            self.enrol(&token.ok_or(Status::failed_precondition("there is no join token"))?)
                .await?;
            self.fresh_token = None;
        }
    }

    /// An earlier enrolment stays on disk until this one has succeeded.
    async fn enrol(&mut self, token: &Token) -> Result<(), Failure> {
        let Application { key, token_digest } = self.application(token)?;
        let mut reports = self.shared.reports.subscribe();
        let inventory = reports.wait_for(|reports| reports.inventory.is_some()).await;
        let request = v1::EnrolRequest {
            inventory: inventory.ok().and_then(|reports| reports.inventory.clone()),
            secret: token.secret.clone(),
            csr: tls::signing_request(&key)?,
        };
        let anonymous = ClientTls::anonymous(token.ca)?;
        let connection = dial::connect(&self.shared.urls, &anonymous, DIAL_TIMEOUT).await?;
        let mut client = EnrolmentClient::new(connection.channel);
        let answer = timeout(CALL_TIMEOUT, client.enrol(request)).await??.into_inner();

        let enrolment = Enrolment {
            machine_id: answer.machine_id.clone(),
            credentials: Credentials { certificate: answer.certificate, key },
            ca_bundle: answer.ca_bundle,
            removed: false,
        };
        let mutual = enrolment.tls()?;
        self.identity.update(&self.paths, |identity| {
            identity.enrolment = Some(enrolment);
            identity.application = None;
            identity.spent_tokens.push(token_digest);
            remember(identity, &self.shared.urls, connection.peer.ip());
        })?;
        self.shared.tls.send_replace(Some(mutual));
        info!("enrolled as machine {}", answer.machine_id);
        Ok(())
    }

    /// Proves the host's key to get a new certificate for it, and the CAs to trust from now on.
    async fn renew(&mut self) -> Result<(), Failure> {
        let mut enrolment = self
            .identity
            .enrolment
            .clone()
            .ok_or(Status::failed_precondition("this host is not enrolled"))?;
        let request = v1::RenewRequest { csr: tls::signing_request(&enrolment.credentials.key)? };
        let anonymous = ClientTls::trusting(&enrolment.ca_bundle)?;
        let connection = dial::connect(&self.shared.urls, &anonymous, DIAL_TIMEOUT).await?;
        let answer = timeout(CALL_TIMEOUT, EnrolmentClient::new(connection.channel).renew(request))
            .await??
            .into_inner();
        (enrolment.credentials.certificate, enrolment.ca_bundle) =
            (answer.certificate, answer.ca_bundle);
        // In use even if it cannot be stored: a full disk must not lock the host out.
        self.shared.tls.send_replace(Some(enrolment.tls()?));
        self.identity.update(&self.paths, |identity| identity.enrolment = Some(enrolment))?;
        info!("renewed this host's certificate");
        Ok(())
    }

    fn application(&mut self, token: &Token) -> Result<Application, Failure> {
        let token_digest = Token::digest(&token.secret);
        let application = match &self.identity.application {
            Some(earlier) if earlier.token_digest == token_digest => earlier.clone(),
            _ => Application { key: tls::generate_key()?, token_digest },
        };
        let stored = Some(application.clone());
        self.identity.update(&self.paths, |identity| identity.application = stored)?;
        Ok(application)
    }

    async fn stream(&mut self, tls: &ClientTls) -> Result<Infallible, Failure> {
        let shared = Arc::clone(&self.shared);
        let connection = dial::connect(&shared.urls, tls, DIAL_TIMEOUT).await?;
        let bundle =
            self.identity.enrolment.as_ref().map(|enrolment| enrolment.ca_bundle.as_bytes());
        let trust = Fingerprint::of(bundle.unwrap_or_default()).to_string();
        let mut session =
            timeout(CALL_TIMEOUT, Session::open(&shared, connection.channel, trust)).await??;
        self.connected_at = Some(Instant::now());
        self.save_or_warn(false, |identity| remember(identity, &shared.urls, connection.peer.ip()));
        let mut renew_at = None;
        loop {
            // Both can be dropped at any point: a welcome is taken only once it has arrived whole.
            let welcome = tokio::select! {
                welcome = session.next_welcome() => welcome?,
                () = sleep_until(renew_at.unwrap_or_else(Instant::now)), if renew_at.is_some() => {
                    let failure = self.renew().await.err().ok_or(Failure::Renewed)?;
                    warn!("cannot renew the certificate: {failure}");
                    renew_at = Some(Instant::now() + RENEWAL_RETRY);
                    continue;
                }
            };
            renew_at = welcome
                .renew_in_ms
                .and_then(|wait| Instant::now().checked_add(Duration::from_millis(wait)));
            if !welcome.machine_id.is_empty() {
                self.save_or_warn(false, |identity| {
                    identity
                        .enrolment
                        .iter_mut()
                        .for_each(|own| own.machine_id.clone_from(&welcome.machine_id))
                });
            }
            info!(
                "connected to the controller at {}; this host is {}",
                connection.peer, welcome.state
            );
            self.publish(|status| {
                (status.connected, status.state, status.error) = (true, Some(welcome.state), None);
            });
        }
    }

    /// Stores `edit`, and whether the controller has `removed` this host. A failure is only logged, since it is no
    /// reason to stay away from the controller.
    fn save_or_warn(&mut self, removed: bool, edit: impl FnOnce(&mut Identity)) {
        let saved = self.identity.update(&self.paths, |identity| {
            identity.enrolment.iter_mut().for_each(|enrolment| enrolment.removed = removed);
            edit(identity);
        });
        if let Err(error) = saved {
            warn!("{error}");
        }
    }

    fn report(&mut self, failure: &Failure) {
        if matches!(failure, Failure::Renewed) {
            return self.publish(|status| status.connected = false);
        }
        let error = Some(failure.to_string());
        if self.published.as_ref().is_none_or(|status| status.error != error) {
            warn!("{failure}; trying again");
        }
        if failure.is_removal() {
            self.save_or_warn(true, |identity| identity.addresses.clear());
        }
        self.publish(|status| {
            (status.connected, status.error) = (false, error);
            status.state.take_if(|_| failure.is_removal());
        });
    }

    fn publish(&mut self, edit: impl FnOnce(&mut v1::ControllerStatus)) {
        let mut status = v1::ControllerStatus {
            urls: self.shared.urls.iter().map(ToString::to_string).collect(),
            machine_id: self.identity.enrolment.as_ref().map(|own| own.machine_id.clone()),
            ..self.published.clone().unwrap_or_default()
        };
        edit(&mut status);
        if self.published.as_ref() != Some(&status) {
            self.published = Some(status.clone());
            (self.shared.on_event)(Event::Connection(status));
        }
    }
}

fn remember(identity: &mut Identity, urls: &[ControllerUrl], peer: IpAddr) {
    identity.urls = urls.iter().map(ToString::to_string).collect();
    identity.addresses = urls.iter().filter_map(ControllerUrl::ip).chain([peer]).collect();
    identity.addresses.sort();
    identity.addresses.dedup();
}
