//! The files under `examples/`, and the documents shown in the manual.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use belay_documents::yaml::{self, Node, Value};
use belay_documents::{Input, parse};

fn examples() -> Vec<(PathBuf, Vec<u8>)> {
    let folder = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples")).unwrap();
    let paths = folder.map(|entry| entry.unwrap().path());
    let paths = paths.filter(|path| path.extension().is_some_and(|it| it == "yaml"));
    let examples: Vec<_> = paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect();
    assert!(!examples.is_empty());
    examples
}

#[test]
fn every_example_is_valid_without_warnings() {
    for (path, bytes) in examples() {
        let parsed =
            parse(&path.to_string_lossy(), &bytes).unwrap_or_else(|errors| panic!("{errors}"));
        assert_eq!(parsed.warnings, []);
        if let Input::Talos(config) = parsed.input {
            assert!(!config.manages_nothing() && config.unmanaged().is_empty(), "{path:?}");
        }
    }
}

#[test]
fn quotes_and_spaces_around_every_value_change_no_example() {
    fn pad(node: &mut Node) {
        match &mut node.value {
            Value::Scalar(scalar) => node.value = Node::string(format!(" {} ", scalar.text)).value,
            Value::List(items) => items.iter_mut().for_each(pad),
            Value::Map(entries) => entries.iter_mut().for_each(|entry| pad(&mut entry.value)),
        }
    }
    for (path, bytes) in examples() {
        let mut documents = yaml::load("f", &bytes).unwrap();
        documents.iter_mut().for_each(pad);
        let padded = belay_documents::parse_nodes("f", &documents).unwrap();
        match (parse("f", &bytes).unwrap().input, padded.input) {
            (Input::Talos(clean), Input::Talos(padded)) => assert_eq!(clean, padded, "{path:?}"),
            (clean, padded) => assert_eq!(format!("{clean:?}"), format!("{padded:?}")),
        }
    }
}

#[test]
fn damaged_examples_never_panic() {
    let mut random = fastrand::Rng::with_seed(1);
    let noise = b"-:{}[]&*!|>'\"%#/. \n\t0\xc3\xa9";
    let mut refused = 0;
    for (_, bytes) in examples() {
        for _ in 0..100 {
            let mut bytes = bytes.clone();
            let at = random.usize(..bytes.len());
            let end = bytes.len().min(at + random.usize(..8));
            bytes.splice(
                at..end,
                (0..random.usize(..3)).map(|_| noise[random.usize(..noise.len())]),
            );
            match parse("f", &bytes).map(|parsed| parsed.input) {
                Ok(Input::Talos(config)) => drop(config.network(&crate::nics())),
                Ok(Input::Declarations(_)) => {}
                Err(errors) => {
                    refused += usize::from(errors.0.iter().all(|it| it.position.line > 0))
                }
            }
        }
    }
    assert!(refused > 100);
}

#[test]
fn opt_in_whole_machine_configs_from_talosctl_are_valid() {
    if std::env::var("BELAY_TEST_TALOSCTL").as_deref() != Ok("1") {
        eprintln!("not checked against talosctl: set BELAY_TEST_TALOSCTL=1");
        return;
    }
    for (version, role) in [("v1.9", "worker"), ("v1.12", "controlplane")] {
        let arguments =
            format!("gen config c https://192.0.2.1:6443 --talos-version {version} -t {role} -o -");
        let output = Command::new("talosctl").args(arguments.split(' ')).output().unwrap();
        let config =
            crate::talos(parse(role, &output.stdout).unwrap_or_else(|errors| panic!("{errors}")));
        assert!(config.unmanaged().contains(&"cluster".to_owned()));
    }
}
