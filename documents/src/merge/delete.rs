//! `$patch: delete`, on a document, a field or a list item.

use super::{IDENTITY_KEYS, child, rules, same_value, text};
use crate::Problem;
use crate::yaml::{Entry, Node, Position, Value};

const DIRECTIVE: &str = "$patch";

/// The removal of a field, or of one item from the list in that field.
pub struct Deletion {
    position: Position,
    /// The document's kind; empty for the legacy document.
    root: String,
    parents: Vec<String>,
    field: String,
    /// What the patch's item has besides the directive.
    item: Option<Vec<Entry>>,
}

pub fn is_marked(node: &Node, path: &str) -> Result<bool, Problem> {
    match node.get(DIRECTIVE) {
        None => Ok(false),
        Some(directive) if directive.as_str() == Some("delete") => Ok(true),
        Some(directive) => Err(Problem::new(&directive.position, path, "unknown `$patch` directive")
            .with_fix("the only one is `$patch: delete`; to replace a field, delete it in one patch and set it in the next")),
    }
}

pub fn check_identity(document: &Node) -> Result<(), Problem> {
    if text(document, "kind").is_some() && text(document, "apiVersion").is_some() {
        return probe(document, None);
    }
    Err(Problem::new(
        &document.position,
        "",
        "only a document with apiVersion and kind can be deleted",
    )
    .with_fix("in the legacy document, delete fields one by one"))
}

/// What is deleted never reaches validation, so a misspelt kind or field is caught by validating a
/// document that has nothing else.
fn probe(patch: &Node, field: Option<Entry>) -> Result<(), Problem> {
    let entries = patch.as_map().unwrap_or_default().iter();
    let identity = entries.filter(|entry| IDENTITY_KEYS.contains(&&*entry.key.text)).cloned();
    let value = Value::Map(identity.chain(field).collect());
    let errors = crate::parse_nodes("", &[Node { position: patch.position.clone(), value }]).err();
    let is_misspelling = |problem: &Problem| {
        problem.message == "unknown field" || matches!(&*problem.field, "kind" | "apiVersion")
    };
    errors.and_then(|errors| errors.0.into_iter().find(is_misspelling)).map_or(Ok(()), Err)
}

pub fn nothing_at(position: &Position, path: &str) -> Problem {
    Problem::new(position, path, "`$patch: delete` finds nothing to delete")
}

/// Takes the deletions out of a patch document, with the maps and lists that held nothing else.
pub fn extract(document: &mut Node, root: &str) -> Result<Vec<Deletion>, Problem> {
    let mut found = Vec::new();
    extract_below(document, root, &[], &mut found).map(|()| found)
}

fn extract_below(
    map: &mut Node,
    root: &str,
    parents: &[String],
    found: &mut Vec<Deletion>,
) -> Result<(), Problem> {
    let Value::Map(entries) = &mut map.value else { return Ok(()) };
    for mut entry in std::mem::take(entries) {
        let keys = [parents, std::slice::from_ref(&entry.key.text)].concat();
        let (path, before) = (child(root, &keys.join(".")), found.len());
        let deletion = |position: &Position, item| Deletion {
            position: position.clone(),
            root: root.into(),
            parents: parents.into(),
            field: entry.key.text.clone(),
            item,
        };
        if is_marked(&entry.value, &path)? {
            found.push(deletion(&entry.position, None));
            continue;
        }
        if let Value::List(items) = &mut entry.value.value {
            for item in std::mem::take(items) {
                match item_selector(&item, &path)? {
                    None => items.push(item),
                    selector => found.push(deletion(&item.position, selector)),
                }
            }
        }
        extract_below(&mut entry.value, root, &keys, found)?;
        let is_empty = entry.value.as_map() == Some(&[]) || entry.value.as_list() == Some(&[]);
        if !(is_empty && found.len() > before) {
            entries.push(entry);
        }
    }
    Ok(())
}

fn item_selector(item: &Node, path: &str) -> Result<Option<Vec<Entry>>, Problem> {
    if !is_marked(item, path)? {
        return match find_directive(item) {
            None => Ok(None),
            Some(nested) => {
                Err(Problem::new(nested, path, "`$patch` cannot reach into a list item")
                    .with_fix("delete the whole item, and add it again as it should be"))
            }
        };
    }
    let others = item.as_map().unwrap_or_default().iter().filter(|e| e.key.text != DIRECTIVE);
    match others.cloned().collect::<Vec<_>>() {
        none if none.is_empty() => {
            Err(Problem::new(&item.position, path, "which item is to be deleted?")
                .with_fix("put one of its keys beside `$patch: delete`"))
        }
        selector => Ok(Some(selector)),
    }
}

fn find_directive(node: &Node) -> Option<&Position> {
    match &node.value {
        Value::Scalar(_) => None,
        Value::List(items) => items.iter().find_map(find_directive),
        Value::Map(entries) => entries.iter().find_map(|entry| match &*entry.key.text {
            DIRECTIVE => Some(&entry.position),
            _ => find_directive(&entry.value),
        }),
    }
}

impl Deletion {
    fn parent_path(&self) -> String {
        self.parents.iter().fold(self.root.clone(), |path, key| child(&path, key))
    }

    pub fn check_spelling(&self, patch: &Node) -> Result<(), Problem> {
        let entry =
            |key: &String, value| Entry::new(key, Node { position: self.position.clone(), value });
        let leaf = entry(&self.field, Node::plain("null").value);
        let nest = |inner, key| entry(key, Value::Map(vec![inner]));
        probe(patch, Some(self.parents.iter().rfold(leaf, nest)))
    }

    pub fn found_nothing(&self) -> Problem {
        nothing_at(&self.position, &child(&self.parent_path(), &self.field))
    }

    /// In the legacy document, but not under `machine.network`.
    pub fn is_outside_network(&self) -> bool {
        self.root.is_empty() && !self.parent_path().starts_with("machine.network")
    }

    pub fn apply(&self, document: &mut Node, warnings: &mut Vec<Problem>) -> Result<(), Problem> {
        let parent = self.parents.iter().try_fold(document, |map, key| {
            entries_of(map)?.iter_mut().find(|entry| entry.key.text == *key).map(|e| &mut e.value)
        });
        let Some(entries) = parent.and_then(entries_of) else {
            // The blocks of a typed document are always there, and the legacy ones are optional.
            return self.unset(!self.root.is_empty());
        };
        let Some(index) = entries.iter().position(|entry| entry.key.text == self.field) else {
            return self.unset(true);
        };
        match (&self.item, &mut entries[index].value.value) {
            (None, _) => {}
            (Some(selector), Value::List(items)) => {
                self.remove_item(items, selector, warnings)?;
                if !items.is_empty() {
                    return Ok(());
                }
            }
            (Some(_), _) => return Err(self.found_nothing()),
        }
        entries.remove(index);
        Ok(())
    }

    /// A field that is merely unset may be deleted; a missing item or map key may not.
    fn unset(&self, has_parent: bool) -> Result<(), Problem> {
        let is_field = self.item.is_none() && !rules::is_free_map(&self.parent_path());
        if has_parent && is_field { Ok(()) } else { Err(self.found_nothing()) }
    }

    fn remove_item(
        &self,
        items: &mut Vec<Node>,
        selector: &[Entry],
        warnings: &mut Vec<Problem>,
    ) -> Result<(), Problem> {
        let has = |item: &Node, wanted: &Entry| {
            item.get(&wanted.key.text).is_some_and(|value| same_value(value, &wanted.value))
        };
        let index = items.iter().position(|item| selector.iter().take(1).all(|key| has(item, key)));
        let removed = items.remove(index.ok_or_else(|| self.found_nothing())?);
        if let Some(ignored) = selector.iter().find(|key| !has(&removed, key)) {
            let message = format!(
                "only the first key picks the item to delete, and the one at {} has another `{}`",
                removed.position, ignored.key.text
            );
            warnings.push(Problem { message, ..self.found_nothing() });
        }
        Ok(())
    }
}

fn entries_of(node: &mut Node) -> Option<&mut Vec<Entry>> {
    match &mut node.value {
        Value::Map(entries) => Some(entries),
        _ => None,
    }
}
