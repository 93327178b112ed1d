//! Belay's block in `/etc/hosts`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use belay_tests::documents::static_host;
use belay_tests::eventually;

use super::*;

const BY_HAND: &str = "127.0.0.1\tlocalhost\n# by hand\n198.51.100.7 old.example\n";

#[test]
fn the_block_is_repaired_and_undone_while_others_edit_the_rest_of_the_file() {
    let (host, _router) = site();
    let path = host.write("/etc/hosts", BY_HAND);
    fs::set_permissions(&path, fs::Permissions::from_mode(0o640)).unwrap();
    let text = || fs::read_to_string(&path).unwrap();
    let _daemon = host.daemon();
    let documents = static_host("192.0.2.5", &["registry.example", "registry"])
        + "---\nmachine: {network: {extraHostEntries: [{ip: '2001:db8::5', aliases: [six]}]}}";
    host.apply(&documents).ok();
    let applied = text();
    assert!(applied.starts_with(BY_HAND), "{applied}");
    let look_up = "mount --bind root/etc/hosts /etc/hosts; getent -s files hosts registry six";
    let found = host.command("unshare --mount sh -ec").arg(look_up).ok();
    assert_mentions(found, &["192.0.2.5", "registry.example", "2001:db8::5"]);
    assert_eq!(host.apply(&documents).json()["changed"], false);

    for drifted in [applied.replace("192.0.2.5", "192.0.2.6"), BY_HAND.into()] {
        host.command("sh -ec")
            .arg("cp -p root/etc/hosts new; cat >new; mv new root/etc/hosts")
            .stdin(drifted)
            .ok();
        eventually("the block is back", || text() == applied);
    }

    host.apply(&static_host("192.0.2.9", &["registry"])).args("--confirm-within 1h").ok();
    assert!(text().contains("192.0.2.9 registry\n") && !text().contains("six"), "{}", text());
    let added = "203.0.113.1 added.meanwhile";
    host.sh(&format!("printf '{added}' >>root/etc/hosts"));
    host.belay("rollback").ok();
    assert_eq!(text(), applied + added);

    host.apply(&link("eth0", &[], json!({}))).ok();
    assert_eq!(text(), format!("{BY_HAND}{added}"));
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o640);
}
