//! Seeded random pairs of configurations.

use belay_documents::{Change, Class, Config, compare, parse};
use fastrand::Rng;

use crate::{nics, stream, talos};

const SEEDS: u64 = 20;
/// These reach a link that only loses its document, and a pattern that competes with a held alias.
const RARE_SEEDS: [u64; 2] = [68, 231];

/// Each slot is one document or none, in which `(a|b)` stands for a choice.
const SLOTS: &[&str] = &[
    "alias net0 (0|0|1|9)",
    "alias net1 (1|1|2|8)",
    "LinkAliasConfig p%d selector: {match: link.driver == '(ice|ice|igb|none)'}",
    "LinkConfig (net0|eth0) (|mtu: 9000|up: false|addresses: [{address: 192.0.2.1/24}])",
    "LinkConfig (net1|eth1|p0) (|mtu: 9000|addresses: [{address: 192.0.2.2/24}])",
    "LinkConfig (eth3|p1|eth9) (|addresses: [{address: 192.0.2.1/24}]|routes: [{gateway: 192.0.2.9}])",
    "BondConfig b links: [(net0|eth0|net0, net1|p0, p1)], bondMode: broadcast(|, miimon: 100|, addresses: [{address: 192.0.2.1/24}])",
    "VLANConfig v parent: (b|net0|eth0|eth2), vlanID: (1|2)(|, mtu: 1400|, addresses: [{address: 192.0.2.2/24}])",
    "(BridgeConfig br|VRFConfig br table: 5,) links: [(v|b|eth2|)]",
    "DHCPv4Config (net0|eth2|b|v|br) (|routeMetric: 5)",
    "RoutingRuleConfig 1 iifName: (net0|eth0|b|p0), table: (1|2)",
    "legacy interfaces: [{deviceSelector: {(driver: igb|permanentAddr: '*:00'|driver: none)}(|, mtu: 9000|, vlans: [{vlanId: 7}])}]",
    "HostnameConfig - hostname: (a|b)",
    "ResolverConfig - nameservers: [{address: 192.0.2.(1|2)}]",
    "VolumeConfig EPHEMERAL provisioning: {maxSize: (3|4)GiB}(|, mount: {secure: false})",
    "UserVolumeConfig d (volumeType: directory|provisioning: {diskSelector: {match: 'true'}, minSize: 1G, maxSize: 3G}|provisioning: {diskSelector: {match: 'false'}, minSize: 2G, maxSize: 2G})",
];

fn fill(slot: &str, random: &mut Rng) -> Option<String> {
    let choose =
        |piece: &str| random.choice(piece.split('|').collect::<Vec<_>>()).map(str::to_owned);
    let document = slot.split(['(', ')']).map(choose).collect::<Option<String>>();
    document.filter(|_| random.bool())
}

fn valid(documents: &[Option<String>]) -> Option<Config> {
    let text = stream(&Vec::from_iter(documents.iter().flatten()));
    let config = talos(parse("f", text.as_bytes()).ok()?);
    config.network(&nics()).conflicts.is_empty().then_some(config)
}

fn essence<'a>(changes: impl IntoIterator<Item = &'a Change>) -> Vec<String> {
    changes
        .into_iter()
        .map(|change| {
            format!(
                "{} {} {:?} {:?} {} {}",
                change.path, change.name, change.before, change.after, change.class, change.held
            )
        })
        .collect()
}

/// A few configurations, each a small edit of the one before.
fn history(seed: u64) -> Vec<(Config, Vec<Option<String>>)> {
    let mut random = Rng::with_seed(seed);
    let mut documents: Vec<_> = SLOTS.iter().map(|slot| fill(slot, &mut random)).collect();
    let edit = |_| {
        for _ in 0..3 {
            let slot = random.usize(..SLOTS.len());
            documents[slot] = fill(SLOTS[slot], &mut random);
        }
        Some((valid(&documents)?, documents.clone()))
    };
    (0..6).filter_map(edit).collect()
}

#[test]
fn keeping_the_held_items_leaves_exactly_the_held_changes() {
    let mut mixed = 0;
    for seed in (0..SEEDS).chain(RARE_SEEDS) {
        let mut links = nics();
        let history = history(seed);
        for ((running, old), (next, new)) in
            history.iter().flat_map(|one| history.iter().map(move |other| (one, other)))
        {
            // Half the time, the NICs carry the labels that the running aliases gave them.
            let mut labels = running.network(&nics()).aliases;
            labels.retain(|_, _| seed % 2 == 0);
            links
                .iter_mut()
                .for_each(|link| link.alias = labels.remove(&link.name).unwrap_or_default());
            if !next.network(&links).conflicts.is_empty() {
                continue;
            }
            let context = || {
                format!(
                    "seed {seed}\n{:#?}\n{:#?}",
                    Vec::from_iter(old.iter().flatten()),
                    Vec::from_iter(new.iter().flatten())
                )
            };

            let comparison = compare(running, next, &links);
            let (held, applied): (Vec<_>, Vec<_>) =
                comparison.changes.iter().partition(|it| it.held);
            mixed += usize::from(!held.is_empty() && !applied.is_empty());
            assert_eq!(held.is_empty(), comparison.held.is_empty(), "{}", context());
            assert!(held.iter().all(|it| it.reason.is_some() && it.class <= Class::RebootRequired));

            let mut kept = next.clone();
            comparison.held.iter().for_each(|item| kept.keep(item, running));
            assert_eq!(kept.network(&links).conflicts, [""; 0], "{}", context());
            assert_eq!(
                essence(&compare(&kept, next, &links).changes),
                essence(held),
                "{}",
                context()
            );
            assert_eq!(
                essence(&compare(running, &kept, &links).changes),
                essence(applied),
                "{}",
                context()
            );
        }
    }
    assert!(mixed > SEEDS as usize, "only {mixed} pairs had both held and live changes");
}
