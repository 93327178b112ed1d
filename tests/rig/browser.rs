//! Headless Chromium inside a host, driven through WebDriver. Elements are named by CSS selectors.

use serde_json::{Value, json};

use crate::{Host, Process, eventually, wait_for};

const DRIVER: &str = "http://127.0.0.1:9515";
const FLAGS: [&str; 9] = [
    "--headless",
    "--window-size=1280,1600",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
];

pub struct Browser {
    host: Host,
    session: String,
    _driver: Process,
}

impl Browser {
    #[track_caller]
    pub fn start(host: &Host) -> Self {
        let home = host.prefix();
        let driver =
            host.command("chromedriver --port=9515").env("HOME", &home).env("TMPDIR", &home);
        let mut browser =
            Self { host: host.clone(), session: String::new(), _driver: driver.spawn() };
        eventually("chromedriver answers", || browser.request("/status", None).is_ok());

        // Chromium refuses to start its sandbox as root.
        let as_root = nix::unistd::geteuid().is_root().then_some("--no-sandbox");
        let flags: Vec<_> = FLAGS.into_iter().chain(as_root).collect();
        let wanted =
            json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "ALL"}});
        let session = browser.post("/session", json!({"capabilities": {"alwaysMatch": wanted}}));
        browser.session = format!("/session/{}", session["sessionId"].as_str().unwrap());
        browser
    }

    #[track_caller]
    pub fn open(&self, url: &str) {
        self.post("/url", json!({"url": url}));
    }

    /// Waits until the element can be clicked, since a page may be loading or refreshing itself.
    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.on_element(selector, "click", Some(json!({})));
    }

    /// Replaces what the field holds.
    #[track_caller]
    pub fn fill(&self, selector: &str, text: &str) {
        self.on_element(selector, "clear", Some(json!({})));
        self.on_element(selector, "value", Some(json!({"text": text})));
    }

    #[track_caller]
    pub fn property(&self, selector: &str, name: &str) -> Value {
        self.on_element(selector, &format!("property/{name}"), None)
    }

    /// Waits until the element shows this text, and gives all that it shows.
    #[track_caller]
    pub fn wait_for_text(&self, selector: &str, text: &str) -> String {
        wait_for(&format!("{selector} shows {text:?}"), || {
            let shown = self.on_element(selector, "text", None);
            shown.as_str().filter(|shown| shown.contains(text)).map(Into::into)
        })
    }

    /// What the console has said since the last call about scripts and the security policy.
    #[track_caller]
    pub fn complaints(&self) -> Vec<Value> {
        let log = self.post("/se/log", json!({"type": "browser"}));
        let serious = |entry: &&Value| entry["level"] == "SEVERE" && entry["source"] != "network";
        log.as_array().unwrap().iter().filter(serious).cloned().collect()
    }

    #[track_caller]
    fn on_element(&self, selector: &str, command: &str, body: Option<Value>) -> Value {
        wait_for(&format!("{selector} takes `{command}`"), || {
            let query = json!({"using": "css selector", "value": selector});
            let found = self.request("/element", Some(&query)).ok()?;
            let id = found.as_object()?.values().next()?.as_str()?;
            self.request(&format!("/element/{id}/{command}"), body.as_ref()).ok()
        })
    }

    #[track_caller]
    fn post(&self, path: &str, body: Value) -> Value {
        self.request(path, Some(&body)).unwrap()
    }

    fn request(&self, path: &str, body: Option<&Value>) -> Result<Value, String> {
        let mut curl = self.host.curl(&format!("{DRIVER}{}{path}", self.session));
        if let Some(body) = body {
            curl = curl.arg("--json").arg(body.to_string());
        }
        let output = curl.run();
        if output.code == 0 { Ok(output.json()["value"].take()) } else { Err(output.to_string()) }
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let script = json!({"script": "return document.body.innerText", "args": []});
            eprintln!("---- the page\n{:?}", self.request("/execute/sync", Some(&script)));
        }
    }
}

impl Host {
    /// `curl`, which exits with 22 when the server refuses.
    pub fn curl(&self, args: &str) -> crate::Cmd {
        self.command("curl --disable --silent --show-error --fail-with-body --noproxy *").args(args)
    }
}
