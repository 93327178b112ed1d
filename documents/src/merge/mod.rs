//! Talos's strategic merge. Nodes keep their positions, so the result says where each value was set.

mod delete;
#[cfg(test)]
mod differential;
mod rules;
#[cfg(test)]
mod tests;

use crate::yaml::{self, Entry, Node, Value};
use crate::{Errors, Problem};
use rules::Rule;

const LEGACY_KEYS: [&str; 4] = ["machine", "cluster", "debug", "persist"];
const IDENTITY_KEYS: [&str; 3] = ["apiVersion", "kind", "name"];

#[derive(Debug)]
pub struct Merged {
    pub documents: Vec<Node>,
    pub warnings: Vec<Problem>,
}

/// Reads a file of patches, or a base. Empty documents are left out.
pub fn load(file: &str, bytes: &[u8]) -> Result<Vec<Node>, Errors> {
    patches(yaml::load(file, bytes)?)
}

/// Drops the empty documents, and refuses those that cannot be merged.
pub fn patches(mut documents: Vec<Node>) -> Result<Vec<Node>, Errors> {
    documents.retain(|document| {
        !(document.is_null() || document.as_list() == Some(&[]) || document.as_map() == Some(&[]))
    });
    let problems: Vec<_> = documents.iter().filter_map(not_a_patch).collect();
    if problems.is_empty() { Ok(documents) } else { Err(Errors(problems)) }
}

fn not_a_patch(document: &Node) -> Option<Problem> {
    let problem = |message| Problem::new(&document.position, "", message);
    match &document.value {
        Value::Map(_) => None,
        Value::List(items) if items.iter().any(|item| item.get("op").is_some()) => Some(
            problem("this is an RFC 6902 JSON patch, which Belay does not apply")
                .with_fix("write it as a strategic merge patch, with `$patch: delete` to remove"),
        ),
        _ => Some(problem("a patch must be a map, like the document that it changes")),
    }
}

/// Applies each patch in turn. The result is not validated.
pub fn merge(base: Vec<Node>, patches: &[Node]) -> Result<Merged, Errors> {
    let has_generated_base = base.iter().any(is_legacy);
    let mut merged = Merged { documents: base, warnings: Vec::new() };
    let mut errors = Vec::new();
    for patch in patches {
        errors.extend(merged.apply(patch.clone(), has_generated_base).err());
    }
    if errors.is_empty() { Ok(merged) } else { Err(Errors(errors)) }
}

impl Merged {
    fn apply(&mut self, mut patch: Node, has_generated_base: bool) -> Result<(), Problem> {
        let root = text(&patch, "kind").unwrap_or_default().to_owned();
        let found = self.documents.iter().position(|base| same_document(base, &patch));
        if delete::is_marked(&patch, &root)? {
            delete::check_identity(&patch)?;
            match found {
                Some(index) => drop(self.documents.remove(index)),
                None => self.warnings.push(delete::nothing_at(&patch.position, &root)),
            }
            return Ok(());
        }
        let deletions = delete::extract(&mut patch, &root)?;
        for deletion in &deletions {
            deletion.check_spelling(&patch)?;
            match found.map(|index| deletion.apply(&mut self.documents[index], &mut self.warnings))
            {
                Some(Ok(())) => {}
                // Patches written for Talos delete parts of a base that Belay never generates.
                Some(Err(problem)) if has_generated_base || !deletion.is_outside_network() => {
                    return Err(problem);
                }
                _ => self.warnings.push(deletion.found_nothing()),
            }
        }
        if !deletions.is_empty() && has_only_identity(&patch) {
            return Ok(());
        }
        match found {
            Some(index) => overlay(&mut self.documents[index], patch, &root),
            None => self.documents.push(patch),
        }
        Ok(())
    }
}

fn text<'a>(map: &'a Node, key: &str) -> Option<&'a str> {
    map.get(key)?.as_str()
}

fn is_legacy(document: &Node) -> bool {
    document.get("kind").is_none() && LEGACY_KEYS.iter().any(|key| document.get(key).is_some())
}

fn same_document(a: &Node, b: &Node) -> bool {
    match text(a, "kind") {
        Some(_) => IDENTITY_KEYS.iter().all(|key| text(a, key) == text(b, key)),
        None => is_legacy(a) && is_legacy(b),
    }
}

fn has_only_identity(document: &Node) -> bool {
    let mut keys = document.as_map().unwrap_or_default().iter().map(|entry| &*entry.key.text);
    keys.all(|key| key == "version" || IDENTITY_KEYS.contains(&key))
}

/// `Kind.field`, or `machine.field` in the legacy document. List items add nothing to a path.
fn child(path: &str, key: &str) -> String {
    if path.is_empty() { key.into() } else { format!("{path}.{key}") }
}

fn overlay(base: &mut Node, patch: Node, path: &str) {
    if patch.is_null() {
        return;
    }
    let Node { position, value } = patch;
    match (&mut base.value, value, rules::rule(path)) {
        (Value::Map(old), Value::Map(new), Rule::Merge) => overlay_entries(old, new, path),
        (Value::List(old), Value::List(new), Rule::Merge) => old.extend(new),
        (Value::List(old), Value::List(new), Rule::Keyed(keys)) => {
            new.into_iter().for_each(|item| overlay_item(old, item, keys, path));
        }
        (Value::Map(old), Value::Map(new), Rule::Keyed(_)) => overlay_entries(old, new, path),
        (Value::Scalar(old), Value::Scalar(new), _) if rules::leaves_unset(path, old, &new) => {}
        (_, value, _) => *base = Node { position, value },
    }
}

fn overlay_entries(base: &mut Vec<Entry>, patch: Vec<Entry>, path: &str) {
    for entry in patch {
        match base.iter_mut().find(|old| old.key.text == entry.key.text) {
            Some(old) => {
                overlay(&mut old.value, entry.value, &child(path, &entry.key.text));
                if old.value.position.file == entry.position.file {
                    old.position = entry.position;
                }
            }
            None => base.push(entry),
        }
    }
}

fn overlay_item(items: &mut Vec<Node>, patch: Node, keys: &[&str], path: &str) {
    let key = keys.iter().find_map(|key| Some((*key, patch.get(key).filter(|id| !id.is_null())?)));
    let twin = key.and_then(|(key, id)| {
        items.iter_mut().find(|item| item.get(key).is_some_and(|other| same_value(id, other)))
    });
    match twin {
        Some(item) => overlay(item, patch, path),
        None => items.push(patch),
    }
}

/// Equal whatever the order of keys, the quoting, or the spelling of an address.
fn same_value(a: &Node, b: &Node) -> bool {
    fn both<T: std::str::FromStr + PartialEq>(a: &str, b: &str) -> bool {
        matches!((a.parse::<T>(), b.parse::<T>()), (Ok(a), Ok(b)) if a == b)
    }
    match (&a.value, &b.value) {
        (Value::Scalar(a), Value::Scalar(b)) => {
            let (a, b) = (&a.text, &b.text);
            a == b || both::<ipnet::IpNet>(a, b) || both::<std::net::IpAddr>(a, b)
        }
        (Value::Map(left), Value::Map(right)) => {
            let matches = |e: &Entry| b.get(&e.key.text).is_some_and(|v| same_value(&e.value, v));
            left.len() == right.len() && left.iter().all(matches)
        }
        _ => a == b,
    }
}
