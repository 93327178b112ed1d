//! A trial as a state machine: events and the time go in, actions come out.

use std::time::{Duration, Instant};

/// The pause after a failed check.
const RETRY: Duration = Duration::from_millis(500);

/// How long the check after the hold may take, when the hold itself ends after the window.
const LAST_CHECK: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Judge {
    /// Being in place and read back is enough.
    ReadBack,
    /// `belay confirm`.
    Operator,
    /// Checks have to pass once within the window, and again after the hold.
    Checks { hold: Duration },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Run the checks, and report with [`Trial::checked`].
    Check,
    Confirm,
    Undo {
        reason: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    /// Not fully in place, so a check would prove nothing.
    Incomplete,
    Confirmed,
    AwaitingOperator,
    CheckDue {
        at: Instant,
        held: bool,
    },
    Checking {
        held: bool,
    },
}

#[derive(Clone, Debug)]
pub struct Trial {
    judge: Judge,
    window: Duration,
    deadline: Instant,
    stage: Stage,
    /// What stands between the change and its confirmation.
    obstacle: String,
}

impl Trial {
    pub fn new(judge: Judge, window: Duration, now: Instant) -> Self {
        let obstacle = "the change is not in place".into();
        Self { judge, window, deadline: now + window, stage: Stage::Incomplete, obstacle }
    }

    pub fn judge(&self) -> Judge {
        self.judge
    }

    pub fn is_complete(&self) -> bool {
        self.stage != Stage::Incomplete
    }

    pub fn obstacle(&self) -> &str {
        &self.obstacle
    }

    pub fn time_left(&self, now: Instant) -> Duration {
        self.deadline.saturating_duration_since(now)
    }

    /// Something that the change needs is missing. Checks that have passed no longer count.
    pub fn lacks(&mut self, what: String) {
        (self.stage, self.obstacle) = (Stage::Incomplete, what);
    }

    pub fn in_place(&mut self, now: Instant) {
        if self.stage != Stage::Incomplete {
            return;
        }
        let (stage, obstacle) = match self.judge {
            Judge::ReadBack => (Stage::Confirmed, ""),
            Judge::Operator => (Stage::AwaitingOperator, "nobody has run `belay confirm`"),
            Judge::Checks { .. } => {
                (Stage::CheckDue { at: now, held: false }, "the first check has had no answer")
            }
        };
        (self.stage, self.obstacle) = (stage, obstacle.into());
    }

    pub fn checked(&mut self, result: Result<(), String>, now: Instant) {
        let (Stage::Checking { held }, Judge::Checks { hold }) = (self.stage, self.judge) else {
            return;
        };
        self.stage = match result {
            Ok(()) if held || hold.is_zero() => Stage::Confirmed,
            Ok(()) => {
                self.obstacle = "the check after the hold has had no answer".into();
                Stage::CheckDue { at: now + hold, held: true }
            }
            Err(why) => {
                self.obstacle = why;
                Stage::CheckDue { at: now + RETRY, held: false }
            }
        };
    }

    pub fn poll(&mut self, now: Instant) -> Option<Action> {
        match self.stage {
            Stage::Confirmed => Some(Action::Confirm),
            _ if now >= self.gives_up_at() => {
                let window = humantime::format_duration(self.window);
                Some(Action::Undo {
                    reason: format!("not confirmed within {window}: {}", self.obstacle),
                })
            }
            Stage::CheckDue { at, held } if now >= at => {
                self.stage = Stage::Checking { held };
                Some(Action::Check)
            }
            _ => None,
        }
    }

    /// When [`Self::poll`] next has something to say.
    pub fn wakes_at(&self) -> Instant {
        match self.stage {
            Stage::CheckDue { at, .. } => at.min(self.gives_up_at()),
            _ => self.gives_up_at(),
        }
    }

    /// The window bounds the first success, so a short window does not cut the hold short.
    fn gives_up_at(&self) -> Instant {
        match (self.stage, self.judge) {
            (
                Stage::CheckDue { held: true, .. } | Stage::Checking { held: true },
                Judge::Checks { hold },
            ) => self.deadline + hold + LAST_CHECK,
            _ => self.deadline,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CHECKS: Judge = Judge::Checks { hold: Duration::from_secs(5) };

    fn begin(judge: Judge, window: u64) -> (Trial, impl Fn(u64) -> Instant) {
        let start = Instant::now();
        let mut trial = Trial::new(judge, Duration::from_secs(window), start);
        trial.in_place(start);
        (trial, move |seconds| start + Duration::from_secs(seconds))
    }

    fn check(trial: &mut Trial, result: Result<(), &str>, now: Instant) {
        assert_eq!(trial.poll(now), Some(Action::Check));
        trial.checked(result.map_err(String::from), now);
    }

    fn undo(reason: &str) -> Option<Action> {
        Some(Action::Undo { reason: reason.into() })
    }

    #[test]
    fn two_passes_a_hold_apart_confirm() {
        let (mut trial, at) = begin(CHECKS, 60);
        check(&mut trial, Ok(()), at(0));
        assert_eq!((trial.poll(at(4)), trial.wakes_at()), (None, at(5)));
        check(&mut trial, Ok(()), at(5));
        assert_eq!(trial.poll(at(5)), Some(Action::Confirm));
    }

    #[test]
    fn a_failure_after_the_hold_starts_over() {
        let (mut trial, at) = begin(CHECKS, 60);
        check(&mut trial, Ok(()), at(0));
        check(&mut trial, Err("no route"), at(5));
        check(&mut trial, Ok(()), at(6));
        assert_eq!(trial.poll(at(7)), None);
    }

    #[test]
    fn the_deadline_holds_while_a_check_hangs_and_gives_the_last_failure() {
        let (mut trial, at) = begin(CHECKS, 10);
        check(&mut trial, Err("no route"), at(0));
        assert_eq!(trial.poll(at(9)), Some(Action::Check));
        assert_eq!(trial.poll(at(10)), undo("not confirmed within 10s: no route"));
    }

    #[test]
    fn a_window_shorter_than_the_hold_can_still_confirm_but_gets_no_second_chance() {
        for (second, expected) in
            [(Ok(()), Some(Action::Confirm)), (Err("lost"), undo("not confirmed within 2s: lost"))]
        {
            let (mut trial, at) = begin(CHECKS, 2);
            check(&mut trial, Ok(()), at(1));
            check(&mut trial, second, at(6));
            assert_eq!(trial.poll(at(6)), expected);
        }
    }

    #[test]
    fn nothing_is_checked_until_the_change_is_complete() {
        let (mut trial, at) = begin(CHECKS, 10);
        trial.lacks("eth0 has no lease".into());
        assert_eq!(trial.poll(at(9)), None);
        assert_eq!(trial.poll(at(10)), undo("not confirmed within 10s: eth0 has no lease"));
    }

    #[test]
    fn an_operators_trial_never_confirms_itself() {
        let (mut trial, at) = begin(Judge::Operator, 10);
        trial.checked(Ok(()), at(1));
        assert_eq!(trial.poll(at(9)), None);
        assert!(matches!(trial.poll(at(10)), Some(Action::Undo { .. })));
    }
}
