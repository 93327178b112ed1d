//! Decides whether a change has left the network worse than it was. `measure` takes the readings.

pub mod cabling;
mod gateways;
mod jumbo;
pub mod links;
pub mod path;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::Arc;

pub use jumbo::unprobed_mtu;

use crate::model::{Baseline, Check, Desired, LinkId, Reach, Reading, first_few, summarise};
use crate::plan::carriers;

/// What to measure.
pub struct Scope {
    pub desired: Arc<Desired>,
    pub controller: Controller,
    /// Also send the controller full-size packets.
    pub full_size: bool,
    /// Also find out whether the documents alone reach the controller.
    pub documents_alone: bool,
}

/// What the controller has to do with a measurement.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Controller {
    NotCalled,
    /// It is given little time, and its silence is no failure.
    Optional,
    Required,
}

/// Something that is wrong with the change in place.
#[derive(Debug, PartialEq, Eq)]
enum Finding {
    Worse(String),
    /// It did not work before either, or was not there.
    NoWorse(String),
}

/// What a trial's readings are held against.
pub struct Checks {
    pub baseline: Baseline,
    pub skipped: BTreeSet<Check>,
    /// Judge only these links and those on top of them. `None` judges all.
    pub only: Option<BTreeSet<LinkId>>,
}

impl Checks {
    pub fn makes(&self, check: Check) -> bool {
        !self.skipped.contains(&check)
    }

    /// Full-size packets that were lost before are not waited for again.
    pub fn sends_full_size(&self) -> bool {
        self.makes(Check::Mtu) && self.reach_before().is_none_or(|it| it.black_hole.is_none())
    }

    /// The warnings, or else every check that fails.
    pub fn judge(&self, desired: &Desired, now: &Reading) -> Result<Vec<String>, Vec<String>> {
        let is_judged = |link: &LinkId| {
            let is_over = |only: &BTreeSet<_>| {
                carriers(link, &now.host).into_iter().any(|below| only.contains(below))
            };
            self.only.as_ref().is_none_or(is_over)
        };
        let reach = now.controller.as_ref().and_then(|it| it.as_ref().ok());
        let all = [
            (Check::Links, links::judge(&self.baseline, desired, &now.host, is_judged)),
            (Check::Gateways, gateways::judge(&self.baseline, desired, now, is_judged)),
            (Check::Mtu, Vec::from_iter(reach.and_then(|it| self.mtu(it)))),
            (Check::Boot, Vec::from_iter(reach.and_then(|it| self.boot(it)))),
        ];
        let (mut failures, mut warnings) = (Vec::new(), Vec::new());
        for (check, findings) in all.into_iter().filter(|(check, _)| self.makes(*check)) {
            let mut worse = Vec::new();
            for finding in findings {
                match finding {
                    Finding::Worse(what) => worse.push(what),
                    Finding::NoWorse(what) => warnings.push(what),
                }
            }
            if !worse.is_empty() {
                failures.push(check.failure(summarise(&worse)));
            }
        }
        if failures.is_empty() { Ok(first_few(&warnings)) } else { Err(failures) }
    }

    fn reach_before(&self) -> Option<&Reach> {
        self.baseline.controller.as_ref()
    }

    fn mtu(&self, now: &Reach) -> Option<Finding> {
        let lost = |(link, mtu): &(String, u32)| {
            format!(
                "small packets reach the controller over {link} (MTU {mtu}), and full-size ones"
            )
        };
        match self.reach_before().map(|it| &it.black_hole) {
            Some(Some(before)) => {
                Some(Finding::NoWorse(format!("{} were lost before the change", lost(before))))
            }
            Some(None) => {
                let lost = lost(now.black_hole.as_ref()?);
                Some(Finding::Worse(format!("{lost}, which passed before, are lost")))
            }
            None => Some(Finding::Worse(format!("{} are lost", lost(now.black_hole.as_ref()?)))),
        }
    }

    fn boot(&self, now: &Reach) -> Option<Finding> {
        let leftover = now.leftover.as_ref()?;
        Some(match self.reach_before() {
            Some(before) if before.leftover == now.leftover => {
                Finding::NoWorse(format!("as before the change, {leftover}"))
            }
            _ => Finding::Worse(leftover.clone()),
        })
    }
}
