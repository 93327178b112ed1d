//! Runs the machine on a simulated host and clock. Slow effects take a random time, and the process
//! can be killed between any two effects or writes.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::catalogue::{Catalogue, nic};
use super::host::Host;
use super::promises::Promises;
use crate::checks::Controller;
use crate::model::{Baseline, Preview, Reach, Reading, Setting, Snapshot, Value};
use crate::plan::Write;
use crate::resolve::Management;
use crate::transaction::{
    Answer, Caller, Completion, Connection, Diagnosis, Effect, Event, Hooks, Job, Machine,
    Operation, Phase, Request, Role, Time,
};

/// From at once to longer than any window.
const DELAYS_MS: [u64; 8] = [0, 1, 5, 20, 300, 3_000, 10_000, 35_000];

/// A slow effect that is under way.
enum Pending {
    Disks,
    Baseline,
    Measurement { id: u64, controller: Option<bool>, has_failed: bool },
    Check { id: u64, passed: bool },
    Diagnosis { id: u64, diagnosis: Diagnosis },
    Handover(Job, Vec<(Setting, Value)>),
    Hooks { is_before: bool, is_cancelled: bool },
    RebootCommand(Result<(), String>),
}

struct Killed;

pub struct World<'a> {
    pub rng: Rng,
    pub catalogue: &'a mut Catalogue,
    pub host: Host,
    pub promises: Promises,
    pub machine: Option<Machine>,
    pub now: Instant,
    /// The process dies when it has done this many more things.
    pub killed_after: Option<u32>,
    /// Nothing takes long, and no measurement fails by chance.
    pub is_calm: bool,
    /// The reboot command fails.
    pub stays_up: bool,
    /// How long hooks take, if that is not left to chance.
    pub hook_time: Option<Duration>,
    /// What has happened, to explain a failure.
    pub trace: Option<Vec<String>>,
    start: Instant,
    is_daemon: bool,
    connection: Connection,
    pending: BTreeMap<(Instant, u64), Pending>,
    serial: u64,
}

impl<'a> World<'a> {
    pub fn new(seed: u64, catalogue: &'a mut Catalogue, start: Instant) -> Self {
        let mut host = Host::default();
        host.boot();
        Self {
            rng: Rng::with_seed(seed),
            catalogue,
            host,
            promises: Promises::default(),
            machine: None,
            now: start,
            killed_after: None,
            is_calm: false,
            stays_up: false,
            hook_time: None,
            trace: None,
            start,
            is_daemon: false,
            connection: Connection::NoController,
            pending: BTreeMap::new(),
            serial: 0,
        }
    }

    pub fn note(&mut self, what: impl FnOnce() -> String) {
        let network = self.trace.is_some().then(|| self.host.network());
        if let Some(trace) = &mut self.trace {
            trace.push(format!("{:?} {}", network.unwrap_or_default(), what()));
        }
    }

    /// A command has to be given its request next.
    pub fn start(&mut self, role: Role, fault: Option<String>) {
        let (current, boot_id) =
            (self.catalogue.parse(&self.host.disk), self.host.boots.to_string());
        self.machine = Some(Machine::new(role, current, fault, boot_id, self.time()));
        self.is_daemon = matches!(role, Role::Daemon(_));
        if self.is_daemon {
            self.promises.daemon_started();
            self.connection = Connection::Down;
            self.send(Event::Connection(Connection::Down));
        }
    }

    pub fn kill(&mut self) {
        let is_unsaved = |it: &Machine| it.current().state.owned != self.host.disk.owned;
        self.promises.lost_ownership |=
            self.host.troubles.disk_full && self.machine.as_ref().is_some_and(is_unsaved);
        // A handover that is cut short may have written the file, and not reloaded the service.
        for pending in std::mem::take(&mut self.pending).into_values() {
            if let Pending::Handover(_, settings) = pending
                && let Some((Setting::Resolved, value)) =
                    settings.first().filter(|_| self.rng.bool())
            {
                self.host.files.insert(Setting::Resolved, value.clone());
                self.host.owes_reload = true;
            }
        }
        (self.machine, self.killed_after, self.is_daemon) = (None, None, false);
        self.promises.process_ended();
    }

    pub fn has_daemon(&self) -> bool {
        self.is_daemon
    }

    pub fn request(&mut self, request: Request) {
        self.serial += 1;
        self.promises.waiting.insert(Caller(self.serial));
        if matches!(request, Request::Confirm { .. }) {
            self.promises.operator_confirms(Caller(self.serial));
        }
        let phase = self.machine.as_ref().map(Machine::phase);
        let is_open = matches!(phase, Some(Phase::Trying(_) | Phase::Undoing(_)))
            || self.pending.values().any(|it| matches!(it, Pending::Baseline));
        if is_open && matches!(request, Request::Rollback(_)) {
            self.promises.ending_a_change.insert(Caller(self.serial));
        }
        self.send(Event::Request(Caller(self.serial), Box::new(request)));
    }

    pub fn pause(&mut self, length: Duration) {
        self.note(|| format!("pause for {length:?}"));
        if self.machine.as_ref().is_some_and(|it| it.phase().fault().is_none()) {
            self.promises.paused(self.now + length);
        }
        self.host.is_meddled_with = true;
        self.send(Event::Pause { length, requested_by: "pause".into() });
    }

    /// Lets time pass, and wakes the machine exactly when it asks to be.
    pub fn wait(&mut self, duration: Duration) {
        let end = self.now + duration;
        for turns in 0.. {
            assert!(turns < 10_000, "the machine spins");
            if !self.advance(end) {
                break;
            }
        }
        self.now = self.now.max(end);
        self.assert_promises();
    }

    /// Sends the next event. Returns whether there was one before `end`.
    pub fn advance(&mut self, end: Instant) -> bool {
        self.follow_connection();
        let Some(next) = self.next_due().filter(|&next| next <= end) else { return false };
        self.now = self.now.max(next);
        let due = self.pending.first_entry().filter(|first| first.key().0 == next);
        let event = due.map(|first| first.remove()).map_or(Event::Tick, |it| self.finish(it));
        self.send(event);
        true
    }

    fn next_due(&self) -> Option<Instant> {
        let tick = self.machine.as_ref().and_then(Machine::wakes_at);
        tick.into_iter().chain(self.pending.keys().next().map(|(time, _)| *time)).min()
    }

    /// Checks are slow and fail at random, so a fallback may need many tries.
    pub fn wait_out_probation(&mut self) {
        for minutes in 0.. {
            assert!(minutes < 1000, "the probation never ends");
            let was_open = self.machine.as_ref().is_some_and(Machine::is_on_probation);
            if !was_open && minutes == 0 {
                return;
            }
            self.wait(Duration::from_secs(if was_open { 60 } else { 600 }));
            if !was_open {
                return;
            }
        }
    }

    /// Moves the clock to when the machine is next due, but lets the caller's event arrive first.
    pub fn skip_to_next_tick(&mut self) {
        self.now = self.next_due().unwrap_or(self.now).max(self.now);
    }

    fn follow_connection(&mut self) {
        let now = if self.host.reaches_controller() { Connection::Up } else { Connection::Down };
        if self.is_daemon && std::mem::replace(&mut self.connection, now) != now {
            self.send(Event::Connection(now));
        }
    }

    pub fn send(&mut self, event: Event) {
        if self.handle(event).is_err() {
            self.note(|| "killed".into());
            return self.kill();
        }
        self.assert_promises();
        if self.machine.as_ref().is_some_and(Machine::is_finished) {
            self.note(|| "the process ends".into());
            assert!(self.is_daemon || self.promises.waiting.is_empty(), "a command has no answer");
            self.kill();
        }
    }

    fn assert_promises(&mut self) {
        let Some(machine) = &self.machine else { return };
        self.promises.assert_after_step(
            machine,
            self.is_daemon,
            &self.host,
            self.catalogue,
            self.now,
        );
    }

    fn time(&self) -> Time {
        Time { instant: self.now, wall: jiff::Timestamp::UNIX_EPOCH + (self.now - self.start) }
    }

    /// As the real driver does it.
    fn handle(&mut self, event: Event) -> Result<(), Killed> {
        let mut events = VecDeque::from([event]);
        while let Some(event) = events.pop_front() {
            let time = self.time();
            let Some(machine) = &mut self.machine else { break };
            let effects = machine.step(event, time);
            let operations = effects.iter().filter(|it| matches!(it, Effect::Perform(_))).count();
            assert!(operations <= 1, "two operations at once");
            for effect in effects {
                match self.perform(effect)? {
                    Some(event @ Event::Completed(_)) => events.push_front(event),
                    event => events.extend(event),
                }
            }
        }
        Ok(())
    }

    fn survive(&mut self) -> Result<(), Killed> {
        let Some(left) = &mut self.killed_after else { return Ok(()) };
        *left = left.checked_sub(1).ok_or(Killed)?;
        Ok(())
    }

    fn perform(&mut self, effect: Effect) -> Result<Option<Event>, Killed> {
        self.survive()?;
        match effect {
            Effect::Perform(operation) => {
                self.now += Duration::from_millis(1);
                return Ok(Some(Event::Completed(self.operate(operation)?)));
            }
            Effect::Save(state) => return Ok(self.host.store(state).err().map(Event::SaveFailed)),
            Effect::FindManagement if self.host.reaches_controller() => {
                let management = Management { nics: vec![nic()], vlan: None };
                return Ok(Some(Event::ManagementFound("eth0".into(), management)));
            }
            Effect::PreviewDisks(_) => self.start_slow(Pending::Disks),
            Effect::TakeBaseline(..) => self.start_slow(Pending::Baseline),
            Effect::Measure { id, scope } => {
                let is_needed = scope.controller == Controller::Required;
                let controller = is_needed.then(|| self.host.reaches_controller());
                let has_failed = self.rng.u8(..8) == 0 && !self.is_calm;
                self.promises.check_started(id);
                self.start_slow(Pending::Measurement { id, controller, has_failed });
            }
            Effect::Check { id, controller, .. } => {
                let passed =
                    (!controller || self.host.reaches_controller()) && self.rng.u8(..8) > 0;
                self.promises.check_started(id);
                self.start_slow(Pending::Check { id, passed });
            }
            Effect::Diagnose { id } => {
                self.start_slow(Pending::Diagnosis { id, diagnosis: self.host.diagnose() });
            }
            Effect::HandOver(job, settings) => {
                self.note(|| format!("{job:?} hands over {settings:?}"));
                assert!(self.pending.values().all(|it| !matches!(it, Pending::Handover(..))));
                self.start_slow(Pending::Handover(job, settings));
            }
            Effect::AbandonHandover => {
                for pending in self.pending.values_mut() {
                    if let Pending::Handover(_, settings) = pending {
                        settings.truncate(1);
                    }
                }
            }
            Effect::RunHooks(_, hooks) => self.start_hooks(matches!(hooks, Hooks::Before(_))),
            Effect::CancelHooks => {
                self.pending.retain(|_, it| !matches!(it, Pending::Hooks { .. }));
                self.start_for(
                    Duration::ZERO,
                    Pending::Hooks { is_before: true, is_cancelled: true },
                );
            }
            Effect::Reboot => self.reboot()?,
            Effect::CountRepair => {
                assert!(!self.promises.is_paused(self.now), "a repair in a pause")
            }
            Effect::Answer(_, Answer::Note(_)) => {}
            Effect::Answer(_, Answer::Report(report)) if report.trial.is_some() => {}
            Effect::Answer(caller, Answer::Resumed) => {
                self.promises.paused_until = None;
                self.promises.answered(caller);
            }
            Effect::Answer(caller, _) | Effect::Finish(_, Some((caller, _))) => {
                self.promises.answered(caller);
            }
            Effect::Log(_, text) => self.note(|| format!("log: {text}")),
            Effect::CountAttempt => self.promises.trial_began(&self.host, self.now),
            _ => {}
        }
        Ok(None)
    }

    fn start_hooks(&mut self, is_before: bool) {
        self.note(|| format!("hooks start; before: {is_before}"));
        assert!(self.pending.values().all(|it| !matches!(it, Pending::Hooks { .. })));
        if is_before {
            assert!(self.host.disk.drained.is_some(), "a crash would leave the host drained");
            self.host.is_cordoned = true;
        } else {
            let state = &self.machine.as_ref().unwrap().current().state;
            assert!(state.journal.is_none(), "the outcome is not known yet");
        }
        self.host.is_drained = false;
        let pending = Pending::Hooks { is_before, is_cancelled: false };
        match self.hook_time {
            Some(time) => self.start_for(time, pending),
            None => self.start_slow(pending),
        }
    }

    /// The command may also fail, or succeed and do nothing.
    fn reboot(&mut self) -> Result<(), Killed> {
        assert!(self.host.is_drained || !self.host.has_hooks, "the host was not drained");
        self.note(|| "the reboot command runs".into());
        let result = match self.rng.u8(..if self.is_calm { 1 } else { 4 }) {
            _ if self.stays_up => Err("no".into()),
            0 | 1 => {
                self.kill();
                self.host.boot();
                return Err(Killed);
            }
            2 => Err("no".into()),
            _ => Ok(()),
        };
        self.start_slow(Pending::RebootCommand(result));
        Ok(())
    }

    fn operate(&mut self, operation: Operation) -> Result<Completion, Killed> {
        let phase = self.machine.as_ref().map(Machine::phase);
        let is_faulted = matches!(phase, Some(Phase::Faulted(_)));
        assert!(
            !is_faulted || matches!(operation, Operation::Observe { .. }),
            "a faulted agent writes"
        );
        Ok(match operation {
            Operation::Propose(submission, current) => {
                self.note(|| format!("proposing {}", submission.revision));
                let is_misdirected = |(caller, _)| self.promises.ending_a_change.contains(&caller);
                assert!(
                    !submission.caller.is_some_and(is_misdirected),
                    "a rollback goes too far back"
                );
                self.promises.proposed = Some((submission.revision.clone(), submission.trigger));
                let proposal = self.host.propose(&submission, &current, self.catalogue);
                let mut steps = proposal.iter().flat_map(|it| &it.preview.steps);
                self.promises.needs_a_drain = self.host.has_hooks && steps.any(|it| it.disruptive);
                Completion::Proposed(proposal.map(Box::new))
            }
            Operation::Observe { target, follows_own_writes } => Completion::Observed(Ok(
                Box::new(self.host.survey(&target, follows_own_writes, self.catalogue)),
            )),
            Operation::CheckAddresses(_) => Completion::Finished(if self.rng.u8(..16) > 0 {
                Ok(())
            } else {
                Err("in use".into())
            }),
            Operation::Store(state) => {
                let known = self.machine.as_ref().and_then(|it| it.current().state.history.last());
                if let Some(outcome) = state.history.last().filter(|last| Some(*last) != known) {
                    self.promises.committed(outcome);
                }
                let stored = self.host.store(state);
                self.survive()?;
                Completion::Finished(stored)
            }
            Operation::Write { survey, job, .. } => {
                self.note(|| format!("{job:?}: {:?}", survey.describe_steps().collect::<Vec<_>>()));
                if job == Job::Change {
                    self.promises.change_is_written(&self.host);
                }
                let mut result = Ok(());
                for step in &survey.plan.steps {
                    self.survive()?;
                    assert!(!matches!(&step.write, Write::Setting(it, _) if it.needs_a_service()));
                    if result.is_ok() || job != Job::Change {
                        result = self.host.write(&step.write).and(result);
                    }
                }
                Completion::Finished(result)
            }
        })
    }

    fn start_slow(&mut self, pending: Pending) {
        let delays = DELAYS_MS.into_iter().filter(|&ms| !self.is_calm || ms <= 3_000);
        let delay = Duration::from_millis(self.rng.choice(Vec::from_iter(delays)).unwrap());
        self.start_for(delay, pending);
    }

    fn start_for(&mut self, delay: Duration, pending: Pending) {
        self.serial += 1;
        self.pending.insert((self.now + delay, self.serial), pending);
    }

    fn finish(&mut self, pending: Pending) -> Event {
        match pending {
            Pending::Disks => Event::DisksPreviewed(Preview::default()),
            Pending::Baseline => Event::BaselineTaken(match self.rng.u8(..32) {
                0 if !self.is_calm => Err("no netlink".into()),
                _ => Ok(Baseline::default()),
            }),
            Pending::Measurement { id, has_failed: true, .. } => {
                Event::Measured { id, reading: Err("no".into()) }
            }
            Pending::Measurement { id, controller, .. } => {
                let phase = self.machine.as_ref().map(Machine::phase);
                let is_last = matches!(phase, Some(Phase::Trying(it)) if it.proposal().probes(&[]).is_empty());
                if is_last && controller != Some(false) {
                    self.promises.check_passed(id, self.now);
                }
                let reach = |is_reached: bool| is_reached.then(Reach::default).ok_or("no".into());
                let (host, controller) = (Snapshot::default(), controller.map(reach));
                let reading = Reading { host, answering: Default::default(), controller };
                Event::Measured { id, reading: Ok(Box::new(reading)) }
            }
            Pending::Check { id, passed: false } => Event::Checked { id, result: Err("no".into()) },
            Pending::Check { id, passed: true } => {
                self.promises.check_passed(id, self.now);
                Event::Checked { id, result: Ok(()) }
            }
            Pending::Diagnosis { id, diagnosis } => Event::Diagnosed { id, diagnosis },
            Pending::Hooks { is_before, is_cancelled } => {
                self.note(|| "hooks end".into());
                if is_cancelled || self.host.troubles.hooks_fail {
                    return Event::HooksEnded(Err("the hook failed".into()));
                }
                (self.host.is_drained, self.host.is_cordoned) = (is_before, is_before);
                Event::HooksEnded(Ok(()))
            }
            Pending::RebootCommand(result) => Event::RebootCommandEnded(result),
            Pending::Handover(job, settings) => {
                let mut result = Ok(());
                for (setting, value) in settings {
                    if result.is_ok() || job != Job::Change {
                        result = self.host.write(&Write::Setting(setting, value)).and(result);
                    }
                }
                self.note(|| format!("handed over: {result:?}"));
                Event::HandedOver(result)
            }
        }
    }
}
