//! Reads typed values out of nodes. A problem is noted and reading goes on, so that one run finds all.

use std::fmt::Display;

use sha2::{Digest, Sha256};

use super::notes::{Limit, Notes};
use crate::problem::excerpt;
use crate::yaml::{Entry, Node, Position, Value};
use crate::{Problem, suggest};

/// A node and its path. A method that gives `None` has noted why.
#[derive(Clone)]
pub(super) struct Field<'a> {
    pub node: &'a Node,
    pub path: String,
    /// The name of the document or interface that it belongs to.
    pub owner: &'a str,
    pub notes: &'a Notes,
}

impl<'a> Field<'a> {
    pub fn error(&self, message: impl Display, fix: impl Display) {
        self.notes.error(self.problem(message).with_fix(fix.to_string()));
    }

    pub fn warn(&self, message: impl Display, fix: impl Display) {
        self.notes.warn(self.problem(message).with_fix(fix.to_string()));
    }

    pub fn fail<T>(&self, message: impl Display, fix: impl Display) -> Option<T> {
        self.error(message, fix);
        None
    }

    /// Fails with the value, followed by `complaint`.
    pub fn refuse<T>(&self, complaint: impl Display, fix: impl Display) -> Option<T> {
        let value = excerpt(self.node.as_str().unwrap_or_default());
        self.fail(format_args!("`{value}` {complaint}"), fix)
    }

    fn problem(&self, message: impl Display) -> Problem {
        Problem::new(&self.node.position, &self.path, message.to_string())
    }

    /// `None` once this or anything before it has passed a limit.
    pub fn count(&self, limit: Limit, amount: usize) -> Option<()> {
        self.notes.count(limit, amount, |message| self.problem(message))
    }

    /// Parses a type whose errors say what to do.
    pub fn parse_with<T, E: Display>(&self, parse: impl FnOnce(&str) -> Result<T, E>) -> Option<T> {
        parse(self.text()?).map_err(|error| self.notes.error(self.problem(error))).ok()
    }

    /// A scalar, without the spaces around it.
    pub fn text(&self) -> Option<&'a str> {
        let text = self.node.as_str().map(str::trim);
        text.or_else(|| self.wrong_shape("a single value", "write it after the colon"))
    }

    /// The items that could be read.
    pub fn list<T>(&self, mut read: impl FnMut(&Field<'a>) -> Option<T>) -> Vec<T> {
        let items = self.node.as_list();
        let items = items.or_else(|| self.wrong_shape("a list", "start each item with `- `"));
        let mut item = self.clone();
        let read = |node| {
            item.node = node;
            read(&item)
        };
        let items = items.unwrap_or_default();
        self.count(Limit::Items, items.len());
        items.iter().take_while(|_| !self.notes.has_stopped()).filter_map(read).collect()
    }

    /// Reads a map. Keys that `read` does not ask for are errors, so it must ask for all before it gives up.
    pub fn map<T>(&self, read: impl FnOnce(&mut Fields<'_, 'a>) -> Option<T>) -> Option<T> {
        let entries = self.entries()?;
        let mut fields = Fields { map: self, entries, known: Vec::new(), missing: Vec::new() };
        let value = read(&mut fields);
        fields.finish();
        value
    }

    pub fn entries(&self) -> Option<&'a [Entry]> {
        self.node.as_map().or_else(|| self.wrong_shape("a map", "write `key: value` lines"))
    }

    pub fn child(&self, entry: &'a Entry) -> Field<'a> {
        Field { node: &entry.value, path: self.path_to(&entry.key.text), ..*self }
    }

    fn path_to(&self, key: &str) -> String {
        if self.path.is_empty() { key.to_owned() } else { [&self.path, ".", key].concat() }
    }

    pub fn wrong_shape<T>(&self, wanted: &str, fix: &str) -> Option<T> {
        let found = match &self.node.value {
            _ if self.node.is_null() => "nothing",
            Value::Scalar(_) => "a single value",
            Value::List(_) => "a list",
            Value::Map(_) => "a map",
        };
        self.fail(format_args!("expected {wanted}, found {found}"), fix)
    }

    /// Records that Belay does not act on this value. Only a digest is kept, so it cannot be printed.
    pub fn set_aside(&self) {
        self.set_aside_as(|hasher| hash(self.node, hasher));
    }

    /// The same for a part of this map.
    pub fn set_aside_only(&self, entries: Vec<&Entry>) {
        self.set_aside_as(|hasher| hash_entries(entries, hasher));
    }

    fn set_aside_as(&self, hash: impl FnOnce(&mut Sha256)) {
        // A name can be of any length, and this runs for each VLAN under it.
        let owner = &self.owner[..self.owner.floor_char_boundary(255)];
        let mut opaque = self.notes.opaque.borrow_mut();
        let digest = opaque.entry((self.path.clone(), owner.to_owned())).or_default();
        let mut hasher = Sha256::new_with_prefix(*digest);
        hash(&mut hasher);
        *digest = hasher.finalize().into();
    }
}

/// Key order, quoting and null values make no difference.
fn hash(node: &Node, hasher: &mut Sha256) {
    match &node.value {
        Value::Scalar(_) => hash_text(node.as_str().unwrap_or("null"), hasher),
        Value::List(items) => {
            hasher.update("[");
            items.iter().for_each(|item| hash(item, hasher));
        }
        Value::Map(entries) => hash_entries(entries.iter().collect(), hasher),
    }
    hasher.update(";");
}

fn hash_entries(mut entries: Vec<&Entry>, hasher: &mut Sha256) {
    hasher.update("{");
    entries.sort_by_key(|entry| &entry.key.text);
    for entry in entries.iter().filter(|entry| !entry.value.is_null()) {
        hash_text(&entry.key.text, hasher);
        hash(&entry.value, hasher);
    }
}

fn hash_text(text: &str, hasher: &mut Sha256) {
    hasher.update(text.len().to_le_bytes());
    hasher.update(text);
}

/// A map that is being read.
pub(super) struct Fields<'m, 'a> {
    pub map: &'m Field<'a>,
    entries: &'a [Entry],
    known: Vec<&'static str>,
    missing: Vec<&'static str>,
}

impl<'a> Fields<'_, 'a> {
    /// Null and the empty string count as absent, as they do in Talos.
    pub fn get(&mut self, key: &'static str) -> Option<Field<'a>> {
        self.known.push(key);
        let entry = self.entries.iter().find(|entry| entry.key.text == key)?;
        (!entry.value.is_null() && entry.value.as_str() != Some("")).then(|| self.map.child(entry))
    }

    pub fn require(&mut self, key: &'static str) -> Option<Field<'a>> {
        let field = self.get(key);
        if field.is_none() {
            self.missing.push(key);
        }
        field
    }

    pub fn optional<T>(
        &mut self,
        key: &'static str,
        read: impl FnOnce(&Field<'a>) -> Option<T>,
    ) -> Option<T> {
        read(&self.get(key)?)
    }

    pub fn required<T>(
        &mut self,
        key: &'static str,
        read: impl FnOnce(&Field<'a>) -> Option<T>,
    ) -> Option<T> {
        read(&self.require(key)?)
    }

    pub fn flag(&mut self, key: &'static str) -> bool {
        self.optional(key, Field::boolean).unwrap_or(false)
    }

    pub fn list<T>(
        &mut self,
        key: &'static str,
        read: impl FnMut(&Field<'a>) -> Option<T>,
    ) -> Vec<T> {
        self.get(key).map(|field| field.list(read)).unwrap_or_default()
    }

    pub fn block<T>(
        &mut self,
        key: &'static str,
        read: impl FnOnce(&mut Fields<'_, 'a>) -> Option<T>,
    ) -> Option<T> {
        self.get(key)?.map(read)
    }

    /// Accepts keys that Belay does not act on.
    pub fn set_aside(&mut self, keys: &[&'static str]) {
        let given = keys.iter().filter_map(|key| self.get(key));
        given.filter(|field| !is_empty(field.node)).for_each(|field| field.set_aside());
    }

    /// Accepts these keys, whatever their values.
    pub fn skip(&mut self, keys: &[&'static str]) {
        self.known.extend(keys);
    }

    /// Accepts whatever has not been asked for.
    pub fn skip_rest(&mut self) {
        self.entries = &[];
    }

    pub fn position(&self) -> Position {
        self.map.node.position.clone()
    }

    fn finish(mut self) {
        for entry in self.entries.iter().filter(|entry| !self.known.contains(&&*entry.key.text)) {
            if self.map.notes.has_stopped() {
                return;
            }
            let key = &entry.key.text;
            let meant = suggest::closest(key, self.known.iter().copied());
            self.missing.retain(|missing| Some(*missing) != meant);
            let fix = match &**key {
                "$patch" => "it belongs in a patch; merge that first, with `belayctl patch`".into(),
                _ => suggest::fix(key, &self.known),
            };
            let path = self.map.path_to(&excerpt(key));
            self.map
                .notes
                .error(Problem::new(&entry.position, path, "unknown field").with_fix(fix));
        }
        for key in &self.missing {
            let problem =
                Problem::new(&self.position(), self.map.path_to(key), "this field is required");
            self.map.notes.error(problem.with_fix(format!("add `{key}:` with a value")));
        }
    }
}

fn is_empty(node: &Node) -> bool {
    node.as_list().is_some_and(<[_]>::is_empty) || node.as_map().is_some_and(<[_]>::is_empty)
}
