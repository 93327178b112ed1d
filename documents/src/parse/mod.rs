//! From YAML to a valid configuration, or to everything that is wrong with it.

mod bond;
mod declaration;
mod host;
mod interfaces;
mod legacy;
mod links;
mod notes;
mod reader;
mod routing;
mod values;
mod volumes;

use std::collections::HashMap;

use crate::class::UNMANAGED_KINDS;
use crate::model::Declaration;
use crate::problem::excerpt;
use crate::yaml::{self, Node, Position, Room};
use crate::{Config, Errors, Problem, bind, suggest};
pub(crate) use legacy::is_one as is_legacy;
pub(crate) use notes::MAX_DOCUMENTS;
use notes::{Limit, Notes};
use reader::{Field, Fields};

#[derive(Clone, Debug)]
pub struct Parsed {
    pub input: Input,
    pub warnings: Vec<Problem>,
}

#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "there is one for a whole file")]
pub enum Input {
    /// The whole desired state.
    Talos(Config),
    /// One-off changes in the `network:` dialect.
    Declarations(Vec<Declaration>),
}

/// Reads and validates a stream of documents. `file` is only for messages.
pub fn parse(file: &str, bytes: &[u8]) -> Result<Parsed, Errors> {
    let (documents, errors) = yaml::load_leniently(file, bytes, Room::default())?;
    let notes = Notes::default();
    errors.into_iter().for_each(|problem| notes.error(problem));
    read(file, &documents, notes)
}

/// Validates documents that are already loaded, perhaps merged from several files.
pub fn parse_nodes(file: &str, documents: &[Node]) -> Result<Parsed, Errors> {
    read(file, documents, Notes::default())
}

/// Reads the fields of one kind into the configuration. It must ask for every key before it gives up.
type Lower = fn(&mut Fields, &'static str, &mut Config) -> Option<()>;

const KINDS: [(&str, Lower); 19] = [
    ("LinkAliasConfig", links::alias),
    ("LinkConfig", links::link),
    ("VLANConfig", links::vlan),
    ("BondConfig", links::bond),
    ("BridgeConfig", links::bridge),
    ("DummyLinkConfig", links::dummy),
    ("VRFConfig", links::vrf),
    ("DHCPv4Config", links::dhcp),
    ("DHCPv6Config", links::dhcp),
    ("ResolverConfig", host::resolver),
    ("HostnameConfig", host::hostname),
    ("TCPProbeConfig", host::probe),
    ("HTTPProbeConfig", host::probe),
    ("RoutingRuleConfig", routing::rule),
    ("BlackholeRouteConfig", routing::blackhole),
    ("VolumeConfig", volumes::system),
    ("UserVolumeConfig", volumes::user),
    ("RawVolumeConfig", volumes::raw),
    ("ExistingVolumeConfig", volumes::existing),
];

fn read(file: &str, documents: &[Node], notes: Notes) -> Result<Parsed, Errors> {
    let documents = documents.iter().filter(|node| !node.is_null());
    let documents =
        documents.map(|node| Field { node, path: String::new(), owner: "", notes: &notes });
    let documents = documents.take_while(|document| document.count(Limit::Documents, 1).is_some());
    let (declarations, talos): (Vec<_>, Vec<_>) = documents.partition(declaration::is_one);
    let mut input = match (declarations.first(), talos.is_empty()) {
        (None, true) => {
            let problem = Problem::new(&Position::start_of(file), "", "there are no documents");
            return Err(problem
                .with_fix("check that this is the right file and that it is complete")
                .into());
        }
        (Some(_), true) => Input::Declarations(declaration::read(&declarations)),
        (declaration, false) => {
            if let Some(declaration) = declaration {
                let message = "a `network:` declaration cannot share a file with Talos documents";
                declaration.error(message, "apply it from a file of its own");
            }
            Input::Talos(read_talos(&talos, &notes))
        }
    };
    if let Input::Talos(config) = &mut input {
        config.opaque = notes.opaque.take();
    }
    let in_order = |mut problems: Vec<Problem>| {
        problems.sort();
        problems.dedup();
        problems
    };
    match in_order(notes.errors.take()) {
        errors if errors.is_empty() => {
            Ok(Parsed { input, warnings: in_order(notes.warnings.take()) })
        }
        errors => Err(Errors(errors)),
    }
}

fn read_talos(documents: &[Field], notes: &Notes) -> Config {
    let mut config = Config::default();
    let mut identities = Identities::default();
    let (old, typed): (Vec<_>, Vec<_>) = documents.iter().partition(|it| legacy::is_one(it.node));
    for document in typed.into_iter().take_while(|_| !notes.has_stopped()) {
        read_typed(document, &mut identities, &mut config);
    }
    // Last, because it is checked against the typed documents.
    for document in old.into_iter().take_while(|_| !notes.has_stopped()) {
        if identities.claim(document, "machine", "") {
            legacy::read(document, &mut config, &identities);
        }
    }
    if !notes.has_stopped() {
        bind::contradictions(&config).into_iter().for_each(|problem| notes.error(problem));
    }
    config
}

fn read_typed<'a>(
    document: &Field<'a>,
    identities: &mut Identities<'a>,
    config: &mut Config,
) -> Option<()> {
    let kind = kind_of(document)?;
    let name = document.node.get("name").and_then(Node::as_str).unwrap_or_default().trim();
    let document = Field { path: kind.to_owned(), owner: name, ..*document };
    let is_first = identities.claim(&document, kind, name);
    // A repeat is still checked, but must not bring errors of its own making.
    let config = if is_first { config } else { &mut Config::default() };
    document.map(|fields| {
        fields.get("kind");
        match fields.get("apiVersion") {
            Some(version) => drop(version.word(&["v1alpha1"])),
            None => document.error("there is no `apiVersion`", "add `apiVersion: v1alpha1`"),
        }
        if let Some((_, lower)) = KINDS.iter().find(|(known, _)| *known == kind) {
            return lower(fields, kind, config);
        }
        fields.skip_rest();
        document.set_aside();
        Some(())
    })
}

fn kind_of(document: &Field) -> Option<&'static str> {
    if document
        .node
        .as_list()
        .is_some_and(|items| items.iter().any(|item| item.get("op").is_some()))
    {
        return document.fail("this is a JSON patch (RFC 6902)", "write Talos documents instead");
    }
    let entries = document.entries()?;
    let Some(entry) = entries.iter().find(|entry| entry.key.text == "kind") else {
        let starts = ["kind", "machine", "cluster", "network"];
        let slip = entries.iter().find_map(|entry| suggest::closest(&entry.key.text, starts));
        let fix = match slip {
            Some(key) => format!("did you mean `{key}`?"),
            None => {
                "start it with `apiVersion` and `kind`, with `machine:` or with `network:`".into()
            }
        };
        return document.fail("this document has no `kind`", fix);
    };
    let field = document.child(entry);
    let given = field.text()?;
    let known = || KINDS.iter().map(|(kind, _)| *kind).chain(UNMANAGED_KINDS.iter().copied());
    known().find(|kind| *kind == given).or_else(|| {
        let fix = match suggest::closest(given, known()) {
            Some(kind) => format!("did you mean `{kind}`?"),
            None => suggest::fix(given, &KINDS.map(|(kind, _)| kind)),
        };
        field.refuse("is not a known kind", fix)
    })
}

/// The documents seen so far, by what must be unique about them.
#[derive(Default)]
struct Identities<'a>(HashMap<(&'static str, &'a str), (&'static str, &'a Position)>);

impl<'a> Identities<'a> {
    fn claim(&mut self, document: &Field<'a>, kind: &'static str, name: &'a str) -> bool {
        let group = match kind {
            "VLANConfig" | "BondConfig" | "BridgeConfig" | "DummyLinkConfig" | "VRFConfig"
            | "VethConfig" | "WireguardConfig" => "LinkConfig",
            "UserVolumeConfig" | "ExistingVolumeConfig" => "VolumeConfig",
            _ => kind,
        };
        let Some((first_kind, first)) = self.0.get(&(group, name)) else {
            self.0.insert((group, name), (kind, &document.node.position));
            return true;
        };
        let named =
            if name.is_empty() { String::new() } else { format!(" named `{}`", excerpt(name)) };
        let message = format!("there is already a {first_kind} document{named}, at {first}");
        document.error(message, "merge the two into one");
        false
    }

    fn has(&self, kind: &'static str) -> bool {
        self.0.contains_key(&(kind, ""))
    }
}
