//! What the metrics of the agent and the controller share: `GET /metrics`.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tracing::{debug, error, info};

use crate::v1::Verdict;

/// Each has a thread, so one that stalls holds up no other.
const MOST_CLIENTS: usize = 16;
const PATIENCE: Duration = Duration::from_secs(5);
const LONGEST_REQUEST: usize = 16 << 10;
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub type Labels = Vec<(&'static str, String)>;

/// The values of one scrape.
#[derive(Default)]
pub struct Scrape(pub Registry);

impl Scrape {
    pub fn gauge(&mut self, name: &str, help: &str, value: impl Into<i64>) {
        let gauge = Gauge::<i64>::default();
        gauge.set(value.into());
        self.0.register(name, help, gauge);
    }

    pub fn gauges(
        &mut self,
        name: &str,
        help: &str,
        values: impl IntoIterator<Item = (Labels, i64)>,
    ) {
        let family = Family::<Labels, Gauge>::default();
        for (labels, value) in values {
            family.get_or_create(&labels).set(value);
        }
        self.0.register(name, help, family);
    }

    /// Every verdict is there from the start, so that its first rise can be seen.
    pub fn verdicts(&mut self, name: &str, help: &str, counts: &BTreeMap<Verdict, u64>) {
        let family = Family::<Labels, Counter>::default();
        for verdict in (1..).map_while(|number| Verdict::try_from(number).ok()) {
            let count = counts.get(&verdict).copied().unwrap_or(0);
            family.get_or_create(&vec![("outcome", verdict.name())]).inc_by(count);
        }
        self.0.register(name, help, family);
    }

    /// In the OpenMetrics format.
    pub fn text(&self) -> String {
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &self.0);
        text
    }
}

/// Answers for as long as the process lives.
pub fn serve(
    listener: TcpListener,
    scrape: impl Fn() -> Result<Scrape, String> + Send + Sync + 'static,
) -> io::Result<()> {
    let bound = listener.local_addr()?;
    let scrape = Arc::new(scrape);
    let mut open = VecDeque::new();
    thread::Builder::new().name("metrics".into()).spawn(move || {
        for stream in listener.incoming() {
            let Ok(stream) = stream.map(Arc::new) else {
                // Accepting fails while the process is out of file descriptors.
                thread::sleep(Duration::from_secs(1));
                continue;
            };
            make_room(&mut open);
            let (scrape, handle) = (scrape.clone(), Arc::downgrade(&stream));
            let thread = thread::Builder::new().name("scrape".into()).spawn(move || {
                answer(&stream, &*scrape).unwrap_or_else(|why| debug!("a scrape broke off: {why}"));
            });
            open.extend(thread.map(|thread| (handle, thread)));
        }
    })?;
    info!("metrics at http://{bound}/metrics");
    Ok(())
}

/// Hangs up on the oldest client, and waits for its thread, which may be gathering metrics.
fn make_room(open: &mut VecDeque<(Weak<TcpStream>, JoinHandle<()>)>) {
    open.retain(|(_, thread)| !thread.is_finished());
    if open.len() >= MOST_CLIENTS
        && let Some((oldest, thread)) = open.pop_front()
    {
        let _ = oldest.upgrade().map(|stream| stream.shutdown(Shutdown::Both));
        let _ = thread.join();
    }
}

fn answer(mut stream: &TcpStream, scrape: impl Fn() -> Result<Scrape, String>) -> io::Result<()> {
    let head = read_head(stream)?;
    let mut words = head.split(' ');
    let method = words.next();
    let path = words.next().and_then(|target| target.split('?').next());
    let (status, kind, body) = match (method, path) {
        (Some("GET" | "HEAD"), Some("/metrics")) => match scrape() {
            Ok(scrape) => ("200 OK", OPEN_METRICS, scrape.text()),
            Err(why) => {
                error!("cannot gather metrics: {why}");
                ("500 Internal Server Error", "text/plain", "see the log\n".into())
            }
        },
        _ => ("404 Not Found", "text/plain", "only GET /metrics is served here\n".into()),
    };
    let response = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {}\r\n\
         Connection: close\r\n\r\n{}",
        body.len(),
        if method == Some("HEAD") { "" } else { &body }
    );
    stream.set_write_timeout(Some(PATIENCE))?;
    stream.write_all(response.as_bytes())
}

fn read_head(mut stream: &TcpStream) -> io::Result<String> {
    let deadline = Instant::now() + PATIENCE;
    let (mut head, mut chunk) = (Vec::new(), [0; 1024]);
    while !head.windows(4).any(|bytes| bytes == b"\r\n\r\n") {
        // A timeout of zero is an error, which ends a request that trickles in.
        stream.set_read_timeout(Some(deadline.saturating_duration_since(Instant::now())))?;
        let length = stream.read(&mut chunk)?;
        if length == 0 || head.len() > LONGEST_REQUEST {
            return Err(io::Error::other("not an HTTP request"));
        }
        head.extend(&chunk[..length]);
    }
    Ok(String::from_utf8_lossy(&head).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scrape_is_answered_beside_clients_that_stall_or_talk_nonsense() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        serve(listener, || {
            let mut scrape = Scrape::default();
            scrape.gauges("up", "Up", [(vec![("link", "a\"\nb 1".into())], 2)]);
            Ok(scrape)
        })
        .unwrap();
        let connect = || TcpStream::connect(address).unwrap();
        let ask = |request: &[u8]| {
            let (mut stream, mut response) = (connect(), String::new());
            // Shorter than it would take all the stalled ones to time out in turn.
            stream.set_read_timeout(Some(PATIENCE)).unwrap();
            let _ = stream.write_all(request).and_then(|()| stream.read_to_string(&mut response));
            response
        };
        let _stalled: Vec<_> = (0..3 * MOST_CLIENTS).map(|_| connect()).collect();
        assert_eq!(ask(&[0xff; 2 * LONGEST_REQUEST]), "");
        assert!(ask(b"GET / HTTP/1.1\r\n\r\n").starts_with("HTTP/1.1 404"));
        let response = ask(b"GET /metrics?x HTTP/1.1\r\nHost: a\r\n\r\n");
        assert!(response.ends_with("up{link=\"a\\\"\\nb 1\"} 2\n# EOF\n"), "{response}");
    }
}
