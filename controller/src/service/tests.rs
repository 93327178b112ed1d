//! The rules, over a real database, with the test playing the hosts.

use belay_protocol::tls;
use belay_protocol::token::Token;
use belay_protocol::v1::controller_message::Body as Down;
use belay_protocol::v1::{self, Verdict};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::mpsc;

use super::*;
use crate::pki::{Claim, HOST_LIFETIME};
use crate::spec::tests::{NIC, OTHER_NIC, edit, inventory};

pub struct Fixture {
    pub service: Service,
    pub credentials: tls::Credentials,
    pub admin: Operator,
    folder: TempDir,
}

pub fn claim(pem: &str) -> Claim {
    Claim::of(&CertificateDer::from_pem_slice(pem.as_bytes()).unwrap()).unwrap()
}

impl Fixture {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let service =
            Service::new(Store::open(&folder.path().join("db")).unwrap(), HOST_LIFETIME).unwrap();
        let credentials = service.add_operator("admin").unwrap();
        let admin = service.operator(&claim(&credentials.certificate)).unwrap();
        Self { service, credentials, admin, folder }
    }

    pub fn token(&self) -> Token {
        self.service.create_token(&self.admin, Default::default()).unwrap().token.parse().unwrap()
    }

    /// Every row of every table.
    pub fn dump(&self) -> Vec<Vec<rusqlite::types::Value>> {
        let db = rusqlite::Connection::open(self.folder.path().join("db")).unwrap();
        let rows = |sql: &str| -> Vec<Vec<_>> {
            let mut query = db.prepare(sql).unwrap();
            let columns = query.column_count();
            let rows = query.query_map([], |row| (0..columns).map(|it| row.get(it)).collect());
            rows.unwrap().map(Result::unwrap).collect()
        };
        let queries = rows(
            "SELECT 'SELECT * FROM ' || name || ' ORDER BY 1' FROM sqlite_schema WHERE type = 'table'",
        );
        let run = |query: Vec<_>| match &query[0] {
            rusqlite::types::Value::Text(sql) => rows(sql),
            other => panic!("{other:?}"),
        };
        queries.into_iter().flat_map(run).collect()
    }

    pub fn enrol(&self, secret: &str, key: &str) -> Result<v1::EnrolResponse> {
        let csr = tls::signing_request(key).unwrap();
        self.service.enrol(v1::EnrolRequest {
            secret: secret.into(),
            csr,
            inventory: Some(inventory()),
        })
    }

    /// Enrolled, and not connected.
    fn host(&self) -> Peer {
        let enrolled = self.enrol(&self.token().secret, &tls::generate_key().unwrap()).unwrap();
        Peer {
            service: self.service.clone(),
            id: enrolled.machine_id,
            claim: claim(&enrolled.certificate),
            status: v1::Status::default(),
            sequence: 0,
            stream: None,
        }
    }

    /// Connected, and running 192.0.2.10 as generation 1.
    fn running_host(&self) -> Peer {
        let mut host = self.host();
        host.connect();
        let approval = edit(json!({"nics": [NIC], "addresses": ["192.0.2.10/24"]}));
        self.commit(&host, Change::Approve(approval)).unwrap();
        host.answer(Verdict::Applied);
        host
    }

    fn commit(&self, host: &Peer, change: Change) -> Result<Option<u64>> {
        Ok(self.service.commit(&self.admin, &host.id, &change, &Default::default())?.generation)
    }

    fn set(&self, host: &Peer, fields: Value) -> Option<u64> {
        self.commit(host, Change::Set(edit(fields))).unwrap()
    }

    fn verdicts(&self, host: &Peer) -> Vec<String> {
        let entries = self.service.history(&host.id).unwrap().entries;
        entries.iter().map(|entry| format!("{} {}", entry.generation, entry.verdict)).collect()
    }
}

struct Peer {
    service: Service,
    id: String,
    claim: Claim,
    status: v1::Status,
    sequence: u64,
    stream: Option<(SessionId, mpsc::Receiver<Result<Down>>)>,
}

impl Peer {
    fn connect(&mut self) {
        let host = self.service.host(&self.claim).unwrap();
        self.stream = Some(self.service.connect(host, v1::Hello::default()).unwrap());
        self.report(Vec::new());
    }

    fn disconnect(&mut self) {
        self.service.disconnect(&self.stream.take().unwrap().0, None).unwrap();
    }

    fn report(&self, outcomes: Vec<v1::Outcome>) {
        let report = v1::Report { inventory: None, status: Some(self.status.clone()), outcomes };
        self.service.report(&self.stream.as_ref().unwrap().0, report).unwrap();
    }

    /// The next that has been sent.
    fn revision(&mut self) -> Option<v1::Revision> {
        let outgoing = &mut self.stream.as_mut().unwrap().1;
        std::iter::from_fn(|| outgoing.try_recv().ok()).find_map(|message| match message {
            Ok(Down::Revision(revision)) => Some(revision),
            _ => None,
        })
    }

    fn outcome(&mut self, generation: u64, verdict: Verdict) -> v1::Outcome {
        self.sequence += 1;
        self.status.controller_generation = generation;
        v1::Outcome {
            sequence: self.sequence,
            revision: Some(v1::RevisionId {
                source: "controller".into(),
                generation,
                hash: String::new(),
            }),
            verdict: verdict.into(),
            ..v1::Outcome::default()
        }
    }

    fn answer(&mut self, verdict: Verdict) -> v1::Revision {
        let revision = self.revision().expect("a revision");
        let outcome = self.outcome(revision.generation, verdict);
        self.report(vec![outcome]);
        revision
    }
}

#[test]
fn enrolling_again_with_one_key_is_one_machine_and_with_another_a_flagged_look_alike() {
    let fixture = Fixture::new();
    let (secret, key) = (fixture.token().secret, tls::generate_key().unwrap());
    let first = fixture.enrol(&secret, &key).unwrap().machine_id;
    assert_eq!(fixture.enrol(&secret, &key).unwrap().machine_id, first);
    let twin = fixture.enrol(&secret, &tls::generate_key().unwrap()).unwrap().machine_id;

    assert_eq!(fixture.service.machine_ids().unwrap().len(), 2);
    let shares =
        ["MAC 00:00:5e:00:53:0a", "MAC 00:00:5e:00:53:0b", "MAC 00:00:5e:00:53:0c", "serial SN1"];
    let expected = v1::LookAlike { id: twin, shares: shares.map(Into::into).into() };
    assert_eq!(fixture.service.machine(&first).unwrap().look_alikes, [expected]);
}

#[test]
fn an_unknown_or_expired_token_enrols_nobody() {
    let fixture = Fixture::new();
    let expired =
        crate::store::JoinToken { digest: Token::digest("expired"), ..Default::default() };
    let add = |db: crate::store::Db| db.save_token(&expired);
    fixture.service.state().store.write(Durability::Soon, add).unwrap();
    for (secret, reason) in [("expired", "expired at 1970"), ("other", "does not know")] {
        let error = fixture.enrol(secret, &tls::generate_key().unwrap()).unwrap_err();
        assert!(error.to_string().contains(reason), "{error}");
    }
    assert_eq!(fixture.service.machine_ids(), Ok(Vec::new()));
}

#[test]
fn only_an_approved_host_is_sent_documents() {
    let fixture = Fixture::new();
    let mut host = fixture.host();
    let network = || edit(json!({"nics": [NIC]}));
    assert!(matches!(fixture.commit(&host, Change::Set(network())), Err(Error::NotNow(_))));
    fixture.commit(&host, Change::Approve(network())).unwrap();
    fixture.service.reject(&fixture.admin, &host.id).unwrap();
    host.connect();
    assert_eq!(host.revision(), None);

    fixture.commit(&host, Change::Approve(edit(json!({"name": "a"})))).unwrap();
    assert!(host.revision().unwrap().documents.contains("DHCPv4Config"));
}

#[test]
fn names_and_labels_reach_no_host_and_find_the_machine() {
    let fixture = Fixture::new();
    let (mut bare, mut running) = (fixture.host(), fixture.running_host());
    bare.connect();
    let named = |name| Change::Approve(edit(json!({"name": name, "labels": ["rack=r1"]})));
    assert_eq!(fixture.commit(&bare, named("db1")), Ok(None));
    assert!(matches!(
        fixture.commit(&running, named("DB1")),
        Err(Error::Invalid { field: "name", .. })
    ));
    assert_eq!(fixture.commit(&running, named("db2")), Ok(None));
    assert_eq!((bare.revision(), running.revision()), (None, None));

    for wanted in ["db1", &bare.id, &bare.id[..12]] {
        assert_eq!(fixture.service.machine(wanted).unwrap().id, bare.id);
    }
    assert!(matches!(fixture.service.machine("%"), Err(Error::NotFound(_))));
}

#[test]
fn a_failed_change_is_kept_in_history_and_left_out_of_the_next() {
    let fixture = Fixture::new();
    for verdict in [Verdict::RolledBack, Verdict::Refused] {
        let mut host = fixture.running_host();
        fixture.set(&host, json!({"addresses": ["198.51.100.10/24"]}));
        host.answer(verdict);
        host.connect();
        assert_eq!(host.revision(), None);
        assert_eq!(fixture.service.machine(&host.id).unwrap().condition, Some(verdict.name()));

        fixture.set(&host, json!({"dnsServers": ["192.0.2.53"]}));
        let documents = host.answer(Verdict::Applied).documents;
        assert!(documents.contains("192.0.2.10/24") && !documents.contains("198.51.100.10"));
        assert_eq!(
            fixture.verdicts(&host),
            ["1 applied", &format!("2 {}", verdict.name()), "3 applied"]
        );
    }
}

#[test]
fn a_failed_boot_drops_what_was_held_and_keeps_what_went_live_meanwhile() {
    let fixture = Fixture::new();
    let mut host = fixture.running_host();
    let alias =
        v1::Change { path: "LinkAliasConfig.selector".into(), held: true, ..Default::default() };
    for fields in [json!({"nics": [OTHER_NIC]}), json!({"dnsServers": ["192.0.2.53"]})] {
        fixture.set(&host, fields);
        let generation = host.revision().unwrap().generation;
        let applied = host.outcome(generation, Verdict::Applied);
        host.report(vec![v1::Outcome {
            changes: vec![alias.clone()],
            reboot_required: true,
            ..applied
        }]);
    }
    let failed = v1::Outcome { at_boot: true, ..host.outcome(3, Verdict::RolledBack) };
    host.report(vec![failed]);
    host.connect();
    assert_eq!(host.revision(), None);
    assert_eq!(fixture.service.machine(&host.id).unwrap().condition.unwrap(), "rolled-back");

    fixture.set(&host, json!({"gateway": "192.0.2.1"}));
    let documents = host.answer(Verdict::Applied).documents;
    assert!(documents.contains(NIC) && documents.contains("192.0.2.53"), "{documents}");
}

#[test]
fn a_host_that_was_offline_gets_only_the_latest_revision() {
    let fixture = Fixture::new();
    let mut host = fixture.running_host();
    host.disconnect();
    fixture.set(&host, json!({"addresses": ["192.0.2.11/24"]}));
    fixture.set(&host, json!({"vlanId": 7}));
    assert_eq!(fixture.verdicts(&host), ["1 applied", "2 superseded", "3 queued"]);

    host.connect();
    assert_eq!(host.answer(Verdict::RolledBack).generation, 3);
    assert_eq!(fixture.service.progress(&host.id, Some(2)).unwrap().superseded_by, Some(3));
    let network = fixture.service.machine(&host.id).unwrap().spec.unwrap().network.unwrap();
    assert_eq!((network.addresses, network.vlan_id), (vec!["192.0.2.10/24".into()], None));
}

#[test]
fn an_outcome_that_arrives_twice_and_after_a_restart_counts_once() {
    let fixture = Fixture::new();
    let mut host = fixture.running_host();
    fixture.set(&host, json!({"addresses": ["192.0.2.11/24"]}));
    let outcome = host.outcome(2, Verdict::Applied);

    host.service =
        Service::new(Store::open(&fixture.folder.path().join("db")).unwrap(), HOST_LIFETIME)
            .unwrap();
    for _ in 0..2 {
        host.connect();
        assert_eq!(host.revision().unwrap().generation, 2);
        host.report(vec![outcome.clone()]);
        let acknowledged = Down::Acknowledgement(v1::Acknowledgement { sequence: 2 });
        assert_eq!(host.stream.as_mut().unwrap().1.try_recv(), Ok(Ok(acknowledged)));
    }
    assert_eq!(fixture.verdicts(&host), ["1 applied", "2 applied"]);
}

#[test]
fn rollbacks_walk_back_through_good_revisions_under_new_generations() {
    let fixture = Fixture::new();
    let mut host = fixture.running_host();
    for (last, verdict) in [
        (11, Verdict::Applied),
        (12, Verdict::RolledBack),
        (13, Verdict::Applied),
        (13, Verdict::Unchanged),
    ] {
        fixture.set(&host, json!({"addresses": [format!("192.0.2.{last}/24")]}));
        host.answer(verdict);
    }
    for (generation, address) in [(6, "192.0.2.11/24"), (7, "192.0.2.10/24")] {
        assert_eq!(fixture.commit(&host, Change::Rollback), Ok(Some(generation)));
        let sent = host.answer(Verdict::Applied);
        assert!(sent.rollback && sent.documents.contains(address), "{sent:?}");
    }
    assert!(matches!(fixture.commit(&host, Change::Rollback), Err(Error::NotNow(_))));
}

#[test]
fn an_overridden_host_is_sent_nothing_until_it_resumes() {
    let fixture = Fixture::new();
    let mut host = fixture.running_host();
    for (queued, address) in [(false, "192.0.2.10/24"), (true, "192.0.2.11/24")] {
        host.status.overridden = true;
        host.connect();
        if queued {
            fixture.set(&host, json!({"addresses": [address]}));
        }
        assert_eq!(host.revision(), None);

        host.status.overridden = false;
        host.report(Vec::new());
        assert!(host.answer(Verdict::Applied).documents.contains(address));
    }
    assert_eq!(fixture.verdicts(&host), ["1 applied", "2 applied", "3 applied"]);
}

#[test]
fn generations_stay_above_what_the_host_saw_under_an_earlier_enrolment() {
    let fixture = Fixture::new();
    let mut host = fixture.host();
    fixture.commit(&host, Change::Approve(edit(json!({"nics": [NIC]})))).unwrap();
    let stale = host.outcome(1, Verdict::RolledBack);
    host.status.controller_generation = 7;
    host.connect();
    host.report(vec![stale]);
    assert_eq!(host.answer(Verdict::Applied).generation, 8);
}

#[test]
fn a_newer_stream_replaces_the_older_and_removal_ends_it_for_good() {
    let fixture = Fixture::new();
    let mut host = fixture.running_host();
    let (older, outgoing) = host.stream.take().unwrap();
    host.connect();
    assert!(outgoing.is_closed());
    assert!(fixture.service.report(&older, v1::Report::default()).is_err());
    fixture.service.disconnect(&older, None).unwrap();
    assert!(fixture.service.machine(&host.id).unwrap().online);

    fixture.service.remove(&fixture.admin, &host.id).unwrap();
    assert!(host.stream.as_ref().unwrap().1.is_closed());
    assert_eq!(fixture.service.host(&host.claim).err(), Some(access::removed()));
}

#[test]
fn the_hold_always_fits_in_the_window() {
    let fixture = Fixture::new();
    let mut host = fixture.running_host();
    let send = |confirm_within_ms, hold_ms| {
        let options = v1::ChangeOptions { confirm_within_ms, hold_ms, ..Default::default() };
        fixture.service.commit(
            &fixture.admin,
            &host.id,
            &Change::Set(v1::Edit::default()),
            &options,
        )
    };
    assert!(matches!(send(Some(0), None), Err(Error::Invalid { field: "confirm-within", .. })));
    assert!(matches!(send(None, Some(60_000)), Err(Error::Invalid { field: "hold", .. })));
    send(Some(3000), None).unwrap();
    assert_eq!(host.revision().unwrap().hold_ms, Some(1000));
}

#[test]
fn every_bad_flag_is_named_at_once() {
    let fixture = Fixture::new();
    let flags =
        json!({"name": "a b", "role": "x", "vlanId": 0, "gateway": "y", "ephemeralDisk": "z"});
    let error = fixture.commit(&fixture.host(), Change::Approve(edit(flags))).unwrap_err();
    let fields: Vec<_> = error.bad_fields().into_iter().map(|(field, _)| field).collect();
    assert_eq!(fields, ["name", "role", "vlan", "gateway", "ephemeral-disk"]);
    assert!(error.to_string().contains("\n--vlan: 0 is not a VLAN ID"), "{error}");
}

#[test]
fn a_token_with_too_many_pending_hosts_admits_no_more_and_holds_up_no_other() {
    let fixture = Fixture::new();
    let secret = fixture.token().secret;
    let enrol = |secret: &str| fixture.enrol(secret, &tls::generate_key().unwrap());
    let first = enrol(&secret).unwrap().machine_id;
    let copies =
        "WITH RECURSIVE numbers (n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM numbers WHERE n < ?)
                  INSERT INTO machines SELECT 'copy' || n, n, NULL, record FROM numbers, machines";
    let db = rusqlite::Connection::open(fixture.folder.path().join("db")).unwrap();
    db.execute(copies, [access::MOST_PENDING]).unwrap();
    assert!(enrol(&secret).unwrap_err().to_string().contains("10000 hosts with this join token"));
    enrol(&fixture.token().secret).unwrap();
    fixture.service.reject(&fixture.admin, &first).unwrap();
    enrol(&secret).unwrap();
}
