//! Accepts TLS connections. A client certificate is optional here, because a host enrols without.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use belay_protocol::tls;
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::{RootCertStore, ServerConfig};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_stream::wrappers::ReceiverStream;
use tracing::{debug, warn};

use crate::error::{Error, Result};
use crate::pki::Authority;
use crate::service::Service;

const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(10);
/// Accepting fails while the process is out of file descriptors.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

type Secured = io::Result<TlsStream<TcpStream>>;

pub fn accept(listener: TcpListener, service: Service) -> Result<ReceiverStream<Secured>> {
    let acceptor_for = |authority: &Authority| {
        config(authority).map(|it| TlsAcceptor::from(Arc::new(it))).map_err(Error::internal)
    };
    let mut authority = service.authority();
    let mut acceptor = acceptor_for(&authority)?;
    let (secured, connections) = mpsc::channel(64);
    tokio::spawn(async move {
        loop {
            let accepted = tokio::select! {
                accepted = listener.accept() => accepted,
                () = secured.closed() => return,
            };
            if !Arc::ptr_eq(&authority, &service.authority()) {
                authority = service.authority();
                match acceptor_for(&authority) {
                    Ok(rotated) => acceptor = rotated,
                    Err(error) => warn!("cannot use the new CA before a restart: {error}"),
                }
            }
            match accepted {
                Ok((stream, _)) => {
                    drop(tokio::spawn(handshake(acceptor.clone(), stream, secured.clone())))
                }
                Err(error) => {
                    warn!("cannot accept a connection: {error}");
                    sleep(PAUSE_AFTER_FAILURE).await;
                }
            }
        }
    });
    Ok(ReceiverStream::new(connections))
}

/// Each has a task of its own, so that a slow client holds up nobody else.
async fn handshake(acceptor: TlsAcceptor, stream: TcpStream, secured: mpsc::Sender<Secured>) {
    let peer = stream.peer_addr().ok();
    let _ = stream.set_nodelay(true);
    match timeout(HANDSHAKE_PATIENCE, acceptor.accept(stream)).await {
        Ok(Ok(stream)) => drop(secured.send(Ok(stream)).await),
        Ok(Err(error)) => debug!(?peer, "TLS handshake failed: {error}"),
        Err(_) => debug!(?peer, "TLS handshake timed out"),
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
