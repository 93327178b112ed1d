//! Go templates with sprig's functions.
//!
//! gotmpl parses them and supplies `printf`. Its executor is not used, because its errors have no
//! position, its maps cannot be changed by `set`, and it cannot say which values came from a secret.

mod evaluate;
mod functions;
mod output;
#[cfg(test)]
mod tests;
mod value;

use belay_documents::secrets::Secrets;
use gotmpl::TemplateError;
use gotmpl::parse::{Node, Parser};

/// The most bytes that a template may write or hold in one value.
const MAX_SIZE: usize = 16 << 20;

/// gotmpl's parser recurses once for each `else if`, and does not count them as nesting.
const MAX_ELSES: usize = 5000;
const STACK_SIZE: usize = 256 << 20;

/// How the error about `.Node.Inventory` ends.
pub const NO_INVENTORY: &str = "the host has reported none; offline, pass --inventory";

#[derive(Debug)]
pub struct Rendered {
    pub text: String,
    /// For each line of `text`, the line of the template that wrote it.
    pub lines: Vec<usize>,
    pub warnings: Vec<Remark>,
}

/// An error or a warning about one line of a template.
#[derive(Debug, PartialEq, Eq)]
pub struct Remark {
    pub line: usize,
    pub message: String,
}

/// Runs a template. What its functions make out of `secrets` is added to them, also if it fails.
pub fn render(
    source: &str,
    context: &serde_json::Value,
    secrets: &mut Secrets,
) -> Result<Rendered, Remark> {
    if let Some((offset, _)) = source.match_indices("else").nth(MAX_ELSES) {
        let message = format!("a template may have {MAX_ELSES} `else`s: look values up in a map");
        return Err(Remark { line: 1 + source[..offset].matches('\n').count(), message });
    }
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_SIZE);
        let thread = thread.spawn_scoped(scope, || parse_and_run(source, context, secrets));
        let thread = thread.map_err(|error| Remark { line: 1, message: error.to_string() })?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn parse_and_run(
    source: &str,
    context: &serde_json::Value,
    secrets: &mut Secrets,
) -> Result<Rendered, Remark> {
    let source = &fence_comments(source);
    let parsed = Parser::new(source, "{{", "}}").and_then(Parser::parse);
    let (body, defines) = parsed.map_err(|error| match error {
        TemplateError::Parse { line, message, .. } | TemplateError::Lex { line, message, .. } => {
            Remark { line: line.max(1), message }
        }
        other => Remark { line: 1, message: other.to_string() },
    })?;
    if !is_read_to_its_end(source) {
        let mut actions = source.rmatch_indices("{{").map(|(offset, _)| &source[..offset]);
        let before = actions.find(|before| is_read_to_its_end(before)).unwrap_or_default();
        let message = "this `end` or `else` belongs to no block".into();
        return Err(Remark { line: 1 + before.matches('\n').count(), message });
    }
    evaluate::run(source, &body, &defines, context.into(), secrets)
}

/// gotmpl trims on both sides of `{{- /* … */}}`, where Go trims only before it. An empty action
/// after the comment keeps the white space that follows.
fn fence_comments(source: &str) -> String {
    let fence = |piece: &str| {
        let opening = piece.rsplit_once("{{-").map(|(_, inside)| inside.trim_start());
        let ends_comment = piece.strip_suffix("}}").is_some_and(|p| p.trim_end().ends_with("*/"));
        let is_lopsided = ends_comment && opening.is_some_and(|inside| inside.starts_with("/*"));
        format!("{piece}{}", if is_lopsided { r#"{{""}}"# } else { "" })
    };
    source.split_inclusive("}}").map(fence).collect()
}

/// gotmpl stops in silence at a stray `end`, which would drop the rest of the file.
fn is_read_to_its_end(source: &str) -> bool {
    let marked = format!("{source} {{{{0}}}}");
    Parser::new(&marked, "{{", "}}").and_then(Parser::parse).is_ok_and(|(body, _)| {
        matches!(body.nodes.last(), Some(Node::Action(last)) if last.pipe.pos.offset > source.len())
    })
}
