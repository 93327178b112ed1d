//! CEL selectors: one that is accepted prints as itself, and its negation picks the rest.
#![cfg_attr(fuzzing, no_main)]

mod harness;

use std::fmt::{Debug, Display};
use std::str::FromStr;

use belay_documents::model::LinkFacts;
use belay_documents::selector::{LinkSelector, SelectorError, VolumeSelector};
use belay_documents::volume::{DiskFacts, VolumeFacts};

harness::target!(check);

fn check(bytes: &[u8]) {
    let Ok(source) = str::from_utf8(bytes) else { return };
    if source.contains("link.") {
        let link = LinkFacts {
            driver: "igb".into(),
            permanent_addr: vec![0, 0, 0x5e, 0, 0x53, 1],
            alt_names: vec!["enp1s0".into(), "é".into()],
            ..LinkFacts::default()
        };
        check_as(source, |selector: &LinkSelector| selector.matches(&link));
    } else {
        // A volume's selector has all the variables of a disk's.
        let symlinks = vec!["/dev/disk/by-id/a".into(), "/dev/disk/by-id/b".into()];
        let disk = DiskFacts { size: 1 << 40, symlinks, ..DiskFacts::default() };
        check_as(source, |it: &VolumeSelector| it.matches(&VolumeFacts::default(), &disk));
    }
}

fn check_as<S>(source: &str, matches: impl Fn(&S) -> Result<bool, SelectorError>)
where
    S: FromStr + Display + Debug + PartialEq,
{
    let Ok(selector) = source.parse::<S>() else { return };
    assert_eq!(selector.to_string(), source.trim());
    let picked = matches(&selector).ok();
    // The brackets may take it over the limit on nesting.
    if let (Some(picked), Ok(negation)) = (picked, format!("!({selector}\n)").parse::<S>()) {
        assert_eq!(matches(&negation), Ok(!picked));
    }
}
