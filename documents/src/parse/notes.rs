//! What reading yields besides values, and the limits that make it stop.

use std::cell::{Cell, RefCell};

use crate::Problem;
use crate::config::Opaque;
use crate::problem::{MAX_PROBLEMS, unlisted};

pub(crate) const MAX_DOCUMENTS: usize = 100_000;

/// What costs much more time or memory than it takes to write.
#[derive(Clone, Copy)]
pub(super) enum Limit {
    Documents,
    Items,
    Links,
    SelectorBytes,
}

impl Limit {
    fn most(self) -> (usize, &'static str) {
        match self {
            Self::Documents => (MAX_DOCUMENTS, "100000 documents"),
            Self::Items => (250_000, "250000 list items"),
            Self::Links => (10_000, "10000 entries for links and their members"),
            Self::SelectorBytes => (64 << 10, "64 KiB of selectors"),
        }
    }
}

#[derive(Default)]
pub(super) struct Notes {
    pub errors: RefCell<Vec<Problem>>,
    pub warnings: RefCell<Vec<Problem>>,
    pub opaque: RefCell<Opaque>,
    used: [Cell<usize>; 4],
    stopped: Cell<bool>,
}

impl Notes {
    pub fn error(&self, problem: Problem) {
        if !self.has_stopped() {
            self.stopped.set(!push_bounded(&self.errors, problem));
        }
    }

    pub fn warn(&self, problem: Problem) {
        push_bounded(&self.warnings, problem);
    }

    /// The input is refused, and nothing more will be said about it.
    pub fn has_stopped(&self) -> bool {
        self.stopped.get()
    }

    /// `None` once reading has stopped. `problem` places the message about a limit that is passed.
    pub fn count(
        &self,
        limit: Limit,
        amount: usize,
        problem: impl FnOnce(String) -> Problem,
    ) -> Option<()> {
        let (used, (most, name)) = (&self.used[limit as usize], limit.most());
        used.update(|used| used + amount);
        if used.get() > most {
            self.error(problem(format!("the documents pass the limit of {name}")));
            self.stopped.set(true);
        }
        (!self.has_stopped()).then_some(())
    }
}

/// Whether there was room.
fn push_bounded(problems: &RefCell<Vec<Problem>>, problem: Problem) -> bool {
    let mut problems = problems.borrow_mut();
    match problems.len() {
        ..MAX_PROBLEMS => problems.push(problem),
        MAX_PROBLEMS => problems.push(unlisted(&problem.position)),
        _ => {}
    }
    problems.len() <= MAX_PROBLEMS
}
