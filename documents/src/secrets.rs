//! Keeping decrypted values out of text that people or logs will see.

use std::collections::BTreeSet;
use std::fmt;

/// What stands in the place of a secret.
pub const REDACTED: &str = "*** redacted ***";

/// A secret shorter than this is masked only as a whole word, or a VLAN ID of 1 would blot out
/// every number with a 1 in it.
const SHORT: usize = 6;

/// Values that came from SOPS or vals, and the values that were made from them.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Secrets(BTreeSet<String>);

impl Secrets {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    pub fn appear_in(&self, text: &str) -> bool {
        self.iter().any(|secret| occurrences(secret, text).next().is_some())
    }

    /// Replaces each stretch of `text` that one or more secrets cover.
    pub fn mask(&self, text: &str) -> String {
        // Earlier masks count as hits, so that masking twice is the same as masking once.
        let all = self.iter().chain([REDACTED]);
        let mut hits: Vec<_> = all.flat_map(|secret| occurrences(secret, text)).collect();
        hits.sort_unstable();
        let (mut masked, mut done) = (String::new(), 0);
        for (start, end) in hits {
            if start >= done {
                masked.push_str(&text[done..start]);
                masked.push_str(REDACTED);
            }
            done = done.max(end);
        }
        masked + &text[done..]
    }
}

fn occurrences<'a>(secret: &'a str, text: &'a str) -> impl Iterator<Item = (usize, usize)> + 'a {
    let spans = text.match_indices(secret).map(|(start, hit)| (start, start + hit.len()));
    spans.filter(move |&(start, end)| {
        let in_word = text[..start].ends_with(char::is_alphanumeric)
            || text[end..].starts_with(char::is_alphanumeric);
        secret.len() >= SHORT || !in_word
    })
}

impl<S: Into<String>> Extend<S> for Secrets {
    fn extend<I: IntoIterator<Item = S>>(&mut self, values: I) {
        self.0.extend(values.into_iter().map(S::into).filter(|value| !value.trim().is_empty()));
    }
}

impl<S: Into<String>> FromIterator<S> for Secrets {
    fn from_iter<I: IntoIterator<Item = S>>(values: I) -> Self {
        let mut secrets = Self::default();
        secrets.extend(values);
        secrets
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} secrets", self.0.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn leaves_no_part_of_a_secret() {
        let secrets = Secrets::from_iter(["hunter2", "ter2-and-more", "42", " ", "redacted"]);
        for (text, expected) in [
            ("xhunter2x", "x#x"),
            ("a hunter2-and-more b", "a # b"),
            ("vlan 42, mtu 1420, net0.42", "vlan #, mtu 1420, net0.#"),
            ("nothing hére", "nothing hére"),
        ] {
            let masked = secrets.mask(text);
            assert_eq!(masked, expected.replace('#', REDACTED));
            assert_eq!(secrets.mask(&masked), masked);
        }
        assert_eq!(format!("{secrets:?}"), "4 secrets");
    }
}
