//! Durations as Go writes them.

use std::time::Duration;

/// Reads such as `500ms`, `1.5h` and `1h30m`, without a sign.
pub fn go_duration(mut text: &str) -> Option<Duration> {
    let is_numeric = |letter: char| letter.is_ascii_digit() || letter == '.';
    let mut nanoseconds = 0.0;
    while !matches!(text, "" | "0") {
        let (number, rest) = text.split_at(text.find(|letter| !is_numeric(letter))?);
        let (unit, rest) = rest.split_at(rest.find(is_numeric).unwrap_or(rest.len()));
        let unit = match unit {
            "ns" => 1.0,
            "us" | "µs" => 1e3,
            "ms" => 1e6,
            "s" => 1e9,
            "m" => 60e9,
            "h" => 3600e9,
            _ => return None,
        };
        nanoseconds += number.parse::<f64>().ok()? * unit;
        text = rest;
    }
    (nanoseconds < i64::MAX as f64).then(|| Duration::from_nanos(nanoseconds.round() as u64))
}
