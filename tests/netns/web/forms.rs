//! Changing a host from the page while things go wrong around it.

use belay_tests::{Agent, Browser, Controller, Host, assert_mentions, documents, eventually};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::{ASTRAY, PAGE, link, look_at, send_form, serve};

const WEB: &str = "--web 127.0.0.1:7444";

/// A pending host at 192.0.2.10, and a browser that is signed in to its controller.
struct Site {
    browser: Browser,
    agent: Agent,
    controller: Controller,
    host: Host,
    switch: Host,
}

impl Site {
    fn new() -> Self {
        let (host, switch) = (Host::new("db-1"), Host::switch("tor-1", "192.0.2.1/24"));
        host.plug("eth0", &switch);
        host.ip("address add 192.0.2.10/24 dev eth0");
        switch.ip("address add 192.0.2.2/24 dev br0");
        let (controller, browser) = (serve(&switch, WEB), Browser::start(&switch));
        browser.open(&link(&controller, ""));
        Self { agent: controller.join(&host), browser, controller, host, switch }
    }

    fn open(&self, page: &str) {
        self.browser.open(&format!("{PAGE}/hosts/{}/{page}", self.agent.id));
    }

    fn ctl(&self, command: &str, flags: &str) -> belay_tests::Cmd {
        self.controller.ctl(&format!("machine {command} {} --hold 100ms {flags}", self.agent.id))
    }

    #[track_caller]
    fn wait_for(&self, condition: &str) {
        eventually(condition, || self.controller.machine(&self.agent.id)["condition"] == condition);
    }

    #[track_caller]
    fn assert_typed(&self, name: &str, address: &str) {
        let typed = ["#name", "#address"].map(|field| self.browser.property(field, "value"));
        assert_eq!(typed, [name, address]);
        assert_eq!(self.browser.property("[value=static]", "checked"), true);
    }

    #[track_caller]
    fn review(&self) {
        self.browser.click("#edit [value=review]");
        self.browser.wait_for_text("h1", "Review");
    }
}

#[test]
fn what_is_typed_outlasts_back_a_restart_a_refusal_and_another_operator() {
    let mut site = Site::new();
    for (has_scripts, name) in [(false, "plain"), (true, "scripted")] {
        let browser = &site.browser;
        browser.allow_scripts(has_scripts);
        site.open("edit");
        browser.click("[name=network][value=describe]");
        browser.click("[value=static]");
        browser.fill("#name", name);
        browser.fill("#address", "192.0.2.2");
        browser.click("#edit [value=review]");
        browser.wait_for_text("#address-error", "no prefix length");
        browser.fill("#address", "192.0.2.2/24");
        site.review();
        browser.back();
        site.assert_typed(name, "192.0.2.2/24");
    }

    site.browser.fill("#name", "db-1");
    site.controller.process.kill();
    site.browser.click("#edit [value=review]");
    site.browser.wait_for_text("body", "ERR_CONNECTION_REFUSED");
    site.controller = serve(&site.switch, WEB);
    let browser = &site.browser;
    browser.back();
    site.assert_typed("db-1", "192.0.2.2/24");
    browser.reload();
    site.assert_typed("db-1", "192.0.2.2/24");

    // The switch has that address.
    send_form(browser);
    site.wait_for("refused");
    site.open("edit");
    browser.wait_for_text("#failed", "192.0.2.2");
    site.assert_typed("db-1", "192.0.2.2/24");
    look_at(browser, "reopened");
    browser.fill("#address", "192.0.2.10/24");
    browser.fill("#confirm-within", "3m");
    send_form(browser);
    site.wait_for("in-sync");

    site.open("edit");
    browser.fill("#address", "192.0.2.11/24");
    browser.fill("#label", "rack=r1");
    site.ctl("set", "--gateway 192.0.2.2 --label rack=r2").ok();
    browser.click("#edit [value=review]");
    assert_mentions(browser.wait_for_text("#conflicts", "rack=r1"), &["rack=r2"]);
    browser.wait_for_text("#merged", "192.0.2.2");
    look_at(browser, "conflict");
    send_form(browser);
    eventually("the host has both changes", || site.host.addresses("eth0") == ["192.0.2.11/24"]);
    assert_eq!(site.host.ip_json("route show default")[0]["gateway"], "192.0.2.2");
    assert_eq!(browser.complaints(), Vec::<Value>::new());
}

#[test]
fn what_stands_in_the_way_of_a_change_is_said_before_its_button() {
    let site = Site::new();
    let (browser, host) = (&site.browser, &site.host);
    let mac = host.mac("eth0");
    site.ctl("approve", &format!("--name db-1 --nic {mac} --address 192.0.2.10/24 --yes")).ok();
    site.open("rollback");
    assert_mentions(
        browser.wait_for_text(".notice.bad", "no earlier revision"),
        &["belay release"],
    );

    site.open("edit");
    browser.click(&format!(".card:has([value='{mac}'])"));
    browser.click("[value=dhcp]");
    site.review();
    browser.wait_for_text("main", "loses 192.0.2.10/24");
    site.open("edit");
    browser.fill("#gateway", "198.51.100.1");
    site.review();
    browser.wait_for_text("main", "198.51.100.1 is in no subnet");

    let other = Host::new("db-2");
    other.plug("eth0", &site.switch);
    other.ip("address add 192.0.2.20/24 dev eth0");
    let newcomer = site.controller.join(&other);
    browser.open(&format!("{PAGE}/hosts/{}/edit", newcomer.id));
    browser.click("[name=network][value=describe]");
    browser.click("[value=static]");
    let mistakes = [
        ("name", "db-1", "is taken"),
        ("address", "192.0.2.10/24", "belongs to machine db-1"),
        ("vlan", "abc", "is not a VLAN ID"),
    ];
    mistakes.iter().for_each(|(field, typed, _)| browser.fill(&format!("#{field}"), typed));
    browser.click("#edit [value=review]");
    for (field, _, why) in mistakes {
        browser.wait_for_text(&format!("#{field}-error"), why);
    }

    site.ctl("set", "--address 192.0.2.11/24 --mode staged").ok();
    site.open("edit");
    let held = browser.wait_for_text("main", "Changes are held for a reboot");
    assert_mentions(held, &["set by admin", "192.0.2.11/24"]);
    site.open("rollback");
    assert_mentions(
        browser.wait_for_text("main", "Held changes are discarded"),
        &["192.0.2.11/24"],
    );

    host.apply(&documents::link("eth0", &["192.0.2.10/24"], json!({"mtu": 1400})))
        .args("--no-trial")
        .ok();
    site.wait_for("overridden");
    site.open("edit");
    browser.wait_for_text("main", "belay resume");
    browser.fill("#dns", "192.0.2.53");
    site.review();
    assert_mentions(browser.wait_for_text("main", "only stores the change"), &["belay resume"]);

    let second = link(&site.controller, "");
    browser.open(&second);
    browser.wait_for_text("#hosts", "db-1");
    browser.open(&second);
    assert_mentions(
        browser.wait_for_text("main", "has been used already"),
        &["signed in as admin"],
    );
    browser.open(PAGE);
    browser.click(".top button");
    browser.wait_for_text("main", "belayctl web login");
    browser.open(PAGE);
    browser.wait_for_text("main", "belayctl web login");
}

#[test]
fn an_adopted_host_is_not_rolled_back_further_than_was_shown() {
    let mut site = Site::new();
    let (browser, host) = (&site.browser, &site.host);
    eventually("Adopt is chosen", || {
        site.open("edit");
        browser.property("[value=adopt]", "checked") == true
    });
    browser.wait_for_text(".diagram", "192.0.2.10/24");
    look_at(browser, "adopt");
    send_form(browser);
    site.wait_for("in-sync");
    assert_eq!(site.controller.machine(&site.agent.id)["spec"]["adopted"], true);
    site.ctl("set", "--address 192.0.2.11/24").ok();

    site.open("edit");
    look_at(browser, "adopted");
    browser.fill("#address", ASTRAY);
    site.review();
    let plan = browser.wait_for_text("#plan", "The host would refuse this");
    assert!(plan.contains("Boot risk") && !plan.contains("Live"), "{plan}");
    look_at(browser, "refused-review");

    // The page is served without the plan of a host that is stopped, and gets it afterwards.
    site.agent.process.signal(Signal::SIGSTOP);
    site.open("rollback");
    browser.wait_for_text("#plan", "has not answered yet");
    site.agent.process.signal(Signal::SIGCONT);
    browser.wait_for_text("#plan", "192.0.2.10/24");

    let bad = format!("--address {ASTRAY} --skip-check boot --confirm-within 1h --no-wait");
    site.ctl("set", &bad).ok();
    eventually("the host is cut off", || host.addresses("eth0") == [ASTRAY]);
    let mut on_a_terminal = site.ctl("rollback", "").agreeing_later().spawn();
    site.open("rollback");
    browser.wait_for_text("#confirm button", "Roll back to revision 2");
    browser.wait_for_text("#notice-open", ASTRAY);
    look_at(browser, "rollback");
    on_a_terminal.wait_for_log("[y/N]");

    // An agent that starts during a trial undoes it.
    site.agent.process.kill();
    site.agent.process = host.daemon();
    site.wait_for("rolled-back");
    browser.click("#confirm button");
    browser.wait_for_text(".notice.bad", "does not lead to revision 2 now");
    site.switch.file("agreed", "");
    let said = on_a_terminal.wait().exited(1).stderr;
    assert_mentions(said, &["This returns to revision 2", "nothing was sent"]);
    site.ctl("rollback", "--to 2").run().exited(1);
    assert_eq!(host.addresses("eth0"), ["192.0.2.11/24"]);

    assert_eq!(site.ctl("rollback", "--dry-run -o json").json()["rollbackTo"], 1);
    site.ctl("rollback", "--to 1").ok();
    assert_eq!(host.addresses("eth0"), ["192.0.2.10/24"]);
    assert_eq!(browser.complaints(), Vec::<Value>::new());
}
