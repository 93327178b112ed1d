//! Keeps the running configuration in place: at start, as links and leases come and go, and against drift.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::backoff::Backoff;
use super::context::{Context, Handover};
use super::pass::{End, Pass, Purpose};
use super::{Current, Effect, Level, Survey, Target, Task, pause};
use crate::model::{Owned, Step};
use crate::plan::{self, Manner, Words, Write};

const RETRY: Duration = Duration::from_secs(5);

/// Catches the changes that raise no event, such as a new hostname or a volume that fills up, in
/// time for a problem to be reported within a minute of its start and its end.
pub const FULL_PASS_INTERVAL: Duration = Duration::from_secs(25);

const LONGEST_REST: Duration = Duration::from_secs(1);

/// How the daemon looks after the host between changes.
#[derive(Clone, Copy)]
pub struct Upkeep {
    /// Put back what another program changes, rather than only report it.
    pub repairs_drift: bool,
    /// Run DHCP on the NICs that nobody configures.
    pub bootstrap: bool,
    /// `None` turns rescue off.
    pub rescue_after: Option<Duration>,
    /// The daemon has run before in this boot, so the configuration has been in place.
    pub restarted: bool,
}

/// When the host is next read.
#[derive(Default)]
pub struct Schedule {
    due: Option<Instant>,
    started: Option<Instant>,
    rested_at: Option<Instant>,
}

impl Schedule {
    pub fn due_at(time: Instant) -> Self {
        Self { due: Some(time), ..Self::default() }
    }

    pub fn request(&mut self, at: Instant) {
        let at = self.rested_at.map_or(at, |rested| rested.max(at));
        self.due = Some(self.due.map_or(at, |due| due.min(at)));
    }

    pub fn due(&self) -> Option<Instant> {
        self.due
    }

    pub fn take_due(&mut self, now: Instant) -> bool {
        self.started = self.due.take_if(|due| *due <= now).map(|_| now);
        self.started.is_some()
    }

    /// Rests for as long as the pass took, so that a storm of events leaves the CPU to others.
    pub fn pass_ended(&mut self, now: Instant) {
        if let Some(started) = self.started.take() {
            self.rested_at = Some(now + (now - started).min(LONGEST_REST));
        }
    }
}

/// What tells drift from a step that is simply due, as for a new lease.
#[derive(Default)]
enum Reference {
    /// The configuration has yet to be put in place, so nothing is drift.
    #[default]
    None,
    /// An earlier process put it in place, so all that differs is drift.
    Inherited,
    Reading(Arc<Survey>),
}

#[derive(Default)]
pub struct Repair {
    repairs_drift: bool,
    reference: Reference,
    /// Whether the latest pass found drift in something that decides whether packets pass.
    network_has_drifted: bool,
    backoff: Backoff,
    error: Option<String>,
}

impl Repair {
    pub(super) fn new(&Upkeep { repairs_drift, restarted, .. }: &Upkeep) -> Self {
        let reference = if restarted { Reference::Inherited } else { Reference::None };
        Self { repairs_drift, reference, ..Self::default() }
    }

    /// Why the running configuration could not be put in place.
    pub fn error(&self) -> Option<&str> {
        self.error.as_deref()
    }

    /// Whether another program keeps undoing the repairs.
    pub fn is_fighting(&self, now: Instant) -> bool {
        self.backoff.fighting_until(now).is_some()
    }

    pub(super) fn network_has_drifted(&self) -> bool {
        self.network_has_drifted
    }

    pub fn target(current: &Current) -> Target {
        let in_journal = current.state.journal.iter().flat_map(|it| &it.undo.restore.settings);
        Target {
            goal: current.goal(&current.running, None),
            owned: Arc::new(current.state.owned.clone()),
            task: Task::Repair { skip: in_journal.map(|(setting, _)| setting.clone()).collect() },
        }
    }

    pub(super) fn set_reference(&mut self, survey: Arc<Survey>) {
        self.reference = Reference::Reading(survey);
    }

    /// Forgets the reference, so that what an undo leaves for the repair does not count as drift.
    /// While the undo is unfinished, a reference inherited from an earlier process is kept.
    pub(super) fn after_undo(&mut self, is_restored: bool) {
        if is_restored || !matches!(self.reference, Reference::Inherited) {
            self.reference = Reference::None;
        }
    }

    /// The pass that follows from a first reading. It leaves drift alone if told to, in a pause,
    /// or while a fight calls for a break.
    pub(super) fn pass(
        &mut self,
        target: Target,
        survey: &Survey,
        schedule: &mut Schedule,
        cx: &mut Context,
    ) -> Pass {
        let now = cx.now.instant;
        let mut drift = match &self.reference {
            Reference::None => Vec::new(),
            Reference::Inherited => drift(survey, survey, &target.owned),
            Reference::Reading(before) => drift(before, survey, &target.owned),
        };
        // A setting that only waits for its service to read it has not drifted.
        drift.retain(|write| match write {
            Write::Kernel(_) => true,
            Write::Setting(setting, value) => {
                cx.handover == Handover::Idle
                    && survey.snapshot.settings.get(setting) != Some(value)
            }
        });
        // Guests may be using the VFs that are there, so only a boot or a change takes them away.
        let mut spared = Vec::new();
        if !matches!(self.reference, Reference::None) {
            spared = tuning_that_removes_vfs(survey);
            drift.retain(|write| !spared.contains(write));
        }
        self.network_has_drifted = drift.iter().any(decides_traffic);
        let backs_off = self.backoff.delayed_until(now).filter(|_| !drift.is_empty());
        if self.repairs_drift && backs_off.is_none() && !pause::spares_drift(cx) {
            self.count(&std::mem::take(&mut drift), survey, cx);
        }
        if let Some(time) = backs_off.or(self.backoff.fighting_until(now)) {
            schedule.request(time);
        }
        Pass::new(target, Purpose::Repair { leave: [drift, spared].concat() })
    }

    fn count(&mut self, drift: &[Write], survey: &Survey, cx: &mut Context) {
        let Some(first) = drift.first() else { return };
        let (now, first) = (cx.now.instant, Words(&survey.snapshot).write(first));
        let was_fighting = self.is_fighting(now);
        self.backoff.repaired(now);
        cx.emit(Effect::CountRepair);
        if !self.is_fighting(now) {
            cx.log(Level::Info, format!("repairing drift: {first} (of {} steps)", drift.len()));
        } else if !was_fighting {
            let text = "another program keeps fighting over what Belay owns; backing off from";
            cx.log(Level::Warning, format!("{text}: {first}"));
        }
    }

    pub(super) fn pass_ended(&mut self, end: End, schedule: &mut Schedule, cx: &mut Context) {
        let survey = match end {
            End::Reached(survey) => {
                self.error = None;
                pause::note_in_place(cx);
                self.set_reference(survey.clone());
                Some(survey)
            }
            // Keep the old reference, or the settings that wait would count as drift.
            End::Waiting(survey) => survey,
            End::Failed(error, survey) => {
                if self.error.as_ref() != Some(&error) {
                    let text = format!("cannot put the running configuration in place: {error}");
                    cx.log(Level::Error, text);
                }
                self.error = Some(error);
                schedule.request(cx.now.instant + RETRY);
                survey.inspect(|survey| self.set_reference(survey.clone()))
            }
        };
        let Some(survey) = survey else { return };
        if cx.state().macs != survey.resolved.macs && survey.resolved.waiting.is_empty() {
            cx.note(|state| state.macs.clone_from(&survey.resolved.macs));
        }
        cx.follow(survey);
    }
}

fn decides_traffic(write: &Write) -> bool {
    match write {
        Write::Setting(..) | Write::Kernel(Step::TuneNic(..)) => false,
        // udev sets `rp_filter` on every new link, and a harmful value shows without a boot.
        Write::Kernel(Step::SetSysctl(it, _)) => it.can_cut_traffic() && it.name != "rp_filter",
        Write::Kernel(_) => true,
    }
}

/// The steps that would take away a NIC's VFs, and that NIC's other tuning steps, which were
/// planned for the new VFs.
fn tuning_that_removes_vfs(Survey { plan, snapshot, .. }: &Survey) -> Vec<Write> {
    let nics = plan::nics_losing_vfs(&plan.steps, snapshot);
    let writes = plan.steps.iter().map(|step| &step.write);
    let tunes =
        |it: &&Write| matches!(it, Write::Kernel(Step::TuneNic(id, _)) if nics.contains(id));
    writes.filter(tunes).cloned().collect()
}

/// The steps that another program has made necessary, as against a new lease or a link that has arrived.
fn drift(before: &Survey, now: &Survey, owned: &Owned) -> Vec<Write> {
    let index = |survey: &Survey, id| survey.snapshot.link(id).map(|link| link.facts.index);
    let mut nics = now.resolved.desired.links.iter().filter(|(_, link)| link.device().is_none());
    if now.plan.steps.is_empty() || nics.any(|(id, _)| index(before, id) != index(now, id)) {
        return Vec::new();
    }
    let mut writes: Vec<Write> = now.plan.steps.iter().map(|step| step.write.clone()).collect();
    if before.resolved.desired != now.resolved.desired {
        let anyway = plan::plan(&before.resolved.desired, &now.snapshot, owned, Manner::Complete);
        // A file's wanted content includes the host's own lines, so an edit changes that too.
        let was_edited = |write: &Write| {
            let Write::Setting(setting, _) = write else { return false };
            let earlier = before.snapshot.settings.get(setting);
            earlier.is_some_and(|value| now.snapshot.settings.get(setting) != Some(value))
        };
        writes.retain(|it| was_edited(it) || anyway.steps.iter().any(|step| step.write == *it));
    }
    writes
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{LinkId, Sysctl};

    #[test]
    fn drift_in_a_sysctl_may_be_a_cure_only_if_that_can_cut_traffic() {
        for (name, counts) in [("accept_ra", true), ("rp_filter", false), ("dad_transmits", false)]
        {
            let step = Step::SetSysctl(Sysctl::ipv6(&LinkId::named("eth0"), name), "0".into());
            assert_eq!(decides_traffic(&Write::Kernel(step)), counts, "{name}");
        }
    }
}
