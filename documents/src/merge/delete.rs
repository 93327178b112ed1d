//! `$patch: delete`, on a document, a field or a list item.

use super::work::Work;
use super::{IDENTITY_KEYS, child, rules, text};
use crate::Problem;
use crate::problem::excerpt;
use crate::yaml::{Entry, Node, Position, Value};

const DIRECTIVE: &str = "$patch";
/// What it takes to hold a deletion and to check its spelling.
const DELETION_STEPS: usize = 5000;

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

pub fn check_identity(document: &Node, work: &Work) -> Result<(), Problem> {
    if text(document, "kind").is_some() && text(document, "apiVersion").is_some() {
        work.spend(DELETION_STEPS);
        return probe(document, None, work);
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
fn probe(patch: &Node, field: Option<Entry>, work: &Work) -> Result<(), Problem> {
    let identity = IDENTITY_KEYS.iter().filter_map(|key| {
        let node = work.get(patch, key)?;
        work.spend(node.as_str()?.len()).then(|| Entry::new(*key, node.clone()))
    });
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
pub fn extract(document: &mut Node, root: &str, work: &Work) -> Result<Vec<Deletion>, Problem> {
    let mut found = Vec::new();
    extract_below(document, root, &[], &mut found, work).map(|()| found)
}

fn extract_below(
    map: &mut Node,
    root: &str,
    parents: &[String],
    found: &mut Vec<Deletion>,
    work: &Work,
) -> Result<(), Problem> {
    let Value::Map(entries) = &mut map.value else { return Ok(()) };
    if find_directive_in(entries, work).is_none() {
        return Ok(());
    }
    for mut entry in std::mem::take(entries).into_iter().take_while(|_| !work.is_used_up()) {
        let keys = [parents, std::slice::from_ref(&entry.key.text)].concat();
        let (path, before) = (child(root, &keys.join(".")), found.len());
        let path_steps = path.len() + 8 * keys.len();
        work.spend(path_steps);
        let deletion = |position: &Position, item| {
            work.spend(DELETION_STEPS + 8 * path_steps);
            let (root, field) = (root.into(), entry.key.text.clone());
            Deletion { position: position.clone(), root, parents: parents.into(), field, item }
        };
        if is_marked(&entry.value, &path)? {
            found.push(deletion(&entry.position, None));
            continue;
        }
        if let Value::List(items) = &mut entry.value.value {
            for item in items.iter_mut().take_while(|_| !work.is_used_up()) {
                if let Some(selector) = item_selector(item, &path, work)? {
                    found.push(deletion(&item.position, Some(selector)));
                }
            }
            items.retain(|item| item.get(DIRECTIVE).is_none());
        }
        extract_below(&mut entry.value, root, &keys, found, work)?;
        let is_empty = entry.value.as_map() == Some(&[]) || entry.value.as_list() == Some(&[]);
        if !(is_empty && found.len() > before) {
            entries.push(entry);
        }
    }
    Ok(())
}

/// Takes the keys out of an item that is marked, and leaves its mark.
fn item_selector(item: &mut Node, path: &str, work: &Work) -> Result<Option<Vec<Entry>>, Problem> {
    if !is_marked(item, path)? {
        return match find_directive(item, work) {
            None => Ok(None),
            Some(nested) => {
                Err(Problem::new(nested, path, "`$patch` cannot reach into a list item")
                    .with_fix("delete the whole item, and add it again as it should be"))
            }
        };
    }
    let others = entries_of(item)
        .into_iter()
        .flat_map(|entries| entries.extract_if(.., |entry| entry.key.text != DIRECTIVE));
    match others.collect::<Vec<_>>() {
        none if none.is_empty() => {
            Err(Problem::new(&item.position, path, "which item is to be deleted?")
                .with_fix("put one of its keys beside `$patch: delete`"))
        }
        selector => Ok(Some(selector)),
    }
}

fn find_directive<'a>(node: &'a Node, work: &Work) -> Option<&'a Position> {
    work.spend(1);
    match &node.value {
        Value::Scalar(_) => None,
        Value::List(items) => items.iter().find_map(|item| find_directive(item, work)),
        Value::Map(entries) => find_directive_in(entries, work),
    }
}

fn find_directive_in<'a>(entries: &'a [Entry], work: &Work) -> Option<&'a Position> {
    entries.iter().find_map(|entry| match &*entry.key.text {
        DIRECTIVE => Some(&entry.position),
        _ => find_directive(&entry.value, work),
    })
}

impl Deletion {
    fn parent_path(&self) -> String {
        self.parents.iter().fold(self.root.clone(), |path, key| child(&path, key))
    }

    pub fn check_spelling(&self, patch: &Node, work: &Work) -> Result<(), Problem> {
        let entry =
            |key: &String, value| Entry::new(key, Node { position: self.position.clone(), value });
        let leaf = entry(&self.field, Node::plain("null").value);
        let nest = |inner, key| entry(key, Value::Map(vec![inner]));
        probe(patch, Some(self.parents.iter().rfold(leaf, nest)), work)
    }

    pub fn found_nothing(&self) -> Problem {
        nothing_at(&self.position, &child(&self.parent_path(), &self.field))
    }

    /// In the legacy document, but not under `machine.network`.
    pub fn is_outside_network(&self) -> bool {
        self.root.is_empty() && !self.parent_path().starts_with("machine.network")
    }

    pub fn apply(
        &self,
        document: &mut Node,
        warnings: &mut Vec<Problem>,
        work: &Work,
    ) -> Result<(), Problem> {
        let parent = self.parents.iter().try_fold(document, |map, key| {
            let entries = entries_of(map)?;
            work.find(entries, key).map(|index| &mut entries[index].value)
        });
        let Some(entries) = parent.and_then(entries_of) else {
            // The blocks of a typed document are always there, and the legacy ones are optional.
            return self.unset(!self.root.is_empty());
        };
        let Some(index) = work.find(entries, &self.field) else {
            return self.unset(true);
        };
        match (&self.item, &mut entries[index].value.value) {
            (None, _) => {}
            (Some(selector), Value::List(items)) => {
                self.remove_item(items, selector, warnings, work)?;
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
        work: &Work,
    ) -> Result<(), Problem> {
        let index = selector.first().and_then(|it| work.find_item(items, &it.key.text, &it.value));
        work.spend(items.len());
        let removed = items.remove(index.ok_or_else(|| self.found_nothing())?);
        if let Some(ignored) =
            selector.iter().find(|it| !work.has(&removed, &it.key.text, &it.value))
        {
            let message = format!(
                "only the first key picks the item to delete, and the one at {} has another `{}`",
                removed.position,
                excerpt(&ignored.key.text)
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
