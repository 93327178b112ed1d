//! One simulated host. It makes the calls that the agent makes, and applies nothing.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use belay_protocol::dial::{self, ControllerUrl};
use belay_protocol::tls::{self, ClientTls, Credentials, Fingerprint};
use belay_protocol::token::Token;
use belay_protocol::v1::agent_message::Body as Up;
use belay_protocol::v1::controller_message::Body as Down;
use belay_protocol::v1::{self, agent_client::AgentClient, enrolment_client::EnrolmentClient};
use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::Channel;

use crate::{Result, hardware};

const DIAL_PATIENCE: Duration = Duration::from_secs(10);
/// The new connections that confirm a trial. The hold between them is left out.
const CHECKS: usize = 2;

pub struct Fleet {
    url: ControllerUrl,
    token: Token,
    /// Of those that have been welcomed, by their number.
    ids: Mutex<BTreeMap<u16, String>>,
    last_error: Mutex<String>,
    /// Hosts whose report the controller has answered on their present stream, and that run its revision.
    pub in_sync: AtomicUsize,
    /// Streams that broke after their welcome.
    pub lost: AtomicUsize,
    /// From a revision's arrival to its last check. An agent would undo one that outlasts its window.
    longest_trial: Mutex<Duration>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Fleet {
    pub fn new(url: ControllerUrl, token: Token) -> Self {
        let (ids, last_error, in_sync, lost, longest_trial) = Default::default();
        Self { url, token, ids, last_error, in_sync, lost, longest_trial }
    }

    pub fn ids(&self) -> BTreeMap<u16, String> {
        lock(&self.ids).clone()
    }

    pub fn longest_trial(&self) -> Duration {
        *lock(&self.longest_trial)
    }

    fn note_trial(&self, time: Duration) {
        let mut longest = lock(&self.longest_trial);
        *longest = time.max(*longest);
    }

    pub fn last_error(&self) -> String {
        lock(&self.last_error).clone()
    }

    async fn dial(&self, tls: &ClientTls) -> Result<Channel> {
        Ok(dial::connect(std::slice::from_ref(&self.url), tls, DIAL_PATIENCE).await?.channel)
    }
}

#[derive(Default)]
struct Host {
    number: u16,
    key: String,
    /// With the digest of the CA bundle.
    enrolled: Option<(ClientTls, String)>,
    status: v1::Status,
    unacknowledged: Vec<v1::Outcome>,
    welcomed_at: Option<Instant>,
    in_sync: bool,
}

pub async fn run(fleet: Arc<Fleet>, number: u16) {
    let (mut host, mut failures) = (Host { number, ..Host::default() }, 0);
    loop {
        let Err(why) = host.attempt(&fleet).await;
        *lock(&fleet.last_error) = why.to_string();
        host.set_in_sync(&fleet, false);
        if let Some(since) = host.welcomed_at.take() {
            fleet.lost.fetch_add(1, Ordering::Relaxed);
            if since.elapsed() > dial::LONGEST_PAUSE {
                failures = 0;
            }
        }
        sleep(dial::pause(failures, fastrand::f64())).await;
        failures += 1;
    }
}

impl Host {
    async fn enrol(&mut self, fleet: &Fleet) -> Result<(ClientTls, String)> {
        if self.key.is_empty() {
            self.key = tls::generate_key()?;
        }
        let mut client =
            EnrolmentClient::new(fleet.dial(&ClientTls::anonymous(fleet.token.ca)?).await?);
        let request = v1::EnrolRequest {
            secret: fleet.token.secret.clone(),
            csr: tls::signing_request(&self.key)?,
            inventory: Some(hardware::inventory(self.number)?),
        };
        let v1::EnrolResponse { certificate, ca_bundle, .. } =
            client.enrol(request).await?.into_inner();
        let tls =
            ClientTls::mutual(&ca_bundle, &Credentials { certificate, key: self.key.clone() })?;
        Ok(self.enrolled.insert((tls, Fingerprint::of(ca_bundle.as_bytes()).to_string())).clone())
    }

    async fn attempt(&mut self, fleet: &Fleet) -> Result<Infallible> {
        let (tls, trust) = match self.enrolled.clone() {
            Some(enrolled) => enrolled,
            None => self.enrol(fleet).await?,
        };
        let mut client = AgentClient::new(fleet.dial(&tls).await?);
        let (up, queued) = mpsc::unbounded_channel();
        let version = env!("CARGO_PKG_VERSION").into();
        up.send(Up::Hello(v1::Hello { version, trust, capabilities: Vec::new() }))?;
        up.send(self.report(Some(hardware::inventory(self.number)?)))?;
        let queued =
            UnboundedReceiverStream::new(queued).map(|up| v1::AgentMessage { body: Some(up) });
        let mut down = client.session(queued).await?.into_inner();
        loop {
            match down.message().await?.ok_or("the controller ended the stream")?.body {
                Some(Down::Welcome(welcome)) => {
                    self.welcomed_at.get_or_insert_with(Instant::now);
                    lock(&fleet.ids).insert(self.number, welcome.machine_id);
                }
                Some(Down::Revision(sent))
                    if sent.generation == self.status.controller_generation =>
                {
                    self.set_in_sync(fleet, self.unacknowledged.is_empty());
                }
                Some(Down::Revision(sent)) => self.try_out(fleet, &tls, sent, &up).await?,
                Some(Down::Acknowledgement(_)) => {
                    self.unacknowledged.clear();
                    self.set_in_sync(fleet, true);
                }
                _ => {}
            }
        }
    }

    async fn try_out(
        &mut self,
        fleet: &Fleet,
        tls: &ClientTls,
        sent: v1::Revision,
        up: &mpsc::UnboundedSender<Up>,
    ) -> Result<()> {
        let hash = Fingerprint::of(sent.documents.as_bytes()).to_string();
        let id = v1::RevisionId { source: "controller".into(), generation: sent.generation, hash };
        self.status.trial = Some(v1::Trial { revision: Some(id.clone()), ..Default::default() });
        up.send(self.report(None))?;
        let check = async || -> Result<_> {
            Ok(AgentClient::new(fleet.dial(tls).await?).check(v1::CheckRequest {}).await?)
        };
        let start = Instant::now();
        for _ in 0..CHECKS {
            while check().await.is_err() {
                sleep(Duration::from_secs(1)).await;
            }
        }
        fleet.note_trial(start.elapsed());
        let kinds = sent.documents.lines().filter_map(|line| line.strip_prefix("kind: "));
        let changes = kinds.map(|kind| v1::Change { path: kind.into(), ..Default::default() });
        self.status = hardware::status(self.number, &id)?;
        self.unacknowledged.push(v1::Outcome {
            sequence: sent.generation,
            revision: Some(id),
            verdict: v1::Verdict::Applied.into(),
            changes: changes.collect(),
            requested_by: sent.requested_by,
            ..Default::default()
        });
        Ok(up.send(self.report(None))?)
    }

    fn report(&self, inventory: Option<v1::Inventory>) -> Up {
        let (status, outcomes) = (Some(self.status.clone()), self.unacknowledged.clone());
        Up::Report(v1::Report { inventory, status, outcomes })
    }

    fn set_in_sync(&mut self, fleet: &Fleet, in_sync: bool) {
        match (std::mem::replace(&mut self.in_sync, in_sync), in_sync) {
            (false, true) => fleet.in_sync.fetch_add(1, Ordering::Relaxed),
            (true, false) => fleet.in_sync.fetch_sub(1, Ordering::Relaxed),
            _ => return,
        };
    }
}
