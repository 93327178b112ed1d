//! The site's own conditions for a trial. These calls block.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use belay_documents::model::{Probe, ProbeTarget};
use http::Uri;
use rustls::pki_types::ServerName;

const MAX_STATUS_LINE: u64 = 1024;

/// Runs the probes side by side, and names the first that fails.
pub fn check(probes: &[Probe]) -> Result<(), String> {
    std::thread::scope(|scope| {
        let running: Vec<_> = probes.iter().map(|probe| scope.spawn(|| check_one(probe))).collect();
        running
            .into_iter()
            .try_for_each(|thread| thread.join().unwrap_or_else(|_| Err("a probe crashed".into())))
    })
}

/// A probe fails when `failure_threshold` attempts in a row have.
fn check_one(probe: &Probe) -> Result<(), String> {
    let attempt = || match &probe.target {
        ProbeTarget::Tcp(endpoint) => connect(endpoint.as_str(), probe.timeout).map(drop),
        ProbeTarget::Http(url) => get(url, probe.timeout),
    };
    let mut result = attempt();
    for _ in 1..probe.failure_threshold {
        if result.is_ok() {
            break;
        }
        std::thread::sleep(probe.interval);
        result = attempt();
    }
    result.map_err(|error| format!("probe {} fails: {error}", probe.name))
}

fn connect(endpoint: impl ToSocketAddrs, timeout: Duration) -> io::Result<TcpStream> {
    let mut result = Err(io::Error::other("the name has no address"));
    for address in endpoint.to_socket_addrs()? {
        result = result.or_else(|_| TcpStream::connect_timeout(&address, timeout));
    }
    let stream = result?;
    stream.set_read_timeout(Some(timeout))?;
    stream.set_write_timeout(Some(timeout))?;
    Ok(stream)
}

fn get(url: &Uri, timeout: Duration) -> io::Result<()> {
    let secure = url.scheme_str() == Some("https");
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    let stream = connect((host, url.port_u16().unwrap_or(if secure { 443 } else { 80 })), timeout)?;
    if !secure {
        return exchange(stream, url);
    }
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    let config = rustls::ClientConfig::builder_with_provider(belay_protocol::tls::provider())
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?;
    let config = config.with_root_certificates(roots).with_no_client_auth();
    let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    let session =
        rustls::ClientConnection::new(Arc::new(config), name).map_err(io::Error::other)?;
    exchange(rustls::StreamOwned::new(session, stream), url)
}

/// Only the status line is read. A redirect passes, and is not followed.
fn exchange(mut stream: impl Read + Write, url: &Uri) -> io::Result<()> {
    let host = url
        .authority()
        .and_then(|authority| authority.as_str().rsplit('@').next())
        .unwrap_or_default();
    let query = url.query().map(|query| format!("?{query}")).unwrap_or_default();
    let request = format!(
        "GET {}{query} HTTP/1.1\r\nHost: {host}\r\nUser-Agent: belay\r\nConnection: close\r\n\r\n",
        url.path()
    );
    stream.write_all(request.as_bytes())?;
    let mut line = String::new();
    BufReader::new(stream.take(MAX_STATUS_LINE)).read_line(&mut line)?;
    match line
        .strip_prefix("HTTP/")
        .and_then(|rest| rest.split_whitespace().nth(1)?.parse::<u16>().ok())
    {
        Some(200..=399) => Ok(()),
        Some(status) => Err(io::Error::other(format!("the answer has status {status}"))),
        None => Err(io::Error::other("the answer is not HTTP")),
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    fn probe(target: ProbeTarget, failure_threshold: u32) -> Probe {
        Probe {
            name: "site".into(),
            target,
            timeout: Duration::from_secs(30),
            interval: Duration::ZERO,
            failure_threshold,
        }
    }

    /// A server that gives these answers, one to a connection.
    fn serve(answers: &'static [&str]) -> ProbeTarget {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/ready", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            for (answer, stream) in answers.iter().zip(listener.incoming()) {
                let mut stream = stream.unwrap();
                BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
                write!(stream, "{answer}\r\n\r\n").unwrap();
            }
        });
        ProbeTarget::Http(url.parse().unwrap())
    }

    #[test]
    fn a_redirect_passes_and_an_error_status_does_not() {
        assert_eq!(check(&[probe(serve(&["HTTP/1.1 302 Found"]), 0)]), Ok(()));
        let failure = check(&[probe(serve(&["HTTP/1.1 503 Busy"]), 0)]);
        assert_eq!(failure, Err("probe site fails: the answer has status 503".into()));
    }

    #[test]
    fn failures_below_the_threshold_are_forgiven() {
        assert_eq!(check(&[probe(serve(&["nonsense", "HTTP/1.0 200 OK"]), 2)]), Ok(()));
    }

    #[test]
    fn a_tcp_probe_passes_while_something_listens() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        assert_eq!(
            check(&[probe(ProbeTarget::Tcp(listener.local_addr().unwrap().to_string()), 0)]),
            Ok(())
        );
    }
}
