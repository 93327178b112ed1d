//! The request for a route that was read describes the same route.

use super::{Header, Indexes, Route, RouteKind, add, decode};
use crate::kernel::fuzz::sent;

pub fn check(message: &[u8], indexes: &Indexes) {
    // Only a multipath blackhole would have a link, and the kernel has no such route.
    let can_be_put_back = |route: &&Route| match route.key.kind {
        RouteKind::Unicast => true,
        RouteKind::Blackhole => route.key.link.is_none(),
        RouteKind::Other => false,
    };
    for route in read(message, indexes).iter().filter(can_be_put_back) {
        let again = add(route, indexes).map(|request| read(&sent(&request), indexes));
        let again = again.unwrap_or_default();
        assert_eq!(again.first().map(essence), Some(essence(route)));
    }
}

fn essence(route: &Route) -> impl PartialEq + std::fmt::Debug {
    (&route.key, route.source, route.mtu, route.protocol)
}

fn read(message: &[u8], indexes: &Indexes) -> Vec<Route> {
    let mut routes = Vec::new();
    let read = Header::decode(message)
        .and_then(|header| decode(header, message, indexes, |route| routes.push(route)));
    read.map(|()| routes).unwrap_or_default()
}
