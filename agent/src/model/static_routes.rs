//! Other programs' static routes, as far as a comparison with the next boot needs them.

use std::collections::{BTreeMap, BTreeSet};

use belay_documents::model::Family;

use super::{Desired, Object, Owned, Route, RouteKey};

/// How many are kept. The rest are only counted.
const MAX_ROUTES: usize = 1000;

/// Those on the managed links, and the default routes.
///
/// Finding them walks the whole routing table, so a plan that walks it anyway notes them on its way.
#[derive(Clone, Debug, Default)]
pub struct StaticRoutes {
    routes: BTreeMap<RouteKey, Route>,
    /// How many count against [`MAX_ROUTES`], whether or not they fit.
    counted: usize,
    /// Those whose table has been walked.
    pub families: BTreeSet<Family>,
    /// They will be asked for, so the walk for Belay's own routes notes them too.
    pub are_awaited: bool,
}

impl StaticRoutes {
    pub fn iter(&self) -> impl Iterator<Item = &Route> {
        self.routes.values()
    }

    /// How many did not fit.
    pub fn left_out(&self) -> usize {
        self.counted.saturating_sub(MAX_ROUTES)
    }

    pub fn note(&mut self, route: &Route, desired: &Desired, owned: &Owned) {
        let is_default = route.key.destination.prefix_len() == 0;
        let is_managed = || route.key.hops().any(|(link, _)| desired.links.contains_key(link));
        let is_repeated = || self.families.contains(&route.key.family());
        if !route.is_static() || is_repeated() || !is_default && !is_managed() {
            return;
        }
        // An adopted route must not crowd out the others.
        if !is_default && !owned.has(&Object::Route(route.key.clone())) {
            self.counted += 1;
            if self.counted > MAX_ROUTES {
                return;
            }
        }
        self.routes.insert(route.key.clone(), route.clone());
    }
}
