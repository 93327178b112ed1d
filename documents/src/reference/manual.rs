//! The parts of `docs/documents.md` between `<!-- generated: WHAT -->` and `<!-- end -->`.

use std::collections::BTreeMap;
use std::fs;

use super::fields::{BLOCKS, Block, Row, Type, bond_options};
use super::{assert_current, in_repository};
use crate::class::TABLE;
use crate::config::bond::{MODES, legacy_option};

const PATH: &str = "docs/documents.md";

fn code<'a>(words: impl IntoIterator<Item = &'a &'a str>) -> String {
    Vec::from_iter(words.into_iter().map(|word| format!("`{word}`"))).join(", ")
}

fn table(head: &str, rows: impl IntoIterator<Item = String>) -> String {
    let rule = "|---".repeat(head.split('|').count());
    let rows: String =
        rows.into_iter().map(|row| format!("| {row} |\n").replace("  ", " ")).collect();
    format!("| {head} |\n{rule}|\n{rows}")
}

fn describe(kind: &Type) -> String {
    match kind {
        Type::Text(name) | Type::Any(name) => (*name).into(),
        Type::Boolean => "boolean".into(),
        Type::Number { least: 0, most: 0x7fff_ffff.., .. } => "number".into(),
        Type::Number { least, most, .. } => format!("{least} to {most}"),
        Type::Words(words) => code(words),
        Type::List(item) => format!("list of {}", describe(item)),
        Type::Block(name) => format!("*{name}*"),
        Type::Refused => "refused".into(),
    }
}

fn rows(block: &Block) -> Vec<String> {
    let base = block.base.map(|base| format!("all of *{base}* | | |"));
    let own = block.rows.iter().filter(|row| row.kind != Type::Refused).map(|row| {
        let Row { keys, required, kind, default, meaning } = row;
        let mark = if *required { " \\*" } else { "" };
        format!("{}{mark} | {} | {default} | {meaning}", code(keys), describe(kind))
    });
    let style = if block.name.ends_with("Config") { "**" } else { "*" };
    let mut title = Some(format!("{style}{}{style}", block.name));
    base.into_iter()
        .chain(own)
        .map(|row| format!("{} | {row}", title.take().unwrap_or_default()))
        .collect()
}

fn blocks(first: &str, last: &str) -> &'static [Block] {
    let index = |name| BLOCKS.iter().position(|block| block.name == name).expect(name);
    &BLOCKS[index(first)..=index(last)]
}

fn bond_table() -> String {
    let rows = bond_options().map(|(option, Row { keys, kind, default, .. })| {
        let modes = MODES.iter().filter(|(_, mode)| option.applies_in(*mode));
        let modes: Vec<_> = modes.map(|(word, _)| *word).collect();
        let modes = if modes.len() == MODES.len() { "all".into() } else { modes.join(", ") };
        let legacy = match legacy_option(keys[0]) {
            None => "none".into(),
            Some(key) => code([&key].into_iter().filter(|key| **key != keys[0])),
        };
        format!("{} | {} | {default} | {modes} | {legacy}", code(&keys), describe(&kind))
    });
    table("Option | Value | Default | Modes | Legacy key, if it differs", rows)
}

fn selector_table() -> String {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    let fields = crate::selector::fields();
    for (variable, field, kind) in &fields {
        groups.entry((variable, kind)).or_default().push(field.as_str());
    }
    let row = |((variable, kind), fields)| {
        format!("`{variable}` | {kind} | {}", code(&fields as &Vec<_>))
    };
    table("Variable | Type | Fields", groups.into_iter().map(row))
}

#[test]
fn the_tables_of_the_manual_are_current() {
    let manual = fs::read_to_string(in_repository(PATH)).unwrap();
    let mut parts = manual.split("<!-- generated: ");
    let mut current = parts.next().unwrap().to_owned();
    let mut shown = 0;
    for part in parts {
        let (what, rest) = part.split_once(" -->").unwrap();
        let generated = match (what, what.split_once(" to ")) {
            ("bond options", _) => bond_table(),
            ("selector fields", _) => selector_table(),
            ("classes", _) => table(
                "Class | Paths",
                TABLE.iter().map(|(class, paths)| format!("`{class}` | {}", code(*paths))),
            ),
            (_, range) => {
                let (first, last) = range.unwrap_or((what, what));
                shown += blocks(first, last).len();
                table(
                    "In | Field | Value | Default | Meaning",
                    blocks(first, last).iter().flat_map(rows),
                )
            }
        };
        let after = rest.split_once("<!-- end -->").unwrap().1;
        current += &format!("<!-- generated: {what} -->\n{generated}<!-- end -->{after}");
    }
    assert_eq!(shown, BLOCKS.len(), "the manual has to show every block once");
    assert_current(PATH, &current);
}
