//! What the targets in `fuzz/` call. Each panics if a property does not hold for its input.

use belay_documents::secrets::Secrets;
use belay_documents::selector::DiskSelector;
use belay_documents::volume::DiskFacts;
use belay_protocol::v1::Disk;
use serde_json::json;

use crate::cluster::{Rendered, render};
use crate::spec::DiskRef;

/// Every line of output and every remark leads back to a line of the template, and a template
/// that gives no warning gives the same text each time.
pub fn template(input: &[u8]) {
    // No function runs a program, and only these read files: the time zone database.
    let reads_files = |source: &&str| source.contains("InZone") || source.contains("in_zone");
    let Some(source) = str::from_utf8(input).ok().filter(|it| !reads_files(it)) else { return };
    let context = json!({
        "ClusterName": "lab",
        "Data": {"mtu": 9000, "none": null, "list": [1, "é", 2.5], "key": "hunter2"},
        "Node": {"Host": "worker-1", "IP": "192.0.2.1", "Data": {}},
    });
    let run = || render(source, &context, &mut Secrets::from_iter(["hunter2"]));
    let source_lines = 1..=source.split('\n').count();
    match run() {
        Err(error) => assert!(source_lines.contains(&error.line), "{error:?}"),
        Ok(Rendered { text, lines, warnings }) => {
            assert_eq!(lines.len(), text.lines().count());
            let mut named = lines.iter().chain(warnings.iter().map(|warning| &warning.line));
            assert!(named.all(|line| source_lines.contains(line)), "{lines:?} {warnings:?}");
            assert!(source.contains("{{") || text == source);
            assert!(!warnings.is_empty() || run().is_ok_and(|again| again.text == text));
        }
    }
}

/// A name that is accepted prints as itself, and its selector picks that disk and no other.
pub fn disk(text: &str) {
    let id = text.split_once(':').map_or(text, |(_, id)| id);
    let disk = |path: &str, id: &str| Disk {
        dev_path: path.into(),
        bus_path: Some(path.into()),
        by_id: vec![path.into()],
        wwid: Some(id.into()),
        serial: Some(id.into()),
        ..Disk::default()
    };
    let disks = [disk(text, id), disk("/dev/sda", "other")];
    let Ok(name) = DiskRef::parse(text, &disks) else { return };
    assert_eq!(name.to_string(), text);
    let selector = name.selector().parse::<DiskSelector>();
    let picks = disks.map(|disk| {
        let facts = DiskFacts {
            dev_path: disk.dev_path,
            bus_path: disk.bus_path.unwrap_or_default(),
            symlinks: disk.by_id,
            wwid: disk.wwid.unwrap_or_default(),
            serial: disk.serial.unwrap_or_default(),
            ..DiskFacts::default()
        };
        selector.clone().and_then(|selector| selector.matches(&facts))
    });
    assert_eq!(picks, [Ok(true), Ok(false)]);
}
