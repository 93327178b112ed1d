//! Gathers each host's own plan, and groups the hosts whose changes are the same.

use std::collections::{BTreeMap, HashMap};

use belay_protocol::text::{self, Page, Tone};
use belay_protocol::v1;
use serde::Serialize;
use tokio::task::JoinSet;

use super::super::client::RolloutClient;
use super::super::{Failure, Result};
use super::prepare::{Target, invalid};

/// How many hosts are asked at once.
const AT_ONCE: usize = 32;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FleetPlan {
    groups: Vec<Group>,
    without_plan: Vec<Unplanned>,
}

#[derive(Serialize)]
struct Group {
    hosts: Vec<String>,
    /// The first host's. The others' steps may name other NICs.
    plan: v1::Plan,
}

#[derive(Serialize)]
struct Unplanned {
    host: String,
    reason: String,
}

pub async fn gather(
    client: &RolloutClient,
    targets: &[Target],
    options: v1::ChangeOptions,
) -> Result<FleetPlan> {
    let (mut fleet, mut refusals) = (FleetPlan::default(), BTreeMap::<String, Vec<String>>::new());
    for batch in targets.chunks(AT_ONCE) {
        let mut questions = JoinSet::new();
        for (index, target) in batch.iter().enumerate().filter(|(_, target)| target.approved) {
            let request =
                v1::PlanLayerRequest { host: Some(target.layer.clone()), options: Some(options) };
            let mut client = client.clone();
            questions.spawn(async move { (index, client.plan_layer(request).await) });
        }
        let mut answers: HashMap<_, _> = questions.join_all().await.into_iter().collect();
        for (index, target) in batch.iter().enumerate() {
            let host = target.layer.name.clone();
            match answers.remove(&index).map(|answer| answer.map_err(Failure::from)) {
                None => {
                    fleet.without_plan.push(Unplanned { host, reason: "not yet approved".into() })
                }
                Some(Ok(preview)) => fleet.add(host, preview.into_inner()),
                Some(Err(Failure::BadInput(why))) => refusals.entry(why).or_default().push(host),
                Some(Err(other)) => return Err(other),
            }
        }
    }
    if refusals.is_empty() { Ok(fleet) } else { Err(invalid(refusals)) }
}

impl FleetPlan {
    fn add(&mut self, host: String, preview: v1::Preview) {
        let Some(plan) = preview.plan else {
            return self
                .without_plan
                .push(Unplanned { host, reason: preview.error.unwrap_or_default() });
        };
        match self.groups.iter_mut().find(|group| is_alike(&group.plan, &plan)) {
            Some(group) => group.hosts.push(host),
            None => self.groups.push(Group { hosts: vec![host], plan }),
        }
    }

    /// The host with the most at stake makes the best canary.
    pub fn risks(&self) -> HashMap<&str, impl Ord + Copy> {
        let hosts = self
            .groups
            .iter()
            .flat_map(|group| group.hosts.iter().zip(std::iter::repeat(&group.plan)));
        hosts.map(|(host, plan)| (host.as_str(), risk(plan))).collect()
    }

    pub fn describe(&self) -> String {
        let mut page = Page::default();
        for Group { hosts, plan } in &self.groups {
            let count =
                if hosts.len() == 1 { "1 host".into() } else { format!("{} hosts", hosts.len()) };
            page.section(&format!("{count}: {}", some_names(hosts)), text::plan(plan));
        }
        let line = |Unplanned { host, reason }: &Unplanned| format!("{host}: {reason}");
        page.list(
            "No plan",
            Tone::Warning,
            &self.without_plan.iter().map(line).collect::<Vec<_>>(),
        );
        page.finish()
    }
}

fn risk(plan: &v1::Plan) -> (bool, bool, bool) {
    (plan.may_cut_management, !plan.steps.is_empty(), plan.reboot_required)
}

/// A warning or a side effect on one host must not hide behind another's plan.
fn is_alike(a: &v1::Plan, b: &v1::Plan) -> bool {
    fn side_effects(plan: &v1::Plan) -> impl Iterator<Item = &String> {
        plan.steps.iter().flat_map(|step| &step.side_effects)
    }
    (&a.changes, &a.waiting, &a.warnings, risk(a)) == (&b.changes, &b.waiting, &b.warnings, risk(b))
        && side_effects(a).eq(side_effects(b))
}

pub fn some_names(names: &[String]) -> String {
    const SHOWN: usize = 25;
    match names.split_at_checked(SHOWN) {
        Some((shown, more @ [_, ..])) => format!("{} and {} more", shown.join(", "), more.len()),
        _ => names.join(", "),
    }
}
