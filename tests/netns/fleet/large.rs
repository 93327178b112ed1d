//! Configurations whose plans are too large for one message.

use std::net::Ipv4Addr;

use belay_tests::assert_mentions;
use belay_tests::documents::yaml;

use super::Site;

const ROUTES: u32 = 100_000;

fn routes_from(first: Ipv4Addr) -> String {
    let route = |n| {
        let destination = Ipv4Addr::from_bits(first.to_bits() + n);
        format!("- destination: {destination}/32\n  gateway: 192.0.2.1\n")
    };
    yaml("LinkConfig", "net0", &format!("routes:\n{}", String::from_iter((0..ROUTES).map(route))))
}

#[test]
#[ignore = "takes minutes; `scripts/test large` runs it"]
fn a_plan_that_replaces_100_000_routes_is_summarised_and_the_host_keeps_its_stream() {
    let site = Site::approved();
    let [old, new] = [[10, 0, 0, 0], [10, 128, 0, 0]].map(|first| routes_from(first.into()));
    site.change("apply", "- --confirm-within 170s").stdin(old).ok();
    let connections = || site.agent.process.log().matches("connected to the controller").count();
    let before = connections();

    let plan = site.ctl("plan", "- -o json").stdin(new).json()["plan"].take();
    assert_mentions(&plan["warnings"], &["this is a summary", "leaves out 199800 changes"]);
    assert_mentions(&plan["steps"], &["10.0.0.0/32", "10.128.0.0/32"]);
    assert_eq!(site.machine()["online"], true);
    assert_eq!(connections(), before);
    assert_eq!(site.host.ip("-4 route show root 10.0.0.0/9").lines().count(), ROUTES as usize);
}
