//! The volume documents.

use std::fmt::Display;
use std::str::FromStr;

use super::notes::Limit;
use super::reader::{Field, Fields};
use crate::config::volume_key;
use crate::volume::{
    DiskSelector, Filesystem, MaxSize, MountOptions, Partition, Volume, VolumeKind, format_size,
    parse_size,
};
use crate::{Config, suggest};

pub(super) const EPHEMERAL: &str = "EPHEMERAL";
const SYSTEM_VOLUMES: [&str; 7] =
    [EPHEMERAL, "STATE", "IMAGECACHE", "ETCD", "CRI", "KUBELET", "LOG"];
/// A GPT name has 36 characters, and two go to the prefix.
const MAX_NAME: usize = 34;

pub(super) fn system(fields: &mut Fields, _: &'static str, config: &mut Config) -> Option<()> {
    let name = fields.required("name", |field| {
        let name = field.text()?;
        let fix = format!(
            "{} (other volumes are a UserVolumeConfig)",
            suggest::fix(name, &SYSTEM_VOLUMES)
        );
        if SYSTEM_VOLUMES.contains(&name) {
            Some(name)
        } else {
            field.refuse("is not a system volume", fix)
        }
    });
    if name != Some(EPHEMERAL) {
        fields.skip_rest();
        fields.map.set_aside();
        return None;
    }
    let defaults = Defaults { disk: "system_disk".parse().ok(), min_size: 2 << 30, grow: true };
    let partition = partition(fields, defaults);
    fields.block("filesystem", |filesystem| {
        filesystem.set_aside(&["xfs"]);
        Some(())
    });
    let mount = MountOptions { no_exec: false, ..mount(fields, false) };
    let encrypted = is_encrypted(fields);
    let kind = VolumeKind::Ephemeral(partition?);
    add(
        config,
        Volume { name: EPHEMERAL.into(), kind, filesystem: Filesystem::Xfs, mount, encrypted },
    )
}

pub(super) fn user(fields: &mut Fields, _: &'static str, config: &mut Config) -> Option<()> {
    const TYPES: [&str; 3] = ["partition", "disk", "directory"];
    let name = fields.required("name", |field| mounted_name(field, MAX_NAME));
    let (filesystem, project_quota) = fields.block("filesystem", filesystem).unwrap_or_default();
    let mount = MountOptions { project_quota, ..mount(fields, false) };
    let encrypted = is_encrypted(fields);
    fields.get("provisioning");
    let kind = match TYPES[fields.get("volumeType").map_or(Some(0), |field| field.word(&TYPES))?] {
        "partition" => VolumeKind::UserPartition(partition(fields, Defaults::USER)?),
        "disk" => VolumeKind::UserDisk(fields.require("provisioning")?.map(|provisioning| {
            forbid(provisioning, &["minSize", "maxSize", "grow"], "disk");
            provisioning.required("diskSelector", selector)
        })?),
        _ => {
            forbid(fields, &["provisioning", "filesystem", "encryption"], "directory");
            if mount.no_access_time {
                fields
                    .get("mount")?
                    .error("a directory cannot have `disableAccessTime`", "remove it");
            }
            VolumeKind::UserDirectory
        }
    };
    add(config, Volume { name: name?, kind, filesystem, mount, encrypted })
}

pub(super) fn raw(fields: &mut Fields, _: &'static str, config: &mut Config) -> Option<()> {
    let name = fields.required("name", |field| name(field, MAX_NAME));
    let encrypted = is_encrypted(fields);
    let kind = VolumeKind::Raw(partition(fields, Defaults::USER)?);
    let (filesystem, mount) = Default::default();
    add(config, Volume { name: name?, kind, filesystem, mount, encrypted })
}

pub(super) fn existing(fields: &mut Fields, _: &'static str, config: &mut Config) -> Option<()> {
    let name = fields.required("name", |field| mounted_name(field, 255));
    let mount = mount(fields, true);
    let selector =
        fields.require("discovery")?.map(|it| it.required("volumeSelector", selector))?;
    let kind = VolumeKind::Existing(selector);
    add(
        config,
        Volume { name: name?, kind, filesystem: Filesystem::default(), mount, encrypted: false },
    )
}

fn add(config: &mut Config, volume: Volume) -> Option<()> {
    config.volumes.insert(volume_key(&volume), volume);
    Some(())
}

/// A map whose `match` is a CEL expression.
pub(super) fn selector<T: FromStr<Err: Display>>(field: &Field) -> Option<T> {
    if field.node.as_str().is_some() {
        return field.wrong_shape("a map", "put the expression under `match:`");
    }
    let expression = field.map(|fields| fields.require("match"))?;
    expression.count(Limit::SelectorBytes, crate::selector::weight(expression.text()?))?;
    expression.parse_with(str::parse)
}

fn name(field: &Field, longest: usize) -> Option<String> {
    let name = field.text()?;
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-';
    if !(1..=longest).contains(&name.len()) || !name.bytes().all(is_allowed) {
        return field.refuse(
            "cannot name a volume",
            format_args!("use 1 to {longest} letters, digits and hyphens"),
        );
    }
    Some(name.to_owned())
}

fn mounted_name(field: &Field, longest: usize) -> Option<String> {
    match name(field, longest)? {
        name if name == EPHEMERAL => {
            field.refuse("is the system's volume", "use a VolumeConfig, or another name")
        }
        name => Some(name),
    }
}

struct Defaults {
    /// Without one, the selector and a size are required.
    disk: Option<DiskSelector>,
    min_size: u64,
    grow: bool,
}

impl Defaults {
    const USER: Self = Self { disk: None, min_size: 100 << 20, grow: false };
}

fn partition(fields: &mut Fields, defaults: Defaults) -> Option<Partition> {
    let Defaults { disk, min_size, grow } = defaults;
    let given =
        if disk.is_some() { fields.get("provisioning") } else { fields.require("provisioning") };
    let Some(provisioning) = given else {
        return Some(Partition { disk: disk?, min_size, max_size: None, grow });
    };
    provisioning.map(|fields| {
        let (min, max) = (fields.get("minSize"), fields.get("maxSize"));
        if disk.is_none() && min.is_none() && max.is_none() {
            provisioning.error("a partition needs a size", "add `minSize` or `maxSize`");
        }
        let disk = match disk {
            Some(default) => fields.optional("diskSelector", selector).or(Some(default)),
            None => fields.required("diskSelector", selector),
        };
        let grow = fields.optional("grow", Field::boolean).unwrap_or(grow);
        let least =
            min.as_ref().and_then(|min| min.parse_with(parse_size)).filter(|&bytes| bytes > 0);
        let max_size =
            max.and_then(|max| max.parse_with(str::parse)).filter(|max| *max != MaxSize::Bytes(0));
        let min_size = match (least, max_size) {
            (Some(least), Some(MaxSize::Bytes(most))) if least > most => {
                return min?.refuse(
                    format_args!("is more than `maxSize`, {}", format_size(most)),
                    "lower it",
                );
            }
            (Some(least), _) => least,
            (None, Some(MaxSize::Bytes(most))) => min_size.min(most),
            (None, _) => min_size,
        };
        Some(Partition { disk: disk?, min_size, max_size, grow })
    })
}

fn filesystem(fields: &mut Fields) -> Option<(Filesystem, bool)> {
    let types = [Filesystem::Xfs, Filesystem::Ext4, Filesystem::Btrfs].map(|it| (it.name(), it));
    let filesystem = fields.optional("type", |field| field.choice(&types)).unwrap_or_default();
    let project_quota = fields.flag("projectQuotaSupport");
    fields.set_aside(&["xfs"]);
    if project_quota && filesystem != Filesystem::Xfs {
        return fields
            .get("projectQuotaSupport")?
            .fail("only xfs supports this", "remove it, or use xfs");
    }
    Some((filesystem, project_quota))
}

/// Reads the blocks that every mounted volume has.
fn mount(fields: &mut Fields, may_be_read_only: bool) -> MountOptions {
    fields.set_aside(&["trim", "scrub"]);
    let mut options = MountOptions { secure: true, ..MountOptions::default() };
    fields.block("mount", |mount| {
        options.secure = mount.optional("secure", Field::boolean).unwrap_or(true);
        options.no_access_time = mount.flag("disableAccessTime");
        options.read_only = may_be_read_only && mount.flag("readOnly");
        Some(())
    });
    MountOptions { no_exec: options.secure, ..options }
}

/// The block is not read further: it holds keys, and the volume will not be made.
fn is_encrypted(fields: &mut Fields) -> bool {
    fields.get("encryption").is_some_and(|block| asks_for_encryption(&block))
}

pub(super) fn asks_for_encryption(block: &Field) -> bool {
    let asks = block.entries().is_some_and(|entries| !entries.is_empty());
    if asks {
        block.warn(
            "Belay does not encrypt volumes, so this one will be refused",
            "remove this to have it unencrypted",
        );
    }
    asks
}

fn forbid(fields: &mut Fields, keys: &[&'static str], volume_type: &str) {
    for field in keys.iter().filter_map(|key| fields.get(key)) {
        field.error(format_args!("a volume of type {volume_type} cannot have this"), "remove it");
    }
}
