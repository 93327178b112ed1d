//! Rolling back, rebooting and rejecting a host. Each asks first.

use askama::Template;
use axum::Extension;
use axum::extract::{Path, State};
use axum::response::{IntoResponse, Redirect, Response};
use belay_protocol::v1::{self, Machine};

use super::gate::Viewer;
use super::page::{Fields, render};
use super::{App, form, no_such_page, show};
use crate::error::Result;
use crate::service::Change;

#[derive(Clone, Copy)]
enum Action {
    RollBack,
    Reboot,
    Reject,
}

impl Action {
    fn parse(name: &str) -> Result<Self> {
        match name {
            "rollback" => Ok(Self::RollBack),
            "reboot" => Ok(Self::Reboot),
            "reject" => Ok(Self::Reject),
            _ => Err(no_such_page()),
        }
    }

    fn verb(self) -> &'static str {
        match self {
            Self::RollBack => "Roll back",
            Self::Reboot => "Reboot",
            Self::Reject => "Reject",
        }
    }
}

#[derive(Template)]
#[template(path = "confirm.html")]
struct ConfirmPage {
    viewer: Viewer,
    machine: Machine,
    action: Action,
    preview: Option<v1::Preview>,
}

async fn roll_back(
    app: &App,
    viewer: &Viewer,
    id: &str,
    dry_run: bool,
) -> Result<Option<v1::Preview>> {
    let (by, options) =
        (viewer.0.operator.clone(), v1::ChangeOptions { dry_run, ..Default::default() });
    Ok(app.service.change(by, id.into(), Change::Rollback, options).await?.preview)
}

pub async fn ask(
    State(app): State<App>,
    Extension(viewer): Extension<Viewer>,
    Path((id, action)): Path<(String, String)>,
) -> Result<Response> {
    let action = Action::parse(&action)?;
    viewer.require_changes()?;
    let machine = app.service.run(move |service| service.machine(&id)).await?;
    let preview = match action {
        Action::RollBack => roll_back(&app, &viewer, &machine.id, true).await?,
        Action::Reboot | Action::Reject => None,
    };
    render(&ConfirmPage { viewer, machine, action, preview })
}

pub async fn carry_out(
    State(app): State<App>,
    Extension(viewer): Extension<Viewer>,
    Extension(fields): Extension<Fields>,
    Path((id, action)): Path<(String, String)>,
) -> Result<Response> {
    let action = Action::parse(&action)?;
    let sending = app.sending.lock().await;
    let machine = app.service.run(move |service| service.machine(&id)).await?;
    form::check_basis(&fields, &machine)?;
    let (by, mut page) = (viewer.0.operator.clone(), format!("/hosts/{}", machine.id));
    match action {
        Action::RollBack => drop(roll_back(&app, &viewer, &machine.id, false).await?),
        Action::Reject => drop(app.service.run(move |it| it.reject(&by, &machine.id)).await?),
        Action::Reboot => {
            // A host may be slow to answer, and nobody else need wait for it.
            drop(sending);
            app.service.reboot(by, machine.id).await?;
            page.push_str("?done=reboot");
        }
    }
    Ok(Redirect::to(&page).into_response())
}
