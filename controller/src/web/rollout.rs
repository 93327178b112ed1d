//! A rollout's progress by host, and aborting it.

use askama::Template;
use axum::Extension;
use axum::extract::State;
use axum::response::{IntoResponse, Redirect, Response};
use belay_protocol::v1::{HostStage, Rollout, RolloutHost, RolloutState};

use super::gate::Viewer;
use super::page::{Fields, Paging, render};
use super::{App, no_such_page, show};
use crate::error::{Error, Result};

/// The order of the list: what needs an eye comes first, so that it is on the first page.
const STAGES: [HostStage; 11] = [
    HostStage::Failed,
    HostStage::Applying,
    HostStage::Rebooting,
    HostStage::RebootRequired,
    HostStage::Applied,
    HostStage::Unchanged,
    HostStage::Queued,
    HostStage::Offline,
    HostStage::Overridden,
    HostStage::Unapproved,
    HostStage::Skipped,
];

#[derive(Template)]
#[template(path = "rollout.html")]
struct RolloutPage {
    viewer: Viewer,
    /// None if there has been no rollout.
    progress: Option<Progress>,
}

struct Progress {
    rollout: Rollout,
    by_stage: Vec<(HostStage, usize)>,
    paging: Paging,
    hosts: Vec<RolloutHost>,
}

impl Progress {
    fn new(rollout: Rollout, query: &Fields) -> Self {
        let at = |stage| rollout.hosts.iter().filter(move |host| host.stage() == stage);
        let counts = STAGES.into_iter().map(|stage| (stage, at(stage).count()));
        let by_stage = counts.filter(|(_, count)| *count > 0).collect();
        let hosts: Vec<_> = STAGES.into_iter().flat_map(at).collect();
        let url = format!("/rollout?id={}", rollout.id);
        let (paging, hosts) = Paging::cut(&hosts, query.one("page").parse().unwrap_or(1), url);
        Self { rollout, by_stage, paging, hosts }
    }

    /// How many hosts have taken the change.
    fn reached(&self) -> usize {
        let reached = [HostStage::Applied, HostStage::Unchanged, HostStage::RebootRequired];
        self.by_stage.iter().filter(|(stage, _)| reached.contains(stage)).map(|it| it.1).sum()
    }

    fn is_open(&self) -> bool {
        matches!(self.rollout.state(), RolloutState::Running | RolloutState::Waiting)
    }
}

fn id(fields: &Fields) -> Result<Option<u64>> {
    fields.all("id").next().map(|id| id.parse().map_err(|_| no_such_page())).transpose()
}

pub async fn show(
    State(app): State<App>,
    Extension(viewer): Extension<Viewer>,
    Extension(query): Extension<Fields>,
) -> Result<Response> {
    let id = id(&query)?;
    let progress = match app.service.run(move |service| service.rollout(id)).await {
        Ok(rollout) => Some(Progress::new(rollout, &query)),
        Err(Error::NotNow(_)) if id.is_none() => None,
        Err(error) => return Err(error),
    };
    render(&RolloutPage { viewer, progress })
}

/// Ends only the rollout that the page showed.
pub async fn abort(
    State(app): State<App>,
    Extension(viewer): Extension<Viewer>,
    Extension(fields): Extension<Fields>,
) -> Result<Response> {
    let id = id(&fields)?.ok_or_else(no_such_page)?;
    app.service.run(move |service| service.abort_rollout(&viewer.0.operator, Some(id))).await?;
    Ok(Redirect::to(&format!("/rollout?id={id}")).into_response())
}
