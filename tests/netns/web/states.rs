//! What the fleet and host pages say of a real host, without being loaded again.

use belay_tests::{Browser, Host, assert_mentions, eventually};

use super::{ASTRAY, PAGE, link, look_at, serve};

#[test]
fn the_pages_follow_a_host_through_a_change_that_cuts_it_off_and_through_reboots() {
    let (host, switch) = (Host::new("new-host"), Host::switch("tor-1", "192.0.2.1/24"));
    host.plug("eth0", &switch);
    host.plug("eth1", &switch);
    host.ip("address add 192.0.2.10/24 dev eth0");
    let script = host.file("reboot", "exit 1");
    host.write("/etc/belay/agent.yaml", format!("rebootCommand: sh {}", script.display()));
    let controller = serve(&switch, "--web 127.0.0.1:7444");
    let mut agent = controller.join(&host);
    let id = agent.id.clone();
    let ctl = |command: &str| controller.ctl(&format!("machine {command} {id}"));
    let browser = Browser::start(&switch);
    browser.open(&link(&controller, ""));

    browser.click("#hosts th a");
    browser.wait_for_text("#summary .primary", "Adopt");
    assert_mentions(browser.wait_for_text("#network", "Running network"), &["192.0.2.10/24"]);
    browser.screenshots("host-pending");
    let mac = host.mac("eth0");
    ctl("approve")
        .args(&format!("--name db-1 --nic {mac} --address 192.0.2.10/24 --hold 100ms"))
        .ok();
    browser.wait_for_text("#summary", "In sync");

    // Selected text stays selected, and holds up neither its own row nor a search.
    browser.open(PAGE);
    browser.evaluate("getSelection().selectAllChildren(document.querySelector('#hosts th a'))");
    ctl("pause").arg("1h").ok();
    browser.wait_for_text("#hosts", "Paused");
    assert_eq!(browser.evaluate("return getSelection().toString()"), "db-1");
    ctl("pause").arg("--end").ok();
    let search = |text: &str| {
        browser.evaluate(&format!(
            "const form = document.forms.filters; form.q.value = '{text}'; \
             form.dispatchEvent(new Event('input'))"
        ))
    };
    search("db-2");
    browser.wait_for_text("#hosts", "No host matches");
    search(&mac.replace(':', "-"));
    browser.wait_for_text("#hosts", "db-1");

    // The switch drops all that the host sends, so not even the start of its trial is heard of.
    switch.firewall("ip cut", "input", "iifname br0 drop");
    let skipped = "--skip-check boot --no-conflict-check";
    ctl("set").args(&format!("--address {ASTRAY} {skipped} --confirm-within 1h --no-wait")).ok();
    eventually("the host is astray", || host.addresses("eth0") == [ASTRAY]);
    assert_mentions(browser.wait_for_text("#hosts", "Sent"), &["undoes the change by about"]);
    browser.screenshots("fleet-sent");
    browser.click("#hosts th a");
    let summary = browser.wait_for_text("#summary", "Sent; no answer since");
    assert!(summary.contains("undoes it by about") && !summary.contains("ueued"), "{summary}");
    assert_mentions(ctl("show").ok(), &["no answer since", "undoes it by about"]);
    assert_mentions(controller.ctl("machine list").ok(), &[" sent "]);
    browser.screenshots("host-sent");

    // An agent that starts anew undoes a trial without waiting for its end.
    agent.process.kill();
    switch.command("nft delete table ip cut").ok();
    agent.process = host.daemon();
    browser.wait_for_text("#summary", "The last change was rolled back");
    assert!(!browser.wait_for_text(".entry[id^=controller-2]", "Not kept").contains("Live"));
    assert_mentions(ctl("render").args("--generation 2").ok(), &[ASTRAY]);
    ctl("set").args("--add-label rack=r1").ok();
    browser.wait_for_text("#history", "--add-label rack=r1");
    look_at(&browser, "host-rolled-back");
    browser.open(PAGE);
    browser.click("#attention");
    browser.wait_for_text("#attention[aria-current]", "Needs attention 1");
    browser.click("#hosts th a");
    browser.click(".dismiss button");
    browser.wait_for_text("#summary", "In sync");
    assert_mentions(ctl("dismiss").ok(), &["no longer shown as failed"]);

    ctl("reboot").args("--yes --no-wait").ok();
    assert!(!browser.wait_for_text("#summary", "did not reboot").contains("agreed"));
    host.file("reboot", "exit 0");
    ctl("reboot").args("--yes --no-wait").ok();
    browser.wait_for_text("#summary", "has agreed to reboot");
    agent.process.stop();
    browser.wait_for_text("#summary", "is rebooting");
    host.reboot();
    agent.process = host.daemon();
    let summary = browser.wait_for_text("#summary", "Online");
    assert!(!summary.contains("agreed") && !summary.contains("did not reboot"), "{summary}");
    assert_eq!(browser.complaints(), Vec::<serde_json::Value>::new());
}
