//! What the metrics of the agent and the controller share: `GET /metrics`.

use std::collections::{BTreeMap, VecDeque};
use std::convert::Infallible;
use std::io;
use std::net::TcpListener;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tokio::sync::Mutex;
use tokio::task::JoinHandle;
use tracing::{error, info};

use belay_protocol::v1::Verdict;

/// Beyond this the oldest client is dropped, so that idle ones cannot use up the file descriptors.
const MAX_CLIENTS: usize = 16;
const MAX_REQUEST_BYTES: usize = 16 * 1024;
const CLIENT_TIMEOUT: Duration = Duration::from_secs(60);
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

    pub fn dropped_log_lines(&mut self, name: &str) {
        let counter = Counter::<u64>::default();
        counter.inc_by(crate::log::dropped_lines());
        self.0.register(name, "Lines that were lost while the log could not be written", counter);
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

type Gather = Arc<Mutex<Box<dyn Fn() -> Result<Scrape, String> + Send>>>;

/// Answers for as long as the process lives, on a thread of its own. `gather` may block.
pub fn serve(
    listener: TcpListener,
    gather: impl Fn() -> Result<Scrape, String> + Send + 'static,
) -> io::Result<()> {
    let bound = listener.local_addr()?;
    listener.set_nonblocking(true)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let listener = {
        let _context = runtime.enter();
        tokio::net::TcpListener::from_std(listener)?
    };
    let server = accept(listener, Arc::new(Mutex::new(Box::new(gather))));
    thread::Builder::new().name("metrics".into()).spawn(move || runtime.block_on(server))?;
    info!("metrics at http://{bound}/metrics");
    Ok(())
}

async fn accept(listener: tokio::net::TcpListener, gather: Gather) {
    let mut clients = VecDeque::<JoinHandle<_>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Accepting fails while the process is out of file descriptors.
            tokio::time::sleep(Duration::from_secs(1)).await;
            continue;
        };
        clients.retain(|client| !client.is_finished());
        if clients.len() >= MAX_CLIENTS
            && let Some(oldest) = clients.pop_front()
        {
            oldest.abort();
            let _ = oldest.await;
        }
        let gather = gather.clone();
        let service = service_fn(move |request| answer(request, gather.clone()));
        let connection = http1::Builder::new()
            .keep_alive(false)
            .max_buf_size(MAX_REQUEST_BYTES)
            .half_close(true)
            .serve_connection(TokioIo::new(stream), service);
        clients.push_back(tokio::spawn(tokio::time::timeout(CLIENT_TIMEOUT, connection)));
    }
}

async fn answer(
    request: Request<Incoming>,
    gather: Gather,
) -> Result<Response<String>, Infallible> {
    let respond = |status, kind, body: String| {
        let mut response = Response::new(body);
        *response.status_mut() = status;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
        Ok(response)
    };
    if request.uri().path() != "/metrics" || ![Method::GET, Method::HEAD].contains(request.method())
    {
        return respond(
            StatusCode::NOT_FOUND,
            "text/plain",
            "only GET /metrics is served here\n".into(),
        );
    }
    // One scrape at a time, however many clients ask.
    let gather = gather.lock_owned().await;
    let gathered = tokio::task::spawn_blocking(move || gather().map(|scrape| scrape.text())).await;
    match gathered.unwrap_or_else(|panic| Err(panic.to_string())) {
        Ok(text) => respond(StatusCode::OK, OPEN_METRICS, text),
        Err(why) => {
            error!("cannot gather metrics: {why}");
            respond(StatusCode::INTERNAL_SERVER_ERROR, "text/plain", "see the log\n".into())
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::TcpStream;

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
            stream.set_read_timeout(Some(CLIENT_TIMEOUT)).unwrap();
            let _ = stream.write_all(request).and_then(|()| stream.read_to_string(&mut response));
            response
        };
        let _stalled: Vec<_> = (0..3 * MAX_CLIENTS).map(|_| connect()).collect();
        assert!(ask(&[0xff; 1000]).starts_with("HTTP/1.1 400"));
        let long =
            format!("GET /metrics HTTP/1.1\r\nA: {}\r\n\r\n", "a".repeat(4 * MAX_REQUEST_BYTES));
        assert!(!ask(long.as_bytes()).contains("200 OK"));
        assert!(ask(b"GET / HTTP/1.1\r\n\r\n").starts_with("HTTP/1.1 404"));
        let response = ask(b"GET /metrics?x HTTP/1.1\r\nHost: a\r\n\r\n");
        assert!(response.ends_with("up{link=\"a\\\"\\nb 1\"} 2\n# EOF\n"), "{response}");
    }
}
