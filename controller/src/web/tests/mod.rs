//! The pages over a real service and database, with the test playing the browser and the hosts.

mod access;
mod fleet;
mod forms;
mod pages;

use axum::Router;
use axum::body::{Body, to_bytes};
use belay_protocol::tls;
use belay_protocol::v1::controller_message::Body as Down;
use belay_protocol::v1::{self, Inventory};
use http::{HeaderMap, Request};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::mpsc::Receiver;
use tower::ServiceExt;

use crate::error::Result;
use crate::service::tests::{Fixture, claim};
use crate::service::{Change, SessionId, WebAddress};

fn message<T: DeserializeOwned>(fields: Value) -> T {
    serde_json::from_value(fields).unwrap()
}

struct Site {
    fixture: Fixture,
    router: Router,
    join_secret: String,
    cookie: String,
}

struct Page {
    status: u16,
    headers: HeaderMap,
    html: String,
}

impl Page {
    /// Of the first input with this name.
    #[track_caller]
    fn value(&self, name: &str) -> &str {
        let (_, rest) = self.html.split_once(&format!(r#"name="{name}" value=""#)).unwrap();
        rest.split_once('"').unwrap().0
    }

    #[track_caller]
    fn assert_has(&self, text: &str) {
        assert!(self.html.contains(text), "no {text:?} in {}", self.html);
    }
}

/// A host that is connected for as long as this lasts.
struct Peer {
    id: String,
    session: SessionId,
    _inbox: Receiver<Result<Down>>,
}

impl Site {
    /// Signed in as an operator with every right.
    async fn new() -> Self {
        let fixture = Fixture::new();
        fixture.service.set_web_address(WebAddress("http://0.0.0.0:7444".parse().unwrap()));
        let (router, join_secret) =
            (super::router(fixture.service.clone(), false), fixture.token().secret);
        let mut site = Self { fixture, router, join_secret, cookie: String::new() };
        site.open(&site.link(&site.fixture.credentials)).await;
        site
    }

    fn link(&self, credentials: &tls::Credentials) -> String {
        let request = v1::CreateWebLoginRequest { host: "2001:db8::1".into(), ttl_ms: None };
        let link = self.fixture.service.create_web_login(claim(&credentials.certificate), &request);
        link.unwrap().url.strip_prefix("http://[2001:db8::1]:7444").unwrap().into()
    }

    /// Keeps the cookie.
    async fn open(&mut self, link: &str) {
        let page = self.get(link).await;
        self.cookie =
            page.headers["set-cookie"].to_str().unwrap().split(';').next().unwrap().into();
    }

    async fn send(&self, request: http::request::Builder, body: String) -> Page {
        let request = request.header("cookie", format!("other=1; {}", self.cookie));
        let response = self.router.clone().oneshot(request.body(Body::from(body)).unwrap()).await;
        let (head, body) = response.unwrap().into_parts();
        let html = String::from_utf8(to_bytes(body, usize::MAX).await.unwrap().into()).unwrap();
        Page { status: head.status.as_u16(), headers: head.headers, html }
    }

    async fn get(&self, path: &str) -> Page {
        self.send(Request::get(path), String::new()).await
    }

    /// Opens the page, and sends its form with these fields.
    async fn submit(&self, path: &str, fields: &str) -> Page {
        let form = self.get(path).await;
        let hidden = format!("csrf={}&basis={}", form.value("csrf"), form.value("basis"));
        self.send(Request::post(path), format!("{fields}&{hidden}")).await
    }

    fn enrol(&self, inventory: Inventory) -> Peer {
        let service = &self.fixture.service;
        let csr = tls::signing_request(&tls::generate_key().unwrap()).unwrap();
        let secret = self.join_secret.clone();
        let enrolled = service.enrol(v1::EnrolRequest { secret, csr, inventory: Some(inventory) });
        let enrolled = enrolled.unwrap();
        let host = service.host(&claim(&enrolled.certificate)).unwrap();
        let (session, _inbox) = service.connect(host, v1::Hello::default()).unwrap();
        Peer { id: enrolled.machine_id, session, _inbox }
    }

    fn change(&self, host: &Peer, change: Change) {
        let Fixture { service, admin, .. } = &self.fixture;
        service.commit(admin, &host.id, &change, &Default::default()).unwrap();
    }

    fn report(&self, host: &Peer, report: Value) {
        self.fixture.service.report(&host.session, message(report)).unwrap();
    }

    fn machine(&self, host: &Peer) -> v1::Machine {
        self.fixture.service.machine(&host.id).unwrap()
    }
}
