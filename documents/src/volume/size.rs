//! Sizes such as `200GiB`, `80%` and `-10GB`.

use std::fmt;
use std::str::FromStr;

use crate::problem::excerpt;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadSize {
    #[error("`{0}` is not a size; write a number and a unit, like 500MB or 1.5TiB")]
    Malformed(String),
    #[error("`{0}` is too large; the limit is just under 16EiB")]
    TooLarge(String),
    #[error("`{0}` is not a percentage from 0 to 100")]
    Percentage(String),
}

/// A cap on a partition. The relative forms are of the largest free extent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MaxSize {
    Bytes(u64),
    Percent(u8),
    /// Leave this much free.
    LeaveBytes(u64),
    LeavePercent(u8),
}

impl MaxSize {
    /// The most bytes that may be taken from an extent of `free` bytes.
    pub fn within(self, free: u64) -> u64 {
        let share = |percent: u8| (u128::from(free) * u128::from(percent.min(100)) / 100) as u64;
        match self {
            Self::Bytes(bytes) => bytes.min(free),
            Self::Percent(percent) => share(percent),
            Self::LeaveBytes(bytes) => free.saturating_sub(bytes),
            Self::LeavePercent(percent) => free - share(percent),
        }
    }
}

impl FromStr for MaxSize {
    type Err = BadSize;

    fn from_str(text: &str) -> Result<Self, BadSize> {
        let text = text.trim();
        let (leave, amount) = text.strip_prefix('-').map_or((false, text), |rest| (true, rest));
        let Some(number) = amount.strip_suffix('%') else {
            return parse_size(amount).map(if leave { Self::LeaveBytes } else { Self::Bytes });
        };
        match number.trim().parse::<f64>() {
            Ok(percent @ 0.0..=100.0) if leave => Ok(Self::LeavePercent(percent as u8)),
            Ok(percent @ 0.0..=100.0) => Ok(Self::Percent(percent as u8)),
            _ => Err(BadSize::Percentage(excerpt(text))),
        }
    }
}

impl fmt::Display for MaxSize {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Bytes(bytes) => out.write_str(&format_size(bytes)),
            Self::Percent(percent) => write!(out, "{percent}%"),
            Self::LeaveBytes(bytes) => write!(out, "-{}", format_size(bytes)),
            Self::LeavePercent(percent) => write!(out, "-{percent}%"),
        }
    }
}

const PREFIXES: [char; 6] = ['K', 'M', 'G', 'T', 'P', 'E'];

/// Bytes from a number and an optional unit in either case: `G` and `GB` are decimal, `Gi` and
/// `GiB` binary.
pub fn parse_size(text: &str) -> Result<u64, BadSize> {
    let text = text.trim();
    let malformed = || BadSize::Malformed(excerpt(text));
    let unit = text.trim_start_matches(|digit: char| digit.is_ascii_digit() || digit == '.');
    let number = &text[..text.len() - unit.len()];
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let unit = unit_bytes(unit.trim_start()).ok_or_else(malformed)?;
    if whole.len() + fraction.len() == 0 || fraction.contains('.') {
        return Err(malformed());
    }
    let fraction = &fraction[..fraction.len().min(18)];
    let scaled = format!("{whole}{fraction}").parse::<u128>().ok();
    scaled
        .and_then(|scaled| scaled.checked_mul(unit.into()))
        .and_then(|bytes| u64::try_from(bytes / 10u128.pow(fraction.len() as u32)).ok())
        .ok_or_else(|| BadSize::TooLarge(excerpt(text)))
}

fn unit_bytes(unit: &str) -> Option<u64> {
    let unit = unit.to_ascii_uppercase();
    let mut letters = unit.strip_suffix('B').unwrap_or(&unit).chars();
    let Some(prefix) = letters.next() else { return Some(1) };
    let power = PREFIXES.iter().position(|&known| known == prefix)? as u32 + 1;
    match letters.as_str() {
        "" => Some(1000u64.pow(power)),
        "I" => Some(1024u64.pow(power)),
        _ => None,
    }
}

/// The exact size, in the largest unit that divides it.
pub fn format_size(bytes: u64) -> String {
    let units = PREFIXES.iter().zip(1..7).rev().flat_map(|(prefix, power)| {
        [(1024u64.pow(power), prefix, "iB"), (1000u64.pow(power), prefix, "B")]
    });
    for (unit, prefix, suffix) in units {
        if bytes >= unit && bytes.is_multiple_of(unit) {
            return format!("{}{prefix}{suffix}", bytes / unit);
        }
    }
    format!("{bytes}B")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_are_decimal_or_binary() {
        for (text, bytes) in [
            ("512", 512),
            ("1G", 1_000_000_000),
            ("1 gb", 1_000_000_000),
            ("1.5Gi", 3 << 29),
            ("200GiB", 200 << 30),
            (".5kB", 500),
        ] {
            assert_eq!(parse_size(text), Ok(bytes), "{text}");
            assert_eq!(parse_size(&format_size(bytes)), Ok(bytes));
        }
        for text in ["", "GiB", "-1G", "1..2G", "1,5G", "1GiBs", "16EiB", "5%", "1é"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn caps_are_of_the_free_extent() {
        for (text, taken) in
            [("300", 300), ("2kB", 1000), ("80.9%", 800), ("-20%", 800), ("-1", 999), ("-2kB", 0)]
        {
            assert_eq!(text.parse::<MaxSize>().unwrap().within(1000), taken, "{text}");
        }
        assert!("101%".parse::<MaxSize>().is_err());
        assert!("--5%".parse::<MaxSize>().is_err());
    }
}
