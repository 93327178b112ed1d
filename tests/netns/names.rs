//! The resolver and the hostname.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use belay_tests::documents::yaml;
use belay_tests::{Controller, Host, cable, eventually};

const OWN: &str = "nameserver 198.51.100.1\noptions rotate\n";

fn resolver(server: &str) -> String {
    let fields =
        format!("nameservers: [{{address: {server}}}]\nsearchDomains: {{domains: [a.example]}}");
    yaml("ResolverConfig", "", &fields)
}

fn resolv_conf(host: &Host) -> PathBuf {
    fs::create_dir_all(host.path("/etc")).unwrap();
    host.path("/etc/resolv.conf")
}

/// Type, mode, owner, link target and content.
fn describe(path: &Path) -> String {
    let metadata = path.symlink_metadata().ok().map(|it| (it.mode(), it.uid(), it.gid()));
    format!("{metadata:?} {:?} {:?}", path.read_link().ok(), fs::read_to_string(path).ok())
}

#[test]
fn every_kind_of_resolv_conf_is_set_and_then_restored_exactly() {
    let kinds: [fn(&Host, &Path); 5] = [
        |_, _| (),
        |_, path| {
            fs::write(path, OWN).unwrap();
            fs::set_permissions(path, Permissions::from_mode(0o664)).unwrap();
        },
        |host, path| {
            host.write("/run/systemd/resolve/stub-resolv.conf", "nameserver 127.0.0.53\n");
            symlink("../run/systemd/resolve/stub-resolv.conf", path).unwrap();
        },
        |_, path| symlink("../run/gone/resolv.conf", path).unwrap(),
        |host, path| symlink(host.file("outside", OWN), path).unwrap(),
    ];
    for make in kinds {
        let host = Host::new("host");
        let path = resolv_conf(&host);
        make(&host, &path);
        let before = describe(&path);
        let _daemon = host.daemon();

        host.belay("apply - --confirm-within 1h").stdin(resolver("192.0.2.53")).ok();
        let text = fs::read_to_string(&path).unwrap();
        assert!(text.contains("nameserver 192.0.2.53\nsearch a.example\n"), "{text}");
        assert_eq!(text.matches("nameserver").count(), 1, "{text}");
        host.belay("rollback").ok();
        assert_eq!(describe(&path), before);

        host.belay("apply -").stdin(resolver("192.0.2.53")).ok();
        host.belay("apply -").stdin(resolver("192.0.2.54")).ok();
        host.belay("apply -").stdin(yaml("LinkConfig", "lo", "")).ok();
        assert_eq!(describe(&path), before);
    }
}

#[test]
fn a_bind_mount_is_written_in_place_or_refused_if_read_only() {
    let host = Host::new("host");
    let (source, path) = (host.file("mounted", OWN), resolv_conf(&host));
    fs::write(&path, "").unwrap();
    host.command("mount --bind").arg(&source).arg(&path).ok();
    let _daemon = host.daemon();
    host.belay("apply - --confirm-within 1h").stdin(resolver("192.0.2.53")).ok();
    let text = fs::read_to_string(&source).unwrap();
    assert!(text.contains("192.0.2.53") && text.contains("options rotate"), "{text}");
    host.belay("rollback").ok();
    assert_eq!(fs::read_to_string(&source).unwrap(), OWN);

    host.command("mount -o remount,bind,ro").arg(&path).ok();
    let refusal = host.belay("apply -").stdin(resolver("192.0.2.54")).run().exited(1).to_string();
    assert!(
        refusal.contains("/etc/resolv.conf") && refusal.contains("mount it writable"),
        "{refusal}"
    );
    assert!(host.status()["undoFailed"].is_null());
}

#[test]
fn a_change_of_resolver_leaves_the_links_alone() {
    let (host, peer) = (Host::new("host"), Host::new("peer"));
    cable((&host, "eth0"), (&peer, "eth0"));
    let link = yaml("LinkConfig", "eth0", "addresses: [{address: 192.0.2.10/24}]");
    host.belay("apply -").stdin(resolver("192.0.2.53") + &link).ok();
    assert_eq!(
        host.belay("apply -").stdin(link + &resolver("192.0.2.54")).netlink_writes(),
        [""; 0]
    );
    assert!(fs::read_to_string(resolv_conf(&host)).unwrap().contains("192.0.2.54"));
}

#[test]
fn a_new_hostname_waits_for_the_reboot() {
    let host = Host::new("host");
    let named = |name: &str| yaml("HostnameConfig", "", &format!("hostname: {name}"));
    host.belay("apply -").stdin(named("db1.lab.example")).ok();
    assert_eq!(host.sh("uname -n"), "db1\n");
    assert_eq!(fs::read_to_string(host.path("/etc/hostname")).unwrap(), "db1\n");
    assert!(!resolv_conf(&host).exists());

    assert_eq!(host.belay("apply - -o json").stdin(named("db2")).json()["rebootRequired"], true);
    assert_eq!(host.sh("uname -n"), "db1\n");
    host.reboot();
    let _daemon = host.daemon();
    eventually("the host has its new name", || host.sh("uname -n") == "db2\n");
}

#[test]
fn a_resolver_that_cannot_find_the_controller_is_rolled_back() {
    let (host, switch) = (Host::new("host"), Host::switch("switch", "192.0.2.1/24"));
    host.plug("eth0", &switch);
    host.ip("address add 192.0.2.10/24 dev eth0");
    let _dns = switch.dnsmasq("address=/controller.example/192.0.2.1");
    let controller = Controller::start(&switch, "192.0.2.1:7443");
    // The C library reads the file that Belay writes only if the prefix's /etc is the host's.
    let working = "nameserver 192.0.2.1\noptions timeout:1 attempts:1\n";
    fs::write(resolv_conf(&host), working).unwrap();
    host.sh("cp /etc/passwd /etc/group root/etc; mount --bind root/etc /etc");
    let run =
        format!("run --controller https://controller.example:7443 --token {}", controller.token());
    let _daemon = host.start_daemon(host.belay(&run));
    host.wait_until_connected();
    let id = host.status()["controller"]["machineId"].as_str().unwrap().to_owned();
    controller.ctl(&format!("machine approve {id} --yes")).ok();

    let flags = format!("--nic {} --address 192.0.2.10/24 --dns 192.0.2.53", host.mac("eth0"));
    let set = controller.ctl(&format!("machine set {id} --yes --confirm-within 3s {flags}"));
    let outcome = set.run().exited(1).to_string();
    assert!(outcome.to_lowercase().contains("rolled"), "{outcome}");
    assert_eq!(fs::read_to_string(resolv_conf(&host)).unwrap(), working);
}
