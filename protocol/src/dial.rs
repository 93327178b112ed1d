//! Opens a connection to the controller: a new name look-up, TCP connection and TLS handshake.

use std::error::Error;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;
use std::time::Duration;
use std::{fmt, io, iter};

use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::net::{TcpSocket, TcpStream, lookup_host};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tonic::transport::{Channel, Endpoint};

use crate::KEEPALIVE;
use crate::tls::{CONTROLLER_NAME, ClientTls};

/// How long a URL or an address has to itself before the next is tried as well.
const HEAD_START: Duration = Duration::from_millis(250);
const FIRST_DELAY: Duration = Duration::from_millis(250);
/// A connection that lasts longer than this has succeeded, and the delays start afresh.
pub const LONGEST_DELAY: Duration = Duration::from_secs(8);

/// Where a controller listens: `https://host:port`, or just `host:port`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ControllerUrl {
    host: String,
    port: u16,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{url:?} is not a controller URL: {why}; write it like https://192.0.2.1:7443")]
pub struct BadUrl {
    url: String,
    why: &'static str,
}

impl ControllerUrl {
    /// A name, or an address without brackets.
    pub fn host(&self) -> &str {
        &self.host
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// The address, unless the host is a name.
    pub fn ip(&self) -> Option<IpAddr> {
        self.host.parse().ok()
    }
}

impl From<SocketAddr> for ControllerUrl {
    fn from(address: SocketAddr) -> Self {
        Self { host: address.ip().to_string(), port: address.port() }
    }
}

impl FromStr for ControllerUrl {
    type Err = BadUrl;

    fn from_str(url: &str) -> Result<Self, BadUrl> {
        let bad = |why| BadUrl { url: url.to_owned(), why };
        let (rest, default_port) = match url.trim().split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https") => (rest, Some(443)),
            Some(_) => return Err(bad("Belay speaks only https")),
            None => (url.trim(), None),
        };
        let rest = rest.trim_end_matches('/');
        let authority = match rest.parse::<http::uri::Authority>() {
            Ok(authority) if !authority.host().is_empty() && !rest.contains('@') => authority,
            _ => return Err(bad("it takes only a host and a port, with IPv6 in brackets")),
        };
        let port = if authority.host() == rest { default_port } else { authority.port_u16() };
        Ok(Self {
            host: authority.host().trim_matches(['[', ']']).to_owned(),
            port: port.filter(|&port| port != 0).ok_or(bad("it needs a port from 1 to 65535"))?,
        })
    }
}

impl fmt::Display for ControllerUrl {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(out, "https://[{}]:{}", self.host, self.port),
            false => write!(out, "https://{}:{}", self.host, self.port),
        }
    }
}

#[derive(Debug, Default, thiserror::Error)]
#[error("{}", .reasons.join("; "))]
pub struct DialError {
    reasons: Vec<String>,
    untrusted: bool,
    dropped: bool,
}

impl DialError {
    fn new(reason: String) -> Self {
        Self { reasons: vec![reason], ..Self::default() }
    }

    /// The controller finished its part of the handshake and then hung up, as it does on a certificate that it rejects.
    pub fn was_dropped(&self) -> bool {
        self.dropped
    }

    /// Something answered, with a certificate from another CA.
    pub fn is_untrusted(&self) -> bool {
        self.untrusted
    }
}

/// One connection. It does not dial again when it breaks.
#[derive(Clone)]
pub struct Connection {
    pub channel: Channel,
    /// The one that answered.
    pub url: ControllerUrl,
    pub peer: SocketAddr,
}

/// The address and the link that a connection has to leave from.
#[derive(Clone)]
pub struct Origin {
    pub address: IpAddr,
    pub link: String,
}

impl Origin {
    async fn connect(&self, peer: SocketAddr) -> io::Result<TcpStream> {
        let socket = if peer.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.bind_device(Some(self.link.as_bytes()))?;
        socket.bind(SocketAddr::new(self.address, 0))?;
        socket.connect(peer).await
    }
}

/// Connects to whichever URL completes a handshake first, giving earlier ones a head start.
pub async fn connect(
    urls: &[ControllerUrl],
    tls: &ClientTls,
    time_limit: Duration,
) -> Result<Connection, DialError> {
    connect_from(None, urls, tls, time_limit).await
}

/// As [`connect`]. Without an origin, the kernel's routes choose one.
pub async fn connect_from(
    origin: Option<Origin>,
    urls: &[ControllerUrl],
    tls: &ClientTls,
    time_limit: Duration,
) -> Result<Connection, DialError> {
    let attempts = urls.iter().map(|url| {
        let (url, reached) =
            (url.clone(), reach(origin.clone(), url.clone(), tls.clone(), time_limit));
        async move { Ok((reached.await?, url)) }
    });
    let ((stream, peer), url) = first_success(attempts.collect()).await?;
    let mut stream = Some(TokioIo::new(stream));
    let once = tower::service_fn(move |_| {
        std::future::ready(stream.take().ok_or(io::Error::from(io::ErrorKind::ConnectionAborted)))
    });
    // The scheme only keeps tonic from adding a second layer of TLS.
    let channel = Endpoint::from_static("http://belay-controller")
        .origin(http::Uri::from_static("https://belay-controller"))
        .http2_keep_alive_interval(KEEPALIVE)
        .keep_alive_timeout(KEEPALIVE)
        .keep_alive_while_idle(true)
        .connect_with_connector(once)
        .await
        .map_err(|error| DialError {
            dropped: true,
            ..DialError::new(format!("{peer}: {}", root_cause(&error)))
        })?;
    Ok(Connection { channel, url, peer })
}

/// Before dialling again. It doubles up to a cap, and `chance`, from 0 to 1, takes up to half off,
/// so that a fleet spreads out.
pub fn delay(failures: u32, chance: f64) -> Duration {
    let full = FIRST_DELAY.saturating_mul(2_u32.saturating_pow(failures)).min(LONGEST_DELAY);
    full.mul_f64(1.0 - chance / 2.0)
}

/// The controller's own words, or else what went wrong with the connection.
pub fn explain(status: &tonic::Status) -> String {
    match status.source() {
        Some(source) => format!("lost the connection to the controller: {}", root_cause(source)),
        None => status.message().to_owned(),
    }
}

fn root_cause(error: &(dyn Error + 'static)) -> String {
    iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}

type Secured = (TlsStream<TcpStream>, SocketAddr);

async fn reach(
    origin: Option<Origin>,
    url: ControllerUrl,
    tls: ClientTls,
    time_limit: Duration,
) -> Result<Secured, DialError> {
    let failed = |why: String| DialError::new(format!("{url}: {why}"));
    let mut waiting_for = "the name look-up";
    let attempt = async {
        let addresses = lookup_host((url.host.as_str(), url.port)).await;
        let addresses = addresses.map_err(|error| failed(error.to_string()))?;
        waiting_for = "the controller";
        first_success(addresses.map(|peer| handshake(origin.clone(), peer, tls.clone())).collect())
            .await
    };
    let result = timeout(time_limit, attempt).await;
    result.unwrap_or_else(|_| Err(failed(format!("timed out waiting for {waiting_for}"))))
}

async fn handshake(
    origin: Option<Origin>,
    peer: SocketAddr,
    tls: ClientTls,
) -> Result<Secured, DialError> {
    let attempt = async {
        let stream = match origin {
            Some(origin) => origin.connect(peer).await?,
            None => TcpStream::connect(peer).await?,
        };
        stream.set_nodelay(true)?;
        let role = ServerName::try_from(CONTROLLER_NAME).map_err(io::Error::other)?;
        TlsConnector::from(tls.0).connect(role, stream).await
    };
    attempt.await.map(|stream| (stream, peer)).map_err(|error| {
        let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
        let untrusted = matches!(cause, Some(rustls::Error::InvalidCertificate(_)));
        let reason = match untrusted {
            true => format!("{peer} is not the controller that issued this token or certificate"),
            false => format!("cannot connect to {peer}: {error}"),
        };
        DialError { untrusted, ..DialError::new(reason) }
    })
}

async fn first_success<T: Send + 'static>(
    attempts: Vec<impl Future<Output = Result<T, DialError>> + Send + 'static>,
) -> Result<T, DialError> {
    let mut attempts = attempts.into_iter().peekable();
    let mut running = JoinSet::new();
    let mut failure = DialError::default();
    loop {
        if let Some(attempt) = attempts.next() {
            running.spawn(attempt);
        }
        let more = attempts.peek().is_some();
        let ended = tokio::select! {
            ended = running.join_next() => ended,
            () = sleep(HEAD_START), if more => continue,
        };
        match ended {
            Some(Ok(Ok(secured))) => return Ok(secured),
            Some(Ok(Err(error))) => {
                failure.reasons.extend(error.reasons);
                failure.untrusted |= error.untrusted;
            }
            Some(Err(error)) => failure.reasons.push(error.to_string()),
            None if failure.reasons.is_empty() => {
                return Err(DialError::new("there is no address to connect to".into()));
            }
            None => return Err(failure),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_a_cap_and_are_spread_by_chance() {
        let millis = |failures, chance| delay(failures, chance).as_millis();
        assert_eq!(
            [0, 1, 5, u32::MAX].map(|failures| millis(failures, 0.0)),
            [250, 500, 8000, 8000]
        );
        assert_eq!(millis(u32::MAX, 1.0), 4000);
    }

    #[test]
    fn urls_are_taken_with_or_without_a_scheme() {
        for (text, expected) in [
            ("192.0.2.1:7443", "https://192.0.2.1:7443"),
            (" HTTPS://belay.example:7443/ ", "https://belay.example:7443"),
            ("https://belay.example", "https://belay.example:443"),
            ("[2001:db8::1]:7443", "https://[2001:db8::1]:7443"),
        ] {
            assert_eq!(text.parse::<ControllerUrl>().unwrap().to_string(), expected);
        }
    }

    #[test]
    fn plaintext_and_malformed_urls_are_refused() {
        let urls =
            ["", "http://a:1", "a", "a:0", "https://a:99999", "a:1/b", "u@a:1", "2001:db8::1"];
        for text in urls {
            assert!(text.parse::<ControllerUrl>().is_err(), "{text}");
        }
    }
}
