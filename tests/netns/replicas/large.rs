//! An import and a soak, while replicas and the database fail.

use super::*;

const HOSTS: usize = 4;

#[test]
#[ignore = "takes minutes; `scripts/test large` runs it"]
fn an_import_and_a_soak_outlast_their_drivers_and_the_database() {
    let mut site = Site::new(3, 0);
    import(&mut site);
    soak(&mut site);
}

/// A host in use, with a second NIC whose far end is its own link `far`.
fn rack_up(site: &Site, n: usize) -> Host {
    let host = Host::new(&format!("h{n}"));
    host.plug("eth0", &site.switch);
    host.ip(&format!("address add {} dev eth0", address(n)));
    host.ip("route add 203.0.113.0/24 via 192.0.2.1");
    host.ip("link add eth1 up type veth peer name far");
    host.ip("link set far up");
    host
}

fn machines_with(site: &Site, key: &str, value: impl Into<Value>) -> usize {
    let (machines, value) = (site.ctl("machine list -o json").json(), value.into());
    machines.as_array().unwrap().iter().filter(|it| it[key] == value).count()
}

/// Each of three turns meets a fault, and the last host arrives after them.
fn import(site: &mut Site) {
    site.hosts = Vec::from_iter((0..HOSTS).map(|n| rack_up(site, n)));
    let row = |(n, host): (usize, &Host)| {
        let mac = host.mac("eth0");
        format!("{mac},h{n},{mac},{}\n", address(n))
    };
    let rows = String::from_iter(site.hosts.iter().enumerate().map(row));
    site.switch.file("rack.csv", format!("mac,name,nic,address\n{rows}"));
    let token = site.ctl("token create -o json").json();
    let [id, token] = ["id", "token"].map(|key| token[key].as_str().unwrap());
    let urls = String::from_iter((0..3).map(|n| format!("--controller {} ", url(n))));
    let boot = |host: &Host| host.start_daemon(host.belay(&format!("run {urls} --token {token}")));
    site.agents = Vec::from_iter(site.hosts[..HOSTS - 1].iter().map(boot));
    eventually("the hosts have joined", || machines_with(site, "online", true) == HOSTS - 1);

    let flags = format!("--token {id} --max-parallel 1 --hold 5s --confirm-within 170s");
    let mut import = site.ctl(&format!("machine import rack.csv {flags}")).spawn();
    let wait_for_turn = |site: &Site, n: usize| {
        eventually("its turn has begun", || site.hosts[n].status()["trial"].is_object());
    };
    wait_for_turn(site, 0);
    let killed = site.driver_among(&[0, 1, 2]);
    site.replicas[killed].process.kill();
    site.replicas[killed] = start_replica(&site.switch, killed);

    wait_for_turn(site, 1);
    let stalled = site.driver_among(&[0, 1, 2]);
    site.replicas[stalled].process.signal(SIGSTOP);
    wait_for_turn(site, 2);
    site.replicas[stalled].process.signal(SIGCONT);
    site.postgres.crash();
    eventually("the trial has ended", || site.hosts[2].status()["trial"].is_null());
    site.postgres.start();
    import.wait().exited(0);

    site.agents.push(boot(&site.hosts[HOSTS - 1]));
    eventually("all are in sync", || machines_with(site, "condition", "in-sync") == HOSTS);
    for host in &site.hosts {
        assert_eq!(verdicts(host.belay("history -o json").json()), ["applied"]);
    }
}

/// The first soak loses its driver. In the second a cable is pulled, which only the host knows until
/// the soak's time is up.
fn soak(site: &mut Site) {
    site.switch.file("c/all/second.yaml", yaml("LinkConfig", "eth1", "mtu: 1400"));
    site.wait_until_all_are_online();
    let mut start = site.ctl("rollout start c --max-parallel 1 --soak 15s --hold 100ms").spawn();
    start.wait_for_log("Following");
    let soak_after = |site: &Site, hosts: usize| {
        wait_for("it soaks", || {
            let until = (site.hosts_at("applied") == hosts).then(|| site.rollout())?;
            until["soakingUntil"].as_str().map(String::from)
        })
    };
    soak_after(site, 1);
    let killed = site.driver_among(&[0, 1, 2]);
    site.replicas[killed].process.kill();

    let until = soak_after(site, 2);
    site.postgres.crash();
    let mtus =
        |site: &Site| Vec::from_iter(site.hosts.iter().map(|it| it.link("eth1")["mtu"].take()));
    assert_eq!(mtus(site), [1400, 1400, 1500, 1500]);
    site.hosts[1].ip("link set far down");
    eventually("the host notices", || site.hosts[1].belay("status").ok().contains("no carrier"));
    let is_over = format!("[ $(date +%s) -gt $(date -d {until} +%s) ]");
    eventually("the time is up", || site.switch.command("sh -c").arg(&is_over).run().code == 0);
    site.postgres.start();
    assert_mentions(start.wait().exited(1).stderr, &["h1 gained a problem", "eth1"]);
    assert_eq!(mtus(site), [1400, 1400, 1500, 1500]);

    site.ctl("rollout undo 1 --hold 100ms --check").ok();
    assert_eq!(mtus(site), [1500; HOSTS]);
}
