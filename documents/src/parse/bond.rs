//! A bond's mode and options, in both dialects.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use super::reader::{Field, Fields};
use crate::config::bond::{MODES, OPTIONS, Values, legacy_option, mode_name};
use crate::model::{BondMode, BondOption, BondSettings, Device};

/// The kernel's limit on ARP targets, and on IPv6 ones.
const MAX_TARGETS: usize = 16;

type Given<'a> = BTreeMap<BondOption, (u32, Field<'a>)>;

pub(super) fn typed(fields: &mut Fields, members: Vec<String>) -> Option<Device> {
    let mode = fields.required("bondMode", |mode| mode.choice(&MODES));
    let given = options(fields, Some);
    let arp_targets: Vec<Ipv4Addr> = targets(fields, "arpIpTargets", "IPv4", mode);
    let ns_targets: Vec<Ipv6Addr> = targets(fields, "nsIp6Targets", "IPv6", mode);
    let primary = primary(fields, mode, &given, Some(&members));
    let options = settle(fields.map, mode?, &given, arp_targets.len() + ns_targets.len());
    let settings = BondSettings { mode: mode?, options, arp_targets, ns_targets };
    Some(Device::Bond { members, primary, settings })
}

/// With `has_selectors`, `members` is not the whole list.
pub(super) fn legacy(
    fields: &mut Fields,
    members: Vec<String>,
    has_selectors: bool,
) -> Option<Device> {
    let mode = fields.get("mode").map_or(Some(BondMode::BalanceRr), |mode| mode.choice(&MODES));
    let given = options(fields, legacy_option);
    if let Some(field) = fields.get("arpIPTarget").filter(|it| it.node.as_list() != Some(&[])) {
        field.error(
            "the legacy dialect does not support this",
            "use a BondConfig with `arpIpTargets`",
        );
    }
    if let Some(field) = fields.get("adActorSystem") {
        field.error("this is not supported", "remove it");
    }
    for delay in [BondOption::Updelay, BondOption::Downdelay] {
        if let Some(((delay, field), (miimon, _))) =
            given.get(&delay).zip(given.get(&BondOption::Miimon))
            && delay % miimon != 0
        {
            let fix = format_args!("write {}", delay.next_multiple_of(*miimon));
            field.error(
                format_args!("{delay} is not a multiple of `miimon`, which is {miimon}"),
                fix,
            );
        }
    }
    let primary = primary(fields, mode, &given, (!has_selectors).then_some(&members));
    let options = settle(fields.map, mode?, &given, 0);
    let settings =
        BondSettings { mode: mode?, options, arp_targets: Vec::new(), ns_targets: Vec::new() };
    Some(Device::Bond { members, primary, settings })
}

fn options<'a>(
    fields: &mut Fields<'_, 'a>,
    spell: fn(&'static str) -> Option<&'static str>,
) -> Given<'a> {
    if let Some(field) = fields.get("useCarrier").filter(|field| field.boolean() == Some(false)) {
        field.warn("this has no effect: the carrier is always used", "remove it");
    }
    let read = |(option, key, values, _): &(BondOption, &'static str, Values, _)| {
        let field = fields.get(spell(key)?)?;
        let value = match values {
            Values::UpTo(most) => field.number_in(0..=*most)?,
            Values::OneTo(most) => field.unless_zero(1..=*most)?,
            Values::Words(_)
                if *option == BondOption::FailOverMac && field.text()?.parse::<u8>().is_ok() =>
            {
                field.number_in(0..=2)?
            }
            Values::Words(words) => field.word(words)? as u32,
        };
        Some((*option, (value, field)))
    };
    OPTIONS.iter().filter_map(read).collect()
}

fn targets<T: FromStr + Ord>(
    fields: &mut Fields,
    key: &'static str,
    family: &str,
    mode: Option<BondMode>,
) -> Vec<T> {
    let Some(list) = fields.get(key) else { return Vec::new() };
    let mut targets = list.list(|item| {
        let parsed = item.ip()?.to_string().parse().ok();
        parsed.or_else(|| {
            item.refuse("is of the wrong family", format_args!("give an {family} address"))
        })
    });
    targets.sort();
    targets.dedup();
    if targets.len() > MAX_TARGETS {
        list.error(format_args!("the kernel takes {MAX_TARGETS} targets at most"), "remove some");
    }
    if let Some(mode) =
        mode.filter(|&mode| !BondOption::ArpInterval.applies_in(mode) && !targets.is_empty())
    {
        warn_foreign(&list, mode);
        targets.clear();
    }
    targets
}

fn primary(
    fields: &mut Fields,
    mode: Option<BondMode>,
    given: &Given,
    members: Option<&Vec<String>>,
) -> Option<String> {
    let Some(field) = fields.get("primary") else {
        if let Some((_, reselect)) = given.get(&BondOption::PrimaryReselect) {
            reselect.warn("this has no effect without `primary`", "name a primary, or remove it");
        }
        return None;
    };
    let name = field.link_reference()?;
    if !matches!(mode?, BondMode::ActiveBackup | BondMode::BalanceTlb | BondMode::BalanceAlb) {
        let message = format_args!("a bond in mode {} has no primary", mode_name(mode?));
        return field.fail(message, "remove it, or use active-backup, balance-tlb or balance-alb");
    }
    if members.is_some_and(|members| !members.contains(&name)) {
        return field
            .refuse("is not a member of this bond", "spell it as it is in the list of members");
    }
    Some(name)
}

/// The options that apply in `mode`, with their defaults.
fn settle(
    bond: &Field,
    mode: BondMode,
    given: &Given,
    targets: usize,
) -> BTreeMap<BondOption, u32> {
    use BondOption::{ArpInterval, Downdelay, Miimon, PeerNotifDelay, Updelay};
    let miimon = given.get(&Miimon).map(|(miimon, _)| *miimon);
    let mut options = BTreeMap::new();
    for &(option, _, _, default) in &OPTIONS {
        let is_delay = matches!(option, Updelay | Downdelay | PeerNotifDelay);
        match (given.get(&option), miimon) {
            (Some((_, field)), _) if !option.applies_in(mode) => warn_foreign(field, mode),
            (Some((1.., field)), None) if is_delay => field.warn("this has no effect without `miimon`", "add `miimon: 100`"),
            (Some((delay, field)), Some(miimon)) if is_delay && delay % miimon != 0 => {
                let rounded = delay - delay % miimon;
                field.warn(format_args!("the kernel rounds this down to {rounded}"), "write a multiple of `miimon`");
                options.insert(option, rounded);
            }
            (_, None) if is_delay => {}
            (None, _) if option == Miimon && !ArpInterval.applies_in(mode) => bond.warn(
                format_args!("a bond in mode {} needs `miimon` to notice a dead link, so the kernel will use 100", mode_name(mode)),
                "add `miimon: 100`",
            ),
            (given, _) if option.applies_in(mode) => {
                options.extend(given.map(|(value, _)| *value).or(default).map(|value| (option, value)));
            }
            _ => {}
        }
    }
    check_monitor(given, mode, targets);
    options
}

fn check_monitor(given: &Given, mode: BondMode, targets: usize) {
    if !BondOption::ArpInterval.applies_in(mode) {
        return;
    }
    let arp = |option| given.get(&option).filter(|(value, _)| *value > 0).map(|(_, field)| field);
    let interval = arp(BondOption::ArpInterval);
    if given.contains_key(&BondOption::Miimon) {
        if let Some(field) = interval.or(arp(BondOption::ArpValidate)) {
            field.error(
                "a bond is monitored by ARP or by `miimon`, not by both",
                "remove one of the two",
            );
        }
    } else if let Some(field) = interval.filter(|_| targets == 0) {
        field.warn(
            "there is no target to probe, so members will look dead",
            "add `arpIpTargets`, or use `miimon`",
        );
    }
}

fn warn_foreign(field: &Field, mode: BondMode) {
    field.warn(format_args!("this has no effect in mode {}", mode_name(mode)), "remove it");
}
