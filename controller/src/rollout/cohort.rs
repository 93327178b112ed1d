//! Which hosts a rollout changes in the same way, so that one of them can test it for the others.

use std::collections::{BTreeMap, BTreeSet};

use belay_documents::yaml::{self, Node, Value};

/// Values and the names of documents are left out: templates make those differ from host to host.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Cohort {
    role: String,
    changed_fields: BTreeSet<String>,
}

/// The values at each document's name and field.
type Fields = BTreeMap<(String, String), Vec<String>>;

impl Cohort {
    /// From a machine's merged documents without and with the rollout's patches.
    pub fn of(role: &str, before: &str, after: &str) -> Self {
        let (before, after) = (fields(before), fields(after));
        let changed = before.keys().chain(after.keys()).filter(|k| before.get(k) != after.get(k));
        Self { role: role.into(), changed_fields: changed.map(|(_, path)| path.clone()).collect() }
    }
}

fn fields(documents: &str) -> Fields {
    let mut fields = Fields::new();
    for document in yaml::load("", documents.as_bytes()).unwrap_or_default() {
        let text = |key| document.get(key).and_then(Node::as_str).unwrap_or_default();
        collect(&document, text("name"), text("kind"), &mut fields);
    }
    fields
}

fn collect(node: &Node, name: &str, path: &str, fields: &mut Fields) {
    match &node.value {
        Value::Scalar(scalar) => {
            fields.entry((name.into(), path.into())).or_default().push(scalar.text.clone());
        }
        Value::List(items) => items.iter().for_each(|item| collect(item, name, path, fields)),
        Value::Map(entries) => entries.iter().for_each(|entry| {
            collect(&entry.value, name, &format!("{path}.{}", entry.key.text), fields);
        }),
    }
}

#[test]
fn hosts_are_alike_if_their_role_and_the_fields_that_change_are() {
    let link = |fields| format!("{{kind: LinkConfig, {fields}}}");
    let of = |role, before, after| Cohort::of(role, &link(before), &link(after));
    let mtu = of("worker", "name: a, up: true", "name: a, up: true, mtu: 1400");
    assert_eq!(mtu, of("worker", "name: b, mtu: 1500", "name: b, mtu: 9000"));
    assert_ne!(mtu, of("control-plane", "name: a", "name: a, mtu: 1400"));
    assert_ne!(mtu, of("worker", "name: a, routes: [{metric: 1}]", "name: a, mtu: 1400"));
}
