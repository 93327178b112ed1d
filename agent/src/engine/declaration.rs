//! Proposes a `network:` declaration. It leaves the stored revision and the ownership record alone.

use std::collections::BTreeSet;

use belay_documents::model::Declaration;
use belay_protocol::v1::{self, Action, Class};

use super::Engine;
use super::proposal::{Occasion, PREVIEW, Proposal, Subject};
use crate::control::Failure;
use crate::network::Link;
use crate::plan::{Snapshot, Words, Write};
use crate::reconcile::Goal;
use crate::store::Revision;
use crate::{persist, resolve, settings};

impl Engine {
    pub(super) fn propose_declarations(
        &mut self,
        declarations: &[Declaration],
        revision: Revision,
        snapshot: Snapshot,
    ) -> Result<Proposal, Failure> {
        if revision.mode == v1::Mode::Staged {
            return Err(Failure::Input(
                "a `network:` declaration is not stored, so it cannot be staged; leave out --mode"
                    .into(),
            ));
        }
        let links = self.declared_links(declarations, &snapshot)?;
        let mut declared = resolve::declare(&links, &snapshot);
        let (mut files, mut steps) = (Vec::new(), Vec::new());
        for &(declaration, link) in &links {
            for (file, content) in
                persist::wanted(&self.paths, declaration, link).map_err(Failure::of)?
            {
                if settings::read(&self.paths, &file).map_err(Failure::of)? != content {
                    declared.note(declaration, "persist", None, Some(file.to_string()));
                    let description =
                        Words(&snapshot).write(&Write::Setting(file.clone(), content.clone()));
                    steps.push(v1::Step {
                        action: Action::Change.into(),
                        description,
                        class: Class::Live.into(),
                        ..v1::Step::default()
                    });
                    files.push((file, content));
                }
            }
        }
        let survey = self.reconciler.survey_from(
            snapshot,
            Goal::State(&declared.desired),
            &declared.surplus,
            PREVIEW,
        );
        let reboot_required = self.store.staged.is_some();
        Ok(Proposal {
            revision,
            occasion: Occasion::Request,
            subject: Subject::Declarations { desired: declared.desired, files },
            owned: declared.surplus,
            excused: BTreeSet::new(),
            survey: Some(survey.map_err(Failure::of)?),
            report: v1::Plan {
                changes: declared.changes,
                steps,
                reboot_required,
                ..v1::Plan::default()
            },
        })
    }

    fn declared_links<'a>(
        &self,
        declarations: &'a [Declaration],
        host: &'a Snapshot,
    ) -> Result<Vec<(&'a Declaration, &'a Link)>, Failure> {
        let facts = host.facts();
        let mut managed = self.running.network(&facts).links;
        managed.extend(
            self.staged_config().into_iter().flat_map(|staged| staged.network(&facts).links),
        );
        let find = |declaration: &'a Declaration| {
            let Declaration { position, label, interface: name, .. } = declaration;
            match host.link_named(name) {
                _ if managed.contains_key(name) => Err(Failure::Input(format!(
                    "{position}: network.{label}.interface: the stored revision manages {name}; change it there, or remove it from there first"
                ))),
                Some(link) => Ok((declaration, link)),
                None => Err(Failure::of(format!(
                    "{position}: network.{label}.interface: there is no link {name}; {}",
                    links_here(host)
                ))),
            }
        };
        declarations.iter().map(find).collect()
    }
}

pub fn links_here(host: &Snapshot) -> String {
    let describe = |link: &Link| match link.permanent_mac() {
        Some(mac) => format!("{} ({mac})", link.name()),
        None => link.name().to_owned(),
    };
    format!("this host has {}", host.links.iter().map(describe).collect::<Vec<_>>().join(", "))
}
