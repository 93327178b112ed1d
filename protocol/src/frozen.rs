//! Checks that the schema only grows. `BELAY_UPDATE_GOLDEN=1` adds to the listing, and never removes.

use std::collections::BTreeSet;
use std::{env, fs};

use prost::Message;
use prost_types::{DescriptorProto, EnumDescriptorProto, FileDescriptorSet};

const LISTING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/proto/frozen.txt");

fn list_types(
    scope: &str,
    messages: &[DescriptorProto],
    enums: &[EnumDescriptorProto],
    lines: &mut BTreeSet<String>,
) {
    for kind in enums {
        for value in &kind.value {
            lines.insert(format!(
                "enum {scope}.{} {} {}",
                kind.name(),
                value.number(),
                value.name()
            ));
        }
    }
    for message in messages {
        let name = format!("{scope}.{}", message.name());
        lines.insert(format!("message {name}"));
        for field in &message.field {
            let label = match field.oneof_index {
                _ if field.proto3_optional() => "optional".into(),
                Some(index) => format!("oneof:{}", message.oneof_decl[index as usize].name()),
                None if field.label().as_str_name() == "LABEL_REPEATED" => "repeated".into(),
                None => "single".into(),
            };
            let kind = field.type_name.as_deref().unwrap_or(field.r#type().as_str_name());
            lines.insert(format!(
                "message {name} {} {} {label} {kind}",
                field.number(),
                field.name()
            ));
        }
        list_types(&name, &message.nested_type, &message.enum_type, lines);
    }
}

fn listing() -> BTreeSet<String> {
    let mut lines = BTreeSet::new();
    for file in FileDescriptorSet::decode(crate::DESCRIPTORS).unwrap().file {
        list_types(file.package(), &file.message_type, &file.enum_type, &mut lines);
        for service in &file.service {
            for call in &service.method {
                let stream = |is| if is { "stream " } else { "" };
                let from = format!("{}{}", stream(call.client_streaming()), call.input_type());
                let to = format!("{}{}", stream(call.server_streaming()), call.output_type());
                let (package, service, call) = (file.package(), service.name(), call.name());
                lines.insert(format!("rpc {package}.{service}/{call} {from} -> {to}"));
            }
        }
    }
    lines
}

#[test]
fn no_field_value_or_call_has_been_removed_or_changed() {
    let frozen: BTreeSet<_> =
        fs::read_to_string(LISTING).unwrap().lines().map(String::from).collect();
    let today = listing();
    let lost: Vec<_> = frozen.difference(&today).collect();
    assert!(lost.is_empty(), "peers of other versions rely on {lost:#?}");
    if env::var_os("BELAY_UPDATE_GOLDEN").is_some() {
        return fs::write(LISTING, Vec::from_iter(today).join("\n") + "\n").unwrap();
    }
    let new: Vec<_> = today.difference(&frozen).collect();
    assert!(new.is_empty(), "run this with BELAY_UPDATE_GOLDEN=1 to freeze {new:#?}");
}
