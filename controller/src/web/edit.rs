//! Approving or editing a host: the form, its review, and sending it.

use askama::Template;
use axum::Extension;
use axum::extract::{Path, State};
use axum::response::{IntoResponse, Redirect, Response};
use belay_protocol::v1::{self, Disk, Inventory, Machine, MachineState};
use http::StatusCode;

use super::form::{self, DISK_ROLES, DiskRow, Form};
use super::gate::Viewer;
use super::page::{Fields, render};
use super::{App, hardware, show};
use crate::error::{Error, Result};
use crate::service::Change;
use crate::spec::BOND_MODES;

/// The style sheet shows each only once the one before it has a role.
const SPARE_ROWS: usize = 3;
/// The fields that have a place for their error.
const FIELDS: [&str; 10] = [
    "name",
    "role",
    "label",
    "nic",
    "bond-mode",
    "address",
    "gateway",
    "dns",
    "vlan",
    "confirm-within",
];

#[derive(Template)]
#[template(path = "edit.html")]
struct EditPage {
    viewer: Viewer,
    machine: Machine,
    inventory: Inventory,
    form: Form,
    error: Option<Error>,
}

struct DiskCard<'a> {
    /// None for a disk that has a role and is no longer there.
    disk: Option<&'a Disk>,
    name: String,
    /// Each with its error.
    rows: Vec<(DiskRow, Option<String>)>,
}

impl EditPage {
    fn new(viewer: Viewer, mut machine: Machine, typed: Option<Form>) -> Self {
        let inventory = machine.inventory.take().unwrap_or_default();
        let form = typed.unwrap_or_else(|| Form::opening(&machine, &inventory.links));
        Self { viewer, machine, inventory, form, error: None }
    }

    fn bad_fields(&self) -> impl Iterator<Item = (&'static str, String)> {
        self.error.iter().flat_map(Error::bad_fields)
    }

    fn error(&self, name: &str) -> Option<String> {
        self.bad_fields().find(|(field, _)| *field == name).map(|(_, why)| show::sentence(why))
    }

    /// An error that belongs to no field on the page.
    fn other_error(&self) -> Option<String> {
        let roles = self.form.disks.iter().map(|row| row.role.as_str());
        let placed = FIELDS.into_iter().chain(roles).any(|field| self.error(field).is_some());
        self.error.as_ref().filter(|_| !placed).map(show::sentence)
    }

    /// The chosen MACs that no card has.
    fn typed_macs(&self) -> String {
        let links = &self.inventory.links;
        let cards: Vec<_> =
            links.iter().filter_map(|link| hardware::own_mac(link, links)).collect();
        let typed = self.form.nics.iter().filter(|mac| !cards.contains(mac));
        typed.cloned().collect::<Vec<_>>().join(", ")
    }

    fn row_error(&self, row: &DiskRow) -> Option<String> {
        let (_, message) = &self.bad_fields().find(|(field, _)| *field == row.role)?;
        let mut peers = self.form.disks.iter().filter(|other| other.role == row.role);
        let concerns_it = row.is_named_in(message) || !peers.any(|one| one.is_named_in(message));
        self.error(&row.role).filter(|_| concerns_it)
    }

    fn disk_cards(&self) -> Vec<DiskCard<'_>> {
        let disks = &self.inventory.disks;
        let card = |disk, name| DiskCard { disk, name, rows: Vec::new() };
        let mut cards: Vec<_> =
            disks.iter().map(|disk| card(Some(disk), hardware::disk_name(disk, disks))).collect();
        for row in &self.form.disks {
            let (disk, shown) = (hardware::find_disk(&row.disk, disks), self.row_error(row));
            let rows = vec![(row.clone(), shown)];
            match cards.iter_mut().find(|card| disk.is_some() && card.disk == disk) {
                Some(card) => card.rows.extend(rows),
                None => cards.push(DiskCard { rows, ..card(None, row.disk.clone()) }),
            }
        }
        for card in cards.iter_mut().filter(|card| card.disk.is_some()) {
            let spare = DiskRow { disk: card.name.clone(), ..DiskRow::default() };
            card.rows.extend(std::iter::repeat_n((spare, None), SPARE_ROWS));
        }
        cards
    }
}

#[derive(Template)]
#[template(path = "review.html")]
struct ReviewPage {
    viewer: Viewer,
    machine: Machine,
    /// The machine as the change would leave it.
    after: Machine,
    preview: Option<v1::Preview>,
    /// The form, to be sent again.
    fields: Fields,
}

pub async fn open(
    State(app): State<App>,
    Extension(viewer): Extension<Viewer>,
    Path(id): Path<String>,
) -> Result<Response> {
    viewer.require_changes()?;
    let machine = app.service.run(move |service| service.machine(&id)).await?;
    render(&EditPage::new(viewer, machine, None))
}

pub async fn submit(
    State(app): State<App>,
    Extension(viewer): Extension<Viewer>,
    Extension(mut fields): Extension<Fields>,
    Path(id): Path<String>,
) -> Result<Response> {
    let (mut form, step) = (Form::read(&fields), fields.one("step").to_owned());
    let sending = if step == "send" { Some(app.sending.lock().await) } else { None };
    let machine = app.service.run(move |service| service.machine(&id)).await?;
    form.catch_up(fields.one("basis"), &machine);
    let attempt = async {
        form::check_basis(&fields, &machine)?;
        if step == "back" {
            return Ok(None);
        }
        let (edit, options) = (form.edit(&machine)?, form.options(sending.is_none())?);
        let approved = machine.state() == MachineState::Approved;
        if approved && edit == v1::Edit::default() && options.mode() == v1::Mode::Auto {
            return Err(Error::NotNow("no field was changed, so there is nothing to send".into()));
        }
        let change = if approved { Change::Set(edit) } else { Change::Approve(edit) };
        let by = viewer.0.operator.clone();
        app.service.change(by, machine.id.clone(), change, options).await.map(Some)
    };
    match attempt.await {
        Ok(None) => render(&EditPage::new(viewer, machine, Some(form))),
        Ok(Some(_)) if sending.is_some() => {
            Ok(Redirect::to(&format!("/hosts/{}", machine.id)).into_response())
        }
        Ok(Some(response)) => {
            fields.0.retain(|(name, _)| name != "step");
            let (after, preview) = (response.machine.unwrap_or_default(), response.preview);
            render(&ReviewPage { viewer, machine, after, preview, fields })
        }
        Err(error @ (Error::Invalid { .. } | Error::Several(_) | Error::NotNow(_))) => {
            let page =
                EditPage { error: Some(error), ..EditPage::new(viewer, machine, Some(form)) };
            Ok((StatusCode::UNPROCESSABLE_ENTITY, render(&page)?).into_response())
        }
        Err(error) => Err(error),
    }
}
