//! One simulated host. It makes the calls that the agent makes, and applies nothing.

use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use belay_protocol::tls::{self, ClientTls, Fingerprint};
use belay_protocol::v1::agent_message::Body as Up;
use belay_protocol::v1::controller_message::Body as Down;
use belay_protocol::v1::{self, agent_client::AgentClient};
use belay_protocol::{KEEPALIVE, dial};
use hyper_util::rt::TokioIo;
use serde::{Deserialize, Serialize};
use tokio::net::TcpSocket;
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsConnector;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::{Channel, Endpoint};

use crate::{Result, hardware};

const DIAL_TIMEOUT: Duration = Duration::from_secs(10);
/// The new connections that confirm a trial. The hold between them is left out.
const CHECKS: usize = 2;
/// As the agent's.
const CHECK_RETRY: Duration = Duration::from_millis(500);

/// The hosts of one process. Each has one replica, by its number.
#[derive(Serialize, Deserialize)]
pub struct Assignment {
    pub hosts: Range<u16>,
    pub replicas: Vec<SocketAddr>,
    /// The path of a `belayctl.yaml`.
    pub operator: PathBuf,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Trials {
    pub count: usize,
    /// Each from its first attempt to its success: a new connection, a handshake and the call.
    pub checks: Vec<Duration>,
    pub failed_checks: usize,
}

/// All but `in_sync` is since the last news.
#[derive(Default, Serialize, Deserialize)]
pub struct News {
    /// Hosts whose report the controller has answered on their present stream, and that run its revision.
    pub in_sync: usize,
    pub approved: usize,
    /// Attempts that ended before a welcome.
    pub failed_dials: usize,
    /// Streams that broke after their welcome.
    pub lost_streams: usize,
    pub trials: Trials,
    pub last_error: Option<String>,
}

pub struct Shared {
    pub assignment: Assignment,
    news: Mutex<News>,
}

impl Shared {
    pub fn new(assignment: Assignment) -> Self {
        Self { assignment, news: Mutex::default() }
    }

    pub fn take_news(&self) -> News {
        let mut news = self.news();
        let next = News { in_sync: news.in_sync, ..News::default() };
        std::mem::replace(&mut news, next)
    }

    pub fn news(&self) -> MutexGuard<'_, News> {
        self.news.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn replica_of(&self, host: u16) -> SocketAddr {
        let replicas = &self.assignment.replicas;
        replicas[usize::from(host) % replicas.len()]
    }

    /// As [`dial::connect`], but from a loopback address of the host's own, since the controller
    /// limits the handshakes of each address.
    pub async fn dial(&self, host: u16, tls: &ClientTls) -> Result<Channel> {
        let ([high, low], socket) = (host.to_be_bytes(), TcpSocket::new_v4()?);
        socket.bind((Ipv4Addr::new(127, 1, high, low), 0).into())?;
        socket.set_nodelay(true)?;
        let handshake = async {
            let stream = socket.connect(self.replica_of(host)).await?;
            let name = tls::CONTROLLER_NAME.try_into().map_err(io::Error::other)?;
            TlsConnector::from(tls.0.clone()).connect(name, stream).await
        };
        let mut stream = Some(TokioIo::new(timeout(DIAL_TIMEOUT, handshake).await??));
        let once = tower::service_fn(move |_| {
            std::future::ready(stream.take().ok_or(io::Error::from(ErrorKind::ConnectionAborted)))
        });
        let endpoint = Endpoint::from_static("http://belay-controller")
            .http2_keep_alive_interval(KEEPALIVE)
            .keep_alive_timeout(KEEPALIVE)
            .keep_alive_while_idle(true);
        Ok(endpoint.connect_with_connector(once).await?)
    }
}

/// What a host has once it is enrolled.
pub struct Identity {
    pub number: u16,
    pub tls: ClientTls,
    /// The digest of its CA bundle.
    pub trust: String,
    pub inventory: v1::Inventory,
}

struct Host {
    identity: Identity,
    status: v1::Status,
    unacknowledged: Vec<v1::Outcome>,
    welcomed_at: Option<Instant>,
    in_sync: bool,
    /// Held until it is first in sync.
    set_up: Option<OwnedSemaphorePermit>,
}

pub async fn run(shared: Arc<Shared>, identity: Identity, set_up: OwnedSemaphorePermit) {
    let (status, unacknowledged, welcomed_at, in_sync) = Default::default();
    let mut host =
        Host { identity, status, unacknowledged, welcomed_at, in_sync, set_up: Some(set_up) };
    let mut failures = 0;
    loop {
        let Err(why) = host.attempt(&shared).await;
        shared.news().last_error = Some(why.to_string());
        host.set_in_sync(&shared, false);
        match host.welcomed_at.take() {
            Some(since) => {
                shared.news().lost_streams += 1;
                if since.elapsed() > dial::LONGEST_DELAY {
                    failures = 0;
                }
            }
            None => shared.news().failed_dials += 1,
        }
        sleep(dial::delay(failures, fastrand::f64())).await;
        failures += 1;
    }
}

impl Host {
    async fn attempt(&mut self, shared: &Shared) -> Result<Infallible> {
        let Identity { number, tls, trust, inventory } = &self.identity;
        let mut client = AgentClient::new(shared.dial(*number, tls).await?);
        let (up, queued) = mpsc::unbounded_channel();
        let version = env!("CARGO_PKG_VERSION").into();
        let capabilities = vec![belay_protocol::capability::PLAN.into()];
        up.send(Up::Hello(v1::Hello { version, trust: trust.clone(), capabilities }))?;
        up.send(self.report(Some(inventory.clone())))?;
        let queued =
            UnboundedReceiverStream::new(queued).map(|up| v1::AgentMessage { body: Some(up) });
        let mut down = client.session(queued).await?.into_inner();
        loop {
            match down.message().await?.ok_or("the controller ended the stream")?.body {
                Some(Down::Welcome(_)) => {
                    self.welcomed_at.get_or_insert_with(Instant::now);
                }
                Some(Down::Revision(sent))
                    if sent.generation == self.status.controller_generation =>
                {
                    self.set_in_sync(shared, self.unacknowledged.is_empty());
                }
                Some(Down::Revision(sent)) => self.apply(shared, sent, &up).await?,
                Some(Down::Plan(question)) => {
                    let changes = changes(&question.revision.unwrap_or_default());
                    let plan = Some(v1::Plan { changes, ..Default::default() });
                    up.send(Up::Reply(v1::Reply { id: question.id, plan, ..Default::default() }))?;
                }
                Some(Down::Acknowledgement(_)) => {
                    self.unacknowledged.clear();
                    self.set_in_sync(shared, true);
                    self.set_up = None;
                }
                _ => {}
            }
        }
    }

    async fn apply(
        &mut self,
        shared: &Shared,
        sent: v1::Revision,
        up: &mpsc::UnboundedSender<Up>,
    ) -> Result<()> {
        let hash = Fingerprint::of(sent.documents.as_bytes()).to_string();
        let id = v1::RevisionId { source: "controller".into(), generation: sent.generation, hash };
        // The first revision belongs to the set-up, which spares itself the trial.
        if self.set_up.is_none() {
            let trial = v1::Trial { revision: Some(id.clone()), ..Default::default() };
            self.status.trial = Some(trial);
            up.send(self.report(None))?;
            self.confirm(shared).await;
        }
        self.status = hardware::status(self.identity.number, &id)?;
        self.unacknowledged.push(v1::Outcome {
            sequence: sent.generation,
            revision: Some(id),
            verdict: v1::Verdict::Applied.into(),
            changes: changes(&sent),
            requested_by: sent.requested_by,
            ..Default::default()
        });
        Ok(up.send(self.report(None))?)
    }

    async fn confirm(&self, shared: &Shared) {
        let check = async || -> Result<_> {
            let channel = shared.dial(self.identity.number, &self.identity.tls).await?;
            Ok(AgentClient::new(channel).check(v1::CheckRequest::default()).await?)
        };
        for _ in 0..CHECKS {
            let first_attempt = Instant::now();
            while check().await.is_err() {
                shared.news().trials.failed_checks += 1;
                sleep(CHECK_RETRY).await;
            }
            shared.news().trials.checks.push(first_attempt.elapsed());
        }
        shared.news().trials.count += 1;
    }

    fn report(&self, inventory: Option<v1::Inventory>) -> Up {
        let (status, outcomes) = (Some(self.status.clone()), self.unacknowledged.clone());
        Up::Report(v1::Report { inventory, status, outcomes })
    }

    fn set_in_sync(&mut self, shared: &Shared, in_sync: bool) {
        match (std::mem::replace(&mut self.in_sync, in_sync), in_sync) {
            (false, true) => shared.news().in_sync += 1,
            (true, false) => shared.news().in_sync -= 1,
            _ => {}
        }
    }
}

/// A live change for each document.
fn changes(revision: &v1::Revision) -> Vec<v1::Change> {
    let kinds = revision.documents.lines().filter_map(|line| line.strip_prefix("kind: "));
    let class = v1::Class::Live.into();
    kinds.map(|kind| v1::Change { path: kind.into(), class, ..Default::default() }).collect()
}
