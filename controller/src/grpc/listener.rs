//! Accepts connections, finds out whose they are, and bounds them. A client certificate is optional
//! here, because a host enrols without.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::serve::Listener;
use belay_protocol::{KEEPALIVE, tls};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::{RootCertStore, ServerConfig};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tonic::service::Routes;
use tower::ServiceExt;
use tracing::{debug, info, warn};

use super::allowance::Allowance;
use crate::error::{Error, Result};
use crate::pki::{Authority, Claim};
use crate::seats::{Seat, Seats, origin, raise_file_limit};
use crate::service::Service;

/// A stranger is whoever has not yet shown a key that the database knows.
const STRANGERS: usize = 256;
const STRANGERS_PER_ADDRESS: usize = 64;
/// Its stream, the checks of a trial, and any of those that the network has cut off unnoticed.
const CONNECTIONS_PER_HOST: usize = 8;
/// Kept from hosts, for strangers, browsers, operators and the database.
const SPARE_FILES: u64 = 768;
const CALLS_PER_CONNECTION: u32 = 2;
const CALLS_PER_OPERATORS_CONNECTION: u32 = 64;

#[derive(Clone, Copy)]
pub struct Patience {
    pub handshake: Duration,
    /// For all that a stranger does after its handshake.
    pub stranger: Duration,
}

impl Default for Patience {
    fn default() -> Self {
        Self { handshake: Duration::from_secs(10), stranger: Duration::from_secs(30) }
    }
}

struct Door {
    service: Service,
    routes: Routes,
    patience: Patience,
    /// By key.
    hosts: Seats<String>,
}

enum Caller {
    Stranger,
    Host { key: String, approved: bool },
    Operator,
}

pub async fn serve(
    mut listener: TcpListener,
    service: Service,
    routes: Routes,
    patience: Patience,
) -> Result<()> {
    let acceptor_for = |authority: &Authority| {
        config(authority).map(|it| TlsAcceptor::from(Arc::new(it))).map_err(Error::internal)
    };
    let mut authority = service.authority();
    let mut acceptor = acceptor_for(&authority)?;
    let files = raise_file_limit().map_err(Error::internal)?;
    let for_hosts = files.saturating_sub(SPARE_FILES).max(files / 2);
    info!("the limit of {files} open files leaves room for {for_hosts} connections of hosts");
    let hosts = Seats::new(for_hosts.try_into().unwrap_or(usize::MAX), CONNECTIONS_PER_HOST);
    let strangers = Seats::new(STRANGERS, STRANGERS_PER_ADDRESS);
    let door = Arc::new(Door { service, routes, patience, hosts });
    loop {
        let (stream, peer) = Listener::accept(&mut listener).await;
        if !Arc::ptr_eq(&authority, &door.service.authority()) {
            authority = door.service.authority();
            match acceptor_for(&authority) {
                Ok(rotated) => acceptor = rotated,
                Err(error) => warn!("cannot use the new CA before a restart: {error}"),
            }
        }
        match strangers.take(origin(peer), Instant::now()) {
            Some(seat) => drop(tokio::spawn(door.clone().attend(acceptor.clone(), stream, seat))),
            None => debug!(%peer, "too many connections that have shown no known key"),
        }
    }
}

impl Door {
    async fn attend(self: Arc<Self>, tls: TlsAcceptor, stream: TcpStream, mut seat: Seat<IpAddr>) {
        // Boxed, so that a host's task does not keep room for a handshake for as long as it lasts.
        let Some(Some((stream, claim, caller))) =
            seat.hold(Box::pin(self.identify(tls, stream))).await
        else {
            return;
        };
        let allowance = |approved| Some(Arc::new(Allowance::new(approved)));
        match caller {
            Caller::Stranger => {
                let visit = self.converse(stream, claim, allowance(false));
                seat.hold(timeout(self.patience.stranger, visit)).await;
            }
            Caller::Host { key, approved } => {
                drop(seat);
                match self.hosts.take(key, Instant::now()) {
                    Some(mut own) => {
                        own.hold(self.converse(stream, claim, allowance(approved))).await;
                    }
                    None => debug!("too many connections of one host, or of all hosts"),
                }
            }
            Caller::Operator => {
                drop(seat);
                self.converse(stream, claim, None).await;
            }
        }
    }

    async fn identify(
        &self,
        tls: TlsAcceptor,
        stream: TcpStream,
    ) -> Option<(Box<TlsStream<TcpStream>>, Option<Claim>, Caller)> {
        let peer = stream.peer_addr().ok();
        let _ = stream.set_nodelay(true);
        let secured = timeout(self.patience.handshake, tls.accept(stream)).await;
        let secured = secured.unwrap_or_else(|elapsed| Err(elapsed.into()));
        let stream = secured.map_err(|why| debug!(?peer, "TLS handshake failed: {why}")).ok()?;
        let claim = stream.get_ref().1.peer_certificates().and_then(|it| Claim::of(it.first()?));
        let Some(shown) = claim.clone() else {
            return Some((Box::new(stream), None, Caller::Stranger));
        };
        let known = self.service.run(move |service| match service.host(&shown) {
            Ok(host) => Ok(Caller::Host { key: shown.key, approved: service.is_approved(&host)? }),
            Err(_) => service.operator(&shown).map(|_| Caller::Operator),
        });
        // Each call checks the key again, and tells a stranger what is wrong with it.
        Some((Box::new(stream), claim, known.await.unwrap_or(Caller::Stranger)))
    }

    /// Operators have no allowance to keep to.
    fn converse(
        &self,
        stream: Box<TlsStream<TcpStream>>,
        claim: Option<Claim>,
        allowance: Option<Arc<Allowance>>,
    ) -> impl Future<Output = ()> + use<> {
        let calls =
            if allowance.is_some() { CALLS_PER_CONNECTION } else { CALLS_PER_OPERATORS_CONNECTION };
        let routes = self.routes.clone();
        let answer = tower::service_fn(move |request: http::Request<_>| {
            let (routes, claim, allowance) = (routes.clone(), claim.clone(), allowance.clone());
            let mut request = request.map(Body::new);
            async move {
                request.extensions_mut().insert(claim);
                if let Some(allowance) = allowance {
                    allowance.spend(1).await;
                    request.extensions_mut().insert(allowance.clone());
                    request = request.map(|body| allowance.screen(body));
                }
                routes.oneshot(request).await
            }
        });
        let mut http = auto::Builder::new(TokioExecutor::new()).http2_only();
        http.http2()
            .timer(TokioTimer::new())
            .keep_alive_interval(KEEPALIVE)
            .keep_alive_timeout(KEEPALIVE)
            .max_concurrent_streams(calls);
        let answer = TowerToHyperService::new(answer);
        let served = Box::pin(http.serve_connection(TokioIo::new(stream), answer).into_owned());
        async move { served.await.unwrap_or_else(|why| debug!("a connection ended: {why}")) }
    }
}

fn config(authority: &Authority) -> Result<ServerConfig, Box<dyn std::error::Error>> {
    let mut roots = RootCertStore::empty();
    [&authority.der]
        .into_iter()
        .chain(authority.next_der())
        .try_for_each(|ca| roots.add(ca.clone()))?;
    let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), tls::provider());
    let (chain, key) = authority.server_credentials()?.to_der()?;
    let mut config = ServerConfig::builder_with_provider(tls::provider())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_client_cert_verifier(clients.allow_unauthenticated().build()?)
        .with_single_cert(chain, key)?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Ok(config)
}
