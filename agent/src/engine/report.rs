//! Puts a proposal's changes and steps into the form that operators see.

use belay_documents::Change;
use belay_protocol::v1::{self, Class};

use super::Engine;
use crate::control::Failure;
use crate::network::{Device, LinkChange, Step};
use crate::plan::{self, Words, Write};
use crate::reconcile::Survey;
use crate::settings::Setting;
use crate::uplink;

impl Engine {
    pub(super) fn report_steps(
        &mut self,
        survey: &Survey,
        report: &mut v1::Plan,
    ) -> Result<(), Failure> {
        report
            .waiting
            .extend(survey.resolved.waiting.iter().map(|it| format!("{}: {}", it.name, it.reason)));
        report.warnings.extend(survey.plan.warnings.iter().cloned());
        if survey.plan.steps.is_empty() {
            return Ok(());
        }
        let controller = uplink::last_addresses(&self.paths);
        let paths = self.reconciler.kernel.management_paths(&controller).map_err(Failure::of)?;
        let by_name = uplink::is_found_by_name(&self.paths);
        let reboot_class_now =
            report.changes.iter().any(|it| it.class() == Class::RebootRequired && !it.held);
        let steps = survey.plan.steps.iter().map(|step| v1::Step {
            action: step.write.action().into(),
            description: Words(&survey.snapshot).write(&step.write),
            class: if reboot_class_now && is_structural(&step.write) {
                Class::RebootRequired
            } else {
                Class::Live
            }
            .into(),
            may_cut_management: plan::may_cut(&step.write, &paths, by_name, &survey.snapshot),
            irreversible: false,
            side_effects: step.side_effects.clone(),
        });
        report.steps.splice(..0, steps);
        report.may_cut_management = report.steps.iter().any(|step| step.may_cut_management);
        Ok(())
    }
}

/// Whether a change does anything on the host, now or at the next boot.
pub fn takes_effect(change: &v1::Change) -> bool {
    matches!(change.class(), Class::Live | Class::RebootRequired)
}

/// A document that stops giving a link setting leaves it as it is.
pub fn explain_kept_settings(changes: &mut [v1::Change]) {
    let is_setting = |path: &str| [".mtu", ".multicast"].iter().any(|field| path.ends_with(field));
    for change in
        changes.iter_mut().filter(|it| it.action() == v1::Action::Remove && is_setting(&it.path))
    {
        change.reason.get_or_insert_with(|| {
            "a link that stays keeps this setting; give the value you want".into()
        });
    }
}

pub fn hold_all(changes: &mut [v1::Change]) {
    for change in changes.iter_mut().filter(|it| takes_effect(it) && !it.held) {
        (change.held, change.reason) = (true, Some("the revision is staged".into()));
    }
}

fn is_structural(write: &Write) -> bool {
    use LinkChange::{Alias, Bond, BondPrimary, Bridge, Mac, Master};
    match write {
        Write::Kernel(Step::CreateLink { device, .. }) => !matches!(device, Device::Vlan { .. }),
        Write::Kernel(Step::ChangeLink(_, change)) => {
            matches!(
                change,
                Alias(_) | Mac(_) | Master(_) | Bond { .. } | BondPrimary(_) | Bridge { .. }
            )
        }
        Write::Kernel(_) => false,
        Write::Setting(setting, _) => *setting == Setting::Hostname,
    }
}

pub fn wire_change(change: Change) -> v1::Change {
    let class = match change.class {
        belay_documents::Class::Live => Class::Live,
        belay_documents::Class::RebootRequired => Class::RebootRequired,
        belay_documents::Class::InstallTimeOnly => Class::InstallTimeOnly,
        belay_documents::Class::Unmanaged => Class::Unmanaged,
    };
    let action = match change.action {
        belay_documents::Action::Add => v1::Action::Add,
        belay_documents::Action::Change => v1::Action::Change,
        belay_documents::Action::Remove => v1::Action::Remove,
    };
    let Change { path, name, before, after, held, reason, .. } = change;
    v1::Change {
        path,
        name,
        class: class.into(),
        action: action.into(),
        before,
        after,
        held,
        reason,
    }
}
