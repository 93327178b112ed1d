//! Base64, base32, JSON and YAML.

use data_encoding::{BASE32, BASE64, Encoding};
use serde_json::Value as Json;

use super::{Function, Result, Value, describe, ok};

pub const FUNCTIONS: &[Function] = &[
    ("b64enc", 1..=1, |a| ok(BASE64.encode(a.text(0)?.as_bytes()))),
    ("b64dec", 1..=1, |a| utf8(decode(&BASE64, a.text(0)?)?)),
    ("b32enc", 1..=1, |a| ok(BASE32.encode(a.text(0)?.as_bytes()))),
    ("b32dec", 1..=1, |a| utf8(decode(&BASE32, a.text(0)?)?)),
    ("toRawJson mustToRawJson", 1..=1, |a| ok(a[0].to_json().to_string())),
    ("toJson mustToJson", 1..=1, |a| ok(html_safe(&a[0].to_json().to_string()))),
    ("toPrettyJson mustToPrettyJson", 1..=1, |a| ok(html_safe(&format!("{:#}", a[0].to_json())))),
    ("fromJson mustFromJson", 1..=1, |a| {
        let parsed = serde_json::from_str::<Json>(a.text(0)?).map_err(describe);
        ok(&a.unless_must(parsed, Json::Null)?)
    }),
    ("toYaml", 1..=1, |a| {
        let yaml = serde_yaml::to_string(&a[0].to_json()).map_err(describe)?;
        ok(yaml.strip_suffix('\n').unwrap_or(&yaml))
    }),
    ("fromYaml", 1..=1, |a| match serde_yaml::from_str(a.text(0)?).map_err(describe)? {
        Json::Null => ok(Value::Dict(Default::default())),
        parsed => ok(&parsed),
    }),
];

pub fn decode(encoding: &Encoding, text: &str) -> Result<Vec<u8>> {
    encoding.decode(text.replace(['\r', '\n'], "").as_bytes()).map_err(describe)
}

pub fn utf8(bytes: Vec<u8>) -> Result {
    ok(String::from_utf8(bytes).map_err(|_| "the result is not UTF-8 text")?)
}

fn html_safe(json: &str) -> String {
    let escape = |json: String, c: char| json.replace(c, &format!("\\u{:04x}", u32::from(c)));
    ['<', '>', '&', '\u{2028}', '\u{2029}'].into_iter().fold(json.into(), escape)
}
