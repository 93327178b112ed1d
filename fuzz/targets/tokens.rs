//! Join tokens: each has one spelling, and none of its secret is ever shown.
#![cfg_attr(fuzzing, no_main)]

mod harness;

use belay_protocol::token::Token;

harness::target!(check);

fn check(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    if let Ok(token) = text.parse::<Token>() {
        assert_eq!(token.to_string(), text.trim());
        let other_secret = Token::new(token.ca, [0; _]);
        assert_eq!(format!("{token:?}"), format!("{other_secret:?}"));
    }
    if let Some((ca, rest)) = bytes.split_first_chunk::<4>()
        && let Some(secret) = rest.first_chunk()
    {
        let token = Token::new(belay_protocol::tls::Fingerprint::of(ca), *secret);
        assert_eq!(token.to_string().parse(), Ok(token));
    }
}
