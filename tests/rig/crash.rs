//! Kills the agent at each of its fault points in turn, and checks what a restart makes of that.

use serde_json::Value;

use crate::{Host, State};

const KILLED: i32 = 128 + 9;

pub struct CrashMatrix<'a> {
    pub host: &'a Host,
    pub old: &'a str,
    pub new: &'a str,
    /// A script that puts in place the part of the old state that `old` does not hold.
    pub surroundings: &'a str,
    /// Starts a writer, and gives the status once that has recovered.
    pub restart: fn(&Host) -> Value,
}

/// A revision's hash, and the kernel's state under it.
type Settled = (Value, State);

impl CrashMatrix<'_> {
    /// A one-off writer. It repairs nothing, so all that it puts back comes from the journal.
    pub fn by_a_command(host: &Host) -> Value {
        host.belay("resume -o json").json()
    }

    pub fn by_the_daemon(host: &Host) -> Value {
        let mut daemon = host.daemon();
        let status = host.status();
        daemon.stop().exited(0);
        status
    }

    /// Returns the number of fault points in the change, and in its undo.
    pub fn run(&self) -> (usize, usize) {
        let change = self.during_a_change();
        // Only the two points around the commit are not also those of a trial.
        let shared = change - 2;
        (change, self.during_an_undo(shared) - shared)
    }

    /// Stops a change that is kept. Returns its last point.
    fn during_a_change(&self) -> usize {
        let old = self.start_over();
        self.host.apply(self.new).ok();
        let new = self.recover();
        assert_ne!(old.1, new.1);
        assert_eq!(self.start_over(), old);
        let mut commits = 0;
        for point in 1.. {
            let apply = self.host.apply(self.new).env("BELAY_CRASH_AT", point.to_string()).run();
            if apply.code != KILLED {
                apply.exited(0);
                assert!(commits > 0, "no crash came after the commit");
                return point - 1;
            }
            let (hash, state) = self.recover();
            let expected = if hash == new.0 { &new } else { &old };
            assert_eq!(hash, expected.0);
            state.assert_is(&expected.1, &format!("after a crash at point {point}"));
            if hash == new.0 {
                commits += 1;
                self.start_over();
            }
        }
        unreachable!()
    }

    /// Stops a trial that runs out at once, and so is undone. Returns its last point.
    fn during_an_undo(&self, first: usize) -> usize {
        let old = self.start_over();
        for point in first.. {
            let apply = self.host.apply(self.new).args("--confirm-within 1ms");
            let apply = apply.env("BELAY_CRASH_AT", point.to_string()).run().exited(1);
            self.host.wait_for_writers();
            let (hash, state) = self.recover();
            assert_eq!(hash, old.0);
            state.assert_is(&old.1, &format!("after a crash at point {point}"));
            if apply.stderr.contains("rolled back") {
                return point - 1;
            }
            assert!(apply.stderr.contains("stopped before it answered"), "{apply}");
        }
        unreachable!()
    }

    fn start_over(&self) -> Settled {
        self.host.apply(self.old).ok();
        self.host.sh(self.surroundings);
        self.recover()
    }

    fn recover(&self) -> Settled {
        let status = (self.restart)(self.host);
        assert_eq!(status["drift"], Value::Array(Vec::new()), "{status:#}");
        (status["running"]["hash"].clone(), self.host.state())
    }
}

impl Host {
    /// Waits until no process holds the agent's lock, such as the one that kept a trial's deadline.
    pub fn wait_for_writers(&self) {
        let folder = std::fs::File::open(self.path("/var/lib/belay")).unwrap();
        crate::eventually("the lock is free", || folder.try_lock().is_ok());
        // Closing is not enough: a process that another test is starting may share the descriptor.
        folder.unlock().unwrap();
    }
}
