//! Remembers how the controller is reached, and notices when that NIC is gone for good.

use std::time::{Duration, Instant};

use super::{Activity, Engine};
use crate::network::Device;
use crate::resolve::Management;
use crate::{plan, uplink};

/// A manager that decides against a link says so in a file, which raises no event.
const BOOTSTRAP_LOOK_AGAIN: Duration = Duration::from_secs(5);

impl Engine {
    pub(super) fn note_management(&mut self) {
        if self.fault.is_some()
            || self.store.fallback.rescue && !matches!(self.activity, Activity::Idle)
        {
            return;
        }
        let controller = uplink::last_addresses(&self.paths);
        let Ok(host) = self.reconciler.read_links() else { return };
        let paths = self.reconciler.kernel.management_paths(&controller).unwrap_or_default();
        let Some(path) = paths.iter().find(|path| controller.contains(&path.peer)) else { return };
        // Any other path ends a rescue, since its NICs are there.
        if self.store.fallback.rescue && self.survey.resolved.spare.contains(host.name(&path.link))
        {
            return;
        }
        let mut management = Management::default();
        for link in plan::carriers(&path.link, &host).into_iter().filter_map(|id| host.link(id)) {
            match link.device {
                Some(Device::Vlan { id, mode, .. }) => management.vlan = Some((id, mode)),
                _ if link.facts.physical => management.nics.push(link.id.clone()),
                _ => {}
            }
        }
        if self.store.fallback.management != management {
            self.store.note(|state| state.fallback.management = management);
        }
    }

    /// When rescue starts, if things stay as they are.
    pub(super) fn rescue_at(&self) -> Option<Instant> {
        let (services, fallback) = (self.services.as_ref()?, &self.store.fallback);
        let at_risk = !fallback.rescue
            && matches!(self.activity, Activity::Idle)
            && fallback.management.is_gone(&self.survey.snapshot);
        Some(services.unreachable_since? + services.settings.rescue_after?)
            .filter(|_| at_risk && self.fault.is_none())
    }

    pub(super) fn poll_rescue(&mut self, now: Instant) {
        let Some(services) = &self.services else { return };
        let fallback = &self.store.fallback;
        if fallback.bootstrap && services.unreachable_since.is_some() {
            self.repairs.request(now + BOOTSTRAP_LOOK_AGAIN);
        }
        let rescue = match fallback.rescue {
            true => {
                services.settings.rescue_after.is_some()
                    && fallback.management.is_gone(&self.survey.snapshot)
            }
            false => self.rescue_at().is_some_and(|at| now >= at),
        };
        if rescue != fallback.rescue {
            if rescue {
                tracing::warn!(
                    "the NIC that carried management is gone; running DHCP on the unclaimed ones"
                );
            }
            self.store.note(|state| state.fallback.rescue = rescue);
            self.repairs.request(now);
        }
    }
}
