//! Shortens lists, so that a change to thousands of routes does not fill a message or the history.

const SHOWN: usize = 5;

pub fn first_few(lines: &[String]) -> Vec<String> {
    let (shown, rest) = lines.split_at(lines.len().min(SHOWN));
    let more = (!rest.is_empty()).then(|| format!("and {} more", rest.len()));
    shown.iter().cloned().chain(more).collect()
}

/// The first few, on one line.
pub fn summarise(lines: &[String]) -> String {
    first_few(lines).join("; ")
}
