//! Masks secrets in what hosts say. Agents do so too, but one may be older than the controller, or
//! no longer know the secret that a change removes.

use belay_documents::secrets::Secrets;
use belay_protocol::v1;

use crate::error::Result;
use crate::store::{Db, Standing};

/// Those of each revision that the host may be going to or coming from.
pub(super) fn recent_secrets(db: Db, id: &str) -> Result<Secrets> {
    let revisions = db.revisions(id)?;
    let newest =
        |standing| revisions.iter().rev().filter(move |one| one.standing == standing).take(2);
    let mut secrets = Secrets::default();
    for revision in [Standing::Open, Standing::Held, Standing::Confirmed, Standing::Failed]
        .map(newest)
        .into_iter()
        .flatten()
    {
        secrets.extend(db.content(id, revision.generation)?.layers.secrets().iter());
    }
    Ok(secrets)
}

pub(super) fn mask_report(db: Db, id: &str, report: &mut v1::Report) -> Result<()> {
    let mut texts = Vec::new();
    for outcome in &mut report.outcomes {
        texts.push(&mut outcome.reason);
        texts.extend(outcome.changes.iter_mut().flat_map(texts_of));
    }
    if let Some(status) = &mut report.status {
        texts.extend(status.held.iter_mut().flat_map(texts_of));
        texts.extend(status.drift.iter_mut().chain(&mut status.warnings));
        texts.extend(status.undo_failed.iter_mut().chain(&mut status.fault));
        texts.extend(status.links.iter_mut().flat_map(|link| &mut link.addresses));
    }
    if let Some(inventory) = &mut report.inventory {
        texts.extend(inventory.host.iter_mut().map(|host| &mut host.hostname));
        texts.extend(inventory.links.iter_mut().flat_map(|link| &mut link.addresses));
    }
    if !texts.is_empty() {
        mask(texts, &recent_secrets(db, id)?);
    }
    Ok(())
}

pub(super) fn mask_reply(reply: &mut v1::Reply, secrets: &Secrets) {
    mask(&mut reply.error, secrets);
    let Some(plan) = &mut reply.plan else { return };
    mask(plan.changes.iter_mut().flat_map(texts_of), secrets);
    mask(plan.waiting.iter_mut().chain(&mut plan.warnings), secrets);
    for step in &mut plan.steps {
        mask(step.side_effects.iter_mut().chain([&mut step.description]), secrets);
    }
}

fn texts_of(change: &mut v1::Change) -> impl Iterator<Item = &mut String> {
    [&mut change.before, &mut change.after, &mut change.reason].into_iter().flatten()
}

fn mask<'a>(texts: impl IntoIterator<Item = &'a mut String>, secrets: &Secrets) {
    texts.into_iter().for_each(|text| *text = secrets.mask(text));
}
