//! Builds trees from the parser's events, within fixed limits.

use std::cell::Cell;
use std::collections::HashMap;
use std::collections::HashSet;
use std::sync::Arc;

use saphyr_parser::{Event, Marker, Parser, ScalarStyle, ScanError, Tag};

use super::{Entry, MAX_BYTES, MAX_DEPTH, Node, Position, Scalar, Style, Value, decode};
use crate::problem::{MAX_PROBLEMS, excerpt};
use crate::{Errors, Problem};

const MAX_NODES: usize = 1_000_000;
/// How many nodes anchors and aliases may copy.
const MAX_COPIED_NODES: usize = 250_000;
/// The scanner queues every token of a `[...]` or `{...}` that could turn out to be a key. This
/// bounds the queue by the punctuation and line ends that are read without an event coming out.
const MAX_PENDING_PUNCTUATION: usize = 400_000;

const CURLY_QUOTES: [char; 5] = ['“', '”', '„', '‘', '’'];
const CURLY_FIX: &str = "replace them with straight quotes (\" or ')";
const NO_BREAK_SPACE: char = '\u{a0}';

/// Every document of a stream, empty ones included (as null).
pub fn load(file: &str, bytes: &[u8]) -> Result<Vec<Node>, Errors> {
    let (documents, problems) = load_leniently(file, bytes)?;
    if problems.is_empty() { Ok(documents) } else { Err(Errors(problems)) }
}

/// Gives the trees beside the errors that leave them readable, such as a repeated key.
pub(crate) fn load_leniently(
    file: &str,
    bytes: &[u8],
) -> Result<(Vec<Node>, Vec<Problem>), Errors> {
    let text = decode(file, bytes)?;
    let mut loader = Loader { file: file.into(), ..Loader::default() };
    match loader.read(&text) {
        Ok(()) => Ok((loader.documents, loader.problems)),
        Err(fatal) => Err(Errors(loader.problems.into_iter().chain([fatal]).collect())),
    }
}

#[derive(Default)]
struct Loader {
    file: Arc<str>,
    documents: Vec<Node>,
    problems: Vec<Problem>,
    open: Vec<Collection>,
    anchors: HashMap<usize, (Node, Weight)>,
    nodes: usize,
    copied: Weight,
}

/// A list or map whose end has not been read. A map's children are keys and values in turn.
struct Collection {
    position: Position,
    is_map: bool,
    anchor: usize,
    children: Vec<Node>,
    weight: Weight,
}

#[derive(Clone, Copy, Default)]
struct Weight {
    nodes: usize,
    bytes: usize,
    depth: usize,
}

impl Loader {
    fn read(&mut self, text: &str) -> Result<(), Problem> {
        let pending = Cell::new(0);
        let characters = text.chars().take_while(|character| {
            if matches!(character, ',' | ':' | '?' | '[' | ']' | '{' | '}' | '&' | '*' | '!')
                || matches!(character, '"' | '\'' | '#' | '\n')
            {
                pending.set(pending.get() + 1);
            }
            pending.get() <= MAX_PENDING_PUNCTUATION
        });
        let mut last = self.position(Marker::new(0, 1, 0));
        for event in Parser::new_from_iter(characters) {
            if pending.replace(0) > MAX_PENDING_PUNCTUATION {
                return Err(Problem::new(&last, "", "the value after this point is too large")
                    .with_fix("split it, or write it as an indented block without brackets"));
            }
            let (event, span) = event.map_err(|error| self.explain(text, &error))?;
            (last.line, last.column) = line_and_column(span.start);
            self.take(event, &last)?;
        }
        Ok(())
    }

    fn take(&mut self, event: Event<'_>, at: &Position) -> Result<(), Problem> {
        match event {
            Event::Scalar(text, style, anchor, tag) => {
                let scalar = self.scalar(&text, style, tag.as_deref(), at);
                let weight = Weight { nodes: 1, bytes: text.len(), depth: 0 };
                self.count(1, at)?;
                self.add(Node { position: at.clone(), value: scalar }, weight, anchor)
            }
            Event::SequenceStart(anchor, tag) => self.begin(false, anchor, tag.as_deref(), at),
            Event::MappingStart(anchor, tag) => self.begin(true, anchor, tag.as_deref(), at),
            Event::SequenceEnd | Event::MappingEnd => self.end(),
            Event::Alias(anchor) => self.expand(anchor, at),
            _ => Ok(()),
        }
    }

    fn scalar(
        &mut self,
        text: &str,
        style: ScalarStyle,
        tag: Option<&Tag>,
        at: &Position,
    ) -> Value {
        self.check_tag(tag, at);
        let plain = style == ScalarStyle::Plain && tag.is_none_or(|tag| tag.suffix != "str");
        if plain && text.starts_with(CURLY_QUOTES) {
            self.report(Problem::new(at, "", "curly quotes do not quote").with_fix(CURLY_FIX));
        } else if plain && text.starts_with(NO_BREAK_SPACE) {
            self.report(no_break_space(at));
        }
        let style = if plain { Style::Plain } else { Style::Quoted };
        Value::Scalar(Scalar { text: text.to_owned(), style })
    }

    fn check_tag(&mut self, tag: Option<&Tag>, at: &Position) {
        const KNOWN: [&str; 8] = ["str", "int", "float", "bool", "null", "seq", "map", "merge"];
        // The tag is not shown: it may be a password that starts with `!`.
        if tag.is_some_and(|tag| !tag.is_yaml_core_schema() || !KNOWN.contains(&&*tag.suffix)) {
            let problem =
                Problem::new(at, "", "`!` starts a YAML tag, and this one has no meaning");
            self.report(problem.with_fix("put a value that starts with `!` in quotes"));
        }
    }

    fn begin(
        &mut self,
        is_map: bool,
        anchor: usize,
        tag: Option<&Tag>,
        at: &Position,
    ) -> Result<(), Problem> {
        self.check_tag(tag, at);
        self.check_depth(1, at)?;
        self.count(1, at)?;
        let weight = Weight { nodes: 1, bytes: 0, depth: 1 };
        let position = at.clone();
        self.open.push(Collection { position, is_map, anchor, children: Vec::new(), weight });
        Ok(())
    }

    fn end(&mut self) -> Result<(), Problem> {
        let Some(Collection { position, is_map, anchor, mut children, weight }) = self.open.pop()
        else {
            return Ok(());
        };
        let value = if is_map {
            Value::Map(self.entries(children))
        } else {
            children.shrink_to_fit();
            Value::List(children)
        };
        self.add(Node { position, value }, weight, anchor)
    }

    fn expand(&mut self, anchor: usize, at: &Position) -> Result<(), Problem> {
        let Some((node, weight)) = self.anchors.get(&anchor) else {
            return Err(Problem::new(at, "", "this alias is inside the value that it refers to"));
        };
        let weight = *weight;
        self.copied.charge(weight, at)?;
        let node = node.clone();
        self.check_depth(weight.depth, at)?;
        self.count(weight.nodes, at)?;
        self.add(node, weight, 0)
    }

    fn add(&mut self, node: Node, weight: Weight, anchor: usize) -> Result<(), Problem> {
        if anchor != 0 {
            self.copied.charge(weight, &node.position)?;
            self.anchors.insert(anchor, (node.clone(), weight));
        }
        match self.open.last_mut() {
            Some(parent) => {
                parent.weight.nodes += weight.nodes;
                parent.weight.bytes += weight.bytes;
                parent.weight.depth = parent.weight.depth.max(weight.depth + 1);
                parent.children.push(node);
            }
            None => self.documents.push(node),
        }
        Ok(())
    }

    /// Pairs keys with values. A map's own keys win over merged ones, and earlier merges over later.
    fn entries(&mut self, children: Vec<Node>) -> Vec<Entry> {
        let mut entries = Vec::with_capacity(children.len() / 2);
        let mut merged = Vec::new();
        let mut children = children.into_iter();
        while let (Some(Node { position, value: key }), Some(value)) =
            (children.next(), children.next())
        {
            match key {
                Value::Scalar(key) if key.text == "<<" && key.style == Style::Plain => {
                    self.collect_merged(value, &position, &mut merged);
                }
                Value::Scalar(key) => entries.push(Entry { key, position, value }),
                _ => self.report(
                    Problem::new(&position, "", "a list or a map cannot be a key")
                        .with_fix("if this is a `{{ template }}`, render it first"),
                ),
            }
        }
        self.drop_repeats(&mut entries);
        if !merged.is_empty() {
            let mut seen: HashSet<_> = entries.iter().map(|entry| entry.key.text.clone()).collect();
            entries.extend(merged.into_iter().filter(|entry| seen.insert(entry.key.text.clone())));
        }
        entries
    }

    fn collect_merged(&mut self, source: Node, at: &Position, merged: &mut Vec<Entry>) {
        match source.value {
            Value::Map(entries) => merged.extend(entries),
            Value::List(maps) => {
                maps.into_iter().for_each(|map| self.collect_merged(map, at, merged))
            }
            Value::Scalar(_) => self.report(
                Problem::new(at, "<<", "only maps can be merged").with_fix("write `<<: *anchor`"),
            ),
        }
    }

    fn drop_repeats(&mut self, entries: &mut Vec<Entry>) {
        let mut first_lines = HashMap::with_capacity(entries.len());
        let mut repeats = Vec::new();
        for (index, Entry { key, position, .. }) in entries.iter().enumerate() {
            let (first, line) = *first_lines.entry(&key.text).or_insert((index, position.line));
            if first != index {
                repeats.push(index);
                let message = format!("this key is already given on line {line}");
                let fix = match &*key.text {
                    "apiVersion" | "kind" => "put a `---` line between documents",
                    _ => "keep one of the two",
                };
                self.report(Problem::new(position, excerpt(&key.text), message).with_fix(fix));
            }
        }
        let mut indexes = 0..;
        entries.retain(|_| indexes.next().is_some_and(|at| repeats.binary_search(&at).is_err()));
    }

    fn check_depth(&self, more: usize, at: &Position) -> Result<(), Problem> {
        if self.open.len() + more > MAX_DEPTH { Err(too_deep(at)) } else { Ok(()) }
    }

    fn count(&mut self, nodes: usize, at: &Position) -> Result<(), Problem> {
        self.nodes += nodes;
        if self.nodes > MAX_NODES {
            let message = format!("the documents pass the limit of {MAX_NODES} keys and values");
            return Err(Problem::new(at, "", message));
        }
        Ok(())
    }

    fn report(&mut self, problem: Problem) {
        if self.problems.len() < MAX_PROBLEMS {
            self.problems.push(problem);
        }
    }

    fn position(&self, marker: Marker) -> Position {
        let (line, column) = line_and_column(marker);
        Position { file: self.file.clone(), line, column }
    }

    /// Names the likely cause of a syntax error. The line is never quoted: it may hold a secret.
    fn explain(&self, text: &str, error: &ScanError) -> Problem {
        let at = self.position(*error.marker());
        let line = text.lines().nth(error.marker().line().saturating_sub(1)).unwrap_or_default();
        let indentation = &line[..line.len() - line.trim_start().len()];
        let problem = Problem::new(&at, "", format!("not valid YAML: {}", error.info()));
        if error.info().contains("recursion limit") {
            too_deep(&at)
        } else if indentation.contains('\t')
            || error.info().split(' ').any(|word| word.starts_with("tab"))
        {
            Problem::new(&at, "", "YAML does not allow a tab here").with_fix("use spaces")
        } else if let Some(at) = near(&at, text, &NO_BREAK_SPACE.to_string()) {
            no_break_space(&at)
        } else if near(&at, text, "```").is_some() {
            Problem::new(&at, "", "this is a Markdown code fence").with_fix("remove the ``` lines")
        } else if line.contains(CURLY_QUOTES) {
            problem.with_fix(format!("the line has curly quotes: {CURLY_FIX}"))
        } else if error.info().contains("anchor") {
            problem
                .with_fix("define the anchor first, or quote a value that starts with `*` or `&`")
        } else {
            problem.with_fix("check the indentation and the quotes here and on the line before")
        }
    }
}

impl Weight {
    fn charge(&mut self, copy: Weight, at: &Position) -> Result<(), Problem> {
        self.nodes += copy.nodes;
        self.bytes += copy.bytes;
        if self.nodes > MAX_COPIED_NODES || self.bytes > MAX_BYTES {
            let message = format!(
                "anchors and aliases expand past the limit of {MAX_COPIED_NODES} values or {} MiB",
                MAX_BYTES >> 20
            );
            return Err(Problem::new(at, "", message));
        }
        Ok(())
    }
}

/// Where `culprit` is, on the line of an error or the one before: the scanner often fails a line late.
fn near(at: &Position, text: &str, culprit: &str) -> Option<Position> {
    let mut lines = text.lines().zip(1..=at.line).skip(at.line.saturating_sub(2) as usize);
    lines.find_map(|(text, line)| {
        let column = text.split_once(culprit)?.0.chars().count() as u32 + 1;
        Some(Position { file: at.file.clone(), line, column })
    })
}

fn line_and_column(marker: Marker) -> (u32, u32) {
    (marker.line() as u32, marker.col() as u32 + 1)
}

fn too_deep(at: &Position) -> Problem {
    Problem::new(at, "", format!("lists and maps are nested deeper than the limit of {MAX_DEPTH}"))
}

fn no_break_space(at: &Position) -> Problem {
    Problem::new(at, "", "this line has a no-break space (U+00A0)")
        .with_fix("replace it with an ordinary space")
}
