//! Puts volumes on disks, and never destroys data.
//!
//! `survey` reads, `plan` decides and `execute` writes. Nothing can be undone, so every job is
//! planned again from a new survey while its disk is locked, and dropped unless it comes out the same.

mod converge;
mod execute;
mod filesystem;
mod gpt;
mod plan;
mod record;
mod report;
mod survey;
mod worker;

use std::io;

use belay_documents::volume::Volume;
use belay_protocol::v1;
pub use report::is_expected;
pub use worker::Worker;

use self::converge::Attempts;
use self::plan::plan;
use self::survey::Survey;
use crate::paths::Paths;
use crate::store::file::StoreError;

#[derive(Debug, thiserror::Error)]
enum VolumeError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("cannot {what}: {source}")]
    Io { what: String, source: io::Error },
    #[error("{0} changed while Belay waited for it, so nothing was written")]
    Changed(String),
}

impl VolumeError {
    fn during(what: impl Into<String>) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io { what: what.into(), source }
    }
}

/// Adds to `report` what [`provision`] would do. Only reads.
pub fn preview(paths: &Paths, volumes: &[Volume], report: &mut v1::Plan) {
    if volumes.is_empty() {
        return;
    }
    match Survey::take(paths) {
        Ok(survey) => plan(volumes, &survey, |_, _| true)
            .iter()
            .for_each(|(volume, placement)| report::add_to_plan(report, volume, placement)),
        Err(error) => report.warnings.push(format!("volumes are left as they are: {error}")),
    }
}

/// How the volumes stand now. Only reads.
pub fn status(paths: &Paths, volumes: &[Volume]) -> Vec<v1::VolumeStatus> {
    let statuses = Attempts::default().run(paths, volumes, None);
    statuses.into_iter().map(report::measure).collect()
}

/// Does all that can be done now. Fails with the reason for each step that went wrong; a volume that
/// has no place is not such a failure.
pub fn provision(paths: &Paths, volumes: &[Volume]) -> Result<(), String> {
    failures(&Attempts::default().run(paths, volumes, Some(&|_| true)))
}

fn failures(statuses: &[v1::VolumeStatus]) -> Result<(), String> {
    let failed = statuses.iter().filter(|status| status.state == report::FAILED);
    let lines = failed
        .map(|it| format!("volume {}: {}", it.name, it.reason.as_deref().unwrap_or_default()));
    let lines: Vec<_> = lines.collect();
    if lines.is_empty() { Ok(()) } else { Err(lines.join("\n")) }
}
