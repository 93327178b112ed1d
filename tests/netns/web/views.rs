//! The pages that span the fleet: cabling, rollouts and the history.

use belay_tests::documents::document;
use belay_tests::{Browser, Host, assert_mentions};
use serde_json::{Value, json};

use super::{link, look_at, serve};
use crate::folders::LINK;

#[test]
fn an_operator_finds_a_wrong_cable_and_pauses_resumes_and_undoes_a_rollout() {
    let switch = Host::switch("tor-1", "192.0.2.1/24");
    let controller = serve(&switch, "--web 127.0.0.1:7444");
    let change = |command: &str| controller.ctl(command).args("--hold 100ms --no-conflict-check");
    let hosts = ["h0", "h1", "h2"].map(Host::new);
    let (mut agents, mut ports) = (Vec::new(), Vec::new());
    for (n, host) in hosts.iter().enumerate() {
        ports.push(host.plug("eth0", &switch));
        let (address, mac) = (format!("192.0.2.1{n}/24"), host.mac("eth0"));
        host.ip(&format!("address add {address} dev eth0"));
        agents.push(controller.join(host));
        let (id, rack) = (&agents[n].id, 1 + n / 2);
        let spec = format!("--name h{n} --label rack=r{rack} --nic {mac} --address {address}");
        change(&format!("machine approve {id} {spec}")).ok();
    }
    let _lldpd = switch.lldpd("");
    let elsewhere = document("CablingConfig", "net0", json!({"switch": "tor-2"}));
    change("machine apply h1 -").stdin(elsewhere).ok();

    let browser = Browser::start(&switch);
    browser.open(&link(&controller, ""));
    browser.click(".top [href='/cabling']");
    browser.wait_for_text("#switches h2", "3 cables");
    let mismatch = browser.wait_for_text("tr.bad", "belongs on switch tor-2");
    assert_mentions(mismatch, &[&ports[1], "h1", "eth0"]);
    look_at(&browser, "cabling");
    change("machine apply h1 /dev/null").ok();
    browser.fill("[type=search]", &ports[2]);
    browser.wait_for_text("#counts", "All cables 1");
    browser.wait_for_text("#switches tbody td", "h2");

    let mtus = || hosts.each_ref().map(|host| host.link("eth0")["mtu"].take());
    let node =
        |n| json!({"host": format!("h{n}"), "role": "worker", "ip": format!("192.0.2.1{n}")});
    switch.file("c/topf.yaml", json!({"nodes": ([0, 1, 2].map(node))}).to_string());
    switch.file("c/all/mtu.yaml", format!("{LINK}mtu: 1400\n"));
    change("rollout start c --by rack --soak 1h --no-wait")
        .args("--message")
        .arg("Lower the MTU")
        .ok();
    browser.click(".top [href='/rollouts']");
    browser.wait_for_text("#groups [href$=r1]", "1 of 2 applied");
    browser.click(".rollouts [href='/rollouts/1']");
    look_at(&browser, "rollout");
    browser.click("#pause button");
    browser.wait_for_text("#progress", "Paused by admin");
    browser.click("[href$=resume]");
    assert_eq!(browser.wait_for_text(".due", "h"), "h1, h2");
    browser.click("#confirm button");
    browser.wait_for_text("#summary .badge", "Running");
    assert_eq!(mtus(), [1400, 1500, 1500]);

    browser.click("[href$=undo]");
    assert_eq!(browser.wait_for_text(".due", "h"), "h0");
    look_at(&browser, "undo");
    browser.fill("[name=message]", "Storage needs 1500\n");
    browser.wait_for_text(".rollout", "1 of 1 host applied the change");
    browser.wait_for_text("#summary .badge", "Done");
    assert_eq!(mtus(), [1500; 3]);

    let held = "0 of 3 hosts applied the change; 3 held changes for a reboot";
    assert_mentions(change("rollout start c --mode staged").ok(), &[&format!("done: {held}")]);
    let listed = &controller.ctl("rollout list -o json").json()[0];
    assert_eq!([&listed["reached"], &listed["held"]], [0, 3]);
    assert_eq!(mtus(), [1500; 3]);
    browser.click(".top [href='/rollouts']");
    browser.wait_for_text(".rollouts tbody tr", "0 of 3 applied, 3 held");
    look_at(&browser, "rollouts");
    browser.click(".rollouts [href='/rollouts/3']");
    browser.wait_for_text(".rollout", held);
    look_at(&browser, "rollout-held");

    browser.click(".top [href='/history']");
    look_at(&browser, "history");
    browser.fill("#rollout", "2\n");
    browser.wait_for_text("#entries tbody tr:last-child", "Rollout undo");
    assert_mentions(browser.wait_for_text("#entries", "via web"), &["Storage needs 1500"]);
    assert_eq!(browser.complaints(), Vec::<Value>::new());
}
