//! The loader and validation: a file means the same however it is written out or saved.
#![cfg_attr(fuzzing, no_main)]

mod harness;

use belay_documents::model::LinkFacts;
use belay_documents::{Config, Input, compare, parse, yaml};

harness::target!(check);

fn check(bytes: &[u8]) {
    let meaning = meaning_of(bytes);
    if let Some(Input::Talos(config)) = &meaning {
        let links = nics();
        config.network(&links);
        assert_eq!(compare(config, config, &links).changes, []);
        compare(&Config::default(), config, &links);
        compare(config, &Config::default(), &links);
    }

    let Ok(trees) = yaml::load("f", bytes) else { return assert!(meaning.is_none()) };
    let written = yaml::emit(&trees);
    assert_eq!(yaml::load("f", written.as_bytes()).as_ref(), Ok(&trees), "{written}");
    match (meaning, meaning_of(written.as_bytes())) {
        (Some(Input::Talos(before)), Some(Input::Talos(after))) => assert_eq!(before, after),
        (before, after) => assert_eq!(before.is_some(), after.is_some(), "{written}"),
    }

    let windows = format!("\u{feff}{}", written.replace('\n', "\r\n"));
    let windows: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(yaml::load("f", &windows), Ok(trees));
}

fn meaning_of(bytes: &[u8]) -> Option<Input> {
    let errors = match parse("f", bytes) {
        Ok(parsed) => return Some(parsed.input),
        Err(errors) => errors.0,
    };
    assert!(!errors.is_empty());
    for error in errors {
        assert!(error.position.line > 0, "no line: {error}");
        assert!(!error.to_string().contains(char::is_control), "not one plain line: {error:?}");
    }
    None
}

fn nics() -> Vec<LinkFacts> {
    let nic = |number: u8| LinkFacts {
        name: format!("eth{number}"),
        physical: true,
        driver: "igb".into(),
        permanent_addr: vec![0, 0, 0x5e, 0, 0x53, number],
        hardware_addr: vec![0, 0, 0x5e, 0, 0x53, number],
        ..LinkFacts::default()
    };
    (0..3).map(nic).collect()
}
