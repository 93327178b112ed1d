//! What has to hold, whatever happens. It is judged by the host and the effects, not by the machine's word.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::catalogue::{Catalogue, hostname_file};
use super::host::{FOREIGN, Host};
use crate::model::{Outcome, Revision, RevisionId, Setting, Source, Value, Verdict};
use crate::transaction::{Caller, Machine, Phase, State, Trigger};

/// The simulated operations take a millisecond each.
const SLACK: Duration = Duration::from_millis(200);

/// The slowest retry of a repair or an undo.
const RETRY: Duration = Duration::from_secs(10);
const FULL_PASS: Duration = Duration::from_secs(25);

/// How long the check after the hold may take.
const LAST_CHECK: Duration = Duration::from_secs(15);

struct OpenTrial {
    revision: Revision,
    began: Instant,
    /// Those that were started for it.
    checks: Vec<u64>,
    /// Only a check that passed in time lets a trial outlast its window.
    has_passed_a_check: bool,
}

#[derive(Default)]
pub struct Promises {
    pub proposed: Option<(Revision, Trigger)>,
    /// Whether that revision takes an address away, on a host with hooks.
    pub needs_a_drain: bool,
    /// The end of the pause that this process has been asked for.
    pub paused_until: Option<Instant>,
    /// The latest end of any pause so far.
    last_pause_ends: Option<Instant>,
    trial: Option<OpenTrial>,
    /// Until then the confirmed network may be missing, because of something outside the agent.
    excused_until: Option<Instant>,
    /// Commands that have not had their last answer.
    pub waiting: BTreeSet<Caller>,
    /// Rollbacks that were sent while a change was open, and so are meant for that one.
    pub ending_a_change: BTreeSet<Caller>,
    /// A repair on a full disk added an address, and the process ended before it could record that.
    pub lost_ownership: bool,
    confirmers: BTreeSet<Caller>,
    /// Every revision whose journal has been on the disk.
    journalled: BTreeSet<RevisionId>,
    /// The last outcome that has been looked at.
    judged: u64,
}

impl Promises {
    pub fn process_ended(&mut self) {
        (self.trial, self.waiting, self.judged, self.paused_until) = Default::default();
    }

    /// A daemon that starts has no excuse: it puts the confirmed network in place at once.
    pub fn daemon_started(&mut self) {
        self.excused_until = None;
    }

    pub fn disturbed(&mut self, now: Instant, raises_an_event: bool) {
        let delay = if raises_an_event { RETRY } else { FULL_PASS };
        self.excused_until = self.excused_until.max(Some(now + delay + SLACK));
    }

    pub fn paused(&mut self, until: Instant) {
        self.paused_until = Some(until);
        self.last_pause_ends = self.last_pause_ends.max(Some(until));
    }

    pub fn is_paused(&self, now: Instant) -> bool {
        self.paused_until.is_some_and(|until| now + SLACK < until)
    }

    /// No change that someone has asked for begins in a pause, or disrupts a host that is not drained.
    pub fn trial_began(&mut self, host: &Host, now: Instant) {
        let (revision, trigger) = self.proposed.take().expect("a trial with no proposal");
        if !matches!(trigger, Trigger::Boot | Trigger::Fallback) {
            assert!(host.is_drained || !self.needs_a_drain, "the host was not drained");
            assert!(trigger == Trigger::Release || !self.is_paused(now), "a change in a pause");
        }
        self.trial =
            Some(OpenTrial { revision, began: now, checks: Vec::new(), has_passed_a_check: false });
    }

    pub fn check_started(&mut self, id: u64) {
        self.trial.iter_mut().for_each(|trial| trial.checks.push(id));
    }

    pub fn check_passed(&mut self, id: u64, now: Instant) {
        let counts =
            |it: &&mut OpenTrial| it.checks.contains(&id) && now <= it.began + it.revision.window();
        if let Some(trial) = self.trial.as_mut().filter(counts) {
            trial.has_passed_a_check = true;
        }
    }

    pub fn answered(&mut self, caller: Caller) {
        assert!(self.waiting.remove(&caller), "{caller:?} was answered twice");
    }

    /// Nothing of a change is written before its journal is on the disk.
    pub fn change_is_written(&mut self, host: &Host) {
        let journal = host.disk.journal.as_ref().expect("a change is written with no journal");
        assert_eq!(Some(&journal.revision), self.trial.as_ref().map(|trial| &trial.revision));
        self.journalled.insert(journal.revision.id());
    }

    pub fn operator_confirms(&mut self, caller: Caller) {
        self.confirmers.insert(caller);
    }

    /// A trial is committed only on a check that passed in time, or on an operator's word.
    pub fn committed(&self, outcome: &Outcome) {
        let trial = self.trial.as_ref().expect("a commit with no trial");
        let Revision { source, confirm_within, .. } = &trial.revision;
        let is_a_trial = *source == Source::Controller || confirm_within.is_some();
        let is_kept = outcome.verdict == Verdict::Applied && !outcome.at_boot;
        if is_a_trial && is_kept || outcome.fell_back.is_some() {
            let is_confirming = !self.confirmers.is_disjoint(&self.waiting);
            assert!(trial.has_passed_a_check || is_confirming, "nobody confirmed it");
        }
    }

    pub fn assert_after_step(
        &mut self,
        machine: &Machine,
        is_daemon: bool,
        host: &Host,
        catalogue: &Catalogue,
        now: Instant,
    ) {
        match machine.phase() {
            Phase::Trying(_) => self.assert_deadline(machine),
            _ if is_daemon && machine.phase().fault().is_none() => {
                self.assert_confirmed_network(host, catalogue, now);
            }
            _ => {}
        }
        assert!(
            host.troubles.nic_gone || host.network().contains(&FOREIGN),
            "a foreign address went"
        );
        let state = &machine.current().state;
        let latest = state.history.last().map_or(0, |outcome| outcome.sequence);
        if std::mem::replace(&mut self.judged, latest) != latest {
            assert_one_outcome_each(state);
        }
    }

    /// The machine is woken exactly when it asks to be, so it has to ask in time.
    fn assert_deadline(&self, machine: &Machine) {
        let OpenTrial { revision, began, has_passed_a_check, .. } = self.trial.as_ref().unwrap();
        let mut deadline = *began + revision.window();
        if *has_passed_a_check {
            deadline += revision.hold.unwrap_or(Duration::from_secs(5)) + LAST_CHECK;
        }
        let wakes_at =
            machine.wakes_at().expect("a trial is open, and nothing will wake the agent");
        assert!(wakes_at <= deadline + SLACK, "the deadline of {revision} is missed");
    }

    /// Outside a trial the kernel holds what the disk says is confirmed, whatever is wrong with
    /// files, services or the disk itself.
    fn assert_confirmed_network(&self, host: &Host, catalogue: &Catalogue, now: Instant) {
        let is_excused = self.excused_until.is_some_and(|until| now <= until);
        // A pause keeps what people have done, but never keeps the network from coming up.
        let is_spared = host.is_meddled_with
            && self.last_pause_ends.is_some_and(|end| now <= end + RETRY + SLACK);
        if is_excused || is_spared || host.troubles.kernel_refuses || host.troubles.nic_gone {
            return;
        }
        let running = host.disk.running.revision.as_ref().and_then(|it| catalogue.find(&it.hash));
        if let Some(running) = running {
            assert!(host.network().contains(&running.address), "the confirmed address is missing");
        }
    }

    /// Once nothing is wrong any more, everything comes to rest.
    pub fn assert_at_rest(&self, machine: &Machine, host: &Host, catalogue: &mut Catalogue) {
        assert!(matches!(machine.phase(), Phase::Idle), "the agent never comes to rest");
        assert!(self.waiting.is_empty(), "{:?} never had an answer", self.waiting);
        let state = &host.disk;
        assert!(state.journal.is_none() && state.pause.is_none());
        assert!(!host.is_cordoned && state.drained.is_none(), "the host stays drained");
        assert_eq!(state.history, machine.current().state.history, "an outcome was never saved");
        for revision in &self.journalled {
            assert!(
                state.history.iter().any(|it| it.revision == *revision),
                "{revision:?} has no outcome"
            );
        }
        let running = catalogue.parse(state).running;
        let desired = catalogue.desired(&running);
        assert!(desired.addresses.iter().all(|address| host.addresses.contains(address)));
        for (setting, value) in &desired.settings {
            assert_eq!(host.file(setting), *value, "{setting} is not in place");
        }
        assert!(!state.fallback.rescue, "the rescue outlasts its cause");

        // A release leaves addresses in place, as a rollback does with adopted ones. Replacing a
        // stuck undo gives up on its files.
        let has = |test: fn(&Outcome) -> bool| state.history.iter().any(test);
        if !self.lost_ownership
            && !has(|it| {
                matches!(it.verdict, Verdict::Applied | Verdict::Unchanged)
                    && it.requested_by != "apply"
            })
        {
            assert_eq!(
                host.addresses.len(),
                desired.addresses.len() + 1,
                "an address was left behind"
            );
        }
        if !has(|outcome| outcome.reason.contains("replaces an undo")) {
            assert!(!host.owes_reload, "a service was never told");
            for setting in [Setting::Resolved, hostname_file()] {
                let is_wanted = desired.setting(&setting).is_some();
                assert!(
                    is_wanted || host.file(&setting) == Value::Absent,
                    "{setting} was left behind"
                );
            }
        }
    }
}

/// A revision ends once when it is requested, and once more if it is tried at a boot. Only a failed
/// probation takes it back after that.
fn assert_one_outcome_each(state: &State) {
    let mut ended = BTreeMap::new();
    for outcome in state.history.iter().filter(|it| it.fell_back.is_none()) {
        let is_interim = matches!(outcome.verdict, Verdict::Unverified | Verdict::UndoFailed);
        // Each delivery of an outdated revision is refused.
        if !outcome.reason.contains("has already seen") {
            let earlier = ended.insert((&outcome.revision, outcome.at_boot), is_interim);
            assert_ne!(earlier, Some(false), "{:?} has ended twice", outcome.revision);
        }
        // The controller sends it again, so a staged one is staged again.
        if outcome.verdict == Verdict::Unverified {
            ended.remove(&(&outcome.revision, false));
        }
    }
}
