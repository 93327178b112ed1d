//! Works out from a machine's revisions, oldest first, which of them its host runs. Pure.

use belay_protocol::v1::{Outcome, Verdict};

use crate::store::{Revision, Standing};

const REVISIONS_KEPT: usize = 100;

fn is_good(revision: &&Revision) -> bool {
    matches!(revision.standing, Standing::Confirmed | Standing::Held)
}

/// The latest request while it is open; once it has failed, what the host went back to.
pub fn current(revisions: &[Revision]) -> Option<&Revision> {
    let open = revisions.last().filter(|latest| latest.standing == Standing::Open);
    open.or_else(|| revisions.iter().rfind(is_good))
}

/// Records an outcome of the last of `revisions`.
pub fn settle(revisions: &mut [Revision], outcome: &Outcome) {
    let Some((revision, earlier)) = revisions.split_last_mut() else { return };
    let accepted = revision.standing != Standing::Open;
    revision.standing = match outcome.verdict() {
        Verdict::Staged => Standing::Held,
        Verdict::Applied | Verdict::Unchanged if outcome.reboot_required => Standing::Held,
        Verdict::Applied | Verdict::Unchanged => Standing::Confirmed,
        // Refusing to take it a second time says nothing against the first.
        Verdict::Refused if accepted && !outcome.at_boot => return,
        Verdict::Refused | Verdict::RolledBack | Verdict::UndoFailed => Standing::Failed,
        Verdict::Unverified => Standing::Open,
        Verdict::Unspecified => return,
    };
    // A boot tries all that was held, and falls back to the last revision that held nothing.
    if outcome.at_boot && revision.standing == Standing::Failed {
        let unconfirmed =
            earlier.iter_mut().rev().take_while(|one| one.standing != Standing::Confirmed);
        for held in unconfirmed.filter(|one| one.standing == Standing::Held) {
            held.standing = Standing::Failed;
        }
    }
}

/// The generation that first had this revision's content.
pub fn origin(revision: &Revision) -> u64 {
    revision.repeats.unwrap_or(revision.generation)
}

/// Where a rollback leads. A second one goes further back, never forth to what the first undid.
pub fn previous(revisions: &[Revision]) -> Option<&Revision> {
    let now = current(revisions)?;
    let earlier = revisions.iter().filter(|one| one.generation < origin(now));
    earlier.filter(is_good).rfind(|one| one.digest != now.digest || one.spec != now.spec)
}

/// The oldest revisions beyond the limit, but never one that the host may fall back to.
pub fn surplus(revisions: &[Revision]) -> Vec<u64> {
    let confirmed = revisions.iter().rfind(|one| one.standing == Standing::Confirmed);
    let needed = [confirmed, revisions.iter().rfind(is_good)].map(|one| Some(one?.generation));
    let oldest = &revisions[..revisions.len().saturating_sub(REVISIONS_KEPT)];
    oldest.iter().map(|one| one.generation).filter(|&old| !needed.contains(&Some(old))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use Standing::{Confirmed, Failed, Held, Open};

    fn ledger(standings: &[Standing]) -> Vec<Revision> {
        let revision = |(generation, &standing): (u64, _)| Revision {
            generation,
            standing,
            digest: generation.to_string(),
            ..Revision::default()
        };
        (1..).zip(standings).map(revision).collect()
    }

    #[test]
    fn a_failure_leads_back_to_what_the_host_really_runs() {
        for (standings, verdict, at_boot, expected) in [
            (&[Open][..], Verdict::Refused, false, None),
            (&[Confirmed, Open], Verdict::RolledBack, false, Some(1)),
            (&[Confirmed, Open], Verdict::Unverified, false, Some(2)),
            (&[Confirmed, Open, Open], Verdict::RolledBack, false, Some(1)),
            (&[Confirmed, Held, Open], Verdict::RolledBack, false, Some(2)),
            (&[Held, Confirmed, Held, Held], Verdict::RolledBack, true, Some(2)),
            (&[Confirmed, Confirmed], Verdict::Refused, false, Some(2)),
        ] {
            let mut revisions = ledger(standings);
            settle(
                &mut revisions,
                &Outcome { verdict: verdict.into(), at_boot, ..Outcome::default() },
            );
            let found = current(&revisions).map(|revision| revision.generation);
            assert_eq!(found, expected, "{standings:?} {verdict:?}");
        }
    }

    #[test]
    fn a_long_run_of_failures_does_not_push_out_the_running_revision() {
        let revisions = ledger(&[&[Confirmed, Confirmed, Held][..], &[Failed; 101]].concat());
        assert_eq!(surplus(&revisions), [1, 4]);
    }
}
