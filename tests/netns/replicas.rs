//! Controllers on a real PostgreSQL, with real agents.

mod large;

use std::net::TcpListener;

use belay_tests::documents::yaml;
use belay_tests::{
    Cmd, Controller, Host, Postgres, Process, assert_mentions, entry, eventually, wait_for,
};
use nix::sys::signal::Signal::{SIGCONT, SIGSTOP};
use serde_json::Value;

const DATA_DIR: &str = "/var/lib/belay-controller";

struct Site {
    agents: Vec<Process>,
    replicas: Vec<Controller>,
    postgres: Postgres,
    hosts: Vec<Host>,
    switch: Host,
}

fn url(replica: usize) -> String {
    format!("192.0.2.1:744{replica}")
}

fn address(host: usize) -> String {
    format!("192.0.2.{}/24", 10 + host)
}

fn gate(host: usize) -> String {
    format!("192.0.2.1:{}", 2050 + host)
}

fn start_replica(switch: &Host, n: usize) -> Controller {
    let flags = format!("--database {} --lease 5s --metrics 127.0.0.1:974{n}", Postgres::URL);
    Controller::replica(switch, &url(n), |command| command.args(&flags))
}

/// Approves host `hN`, whose agent knows these controllers.
fn enrol(controller: &Controller, n: usize, urls: &[String]) -> (Host, Process) {
    let host = Host::new(&format!("h{n}"));
    host.plug("eth0", &controller.host);
    host.ip(&format!("address add {} dev eth0", address(n)));
    let urls: String = urls.iter().map(|url| format!("--controller {url} ")).collect();
    let agent =
        host.start_daemon(host.belay(&format!("run {urls} --token {}", controller.token())));
    let id = wait_for("the host has enrolled", || {
        host.status()["controller"]["machineId"].as_str().map(String::from)
    });
    let mac = host.mac("eth0");
    let flags =
        format!("--name h{n} --nic {mac} --address {} --hold 100ms --timeout 170s", address(n));
    controller.ctl(&format!("machine approve {id} {flags}")).ok();
    (host, agent)
}

fn verdicts(history: Value) -> Vec<String> {
    history
        .as_array()
        .unwrap()
        .iter()
        .map(|entry| entry["verdict"].as_str().unwrap().into())
        .collect()
}

impl Site {
    /// Each host prefers another replica.
    fn new(replicas: usize, hosts: usize) -> Self {
        let switch = Host::switch("switch", "192.0.2.1/24");
        let postgres = Postgres::new(&switch);
        let started: Vec<_> = (0..replicas).map(|n| start_replica(&switch, n)).collect();
        let urls =
            |first: usize| Vec::from_iter((0..replicas).map(|n| url((first + n) % replicas)));
        let (hosts, agents) = (0..hosts).map(|n| enrol(&started[0], n, &urls(n))).unzip();
        switch.file("c/topf.yaml", "clusterName: lab\n");
        Self { agents, replicas: started, postgres, hosts, switch }
    }

    /// Through any replica that answers.
    fn ctl(&self, args: &str) -> Cmd {
        let urls = Vec::from_iter((0..self.replicas.len()).map(url)).join(",");
        self.replicas[0].ctl(args).args(&format!("--controller {urls}"))
    }

    fn has_metric(&self, replica: usize, line: &str) -> bool {
        let scrape = self.switch.curl(&format!("http://127.0.0.1:974{replica}/metrics")).ok();
        scrape.lines().any(|one| one.strip_prefix("belay_controller_") == Some(line))
    }

    fn driver_among(&self, replicas: &[usize]) -> usize {
        wait_for("a replica drives rollouts", || {
            replicas.iter().copied().find(|&n| self.has_metric(n, "drives_rollouts 1"))
        })
    }

    /// With batches of one, there is never a second.
    fn host_on_trial(&self) -> usize {
        let on_trial = wait_for("a host is on trial", || {
            let is_on_trial = |&n: &usize| !self.hosts[n].status()["trial"].is_null();
            Some(Vec::from_iter((0..self.hosts.len()).filter(is_on_trial)))
                .filter(|hosts| !hosts.is_empty())
        });
        assert_eq!(on_trial.len(), 1, "{on_trial:?}");
        on_trial[0]
    }

    fn pass_trial(&self, host: usize) -> TcpListener {
        let gate = self.switch.inside(|| TcpListener::bind(gate(host)).unwrap());
        eventually("the trial has ended", || self.hosts[host].status()["trial"].is_null());
        gate
    }

    fn rollout(&self) -> Value {
        self.ctl("rollout status -o json").json()
    }

    fn hosts_at(&self, stage: &str) -> usize {
        self.rollout()["hosts"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|host| host["stage"] == stage)
            .count()
    }

    fn wait_until_all_are_online(&self) {
        eventually("every host is online", || {
            self.ctl("machine list -o json")
                .json()
                .as_array()
                .unwrap()
                .iter()
                .all(|it| it["online"] == true)
        });
    }
}

#[test]
fn a_rollout_outlasts_a_killed_driver_a_stalled_successor_and_a_crash_of_the_database() {
    let mut site = Site::new(3, 4);
    site.switch.file("c/all/mtu.yaml", yaml("LinkConfig", "net0", "mtu: 1400"));
    // A host stays on trial until the test opens its gate, so each fault meets an open trial.
    for n in 0..site.hosts.len() {
        let probe = yaml("TCPProbeConfig", "gate", &format!("endpoint: {}", gate(n)));
        site.switch.file(&format!("c/node/h{n}/gate.yaml"), probe);
    }
    site.wait_until_all_are_online();
    site.ctl("rollout start c --max-parallel 1 --hold 100ms --confirm-within 170s --no-wait").ok();
    let (mut running, mut gates) = (vec![0, 1, 2], Vec::new());

    let (on_trial, killed) = (site.host_on_trial(), site.driver_among(&running));
    site.replicas[killed].process.kill();
    running.retain(|&n| n != killed);
    gates.push(site.pass_trial(on_trial));

    let (on_trial, stalled) = (site.host_on_trial(), site.driver_among(&running));
    site.replicas[stalled].process.signal(SIGSTOP);
    running.retain(|&n| n != stalled);
    gates.push(site.pass_trial(on_trial));
    site.driver_among(&running);
    site.replicas[stalled].process.signal(SIGCONT);
    site.replicas[stalled].process.wait_for_log("has stopped driving");

    let on_trial = site.host_on_trial();
    site.postgres.crash();
    for n in [stalled, running[0]] {
        eventually("the replica misses its database", || site.has_metric(n, "database_up 0"));
    }
    gates.push(site.pass_trial(on_trial));
    site.postgres.start();
    for n in [stalled, running[0]] {
        eventually("the replica has recovered", || site.has_metric(n, "database_up 1"));
    }

    gates.push(site.pass_trial(site.host_on_trial()));
    eventually("the rollout ends", || {
        !["running", "waiting"].contains(&site.rollout()["state"].as_str().unwrap())
    });
    assert_eq!(
        (&site.rollout()["state"], site.hosts_at("applied")),
        (&"done".into(), 4),
        "{}",
        site.rollout()
    );
    for host in &site.hosts {
        assert_eq!(host.link("eth0")["mtu"], 1400);
        assert_eq!(verdicts(host.belay("history -o json").json()), ["applied"; 2]);
        assert_eq!(
            verdicts(site.ctl(&format!("machine history {} -o json", host.name())).json()),
            ["applied"; 2]
        );
    }

    site.replicas[killed] = start_replica(&site.switch, killed);
    site.wait_until_all_are_online();
    site.switch
        .file("c/all/bad.yaml", yaml("TCPProbeConfig", "nothing", "endpoint: 192.0.2.1:2049"));
    let bad = site.ctl("rollout start c --confirm-within 5s -o json").run().exited(1).json();
    assert_eq!((&bad["state"], site.hosts_at("skipped")), (&"stopped".into(), 3), "{bad}");
    let failed = entry(&bad["hosts"], "stage", "failed");
    assert_eq!(failed["canary"], true);
    for host in &site.hosts {
        let expected: &[&str] = if failed["name"] == host.name() { &["rolled-back"] } else { &[] };
        assert_eq!(verdicts(host.belay("history -o json").json())[2..], *expected);
    }

    let edits = ["--gateway 192.0.2.1", "--dns 192.0.2.53", "--label rack=r1"];
    let edit = |(replica, flag): (&Controller, &str)| {
        replica.ctl(&format!("machine set h3 {flag} --hold 100ms --no-wait")).spawn()
    };
    Vec::from_iter(site.replicas.iter().zip(edits).map(edit))
        .into_iter()
        .for_each(|mut it| drop(it.wait().exited(0)));
    let machine = wait_for("the edits are applied", || {
        Some(site.ctl("machine show h3 -o json").json()).filter(|it| it["condition"] == "in-sync")
    });
    assert_eq!(machine["labels"]["rack"], "r1");
    assert_mentions(site.hosts[3].ip("route"), &["default via 192.0.2.1"]);
    assert_mentions(site.hosts[3].sh("cat root/etc/resolv.conf"), &["192.0.2.53"]);
}

#[test]
fn without_the_database_a_trial_is_still_confirmed_and_streams_stay_open() {
    let mut site = Site::new(1, 2);
    // The probe keeps the trial from ending until the test opens its port.
    let probe = yaml("TCPProbeConfig", "gate", "endpoint: 192.0.2.1:2049");
    site.ctl("machine apply h0 - --confirm-within 170s --hold 100ms --no-wait").stdin(probe).ok();
    eventually("the trial has begun", || !site.hosts[0].status()["trial"].is_null());
    let connections = || site.agents[1].log().matches("connected to the controller").count();
    let before = connections();

    site.postgres.crash();
    site.replicas[0].process.wait_for_log("cannot use its database");
    for command in ["machine list", "machine set h1 --label a=b"] {
        assert_mentions(site.ctl(command).run().exited(1).stderr, &["cannot use its database"]);
    }
    let _gate = site.switch.inside(|| TcpListener::bind("192.0.2.1:2049").unwrap());
    let own_history = || verdicts(site.hosts[0].belay("history -o json").json());
    eventually("the trial has ended", || own_history().len() == 2);
    assert_eq!(own_history(), ["applied"; 2]);

    site.postgres.start();
    site.replicas[0].process.wait_for_log("the database is back");
    eventually("the outcome is on record", || {
        verdicts(site.ctl("machine history h0 -o json").json()) == ["applied"; 2]
    });
    assert_eq!(connections(), before);
    site.ctl("machine set h1 --gateway 192.0.2.1 --hold 100ms").ok();
}

#[test]
fn a_promoted_standby_takes_over_undoes_no_lost_change_and_is_kept_when_the_old_primary_returns() {
    let switch = Host::switch("switch", "192.0.2.1/24");
    let mut primary = Postgres::new(&switch);
    let database = "--database postgres://belay@127.0.0.1:5432,127.0.0.1:5433/postgres";
    let controller = Controller::replica(&switch, &url(0), |it| it.args(database));
    let [(forgotten, _agent), (other, other_agent)] =
        [0, 1].map(|n| enrol(&controller, n, &[url(0)]));
    let psql = |url: &str, sql: &str| switch.command(&format!("psql -XAt {url} -c")).arg(sql).ok();
    let set_gateway =
        |name| controller.ctl(&format!("machine set {name} --gateway 192.0.2.1 --hold 100ms")).ok();

    let connections = || other_agent.log().matches("connected to the controller").count();
    let before = connections();

    let mut standby = primary.standby();
    standby.crash();
    set_gateway("h0");
    primary.crash();
    standby.start();
    controller.process.wait_for_log("cannot use its database");
    psql(Postgres::STANDBY_URL, "SELECT pg_promote(true, 180)");
    controller.process.wait_for_log("the database is back");
    eventually("the lost change is noticed", || {
        controller.machine("h0")["condition"] == "diverged"
    });

    primary.start();
    let of_replica = "FROM pg_stat_activity WHERE application_name = 'belay-controller'";
    set_gateway("h1");
    assert_eq!(psql(Postgres::URL, &format!("SELECT count(*) {of_replica}")), "0\n");
    for host in [&forgotten, &other] {
        assert_mentions(host.ip("route"), &["default via 192.0.2.1"]);
        assert_eq!(verdicts(host.belay("history -o json").json()), ["applied"; 2]);
    }
    assert_eq!(connections(), before);
    let second = switch.belay_controller(&format!("--data-dir second {database}")).run().exited(1);
    assert_mentions(second.stderr, &["127.0.0.1:5432", "127.0.0.1:5433", "accept writes"]);
}

#[test]
fn a_data_folder_moves_to_postgresql_and_back_and_its_host_notices_nothing() {
    let switch = Host::switch("switch", "192.0.2.1/24");
    let _postgres = Postgres::new(&switch);
    let mut controller = Controller::start(&switch, &url(0));
    let (host, _agent) = enrol(&controller, 0, &[url(0)]);
    let (token, events) = (controller.token(), host.watch());
    let history = controller.ctl("machine history h0 -o json").json();
    let command =
        |args: &str| switch.belay_controller(args).arg("--data-dir").arg(switch.path(DATA_DIR));
    let (migrate, database) =
        (format!("migrate --to {}", Postgres::URL), format!("--database {}", Postgres::URL));
    let carries_on = |controller: &Controller| {
        controller.wait_until_online("h0", true);
        assert_eq!(controller.machine("h0")["condition"], "in-sync");
        assert_eq!(controller.ctl("machine history h0 -o json").json(), history);
    };

    assert_mentions(command(&migrate).run().exited(1).stderr, &["stop the controller"]);
    controller.process.kill();
    let psql =
        |sql: &str| switch.command("psql -XAt -h 127.0.0.1 -U belay postgres -c").arg(sql).ok();
    let too_early = command(&format!("backup copy.db {database}")).run().exited(1);
    assert_mentions(too_early.stderr, &["no controller has used"]);
    assert_eq!(psql("SELECT count(*) FROM pg_stat_user_tables"), "0\n");
    psql("CREATE DATABASE latin ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0");
    let to_latin = command("migrate --to postgres://belay@127.0.0.1/latin").run().exited(1);
    assert_mentions(to_latin.stderr, &["LATIN1", "UTF8"]);
    assert_mentions(command(&database).run().exited(1).stderr, &["is empty", "migrate"]);
    psql("CREATE DATABASE taken");
    let taken = "--database postgres://belay@127.0.0.1/taken";
    Controller::replica(&switch, &url(1), |it| it.args(taken)).process.stop();
    assert_mentions(command(taken).run().exited(1).stderr, &["another CA", "belay.db"]);
    std::fs::write(switch.path(DATA_DIR).join("belay.db.migrated"), "an earlier one").unwrap();
    assert_mentions(command(&migrate).run().exited(0).stderr, &["belay.db.migrated-2 is a backup"]);
    assert_mentions(command(&migrate).run().exited(1).stderr, &["nothing to migrate"]);
    assert_mentions(command("").run().exited(1).stderr, &["give --database"]);
    controller = Controller::start_with(&switch, &url(0), |it| it.args(&database));
    carries_on(&controller);

    command(&format!("backup copy.db {database}")).ok();
    assert_eq!(switch.sh("stat -c %a copy.db"), "600\n");
    controller.process.stop();
    assert_mentions(
        command(&format!("restore copy.db {database}")).run().exited(1).stderr,
        &["empty database"],
    );
    command("restore copy.db").ok();
    controller = Controller::start(&switch, &url(0));
    carries_on(&controller);
    assert_eq!(events.take(), [""; 0]);
    assert_eq!(verdicts(host.belay("history -o json").json()), ["applied"]);

    let other = Host::new("other");
    other.plug("eth0", &switch);
    other.ip("address add 192.0.2.99/24 dev eth0");
    other.belay(&format!("join {} {token}", url(0))).ok();
}

#[test]
fn the_database_is_found_among_several_hosts_verified_and_its_password_is_never_shown() {
    const PASSWORD: &str = "correct horse@battery";
    let host = Host::new("controller");
    let mut postgres = Postgres::new(&host);
    host.command("psql -h 127.0.0.1 -U belay postgres -c")
        .arg(format!("ALTER USER belay PASSWORD '{PASSWORD}'"))
        .ok();
    postgres.crash();
    host.sh(&format!(
        "key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'; data={}/data
        for ca in ca other; do openssl req -x509 $key -subj /CN=$ca -keyout $ca.key -out $ca.pem; done
        openssl req -x509 $key -subj /CN=db -CA ca.pem -CAkey ca.key -keyout $data/server.key -out $data/server.crt \
            -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:false
        chown --reference $data $data/server.*
        echo 'ssl = on' >>$data/postgresql.conf
        echo 'hostssl all all 127.0.0.1/32 scram-sha-256' >$data/pg_hba.conf",
        postgres.folder.display()
    ));
    postgres.start();

    let url = |ca| {
        format!(
            "postgres://belay@127.0.0.1:1,127.0.0.1:2,127.0.0.1:5432/postgres?sslmode=verify-full&sslrootcert={ca}.pem"
        )
    };
    for (url, password, code, complaint) in [
        (url("other"), PASSWORD, 1, "certificate"),
        (url("ca"), "wrong-horse", 1, "password authentication failed"),
        ("postgres://belay:wrong-horse@127.0.0.1:x/postgres".into(), "", 2, "--database"),
    ] {
        let start = host.belay_controller("--data-dir d --database").arg(url);
        let refusal = start.env("BELAY_DATABASE_PASSWORD", password).run().exited(code).stderr;
        assert!(refusal.contains(complaint) && !refusal.contains("horse"), "{refusal}");
    }
    let help = host.belay_controller("--help").env("BELAY_DATABASE", "postgres://a:horse@b").ok();
    assert!(!help.contains("horse"));

    let _silent = host.inside(|| TcpListener::bind("127.0.0.1:2").unwrap());
    host.file("password", format!("{PASSWORD}\r\n"));
    let controller = Controller::start_with(&host, "127.0.0.1:7443", |it| {
        it.env("BELAY_DATABASE", url("ca")).args("--database-password-file password")
    });
    controller.token();
    assert!(!controller.process.log().contains("horse"));
}
