//! The strategic merge. The first document is the base, and the others are its patches.
#![cfg_attr(fuzzing, no_main)]

mod harness;

use belay_documents::merge::{load, merge};
use belay_documents::parse_nodes;
use belay_documents::yaml::{self, Node, Value};

harness::target!(check);

fn check(bytes: &[u8]) {
    let Ok(documents) = load("f", bytes) else { return };
    let Some((base, patches)) = documents.split_first() else { return };
    let base = vec![base.clone()];
    assert_eq!(merge(base.clone(), Vec::new()).unwrap().documents, base);

    let Ok(merged) = merge(base.clone(), patches.into()) else { return };
    let merged = merged.documents;
    let _ = parse_nodes("f", &merged);
    assert_eq!(yaml::load("f", yaml::emit(&merged).as_bytes()).as_ref(), Ok(&merged));
    assert!(base.iter().any(has_directive) || !merged.iter().any(has_directive));

    let one_by_one = patches
        .chunks(1)
        .try_fold(base, |base, patch| merge(base, patch.into()).map(|merged| merged.documents));
    // Once a legacy document is in the base, deleting what it lacks is an error and no warning.
    if let Ok(one_by_one) = one_by_one {
        assert_eq!(one_by_one, merged);
    }
}

fn has_directive(node: &Node) -> bool {
    match &node.value {
        Value::Scalar(_) => false,
        Value::List(items) => items.iter().any(has_directive),
        Value::Map(entries) => {
            entries.iter().any(|entry| entry.key.text == "$patch" || has_directive(&entry.value))
        }
    }
}
