//! Join tokens: `belay1.<fingerprint of the CA>.<secret>`.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;

use crate::tls::Fingerprint;

const PREFIX: &str = "belay1";
const SECRET_BYTES: usize = 18;

#[derive(Clone, PartialEq, Eq)]
pub struct Token {
    pub ca: Fingerprint,
    pub secret: String,
}

/// Never repeats the text, which may be most of a secret.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the join token {0}; copy the whole line that `belayctl token create` prints")]
pub struct BadToken(&'static str);

impl Token {
    pub fn new(ca: Fingerprint, random: [u8; SECRET_BYTES]) -> Self {
        Self { ca, secret: BASE64.encode(random) }
    }

    /// Recognises a token's secret without keeping it.
    pub fn digest(secret: &str) -> String {
        Fingerprint::of(secret.as_bytes()).to_string()
    }
}

impl FromStr for Token {
    type Err = BadToken;

    fn from_str(text: &str) -> Result<Self, BadToken> {
        let damaged = || BadToken("is cut short or mistyped");
        let decode = |part| BASE64.decode(part).map_err(|_| damaged());
        match text.trim().split('.').collect::<Vec<_>>()[..] {
            [PREFIX, ca, secret] => Ok(Self::new(
                Fingerprint(decode(ca)?.try_into().map_err(|_| damaged())?),
                decode(secret)?.try_into().map_err(|_| damaged())?,
            )),
            [PREFIX, ..] => Err(damaged()),
            _ => Err(BadToken("does not start with `belay1.`")),
        }
    }
}

impl fmt::Display for Token {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{PREFIX}.{}.{}", BASE64.encode(self.ca.0), self.secret)
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Token").field("ca", &self.ca).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_whole_token_is_read_back_and_every_shorter_one_is_refused() {
        let token = Token::new(Fingerprint::of(b"ca"), [0xfb; SECRET_BYTES]);
        let text = token.to_string();
        assert_eq!(format!(" {text}\r\n").parse(), Ok(token));
        for length in 0..text.len() {
            assert!(text[..length].parse::<Token>().is_err(), "{length}");
        }
    }
}
