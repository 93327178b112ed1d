//! The prior value of all that a plan touches. An undo is a plan towards these values.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Desired, DesiredLink, Object, Owned};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Undo {
    /// What was changed or removed, as it was.
    pub restore: Desired,
    /// What was added, and so may be removed.
    pub added: Owned,
}

impl Undo {
    /// Covers a later plan too. What that one found is a prior value only if this one had not touched it.
    pub fn extend(&mut self, later: &Self) {
        let touched: BTreeSet<Object> =
            self.restore.objects().chain(self.added.objects.keys().cloned()).collect();
        let untouched = |object| !touched.contains(&object);
        let (restore, found) = (&mut self.restore, later.restore.clone());
        for (id, link) in found.links {
            if restore.links.contains_key(&id) || untouched(Object::Link(id.clone())) {
                restore.links.entry(id).or_default().fill(link);
            }
        }
        restore.addresses.extend(
            found.addresses.into_iter().filter(|it| untouched(Object::Address(it.key.clone()))),
        );
        restore
            .routes
            .extend(found.routes.into_iter().filter(|it| untouched(Object::Route(it.key.clone()))));
        restore.rules.extend(
            found.rules.into_iter().filter(|(rule, _)| untouched(Object::Rule(rule.clone()))),
        );
        for (setting, value) in found.settings {
            if restore.setting(&setting).is_none() {
                restore.settings.push((setting, value));
            }
        }
        self.added.absorb(&later.added);
    }

    /// The part that outlasts the commit: prior values that no earlier revision's documents would bring back.
    pub fn found(&self, owned_before: &Owned, owned_after: &Owned) -> Desired {
        let adopted = |object| !owned_before.has(&object) && owned_after.has(&object);
        let Desired { links, addresses, routes, .. } = &self.restore;
        let settings = |link: &DesiredLink| DesiredLink {
            mtu: link.mtu,
            multicast: link.multicast,
            ..DesiredLink::default()
        };
        // A lease is its manager's to get again.
        let addresses = addresses
            .iter()
            .filter(|it| it.lifetime.is_none() && adopted(Object::Address(it.key.clone())));
        Desired {
            links: links.iter().map(|(id, link)| (id.clone(), settings(link))).collect(),
            addresses: addresses.cloned().collect(),
            routes: routes
                .iter()
                .filter(|it| adopted(Object::Route(it.key.clone())))
                .cloned()
                .collect(),
            ..Desired::default()
        }
    }

    /// What the undo may remove. An object that Belay owned before, and only repaired meanwhile, stays.
    pub fn removable(&self, owned_before: &Owned) -> Owned {
        let replaced: BTreeSet<Object> = self.restore.objects().collect();
        let mut removable = self.added.clone();
        removable
            .objects
            .retain(|object, _| replaced.contains(object) || !owned_before.has(object));
        removable
    }
}
