//! The web page, in a real browser and over real connections.

mod forms;
mod states;
mod views;

use belay_tests::{Browser, Controller, Host, eventually};

const PAGE: &str = "http://127.0.0.1:7444";
/// Nothing on the switch answers there.
const ASTRAY: &str = "203.0.113.10/24";

fn serve(host: &Host, flags: &str) -> Controller {
    Controller::start_with(host, "192.0.2.1:7443", |command| command.args(flags))
}

fn link(controller: &Controller, flags: &str) -> String {
    controller.ctl("web login").args(flags).ok().trim().into()
}

/// Takes screenshots of the page, and demands that it fits a phone.
#[track_caller]
fn look_at(browser: &Browser, name: &str) {
    browser.screenshots(name);
    assert!(browser.fits(Browser::PHONE), "{name} is too wide for a phone");
}

fn send_form(browser: &Browser) {
    browser.click("#edit [value=review]");
    browser.click("#review [value=send]");
}

#[test]
fn an_operator_approves_edits_and_rolls_back_a_host_in_a_browser() {
    let (host, switch) = (Host::new("new-host"), Host::switch("tor-1", "192.0.2.1/24"));
    let [first, second] = ["eth0", "eth1"].map(|nic| {
        host.plug(nic, &switch);
        host.mac(nic)
    });
    host.ip("address add 192.0.2.10/24 dev eth0");
    let controller = serve(&switch, "--web 127.0.0.1:7444");
    let _lldpd = switch.lldpd("configure system hostname '<b>tor</b>'");
    let browser = Browser::start(&switch);
    browser.open(PAGE);
    browser.wait_for_text("main", "belayctl web login");
    browser.open(&link(&controller, ""));
    browser.wait_for_text("#hosts", "No host has enrolled yet");

    let rebooted = host.path("/rebooted");
    host.write("/etc/belay/agent.yaml", format!("rebootCommand: touch {}", rebooted.display()));
    let agent = controller.join(&host);
    browser.wait_for_text("#hosts", "new-host");
    eventually("the switch is seen", || {
        !controller.machine(&agent.id)["inventory"]["links"][1]["lldp"].is_null()
    });
    browser.click("#hosts a.primary");
    browser.click("[name=network][value=describe]");
    let (tick, card) =
        (|mac| format!("[value='{mac}']"), |mac| format!(".card:has([value='{mac}'])"));
    assert_eq!(browser.property(&tick(&first), "checked"), true);
    browser.wait_for_text(&card(&second), "<b>tor</b>");
    browser.click(&card(&second));
    browser.wait_for_text(".bond", "Bond mode");
    browser.click(&card(&first));
    browser.fill("#name", "db-1");
    browser.click("[value=static]");
    browser.fill("#address", "198.51.100.7/24");
    browser.fill("#gateway", "198.51.100.255");
    browser.click("#edit [value=review]");
    browser.wait_for_text("#gateway + .error", "broadcast address of 198.51.100.0/24");
    assert_eq!(browser.property("#address", "value"), "198.51.100.7/24");

    // Enter sends the form.
    browser.fill("#gateway", "198.51.100.1\n");
    browser.wait_for_text("#documents", &second);
    assert!(browser.wait_for_text("#plan", "198.51.100.7/24").contains("Live"));
    assert_eq!(controller.machine(&agent.id)["state"], "pending");
    browser.click("#review [value=back]");
    browser.fill("#confirm-within", "3m");
    send_form(&browser);
    browser.wait_for_text("#summary", "In sync");
    browser.wait_for_text(".diagram", "198.51.100.7/24");
    browser.screenshots("host");
    assert_eq!(host.addresses("eth1"), ["198.51.100.7/24"]);
    assert_eq!(host.ip_json("route show default")[0]["gateway"], "198.51.100.1");

    browser.click("#summary a.primary");
    browser.fill("#address", "198.51.100.8/24");
    send_form(&browser);
    browser.wait_for_text("#history .entry[id^=controller-2]", "Applied");
    assert_eq!(host.addresses("eth1"), ["198.51.100.8/24"]);

    browser.click("a[href$=rollback]");
    browser.wait_for_text("#plan", "198.51.100.7/24");
    browser.click("#confirm button");
    browser.wait_for_text("#history .entry[id^=controller-3]", "Applied");
    assert_eq!(host.addresses("eth1"), ["198.51.100.7/24"]);

    browser.click("a[href$=reboot]");
    browser.wait_for_text("h1", "Reboot db-1?");
    assert!(!rebooted.exists());
    browser.click("#confirm button");
    eventually("the host reboots", || rebooted.exists());
    browser.wait_for_text("#summary", "has agreed to reboot");

    browser.open(PAGE);
    browser.fill("[type=search]", "db-2");
    browser.wait_for_text("#hosts", "No host matches");
    browser.click(".top button");
    browser.wait_for_text("main", "belayctl web login");
    assert_eq!(browser.complaints(), Vec::<serde_json::Value>::new());
}

#[test]
fn off_loopback_the_page_has_tls_from_the_controllers_ca() {
    let host = Host::switch("controller", "192.0.2.1/24");
    let controller = serve(&host, "--web 0.0.0.0:7444");
    let ca = host.sh(&format!(
        "sed -n '/^ca:/,/END CERT/s/^  *//p' {}",
        host.path("/var/lib/belay-controller/belayctl.yaml").display()
    ));
    host.file("ca.pem", ca);
    let link = link(&controller, "");
    assert!(link.starts_with("https://192.0.2.1:7444/login/"), "{link}");
    assert!(!matches!(host.curl(&link.replace("https", "http")).run().code, 0 | 22));

    let page = host.curl("--cacert ca.pem --include --location --cookie none").arg(&link).ok();
    assert!(
        page.contains("HttpOnly; SameSite=Lax; Secure") && page.contains("<h1>Fleet"),
        "{page}"
    );
    host.curl("--cacert ca.pem").arg(&link).run().exited(22);
    assert!(!controller.process.log().contains(link.rsplit('/').next().unwrap()));
}

#[test]
fn a_certificate_of_the_operators_own_is_served_under_its_name() {
    let host = Host::switch("controller", "192.0.2.1/24");
    host.sh("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=own \
         -addext subjectAltName=DNS:belay.example -keyout own.key -out own.pem");
    // As PowerShell would save it.
    host.sh("iconv -t UTF-16 own.key >saved && mv saved own.key");
    let flags =
        "--web :7444 --web-url https://belay.example:7444 --web-cert own.pem --web-key own.key";
    let controller = serve(&host, flags);
    let curl = host.curl("--cacert own.pem --resolve belay.example:7444:192.0.2.1 --include");
    assert!(curl.arg(link(&controller, "")).ok().contains("set-cookie: __Host-"));
}

#[test]
fn a_sign_in_ends_on_the_server_when_its_time_is_up() {
    let host = Host::switch("controller", "192.0.2.1/24");
    let controller = serve(&host, "--web localhost:7444");
    let answer = host.curl("--include").arg(link(&controller, "--ttl 1s")).ok();
    let cookie = answer.split("set-cookie: ").nth(1).unwrap().split(';').next().unwrap();
    eventually("the cookie is refused", || {
        host.curl(PAGE).arg("--cookie").arg(cookie).run().stdout.contains("sign-in has ended")
    });
    controller.ctl("web login --ttl 8d").run().exited(2);
}

#[test]
fn settings_that_cannot_work_are_refused_by_name() {
    let host = Host::switch("controller", "192.0.2.1/24");
    host.file("empty.pem", "");
    for (flags, complaint) in [
        ("--web 192.0.2.1:7444 --web-url http://belay.example", "must be https"),
        ("--web :7444 --web-url https://belay.example/belay", "without a path"),
        ("--web :7444 --web-cert empty.pem --web-key empty.pem", "--web-cert"),
        ("--web :7444 --web-cert lost.pem --web-key empty.pem", "lost.pem"),
        ("--web :7443", "cannot serve the web page on 0.0.0.0:7443"),
    ] {
        let output = host.belay_controller("--data-dir other").args(flags).run();
        assert!(output.code != 0 && output.stderr.contains(complaint), "{output}");
    }
    let refusal = serve(&host, "").ctl("web login").run().exited(1);
    assert!(refusal.stderr.contains("--web"), "{refusal}");
}
