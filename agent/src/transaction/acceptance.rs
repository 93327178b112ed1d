//! What a confirmed change does to the stored revisions: the running one, the staged one, and those
//! that a rollback can return to.

use super::ledger::Ledger;
use super::state::{Accepted, NO_DOCUMENTS, Staged};
use super::{Current, Proposal, State, Subject, Trigger};
use crate::model::{Baseline, Mode, Object, Revision, Source};

pub struct Acceptance<'a> {
    pub proposal: &'a Proposal,
    /// What the change found in place and took over.
    pub adopted: &'a [Object],
    /// What the boot of a staged revision is compared with.
    pub baseline: &'a Baseline,
}

impl Acceptance<'_> {
    /// `state` is a draft of the one in `ledger`.
    pub fn write(&self, state: &mut State, ledger: &Ledger) {
        let means_more = self.means_more(&ledger.current);
        if !self.is_repeat(state) {
            self.accept(state, &ledger.boot_id, means_more);
        } else if self.renews(state) {
            self.renew(state, means_more);
        }
    }

    pub fn changes_nothing(&self, state: &State) -> bool {
        self.is_repeat(state) && !self.renews(state)
    }

    /// Whether a local request leaves the stored revisions as they are.
    pub fn is_repeat(&self, state: &State) -> bool {
        let Proposal { revision, trigger, subject, preview, .. } = self.proposal;
        let Subject::Documents { running, .. } = subject else { return true };
        let hash = |revision: Option<&Revision>| revision.map(|it| it.hash.clone());
        (revision.source, *trigger) == (Source::Local, Trigger::Request)
            && hash(running.revision.as_ref()) == hash(state.running.revision.as_ref())
            && running.kept == state.running.kept
            && hash(preview.reboot_required.then_some(revision))
                == hash(state.staged.as_ref().map(|it| &it.revision))
    }

    /// Whether a repeat finds its documents stored under another edition.
    fn renews(&self, state: &State) -> bool {
        let Proposal { revision, .. } = self.proposal;
        let running = state.running.revision.iter().filter(|_| !self.proposal.is_staged());
        let mut stored = running.chain(state.staged.iter().map(|it| &it.revision));
        self.proposal.effective().is_some() && stored.any(|it| it.edition != revision.edition)
    }

    /// Whether these are the running documents, of which a later edition understands more. That is a
    /// change like any other, so a rollback has to be able to take it back.
    fn means_more(&self, current: &Current) -> bool {
        let revision = &self.proposal.revision;
        let is_earlier = |it: &Revision| it.hash == revision.hash && it.edition < revision.edition;
        current.state.running.revision.as_ref().is_some_and(is_earlier)
            && current.running.newly_understood().next().is_some()
    }

    /// Changes only the edition, so that a repeat of the controller's documents is no override.
    fn renew(&self, state: &mut State, means_more: bool) {
        let Revision { hash, edition, .. } = &self.proposal.revision;
        if let Some(latest) =
            state.accepted.last().filter(|it| means_more && it.revision.edition < *edition)
        {
            state.accepted.push(self.record_of(latest.revision.clone(), state));
        }
        let accepted = state.accepted.last_mut().map(|it| &mut it.revision);
        let running = state.running.revision.iter_mut().filter(|_| !self.proposal.is_staged());
        let stored = running.chain(state.staged.iter_mut().map(|it| &mut it.revision));
        stored.chain(accepted.filter(|it| it.hash == *hash)).for_each(|it| it.edition = *edition);
    }

    /// `revision`, with what a rollback from this change needs.
    fn record_of(&self, revision: Revision, state: &State) -> Accepted {
        let found =
            state.journal.as_ref().map(|it| it.undo.found(&state.owned, &self.proposal.owned));
        let (adopted, is_adoption) = (self.adopted.to_vec(), revision.adopts);
        Accepted { revision, adopted, found: found.unwrap_or_default(), is_adoption }
    }

    /// Makes the revision the current one.
    fn accept(&self, state: &mut State, boot_id: &str, means_more: bool) {
        let Proposal { revision, trigger, subject, preview, enrolled, .. } = self.proposal;
        let Subject::Documents { text, running, .. } = subject else { return };
        if *trigger == Trigger::Fallback {
            return state.return_to(running);
        }
        state.documents.insert(revision.hash.clone(), text.clone());
        if running.kept.values().any(|hash| hash == NO_DOCUMENTS) {
            state.documents.insert(NO_DOCUMENTS.into(), "".into());
        }
        state.running.clone_from(running);
        state.staged = None;
        if preview.reboot_required {
            let (revision, baseline) = (revision.clone(), Some(self.baseline.clone()));
            state.staged = Some(Staged { revision, boot_id: boot_id.into(), baseline });
        } else {
            state.confirmed = Some(revision.clone());
        }
        if *trigger == Trigger::Rollback {
            state.accepted.pop();
        }
        let is_same = |it: &Revision| {
            it.hash == revision.hash && (it.edition == revision.edition || !means_more)
        };
        let accepted = match state.accepted.pop_if(|it| is_same(&it.revision)) {
            // A later rollback needs what these documents found when they were first applied.
            Some(first) if *trigger == Trigger::Rollback || first.revision.mode != Mode::Staged => {
                Accepted { revision: revision.clone(), ..first }
            }
            _ => self.record_of(revision.clone(), state),
        };
        state.accepted.push(accepted);
        if *trigger != Trigger::Boot {
            state.overridden = *enrolled && revision.source == Source::Local;
        }
    }
}
