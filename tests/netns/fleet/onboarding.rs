//! A spreadsheet onboards a rack, and the lists and the history show it.

use belay_tests::{Controller, Host, assert_mentions, eventually};
use serde_json::{Value, json};

use super::LISTEN;

fn column(rows: &Value, key: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[key].clone()).collect()
}

#[test]
fn one_file_approves_the_hosts_that_wait_and_one_that_comes_later() {
    let switch = Host::switch("switch", "192.0.2.1/24");
    let controller = Controller::start_with(&switch, LISTEN, |it| it.args("--metrics :9744"));
    let ctl = |args: &str| controller.ctl(args);
    let hosts = [("a", 10), ("b", 11), ("c", 12)].map(|(name, last)| {
        let host = Host::new(name);
        host.plug("eth0", &switch);
        host.ip(&format!("address add 192.0.2.{last}/24 dev eth0"));
        host
    });
    let macs = hosts.each_ref().map(|host| host.mac("eth0"));
    let _waiting = [controller.join(&hosts[0]), controller.join(&hosts[1])];
    let token = ctl("token create -o json").json();
    let [a, b, c] = &macs;
    let (dashed, bare) = (b.replace(':', "-").to_uppercase(), c.replace(':', ""));
    let sheet = format!(
        "\u{feff}Hall 1;;;;;\r\n\r\nMAC;Name;NIC;Address;Adopt;Label.Rack\r\n\
         {a};a;{a};192.0.2.20/24;;r1\r\n{dashed};b;;;yes;r1\r\n;;;;;\r\n{bare};c;;;yes;r2\r\n"
    );
    let import = |sheet: &str, flags: &str| {
        switch.file("rack.csv", sheet);
        let token = token["id"].as_str().unwrap();
        ctl(&format!("machine import rack.csv --hold 100ms --token {token} {flags}"))
    };

    let bad = sheet.replace("20/24", "20").replace("yes;r2", "soon;r2");
    assert_mentions(
        import(&bad, "").run().exited(2).stderr,
        &["row 4, column address: 192.0.2.20 has no prefix", "row 7, column adopt: \"soon\""],
    );
    eventually("both hosts have reported", || {
        import(&sheet, "--dry-run").ok().contains("3 rows: 1 expected, 2 queued")
    });
    assert_eq!(column(&ctl("machine list -o json").json(), "state"), json!(["pending", "pending"]));

    let imported = import(&sheet, "-m racked -o json").json();
    assert_eq!(column(&imported["hosts"], "stage"), json!(["applied", "applied", "expected"]));
    assert!(hosts[0].addresses("eth0").contains(&"192.0.2.20/24".into()));
    assert_eq!(column(&ctl("machine expected -o json").json(), "name"), json!(["c"]));

    let run = format!(
        "run --controller {} --token {}",
        controller.url(),
        token["token"].as_str().unwrap()
    );
    let mut late = hosts[2].start_daemon(hosts[2].belay(&run));
    eventually("the late host is in sync", || {
        column(&ctl("machine list --selector rack=r2 -o json").json(), "condition")
            == json!(["in-sync"])
    });
    assert_eq!(controller.machine(&bare)["spec"]["adopted"], true);
    eventually("the import has ended", || import(&sheet, "").ok().contains("3 rows: 3 unchanged"));
    assert_eq!(ctl("machine expected -o json").json(), json!([]));

    assert_eq!(
        column(&ctl("nic list --selector rack=r1 -o json").json(), "permanentMac"),
        json!([a, b])
    );
    assert_mentions(
        ctl("nic list -o csv").ok(),
        &["machine,nic,permanent-mac,", &format!("c,eth0,{c},yes,")],
    );
    assert_mentions(ctl("machine list --labels -o csv").ok(), &[",ad-hoc,label.rack,", ",no,r2,"]);
    for list in [
        "machine list",
        "machine expected",
        "machine history a",
        "nic list",
        "disk list",
        "volume list",
        "rollout list",
        "history",
        "token list",
        "operator list",
    ] {
        let selector = match list {
            "machine history a" => "by!=admin",
            "token list" => "state!=valid",
            "operator list" => "name!=admin",
            _ => "rack=r8,r9",
        };
        let none = |format| ctl(&format!("{list} --selector {selector} -o {format}")).ok();
        assert_eq!([none("json"), none("yaml")], ["[]\n"; 2], "{list}");
        assert_eq!([none("csv"), none("table")].map(|it| it.lines().count()), [1; 2], "{list}");
    }
    ctl("machine list --problems --selector rakc=r1 --check").run().exited(2);
    ctl("machine reject a -o csv").run().exited(2);
    assert_mentions(
        ctl("machine set a --label row=1").run().exited(0).stderr,
        &["dropped rack=r1"],
    );

    let problems =
        || ctl("machine list --problems --selector name=c --check --brief -o json").run();
    eventually("the host has no problem", || problems().stdout == "[]\n");
    problems().exited(0);
    late.stop();
    eventually("the host is missed", || problems().stdout.contains("\"offline\""));
    problems().exited(3);
    assert_mentions(ctl("machine show c").ok(), &["offline: the host is not connected"]);
    let metrics = switch.curl("http://127.0.0.1:9744/metrics").ok();
    assert_mentions(metrics, &["belay_controller_problems{kind=\"offline\"} 1\n"]);

    ctl("machine remove c").ok();
    let story = ctl("history --since 1h --by admin --machine c -o json").json();
    assert_eq!(column(&story, "action"), json!(["machine approve", "outcome", "machine remove"]));
    assert_eq!(story[0]["message"], "racked");

    let astray = format!("mac,name,address\n{a},a,203.0.113.20/24\n");
    let stopped = import(&astray, "--confirm-within 5s").run().exited(1);
    assert_mentions(&stopped.stderr, &["the import stopped at a (row 2)"]);
    assert_eq!(stopped.to_string().matches("the boot check fails").count(), 1, "{stopped}");
}
