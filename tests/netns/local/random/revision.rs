//! Random revisions, each with the lines of kernel state that it should lead to.
//!
//! Values come from small pools, so that one revision often changes what the one before it made, and
//! often shares a subnet, a destination or a priority with another program.

use std::collections::BTreeSet;

use belay_tests::documents::{document, link};
use fastrand::Rng;
use serde_json::{Value, json};

#[derive(Clone, Default)]
pub struct Revision {
    pub documents: String,
    /// Addresses, routes and rules.
    pub objects: BTreeSet<String>,
    /// What the lines of links have to hold. What is not declared may be anything.
    pub links: Vec<(&'static str, String)>,
}

/// One link's addresses of one family.
struct Pool {
    subnet: &'static str,
    lengths: [u8; 3],
    destinations: [&'static str; 3],
    distant_gateway: &'static str,
}

const fn ipv4(subnet: &'static str, distant_gateway: &'static str) -> Pool {
    Pool {
        subnet,
        lengths: [24, 25, 32],
        destinations: ["default", "10.1.0.0/16", "10.2.0.0/16"],
        distant_gateway,
    }
}

const fn ipv6(subnet: &'static str, distant_gateway: &'static str) -> Pool {
    let destinations = ["default", "2001:db8:a::/48", "2001:db8:b::/48"];
    Pool { subnet, lengths: [64, 80, 128], destinations, distant_gateway }
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// Sets the field, and gives its part of a state line.
fn optional(
    fields: &mut Value,
    key: &str,
    word: &str,
    value: Option<impl Into<Value> + ToString>,
) -> String {
    value.map_or_else(String::new, |value| {
        let text = format!(" {word} {}", value.to_string());
        fields[key] = value.into();
        text
    })
}

impl Revision {
    pub fn random(rng: &mut Rng) -> Self {
        let mut revision = Self::default();
        // The other programs use eth0, so only eth1 gets the changes that make the kernel flush a link.
        let (mtu, pools) = (
            pick(rng, &[None, Some(1400), Some(9000)]),
            [ipv4("192.0.2.", "203.0.113.1"), ipv6("2001:db8::", "2001:db8:f::1")],
        );
        revision.link(rng, "eth0", true, mtu, &pools);
        if rng.u8(..4) > 0 {
            let (up, mtu) = (rng.u8(..5) > 0, pick(rng, &[1200, 1400, 1500, 9000]));
            let pools = [ipv4("198.51.100.", "203.0.113.2"), ipv6("2001:db8:1::", "2001:db8:f::2")];
            revision.link(
                rng,
                "eth1",
                up,
                Some(mtu),
                &pools[..if up && mtu >= 1280 { 2 } else { 1 }],
            );
        }
        for priority in ["500", "600"] {
            if rng.bool() {
                revision.rule(rng, priority);
            }
        }
        for (destination, protocol) in [("10.3.0.0/16", " proto 177"), ("2001:db8:c::/48", "")] {
            if rng.u8(..3) == 0 {
                let metric = pick(rng, &[50, 1024]);
                revision.documents +=
                    &document("BlackholeRouteConfig", destination, json!({"metric": metric}));
                revision.objects.insert(format!(
                    "route {destination} blackhole table 254 metric {metric}{protocol}"
                ));
            }
        }
        revision
    }

    fn link(
        &mut self,
        rng: &mut Rng,
        name: &'static str,
        up: bool,
        mtu: Option<u32>,
        pools: &[Pool],
    ) {
        let (mut addresses, mut routes) = (Vec::new(), Vec::new());
        for pool in pools {
            let mut ips: Vec<_> = (10..13)
                .filter(|_| rng.bool())
                .map(|host| format!("{}{host}", pool.subnet))
                .collect();
            rng.shuffle(&mut ips);
            addresses.extend(ips.iter().map(|ip| self.address(rng, name, ip, pool)));
            let mut keys = BTreeSet::new();
            for _ in 0..if up { rng.u8(..4) } else { 0 } {
                routes.extend(self.route(rng, name, &ips, pool, &mut keys));
            }
        }
        let mut fields = json!({"up": up, "addresses": addresses, "routes": routes});
        let mtu = optional(&mut fields, "mtu", "mtu", mtu);
        self.links.push((name, format!("{}{mtu}", if up { "up" } else { "down" })));
        self.documents += &link(name, &[], fields);
    }

    fn address(&mut self, rng: &mut Rng, link: &str, ip: &str, pool: &Pool) -> Value {
        let address = format!("{ip}/{}", pool.lengths[pick(rng, &[0, 0, 0, 0, 1, 2])]);
        let mut fields = json!({"address": address});
        let metric = optional(
            &mut fields,
            "routePriority",
            "metric",
            pick(rng, &[None, None, Some(5), Some(300)]),
        );
        self.objects.insert(format!("address {link} {address}{metric}"));
        fields
    }

    /// `None` if the route would have one of the `keys` that are taken.
    fn route(
        &mut self,
        rng: &mut Rng,
        link: &str,
        own: &[String],
        pool: &Pool,
        keys: &mut BTreeSet<String>,
    ) -> Option<Value> {
        let ipv6 = pool.subnet.contains(':');
        let destination = pick(rng, &pool.destinations);
        let (table, metric) = (pick(rng, &[254, 254, 100]), pick(rng, &[1024, 1024, 50]));
        let gateways =
            [format!("{}1", pool.subnet), format!("{}2", pool.subnet), pool.distant_gateway.into()];
        let gateway = gateways.get(rng.usize(..if destination == "default" { 3 } else { 4 }));
        let mut fields =
            json!({"metric": metric, "table": if table == 254 { "main" } else { "100" }});
        if destination != "default" {
            fields["destination"] = destination.into();
        }
        let via = optional(&mut fields, "gateway", "via", gateway.cloned());
        // The hops of an IPv6 multipath route show one source and MTU, so only a route that can have no siblings gets them.
        let alone = !ipv6 || gateway.is_none();
        let source = optional(
            &mut fields,
            "source",
            "src",
            own.get(rng.usize(..6)).filter(|_| alone).cloned(),
        );
        let mtu = optional(
            &mut fields,
            "mtu",
            "mtu",
            pick(rng, &[None, None, Some(1300), Some(1400)]).filter(|_| alone),
        );
        let key = format!("route {destination}{via} dev {link} table {table} metric {metric}");
        let line = format!("{key}{source}{mtu}{}", if ipv6 { "" } else { " proto 177" });
        keys.insert(key).then(|| {
            self.objects.insert(line);
            fields
        })
    }

    fn rule(&mut self, rng: &mut Rng, priority: &str) {
        let table = pick(rng, &["100", "101"]);
        let mut fields = json!({"table": table});
        let source = pick(rng, &[None, Some("192.0.2.0/24"), Some("2001:db8::/64")]);
        let from = optional(&mut fields, "src", "from", source);
        let from = if source.is_some() { &from } else { " from all" };
        let mark =
            pick(rng, &[None, None, Some(1)]).inspect(|&mark| fields["fwMark"] = mark.into());
        let mark = mark.map_or_else(String::new, |mark: u32| format!(" fwmark {mark:#x}"));
        for family in ["-4", "-6"] {
            if source.is_none_or(|source| source.contains(':') == (family == "-6")) {
                self.objects.insert(format!(
                    "rule {family} {priority}{from}{mark} table {table} proto 177"
                ));
            }
        }
        self.documents += &document("RoutingRuleConfig", priority, fields);
    }
}
