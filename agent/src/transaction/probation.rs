//! Watches a revision's first boot, and decides when to try the last one that booted.
//!
//! A switch that comes up late makes any older revision look like the cure. So the first time that
//! the older one reaches the controller it is undone again, and it stays only if the newest then
//! fails a second time.

use std::time::{Duration, Instant};

use super::context::{Contact, Context};
use super::repair::Schedule;
use super::request::BootFault;
use super::{Diagnosis, Level, State, Submission, Upkeep};

/// The older revision gets `rescueAfter` to reach the controller, within these bounds.
const WINDOW: (Duration, Duration) = (Duration::from_secs(10), Duration::from_secs(120));

/// The pause after a diagnosis that gives no reason to act.
const DIAGNOSIS_INTERVAL: Duration = Duration::from_secs(10);

/// A fallback disturbs the host's other traffic, so each one that fails doubles the wait for the
/// next, up to this many times.
const MOST_DOUBLINGS: u32 = 3;

pub struct Probation {
    upkeep: Upkeep,
    stage: Stage,
    earliest_fallback: Instant,
    next_diagnosis: Instant,
    fallbacks: u32,
    /// The latest fallback reached the controller, and was undone to test the newest revision again.
    older_one_works: bool,
    /// Something that decides whether packets pass has differed from the revision since it was put in place.
    has_drifted: bool,
    has_explained_waiting: bool,
}

#[derive(PartialEq)]
enum Stage {
    Watching,
    Diagnosing,
    /// The controller has answered. The next reading shows whether the revision was in place for that.
    Reached,
    FallingBack,
}

impl Probation {
    pub fn new(upkeep: Upkeep, now: Instant) -> Self {
        Self {
            upkeep,
            stage: Stage::Watching,
            earliest_fallback: now + upkeep.rescue_after.unwrap_or_default(),
            next_diagnosis: now,
            fallbacks: 0,
            older_one_works: false,
            has_drifted: false,
            has_explained_waiting: false,
        }
    }

    /// Whether the running configuration came up with this boot, and has never reached the
    /// controller after one.
    pub fn is_open(&self, cx: &Context) -> bool {
        let State { running, booted, no_probation_in, .. } = cx.state();
        let came_with_this_boot = match no_probation_in {
            Some(boot_id) => *boot_id != cx.ledger.boot_id,
            // Belay 0.1 did not record this.
            None => !self.upkeep.restarted,
        };
        came_with_this_boot
            && cx.contact != Contact::NoController
            && running.revision.is_some()
            && booted.as_ref().is_none_or(|booted| !booted.is_like(running))
    }

    pub fn is_judging(&self) -> bool {
        matches!(self.stage, Stage::Diagnosing | Stage::Reached)
    }

    /// When [`Self::poll`] next has something to do, if the agent stays idle.
    pub fn wakes_at(&self, cx: &Context) -> Option<Instant> {
        // No revision can bring back a NIC that is gone. That is for rescue.
        let fallback = &cx.state().fallback;
        let needs_rescue = fallback.rescue || fallback.management.is_gone(&cx.latest.snapshot);
        if self.stage != Stage::Watching || needs_rescue || !self.is_open(cx) {
            return None;
        }
        if cx.contact == Contact::Connected {
            return Some(self.next_diagnosis);
        }
        self.upkeep.rescue_after.map(|_| self.next_diagnosis.max(self.earliest_fallback))
    }

    /// Call it only while the agent is idle.
    pub fn poll(&mut self, cx: &mut Context) {
        let now = cx.now.instant;
        if self.stage == Stage::FallingBack {
            let doubled = self.rescue_after() * (1 << self.fallbacks.min(MOST_DOUBLINGS));
            let wait = if self.older_one_works { self.window() } else { doubled };
            (self.stage, self.earliest_fallback) = (Stage::Watching, now + wait);
        }
        if self.wakes_at(cx).is_some_and(|time| time <= now) {
            self.stage = Stage::Diagnosing;
            cx.start_diagnosis();
        }
    }

    /// Gives the fallback to try, if it is time for one. `diagnosis` is `None` if a change came in between.
    pub fn diagnosed(
        &mut self,
        diagnosis: Option<Diagnosis>,
        schedule: &mut Schedule,
        cx: &mut Context,
    ) -> Option<Submission> {
        let now = cx.now.instant;
        (self.stage, self.next_diagnosis) = (Stage::Watching, now + DIAGNOSIS_INTERVAL);
        let may_fall_back = self.upkeep.rescue_after.is_some() && now >= self.earliest_fallback;
        match diagnosis.filter(|_| self.is_open(cx))? {
            Diagnosis::Reached => {
                self.stage = Stage::Reached;
                schedule.request(now);
            }
            Diagnosis::FaultElsewhere => self.keep_waiting(cx),
            Diagnosis::LocalFault(reason) if may_fall_back => {
                return Some(self.fall_back(reason, cx));
            }
            Diagnosis::LocalFault(_) => {}
        }
        None
    }

    /// Call it with what each repair's first reading has shown.
    pub fn inspected(&mut self, network_has_drifted: bool, cx: &mut Context) {
        self.has_drifted |= network_has_drifted;
        if self.stage == Stage::Reached {
            self.stage = Stage::Watching;
            if self.is_open(cx) {
                self.pass(cx);
            }
        }
    }

    pub fn note_that_older_one_works(&mut self) {
        self.older_one_works = true;
    }

    fn pass(&self, cx: &mut Context) {
        // A fallback may have left something behind, and drift may be a cure that someone has made
        // by hand. After either, this boot proves nothing. A restarted daemon cannot rule them out.
        let is_proof = self.fallbacks == 0 && !self.has_drifted && !self.upkeep.restarted;
        if !is_proof {
            let text = "the controller is reached, but the network has changed or the agent has \
                        restarted since the boot; the next boot is on probation again";
            cx.log(Level::Warning, text.into());
        }
        let boot_id = cx.ledger.boot_id.clone();
        cx.note(|state| match is_proof {
            true => state.booted = Some(state.running.clone()),
            false => state.no_probation_in = Some(boot_id),
        });
    }

    fn keep_waiting(&mut self, cx: &mut Context) {
        (self.older_one_works, self.earliest_fallback) =
            (false, cx.now.instant + self.rescue_after());
        if !std::mem::replace(&mut self.has_explained_waiting, true) {
            let text =
                "the controller is out of reach, but this host's side works; nothing is changed";
            cx.log(Level::Info, text.into());
        }
    }

    fn fall_back(&mut self, reason: String, cx: &mut Context) -> Submission {
        let fault = BootFault { reason, is_repeated: std::mem::take(&mut self.older_one_works) };
        let (reason, remedy) = (&fault.reason, cx.state().describe_fallback());
        cx.log(
            Level::Warning,
            format!("this boot has no way to the controller: {reason}; trying {remedy}"),
        );
        (self.stage, self.fallbacks) = (Stage::FallingBack, self.fallbacks.saturating_add(1));
        Submission::fallback(fault, self.window(), cx.state())
    }

    fn rescue_after(&self) -> Duration {
        self.upkeep.rescue_after.unwrap_or_default()
    }

    fn window(&self) -> Duration {
        self.rescue_after().clamp(WINDOW.0, WINDOW.1)
    }
}
