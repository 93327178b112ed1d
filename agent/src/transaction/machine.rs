//! The state machine itself: which phase the agent is in, and what it does next.

use std::sync::Arc;
use std::time::Instant;

use belay_documents::secrets::Secrets;

use super::attempt::{self, Attempt, Cause};
use super::context::{Context, Handover};
use super::ledger::Ledger;
use super::pass::{End, Pass};
use super::probation::Probation;
use super::queue::{self, Queue, Turn};
use super::repair::{FULL_PASS_INTERVAL, Repair, Schedule};
use super::staged_boot::BootRound;
use super::undoing::{self, Undoing};
use super::{
    Answer, Caller, Completion, Current, Diagnosis, Drain, Effect, Event, Failure, Job, Level,
    Operation, Pause, Phase, Proposal, Request, State, Submission, Survey, Target, Time, Trigger,
    Upkeep, checking, local, pause, rescue,
};

/// Which kind of process the machine runs in.
#[derive(Clone, Copy)]
pub enum Role {
    /// A command without the lock, which only reads.
    Reader,
    /// A command that ends once it has an answer.
    Command,
    /// Keeps a trial's deadline for a command, and stays until an undo has succeeded.
    Guard,
    Daemon(Upkeep),
}

/// What the operation that is being performed is for.
enum Awaiting {
    Proposal(Box<Submission>),
    /// The first reading of a repair, which shows what has drifted.
    Inspection(Target),
    Pass(Box<Pass>),
    Commit(Arc<State>),
    Resume(Caller, Arc<State>),
    /// The record that hooks are about to run.
    Drain(Arc<State>),
}

pub struct Machine {
    role: Role,
    phase: Phase,
    stopping: bool,
    awaiting: Option<Awaiting>,
    queue: Queue,
    schedule: Schedule,
    repair: Repair,
    drain: Drain,
    /// Only the daemon has a controller to reach.
    probation: Option<Probation>,
    cx: Context,
}

impl Machine {
    pub fn new(
        role: Role,
        current: Current,
        fault: Option<String>,
        boot_id: String,
        now: Time,
    ) -> Self {
        let mut cx = Context::new(Ledger::new(current, boot_id), now);
        let (mut queue, mut schedule, mut repair, mut probation) = Default::default();
        if let Role::Daemon(upkeep) = role {
            (queue, schedule) = (Queue::at_start_of_daemon(), Schedule::due_at(now.instant));
            (repair, probation) = (Repair::new(&upkeep), Some(Probation::new(upkeep, now.instant)));
            cx.has_probation = upkeep.rescue_after.is_some();
            if fault.is_none() && cx.state().fallback.bootstrap != upkeep.bootstrap {
                cx.note(|state| state.fallback.bootstrap = upkeep.bootstrap);
            }
        }
        let undoing = if matches!(role, Role::Reader) { None } else { Undoing::recover(&mut cx) };
        let phase = Phase::new(undoing, fault);
        cx.pause_ends_at = cx.state().pause.as_ref().map(|it| pause::ends_at(it, now));
        let drain = Drain::recover(matches!(role, Role::Daemon(_)), &cx);
        Self {
            role,
            phase,
            stopping: false,
            awaiting: None,
            queue,
            schedule,
            repair,
            drain,
            probation,
            cx,
        }
    }

    pub fn step(&mut self, event: Event, now: Time) -> Vec<Effect> {
        self.cx.now = now;
        self.handle(event);
        // In order of urgency: a deadline, a request, a repair, a hook.
        while self.awaiting.is_none()
            && (self.advance_phase()
                || self.advance_pause()
                || self.serve_queue()
                || self.look_after_host()
                || self.advance_drain())
        {}
        if let (Some(probation), Phase::Idle, None) =
            (&mut self.probation, &self.phase, &self.awaiting)
        {
            probation.poll(&mut self.cx);
        }
        self.cx.take_effects(self.may_save())
    }

    /// When to send [`Event::Tick`], if nothing else happens before.
    pub fn wakes_at(&self) -> Option<Instant> {
        let phase = match (&self.phase, &self.role) {
            (Phase::Idle, Role::Daemon(upkeep)) => {
                let probation = self.probation.as_ref().and_then(|it| it.wakes_at(&self.cx));
                rescue::starts_at(upkeep, &self.cx).into_iter().chain(probation).min()
            }
            (phase, _) => phase.wakes_at(),
        };
        let save = self.cx.ledger.save_at().filter(|_| self.may_save());
        let others = [self.schedule.due(), save, self.drain.wakes_at(), self.cx.pause_ends_at];
        others.into_iter().chain([phase]).flatten().min()
    }

    /// Whether the process may end.
    pub fn is_finished(&self) -> bool {
        match (&self.phase, self.role) {
            (Phase::Trying(_), _) => false,
            (Phase::Undoing(undoing), _) if undoing.is_restoring() => false,
            _ if self.drain.is_busy() => false,
            _ if self.stopping => true,
            (_, Role::Daemon(_)) | (Phase::Undoing(_), Role::Guard) => false,
            _ => self.queue.is_empty(),
        }
    }

    pub fn phase(&self) -> &Phase {
        &self.phase
    }

    pub fn current(&self) -> &Current {
        &self.cx.ledger.current
    }

    pub fn boot_id(&self) -> &str {
        &self.cx.ledger.boot_id
    }

    pub fn secrets(&self) -> &Secrets {
        &self.cx.ledger.secrets
    }

    pub fn repair(&self) -> &Repair {
        &self.repair
    }

    pub fn drain(&self) -> &Drain {
        &self.drain
    }

    pub fn pause(&self) -> Option<&Pause> {
        pause::in_force(&self.cx)
    }

    /// Whether the state file lacks something that has happened.
    pub fn has_unsaved_state(&self) -> bool {
        self.cx.ledger.save_at().is_some()
    }

    /// Hooks need a record on the disk, so with those it takes as much as a change does.
    pub fn allows_a_reboot(&self, has_hooks: bool) -> Result<(), Failure> {
        match &self.phase {
            Phase::Trying(_) => Err(Failure::of("a change is on trial; wait for its outcome")),
            _ if self.queue.has_drained_change() => {
                Err(Failure::of("the host is drained for a change; wait for its outcome"))
            }
            _ if self.drain.is_for_a_reboot() => Ok(()),
            _ if self.stopping => Err(Failure::of("the agent is stopping")),
            phase if has_hooks => phase.ready_for_a_change().and(self.drain.allows_a_change()),
            _ => Ok(()),
        }
    }

    /// The latest reading of the host.
    pub fn latest(&self) -> &Survey {
        &self.cx.latest
    }

    /// Whether this start of the daemon has yet to decide about a staged revision.
    pub fn is_starting(&self) -> bool {
        self.queue.has_boot()
    }

    /// Whether the running revision is in its first boot, and has yet to reach the controller.
    pub fn is_on_probation(&self) -> bool {
        self.probation.as_ref().is_some_and(|probation| probation.is_open(&self.cx))
    }

    /// Whether settings are still on their way to a service.
    pub fn is_handing_over(&self) -> bool {
        self.cx.handover != Handover::Idle
    }

    /// Between a change's journal and its undo nothing else is saved, because the disk may be on
    /// the very network that the change has cut off.
    fn may_save(&self) -> bool {
        let is_undoing =
            matches!(&self.awaiting, Some(Awaiting::Pass(it)) if it.job() == Job::Undo);
        !is_undoing && !matches!(self.phase, Phase::Trying(_))
    }

    fn allows(&self, trigger: Trigger) -> Result<(), Failure> {
        self.phase.ready_for_a_change()?;
        match trigger {
            _ if trigger.is_automatic() => Ok(()),
            // Removing the package releases the host, and that changes none of its traffic.
            Trigger::Release => self.drain.allows_a_change(),
            _ => self.drain.allows_a_change().and_then(|()| pause::allows_a_change(&self.cx)),
        }
    }

    fn handle(&mut self, event: Event) {
        let (now, cx) = (self.cx.now.instant, &mut self.cx);
        match (event, &mut self.phase) {
            (Event::Completed(completion), _) => self.completed(completion),
            (Event::Tick, _) => {}
            (Event::HostChanged, _) => self.schedule.request(now),
            // In the queue it could outlast the change that it is meant for, and take back the one before.
            // A change that waits at the queue's front is the exception: the queue withdraws that.
            (Event::Request(caller, request), Phase::Trying(_) | Phase::Undoing(_))
                if matches!(*request, Request::Rollback(_)) && !self.queue.has_front() =>
            {
                self.request(caller, *request);
            }
            (Event::Request(caller, request), _) => self.queue.push(caller, *request),
            (Event::Offered(offer), _) => {
                cx.ledger.secrets.extend(offer.revision.secrets.iter().cloned());
                self.queue.offer(*offer);
            }
            (Event::DisksPreviewed(preview), _) => self.queue.disks_previewed(preview),
            (Event::BaselineTaken(baseline), _) => self.queue.baseline_taken(baseline),
            (Event::Checked { id, .. } | Event::Measured { id, .. }, _)
                if !cx.is_current_check(id) => {}
            (Event::Measured { reading, .. }, Phase::Trying(attempt)) => {
                attempt.measured(reading, cx);
            }
            (Event::Checked { result, .. }, Phase::Trying(attempt)) => attempt.checked(result, cx),
            (Event::Checked { result, .. }, Phase::Undoing(undoing)) => {
                undoing.checked(result, now)
            }
            (Event::Checked { .. } | Event::Measured { .. }, _) => {}
            (Event::Diagnosed { id, diagnosis }, Phase::Undoing(undoing))
                if cx.is_current_check(id) =>
            {
                undoing.diagnosed(diagnosis, now);
            }
            (Event::Diagnosed { id, diagnosis }, _) => {
                // A change that is waiting goes before a fallback, and may be the cure.
                let yields =
                    matches!(diagnosis, Diagnosis::LocalFault(_)) && !self.queue.is_empty();
                let counts = cx.is_current_check(id) && !self.stopping && !yields;
                let diagnosis = Some(diagnosis).filter(|_| counts);
                let (probation, schedule) = (self.probation.as_mut(), &mut self.schedule);
                let fallback = probation.and_then(|it| it.diagnosed(diagnosis, schedule, cx));
                fallback.into_iter().for_each(|submission| self.submit(submission));
            }
            (Event::HandedOver(result), _) => self.handed_over(result),
            (Event::HookStarted(name), _) => self.drain.hook_started(name, cx),
            (Event::HooksEnded(result), _) => {
                // An operator who has corrected a change during its hooks does not want it tried.
                let passed = self.drain.hooks_ended(result, cx);
                let wanted = passed.filter(|it| !self.queue.supersedes(it));
                wanted.into_iter().for_each(|submission| self.submit(submission));
            }
            (Event::Reboot { has_hooks }, _) => {
                if self.allows_a_reboot(has_hooks).is_ok() {
                    self.drain.reboot(has_hooks, &mut self.cx);
                }
            }
            (Event::RebootCommandEnded(result), _) => self.drain.reboot_command_ended(result, cx),
            (Event::SaveFailed(error), _) => {
                cx.ledger.save_failed(now);
                cx.log(Level::Error, error);
            }
            (Event::Connection(connection), _) => cx.set_connection(connection),
            (Event::Stop, _) => {
                self.stopping = true;
                self.drain.stop(&mut self.queue, cx);
                // Nobody would be left to keep a trial's deadline.
                let reason = "the agent was stopped before the change was confirmed";
                self.fail(Cause::Ended(reason.into()));
            }
            // The rest would write to the state.
            (_, phase) if phase.fault().is_some() => {}
            (Event::Pause { length, requested_by }, _) => {
                self.drain.give_way("the host was paused while its hooks ran", &mut self.queue, cx);
                pause::start(length, requested_by, cx);
            }
            (Event::EndPause, _) => pause::end(cx),
            (Event::Acknowledged(sequence), _) => {
                if sequence > cx.state().acknowledged {
                    cx.note(|state| state.acknowledged = sequence);
                }
            }
            (Event::ManagementFound(link, management), phase) => {
                rescue::management_found(&link, management, matches!(phase, Phase::Idle), cx);
            }
        }
    }

    fn completed(&mut self, completion: Completion) {
        match (self.awaiting.take(), completion) {
            (Some(Awaiting::Proposal(submission)), Completion::Proposed(proposal)) => {
                self.proposed(submission, proposal);
            }
            (Some(Awaiting::Inspection(target)), Completion::Observed(survey)) => {
                self.inspected(target, survey);
            }
            (Some(Awaiting::Pass(pass)), completion) => {
                self.run(pass, |pass, cx| pass.completed(completion, cx));
            }
            (Some(Awaiting::Commit(state)), Completion::Finished(result)) => match result {
                Ok(()) => self.committed(Some(state)),
                Err(error) => self.fail(Cause::Failure(error)),
            },
            (Some(Awaiting::Resume(caller, state)), Completion::Finished(result)) => {
                let stored = result.map(|()| self.cx.ledger.stored(state));
                let answer = stored
                    .map_or_else(|why| Answer::Failure(Failure::of(why)), |()| Answer::Resumed);
                self.cx.emit(Effect::Answer(caller, answer));
            }
            (Some(Awaiting::Drain(state)), Completion::Finished(result)) => {
                let stored = result.map(|()| self.cx.ledger.stored(state));
                self.drain.recorded(stored, &mut self.cx);
            }
            (awaiting, _) => self.awaiting = awaiting,
        }
    }

    /// Acts on a deadline, a verdict or a retry. Returns whether there was one.
    fn advance_phase(&mut self) -> bool {
        match &mut self.phase {
            Phase::Trying(attempt) => match attempt.poll(&mut self.cx) {
                None => return false,
                Some(attempt::Next::Undo(cause)) => self.fail(cause),
                Some(attempt::Next::Retest) => {
                    self.probation.iter_mut().for_each(Probation::note_that_older_one_works);
                    let reason =
                        "it reaches the controller, but by now the newest revision may too";
                    self.fail(Cause::Ended(reason.into()));
                }
                Some(attempt::Next::Commit) => match attempt.draft_commit(&self.cx) {
                    Some(state) => self.store(state, Awaiting::Commit),
                    None => self.committed(None),
                },
            },
            Phase::Undoing(undoing) => match undoing.poll(&mut self.cx) {
                None => return false,
                Some(undoing::Next::Pass(pass)) => self.run(pass, Pass::read),
                Some(undoing::Next::BootAgain(round)) => {
                    self.phase = Phase::Idle;
                    let staged = self.cx.state().staged.as_ref().filter(|_| !self.stopping);
                    if let Some(revision) = staged.map(|it| it.revision.clone()) {
                        self.submit(Submission::boot(revision, round));
                    }
                }
                Some(undoing::Next::Finished) => {
                    self.phase = Phase::new(None, undoing.fault.take());
                    // The repair can now have the settings that it left to the undo.
                    self.schedule.request(self.cx.now.instant);
                }
            },
            Phase::Faulted(_) | Phase::Idle => return false,
        }
        true
    }

    /// Returns whether a pause has ended. What has drifted in it is then repaired.
    fn advance_pause(&mut self) -> bool {
        let has_ended = pause::poll(self.phase.fault().is_none(), &mut self.cx);
        if has_ended {
            self.schedule.request(self.cx.now.instant);
        }
        has_ended
    }

    /// Starts the hooks that are due. Returns whether there is more to do first.
    fn advance_drain(&mut self) -> bool {
        if self.drain.drop_superseded(&self.queue, &mut self.cx) {
            return true;
        }
        self.drain.expire_timers(&mut self.cx);
        if self.stopping || self.phase.ready_for_a_change().is_err() {
            return false;
        }
        if let Some(state) = self.drain.draft_record(&self.cx) {
            self.store(state, Awaiting::Drain);
            return true;
        }
        // While an undo is stuck, the host is not fit to have its work back.
        if matches!(self.phase, Phase::Idle) && self.queue.is_empty() {
            self.drain.undrain(&mut self.cx);
        }
        false
    }

    /// Returns whether anything was waiting and could have its turn.
    fn serve_queue(&mut self) -> bool {
        // A change that is no trial ends as soon as its handover does, so the next one can wait.
        let ends_soon = self.cx.handover == Handover::For(Job::Change)
            && matches!(&self.phase, Phase::Trying(attempt) if !attempt.is_a_trial());
        if self.stopping || self.phase.is_restoring() || ends_soon {
            return false;
        }
        // A revision that waited for this host must not keep its boot from being judged.
        let is_judging = self.probation.as_ref().is_some_and(Probation::is_judging);
        let takes_offers = self.allows(Trigger::Request).is_ok() && !is_judging;
        let Some(turn) = self.queue.next(takes_offers) else {
            return false;
        };
        match turn {
            Turn::Boot => self.boot(),
            Turn::Submission(submission) => self.submit(*submission),
            Turn::Refusal(submission, failure) => queue::refuse(&submission, failure, &mut self.cx),
            Turn::Withdrawal(submission, requests) => {
                queue::withdraw(&submission, &requests, &mut self.cx);
            }
            Turn::Offer(offer) => {
                queue::admit(*offer, &mut self.cx).into_iter().for_each(|it| self.submit(it));
            }
            Turn::Request(caller, request) => self.request(caller, *request),
        }
        true
    }

    /// Starts a pass if one is due, or else turns rescue on or off. Returns whether it did either.
    fn look_after_host(&mut self) -> bool {
        if !self.schedule.take_due(self.cx.now.instant) {
            let Role::Daemon(upkeep) = &self.role else { return false };
            let is_idle = matches!(self.phase, Phase::Idle);
            return self.phase.fault().is_none()
                && rescue::poll(upkeep, is_idle, &mut self.schedule, &mut self.cx);
        }
        match self.phase.documents_on_trial() {
            // A manager may be letting go of a link. The end of the handover brings the next pass.
            Some(_) if self.cx.handover == Handover::For(Job::Change) => {}
            Some(attempt) => self.run(Box::new(attempt.pass(&self.cx)), Pass::read),
            None => self.inspect(),
        }
        true
    }

    /// Tries the staged revision at the first start in a new boot. If an undo is stuck then, it waits
    /// for the next boot: a later restart of the daemon is no time for changes that need one.
    fn boot(&mut self) {
        let is_first_start = matches!(self.role, Role::Daemon(Upkeep { restarted: false, .. }));
        let staged = self.cx.state().staged.as_ref().filter(|it| it.boot_id != self.boot_id());
        match (staged, &self.phase) {
            (Some(staged), Phase::Idle) if is_first_start => {
                self.submit(Submission::boot(staged.revision.clone(), BootRound::First))
            }
            (_, phase) if phase.fault().is_some() => {}
            _ => self.cx.flag_reboot(),
        }
    }

    fn request(&mut self, caller: Caller, request: Request) {
        if let Request::Rollback(options) = &request
            && let Some(outcome) = self.drain.withdraw(&options.requested_by, &mut self.cx)
        {
            return self.cx.emit(Effect::Answer(caller, Answer::Ended(Box::new(outcome))));
        }
        match local::serve(caller, request, &mut self.phase, &mut self.cx) {
            Ok(local::Next::Wait) => {}
            Ok(local::Next::Submit(submission)) => self.submit(*submission),
            Ok(local::Next::Resume(state)) => self.store(state, |it| Awaiting::Resume(caller, it)),
            Ok(local::Next::EndTrial(reason)) => {
                self.fail(Cause::Ended(reason));
                if let Phase::Undoing(undoing) = &mut self.phase {
                    undoing.add_listener(caller);
                }
            }
            Err(failure) => self.cx.fail(caller, failure),
        }
    }

    fn submit(&mut self, submission: Submission) {
        if submission.trigger.is_automatic() {
            let reason = "this boot has to find a way to the controller first";
            self.drain.give_way(reason, &mut self.queue, &mut self.cx);
        }
        match (self.allows(submission.trigger), submission.as_offer()) {
            (Ok(()), _) => {
                let submission = Box::new(submission);
                self.cx.perform(Operation::Propose(submission.clone(), self.current().clone()));
                self.awaiting = Some(Awaiting::Proposal(submission));
            }
            (Err(_), Some(offer)) => self.queue.put_back(offer),
            (Err(failure), None) => queue::refuse(&submission, failure, &mut self.cx),
        }
    }

    fn proposed(&mut self, submission: Box<Submission>, proposal: Result<Box<Proposal>, Failure>) {
        let mut proposal = match proposal {
            Ok(proposal) => *proposal,
            Err(failure) => return queue::refuse(&submission, failure, &mut self.cx),
        };
        let volumes = proposal.volumes_to_preview();
        match submission.disks.clone() {
            Some(disks) => proposal.preview.append(disks),
            None if volumes.is_empty() => {}
            // The host may change while the disks are probed, so it is proposed again afterwards.
            None => {
                self.cx.emit(Effect::PreviewDisks(volumes));
                // Withdrawing a repeat or a rollback would leave what the operator wants undone.
                let is_new =
                    !proposal.preview.changes.is_empty() && submission.trigger != Trigger::Rollback;
                return self.queue.hold_at_front(submission, is_new);
            }
        }
        let has_daemon = matches!(self.role, Role::Daemon(_));
        match proposal.vet(
            submission.caller.map(|(_, guard)| guard),
            has_daemon,
            self.phase.is_stuck(),
        ) {
            // The host may change while the hooks run, so it is proposed again afterwards.
            Ok(()) if !proposal.preview.hooks.is_empty() && !submission.is_drained => {
                self.drain.hold(*submission, proposal.preview, &mut self.cx);
            }
            Ok(()) if submission.baseline.is_some() => self.begin(&submission, proposal),
            // As with the disks, it is proposed again afterwards.
            Ok(()) => match checking::baseline_for(&proposal, &self.cx) {
                Some(effect) => {
                    self.cx.emit(effect);
                    self.queue.hold_at_front(submission, true);
                }
                None => self.begin(&submission, proposal),
            },
            Err(failure) => queue::refuse(&submission, failure, &mut self.cx),
        }
    }

    fn begin(&mut self, submission: &Submission, proposal: Proposal) {
        let replaces = self.phase.take_undoing();
        self.cx.emit(Effect::CountAttempt);
        self.cx.discard_pending_results();
        let is_staged = proposal.is_staged();
        let mut attempt = Box::new(Attempt::new(submission, proposal, replaces, &self.cx));
        if is_staged {
            attempt.in_place(&mut self.cx);
            return self.phase = Phase::Trying(attempt);
        }
        let (pass, survey) = (Box::new(attempt.pass(&self.cx)), attempt.take_survey());
        self.phase = Phase::Trying(attempt);
        self.run(pass, |pass, cx| match survey {
            Some(survey) => pass.surveyed(survey, cx),
            None => pass.read(cx),
        });
    }

    fn store(&mut self, state: Arc<State>, purpose: impl FnOnce(Arc<State>) -> Awaiting) {
        self.cx.perform(Operation::Store(state.clone()));
        self.awaiting = Some(purpose(state));
    }

    fn committed(&mut self, stored: Option<Arc<State>>) {
        if let Some(attempt) = self.phase.take_attempt() {
            attempt.committed(stored, &mut self.cx);
            self.cx.disown_handover();
            self.schedule.request(self.cx.now.instant);
        }
    }

    fn fail(&mut self, cause: Cause) {
        if let Some(attempt) = self.phase.take_attempt() {
            let undoing = attempt.fail(cause, &mut self.cx);
            self.phase = Phase::new(undoing, None);
            self.schedule.request(self.cx.now.instant);
        }
    }

    /// Starts a repair. Only the daemon makes them.
    fn inspect(&mut self) {
        if matches!(self.role, Role::Daemon(_)) {
            let target = Repair::target(self.current());
            self.cx.observe(target.clone(), false);
            self.awaiting = Some(Awaiting::Inspection(target));
        }
    }

    fn inspected(&mut self, target: Target, survey: Result<Box<Survey>, String>) {
        let schedule = &mut self.schedule;
        if survey.is_err() || self.phase.fault().is_some() {
            schedule.pass_ended(self.cx.now.instant);
        }
        match survey {
            Err(error) => self.repair.pass_ended(End::Failed(error, None), schedule, &mut self.cx),
            Ok(survey) if self.phase.fault().is_some() => {
                self.cx.follow(survey.into());
            }
            Ok(survey) => {
                let pass = self.repair.pass(target, &survey, schedule, &mut self.cx);
                if let Some(probation) = &mut self.probation {
                    probation.inspected(self.repair.network_has_drifted(), &mut self.cx);
                }
                self.run(Box::new(pass), |pass, cx| pass.surveyed(*survey, cx));
            }
        }
    }

    /// Moves a pass on, and tells its owner if that ends it.
    fn run(
        &mut self,
        mut pass: Box<Pass>,
        advance: impl FnOnce(&mut Pass, &mut Context) -> Option<End>,
    ) {
        let Some(end) = advance(&mut pass, &mut self.cx) else {
            return self.awaiting = Some(Awaiting::Pass(pass));
        };
        let (now, cx) = (self.cx.now.instant, &mut self.cx);
        self.schedule.pass_ended(now);
        if !cx.ledger.current.running.manages_nothing() {
            self.schedule.request(now + FULL_PASS_INTERVAL);
        }
        match (pass.job(), &mut self.phase) {
            (Job::Change, Phase::Trying(attempt)) => match attempt.pass_ended(*pass, end, cx) {
                Ok(Some(survey)) => self.repair.set_reference(survey),
                Ok(None) => {}
                Err(error) => self.fail(Cause::Failure(error)),
            },
            (Job::Undo, Phase::Undoing(undoing)) => {
                let repairs_follow = matches!(self.role, Role::Daemon(_));
                if undoing.pass_ended(end, repairs_follow, cx) {
                    self.repair.after_undo(undoing.is_restored());
                    self.inspect();
                }
            }
            _ => {
                pass.note_owned(cx);
                if pass.has_written() {
                    cx.reconnect(false);
                }
                self.repair.pass_ended(end, &mut self.schedule, cx);
            }
        }
    }

    fn handed_over(&mut self, result: Result<(), String>) {
        let cx = &mut self.cx;
        let owner = std::mem::replace(&mut cx.handover, Handover::Idle);
        if let Phase::Undoing(undoing) = &mut self.phase {
            undoing.handed_over((owner == Handover::For(Job::Undo)).then(|| result.clone()), cx);
        }
        match (owner, result) {
            (Handover::For(Job::Change), Err(error)) => self.fail(Cause::Failure(error)),
            (Handover::For(Job::Repair), Err(error)) => {
                let end = End::Failed(error, Some(cx.latest.clone()));
                self.repair.pass_ended(end, &mut self.schedule, cx);
            }
            _ => self.schedule.request(cx.now.instant),
        }
    }
}
