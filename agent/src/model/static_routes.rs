//! Other programs' static routes, as far as a comparison with the next boot needs them.

use std::collections::{BTreeMap, BTreeSet};

use belay_documents::model::Family;

use super::{Route, RouteKey};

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

    /// One that `may_be_left_out` is only counted once there is no room.
    pub fn add(&mut self, route: &Route, may_be_left_out: bool) {
        self.counted += usize::from(may_be_left_out);
        if !may_be_left_out || self.counted <= MAX_ROUTES {
            self.routes.insert(route.key.clone(), route.clone());
        }
    }
}
