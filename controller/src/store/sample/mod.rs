//! A data folder as version 0.1 wrote it, with a row of every kind, has to stay readable. Its files
//! never change, and its keys guard nothing.

use std::path::Path;

use belay_protocol::tls::{ClientTls, Credentials};
use belay_protocol::v1::{Inventory, Outcome};
use serde_json::Value;

use super::*;
use crate::layers::Layer;
use crate::operator_config::OperatorConfig;
use crate::pki::HOST_LIFETIME;
use crate::render::Contract;
use crate::rollout::Rollout;
use crate::service::tests::claim;
use crate::service::{Change, Service};

fn restored() -> (tempfile::TempDir, Store) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(FILE_NAME);
    Connection::open(&path).unwrap().execute_batch(include_str!("belay.sql")).unwrap();
    (folder, Store::open(&path).unwrap())
}

/// A field that has been renamed would otherwise be read as unset, without an error.
fn assert_kept(old: &Value, new: &Value, place: &str) {
    match old {
        Value::Object(fields) => fields.iter().for_each(|(key, old)| {
            let place = format!("{place}.{key}");
            assert_kept(old, new.get(key).expect(&place), &place);
        }),
        Value::Array(items) => {
            (0..)
                .zip(items)
                .for_each(|(index, old): (usize, _)| assert_kept(old, &new[index], place));
        }
        _ => assert_eq!(old, new, "{place}"),
    }
}

fn assert_reads<T: Serialize + DeserializeOwned>(db: Db, column: &str, rows: &str) {
    let stored: Vec<Value> = db.all_json(&format!("SELECT {column} FROM {rows}"), []).unwrap();
    assert!(!stored.is_empty(), "{rows}");
    for old in stored {
        let read: T = serde_json::from_value(old.clone()).unwrap();
        assert_kept(&old, &serde_json::to_value(read).unwrap(), rows);
    }
}

#[test]
fn every_stored_value_is_read_without_loss() {
    let (_folder, store) = restored();
    let db = store.read();
    assert_reads::<Credentials>(db, "value", "settings WHERE name LIKE '%authority'");
    assert_reads::<JoinToken>(db, "record", "tokens");
    assert_reads::<Account>(db, "record", "operators");
    assert_reads::<Machine>(db, "record", "machines");
    assert_reads::<Inventory>(db, "inventory", "inventories");
    assert_reads::<Revision>(db, "record", "revisions");
    assert_reads::<Content>(db, "content", "revisions");
    assert_reads::<Outcome>(db, "outcome", "outcomes");
    assert_reads::<Rollout>(db, "record", "rollouts");
    assert_reads::<Layer>(db, "layer", "rollout_layers");
    let revoked: String = db.one("SELECT key FROM revoked_keys", []).unwrap().unwrap();
    assert_eq!(db.is_revoked(&revoked), Ok(true));
}

#[test]
fn its_operator_is_let_in_and_can_carry_on() {
    let (_folder, store) = restored();
    let service = Service::new(store, HOST_LIFETIME).unwrap();
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/store/sample/belayctl.yaml");
    let config = OperatorConfig::load(&path).unwrap();
    ClientTls::mutual(&config.ca, &config.credentials()).unwrap();
    assert_eq!(config.ca, service.authority().pem);
    assert_eq!(service.replace_local_url(""), Ok(Some(config.controller.clone())));
    let admin = service.operator(&claim(&config.credentials().certificate)).unwrap();

    let machines = service.machines(&service.machine_ids().unwrap()).unwrap();
    let states: Vec<_> = machines.iter().map(|machine| machine.state().name()).collect();
    assert_eq!(states, ["pending", "approved", "rejected"]);
    assert_eq!(machines[1].look_alikes.len(), 2);
    assert!(service.history("db1").unwrap().entries.iter().any(|it| it.verdict == "rolled-back"));
    assert!(service.rotation().unwrap().next_ca.is_some());
    assert_eq!(service.rollout(None).unwrap().state().name(), "waiting");

    service.commit(&admin, "db1", &Change::Set(Default::default()), &Default::default()).unwrap();
    let render = |show_secrets| service.render("db1", Contract::Typed, show_secrets).unwrap();
    assert!(render(true).contains("sample-secret") && !render(false).contains("sample-secret"));
    assert!(render(false).contains("192.0.2.10/24"));
}
