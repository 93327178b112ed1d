//! Resolves the `network:` dialect: a one-off on links that exist.

use belay_documents::model::Declaration;
use belay_protocol::v1::{self, Action, Class};

use crate::network::{Address, Link};
use crate::plan::{Desired, DesiredLink, Object, Owned, Snapshot};

#[derive(Clone, Debug, Default)]
pub struct Declared {
    pub desired: Desired,
    /// The addresses that a complete set leaves out. This dialect alone removes what Belay did not add.
    pub surplus: Owned,
    pub changes: Vec<v1::Change>,
}

pub fn declare(declarations: &[(&Declaration, &Link)], host: &Snapshot) -> Declared {
    let mut declared = Declared::default();
    for &(declaration, link) in declarations {
        let (mtu, up) = (declaration.mtu, declaration.up);
        declared
            .desired
            .links
            .insert(link.id.clone(), DesiredLink { mtu, up, ..DesiredLink::default() });
        if let Some(mtu) = mtu.filter(|&mtu| mtu != link.facts.mtu) {
            declared.note(
                declaration,
                "mtu",
                Some(link.facts.mtu.to_string()),
                Some(mtu.to_string()),
            );
        }
        if let Some(up) = up.filter(|&up| up != link.up) {
            declared.note(declaration, "up", Some(link.up.to_string()), Some(up.to_string()));
        }
        declared.set_addresses(declaration, link, host);
    }
    declared
}

impl Declared {
    fn set_addresses(&mut self, declaration: &Declaration, link: &Link, host: &Snapshot) {
        let Some(wanted) = &declaration.addresses else { return };
        for &address in wanted {
            let present = host.addresses_on(&link.id).find(|it| it.key.address == address);
            if present.is_none() {
                self.note(declaration, "addresses", None, Some(address.to_string()));
            }
            self.desired.addresses.push(Address::new(
                link.id.clone(),
                address,
                present.and_then(|it| it.metric),
            ));
        }
        for address in host
            .addresses_on(&link.id)
            .filter(|it| !it.is_link_local() && !wanted.contains(&it.key.address))
        {
            self.note(declaration, "addresses", Some(address.key.address.to_string()), None);
            self.surplus.objects.insert(Object::Address(address.key.clone()), address.protocol);
        }
    }

    pub fn note(
        &mut self,
        declaration: &Declaration,
        field: &str,
        before: Option<String>,
        after: Option<String>,
    ) {
        let action = match (&before, &after) {
            (None, _) => Action::Add,
            (_, None) => Action::Remove,
            _ => Action::Change,
        };
        self.changes.push(v1::Change {
            path: format!("network.{}.{field}", declaration.label),
            name: declaration.interface.clone(),
            class: Class::Live.into(),
            action: action.into(),
            before,
            after,
            ..v1::Change::default()
        });
    }
}
