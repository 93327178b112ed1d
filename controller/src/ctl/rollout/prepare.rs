//! Renders a cluster folder for each of the hosts that it is for.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use belay_documents::{Errors, Problem, merge, yaml};
use belay_protocol::v1;

use super::super::offline::warn;
use super::super::{Failure, Result, note};
use super::plan::some_names;
use crate::cluster::{Folder, Host, lacks_inventory};
use crate::layers;

pub struct Target {
    pub layer: v1::HostLayer,
    pub approved: bool,
}

/// A host of the folder, with its machine and system layer if it is approved.
struct Member {
    host: Host,
    base: Option<(v1::Machine, String)>,
}

pub fn targets(
    dir: &Path,
    selector: &[(String, String)],
    bases: Vec<v1::Base>,
) -> Result<Vec<Target>> {
    let mut folder = Folder::open(dir)?;
    let mut members = members(&folder, bases);
    folder.check_hosts(&members.iter().map(|member| &*member.host.name).collect::<Vec<_>>());
    members
        .retain(|member| selector.iter().all(|(label, value)| member.label(label) == Some(value)));

    let (mut targets, mut warnings) = (Vec::new(), BTreeSet::new());
    let mut errors = BTreeMap::<Problem, Vec<String>>::new();
    for member in members {
        let name = &member.host.name;
        match render(&mut folder, &member, &mut warnings) {
            Ok(layer) => targets.push(Target { layer, approved: member.base.is_some() }),
            Err(why) if member.base.is_none() && why.0.iter().all(lacks_inventory) => {
                note(&format!(
                    "warning: {name} is left out: its templates need its hardware, so roll out again \
                 once it is approved"
                ))
            }
            Err(why) => {
                why.0.into_iter().for_each(|p| errors.entry(p).or_default().push(name.clone()))
            }
        }
    }
    warn(folder.take_warnings().into_iter().chain(warnings));
    if !errors.is_empty() {
        return Err(invalid(errors));
    }
    if targets.is_empty() {
        let which = if selector.is_empty() { "" } else { " that matches the selector" };
        return Err(Failure::BadInput(format!("{} has no host{which}", dir.display())));
    }
    Ok(targets)
}

/// Says each error once, with the hosts that have it.
pub fn invalid(errors: BTreeMap<impl std::fmt::Display, Vec<String>>) -> Failure {
    let lines =
        errors.iter().map(|(error, hosts)| format!("{error} (for {})\n", some_names(hosts)));
    Failure::BadInput(lines.collect::<String>() + "No host was changed.")
}

/// The hosts in `topf.yaml` or, if it lists none, every approved machine that has a name.
fn members(folder: &Folder, bases: Vec<v1::Base>) -> Vec<Member> {
    let machines = bases.into_iter().filter_map(|base| Some((base.machine?, base.documents)));
    let key = |machine: &v1::Machine| machine.name.as_ref().unwrap_or(&machine.id).to_lowercase();
    let mut approved: BTreeMap<_, _> = machines.map(|base| (key(&base.0), base)).collect();
    let mut listed = folder.hosts().to_vec();
    if listed.is_empty() {
        let named =
            |(machine, _): &(v1::Machine, _)| machine.name.clone().zip(machine.role.clone());
        listed.extend(approved.values().filter_map(named));
    }
    let member = |(name, role): (String, String)| {
        let base = approved.remove(&name.to_lowercase());
        let machine = base.as_ref().map(|(machine, _)| machine);
        if let Some(other) = machine.and_then(|m| m.role.as_ref()).filter(|other| **other != role) {
            note(&format!(
                "warning: {name} was approved as a {other}; topf.yaml makes it a {role}"
            ));
        }
        let inventory = machine.and_then(|machine| machine.inventory.clone());
        Member { host: Host { name, role, inventory }, base }
    };
    let members = listed.into_iter().map(member).collect();
    if !approved.is_empty() {
        let others: Vec<_> = approved.into_keys().collect();
        note(&format!("Not in topf.yaml, so left as they are: {}.", some_names(&others)));
    }
    members
}

impl Member {
    fn label(&self, label: &str) -> Option<&String> {
        let own = self.base.as_ref().and_then(|(machine, _)| machine.labels.get(label));
        own.or(match label {
            "name" => Some(&self.host.name),
            "role" => Some(&self.host.role),
            _ => None,
        })
    }
}

fn render(
    folder: &mut Folder,
    member: &Member,
    warnings: &mut BTreeSet<Problem>,
) -> std::result::Result<v1::HostLayer, Errors> {
    let patches = folder.patches(&member.host)?;
    let base =
        member.base.as_ref().map(|(_, system)| merge::load(layers::SYSTEM, system.as_bytes()));
    let layer = v1::HostLayer {
        name: member.host.name.clone(),
        documents: yaml::emit(&patches.documents),
        secrets: patches.secrets.iter().map(Into::into).collect(),
    };
    warnings.extend(patches.onto(base.transpose()?)?.warnings);
    Ok(layer)
}
