//! Every host, searched, filtered and paged.

use std::collections::HashMap;

use askama::Template;
use axum::Extension;
use axum::extract::State;
use axum::response::Response;

use super::gate::Viewer;
use super::page::{Fields, Paging, render};
use super::{App, show};
use crate::error::Result;
use crate::service::{CONDITIONS, Summary};

const MOST_TERMS: usize = 16;

#[derive(Clone, Default, PartialEq)]
struct Filter {
    search: String,
    state: String,
    role: String,
    connection: String,
}

impl Filter {
    fn read(query: &Fields) -> Self {
        let [search, state, role, connection] =
            ["q", "state", "role", "connection"].map(|name| query.one(name).to_owned());
        Self { search, state, role, connection }
    }

    fn url(&self, state: &str) -> String {
        let pairs = [
            ("q", self.search.as_str()),
            ("role", &self.role),
            ("connection", &self.connection),
            ("state", state),
        ];
        let mut query = url::form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(pairs.iter().filter(|(_, value)| !value.is_empty()));
        format!("/?{}", query.finish()).trim_end_matches('?').into()
    }

    /// All but the state, so that each state can say how many it would show.
    fn admits(&self, terms: &[&str], host: &Summary) -> bool {
        let connection = if host.online { "online" } else { "offline" };
        (self.role.is_empty() || host.role.as_ref() == Some(&self.role))
            && (self.connection.is_empty() || self.connection == connection)
            && terms.iter().all(|term| match term.contains('=') {
                // rack=r1 is not rack=r12, but rack= is both.
                true if !term.ends_with('=') => host.keywords.lines().any(|word| word == *term),
                _ => host.keywords.contains(term),
            })
    }
}

/// A held change counts even while something more pressing is the host's condition.
fn states(host: &Summary) -> impl Iterator<Item = &str> {
    let held = host.reboot_required && host.standing != "reboot-required";
    [host.standing.as_str()].into_iter().chain(held.then_some("reboot-required"))
}

struct Listing {
    enrolled: usize,
    /// Whatever their state.
    admitted: usize,
    by_state: Vec<(&'static str, usize)>,
    paging: Paging,
    hosts: Vec<Summary>,
}

impl Listing {
    fn new(fleet: &[Summary], filter: &Filter, page: usize) -> Self {
        let search = filter.search.to_lowercase();
        let terms: Vec<_> = search.split_whitespace().take(MOST_TERMS).collect();
        let mut hosts: Vec<_> = fleet.iter().filter(|host| filter.admits(&terms, host)).collect();
        let (admitted, mut counts) = (hosts.len(), HashMap::<&str, usize>::new());
        for state in hosts.iter().flat_map(|host| states(host)) {
            *counts.entry(state).or_default() += 1;
        }
        let by_state = (["pending"].into_iter().chain(CONDITIONS).chain(["rejected"]))
            .map(|state| (state, counts.get(state).copied().unwrap_or(0)))
            .filter(|&(state, count)| count > 0 || state == filter.state);

        hosts.retain(|host| filter.state.is_empty() || states(host).any(|one| one == filter.state));
        let (paging, hosts) = Paging::cut(&hosts, page, filter.url(&filter.state));
        Self { enrolled: fleet.len(), admitted, by_state: by_state.collect(), paging, hosts }
    }
}

#[derive(Template)]
#[template(path = "fleet.html")]
struct FleetPage {
    viewer: Viewer,
    filter: Filter,
    listing: Listing,
}

pub async fn show(
    State(app): State<App>,
    Extension(viewer): Extension<Viewer>,
    Extension(query): Extension<Fields>,
) -> Result<Response> {
    let (filter, page) = (Filter::read(&query), query.one("page").parse().unwrap_or(1));
    let page = app.service.run(move |service| {
        let listing = service.with_fleet(|fleet| Listing::new(fleet, &filter, page))?;
        Ok(FleetPage { viewer, filter, listing })
    });
    render(&page.await?)
}
