//! Answers the requests that change nothing. Whatever has to probe a disk does so on another thread.

use belay_documents::secrets::Secrets;
use belay_protocol::v1;

use super::propose::propose;
use super::{Driver, Services};
use crate::control::{Reply, Respond};
use crate::disks::volumes;
use crate::reconcile::{self, Reconciler};
use crate::report::{self, revisions};
use crate::sys::paths::Paths;
use crate::transaction::{Current, Failure, Submission};

pub fn status(driver: &mut Driver, services: &dyn Services, respond: Respond) {
    let Driver { machine, reconciler, paths, .. } = driver;
    let target = machine.phase().target(machine.current());
    let survey = match reconcile::survey_for_status(reconciler, &target, &services.leases()) {
        Ok(survey) => survey,
        Err(error) => return respond(Reply::Failure(Failure::of(error))),
    };
    let mut status = report::status::status(machine, &survey, services.status());
    let (wanted, edition) =
        (machine.current().running.volumes(), machine.current().state.edition());
    if status.daemon || wanted.is_empty() {
        return respond(Reply::Status(Box::new(status)));
    }
    let (paths, secrets) = (paths.clone(), machine.secrets().clone());
    std::thread::spawn(move || {
        let found = volumes::status(&paths, &wanted, edition);
        report::problems::add_volumes(&mut status.problems, &found, &secrets);
        status.volumes =
            found.into_iter().map(|it| report::volumes::status(it, &secrets)).collect();
        respond(Reply::Status(Box::new(status)));
    });
}

pub fn plan(
    driver: &mut Driver,
    services: &dyn Services,
    submission: &Submission,
    answer: impl FnOnce(Result<v1::Plan, Failure>) + Send + 'static,
) {
    let Driver { machine, reconciler, paths, .. } = driver;
    let mut secrets = machine.secrets().clone();
    secrets.extend(submission.revision.secrets.iter().cloned());
    let proposed = machine.phase().usable().and_then(|()| {
        let proposal = propose(reconciler, paths, submission, machine.current(), services)?;
        proposal.vet_staging(machine.phase().is_stuck()).map(|()| proposal)
    });
    let (wanted, mut preview) = match proposed {
        Ok(proposal) => (proposal.volumes_to_preview(), proposal.preview),
        Err(failure) => return answer(Err(revisions::mask_failure(failure, &secrets))),
    };
    let paths = paths.clone();
    std::thread::spawn(move || {
        preview.append(volumes::preview(&paths, &wanted));
        answer(Ok(revisions::plan(preview, &secrets)));
    });
}

pub fn history(driver: &Driver) -> Reply {
    let history = driver.machine.current().state.history.iter();
    driver
        .machine
        .phase()
        .usable()
        .map_or_else(Reply::Failure, |()| Reply::History(history.map(Into::into).collect()))
}

pub fn links(driver: &mut Driver, services: &dyn Services) -> Reply {
    match driver.reconciler.read_links() {
        Ok(host) => Reply::Links(services.links(&driver.machine, &host)),
        Err(error) => Reply::Failure(Failure::of(error)),
    }
}

/// Finding the static routes walks the whole routing table, so this too answers from another thread.
pub fn export(driver: &Driver, answer: impl FnOnce(Result<v1::Export, Failure>) + Send + 'static) {
    let Driver { machine, paths, assume_physical, .. } = driver;
    if let Err(fault) = machine.phase().usable() {
        return answer(Err(fault));
    }
    let (paths, assume_physical) = (paths.clone(), assume_physical.clone());
    let (current, secrets) = (machine.current().clone(), machine.secrets().clone());
    std::thread::spawn(move || answer(read_export(&paths, &assume_physical, &current, &secrets)));
}

pub fn read_export(
    paths: &Paths,
    assume_physical: &[String],
    current: &Current,
    secrets: &Secrets,
) -> Result<v1::Export, Failure> {
    let mut reconciler = Reconciler::new(paths, assume_physical).map_err(Failure::of)?;
    let reading = reconcile::read_for_export(&mut reconciler, current).map_err(Failure::of)?;
    Ok(report::export::export(crate::export::export(&reading), &reading, secrets))
}
