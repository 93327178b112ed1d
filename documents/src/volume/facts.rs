//! The fields of `disk` and `volume` in a selector. Sizes are in bytes.

/// What a selector can see of a disk.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DiskFacts {
    /// The variable `system_disk`: it carries the running system.
    pub system_disk: bool,
    pub size: u64,
    pub io_size: u64,
    pub sector_size: u64,
    pub readonly: bool,
    pub rotational: bool,
    pub cdrom: bool,
    pub dev_path: String,
    pub pretty_size: String,
    pub model: String,
    pub serial: String,
    pub modalias: String,
    pub wwid: String,
    pub uuid: String,
    pub bus_path: String,
    pub sub_system: String,
    pub transport: String,
    pub firmware_version: String,
    pub symlinks: Vec<String>,
    pub secondary_disks: Vec<String>,
}

/// What a selector can see of a partition, or of the content of a whole disk.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct VolumeFacts {
    pub size: u64,
    pub sector_size: u64,
    pub io_size: u64,
    pub block_size: u64,
    pub filesystem_block_size: u64,
    pub probed_size: u64,
    pub partition_index: u64,
    pub offset: u64,
    /// The type of its content, such as `xfs`.
    pub name: String,
    pub uuid: String,
    pub label: String,
    pub partition_uuid: String,
    pub partition_type: String,
    pub partition_label: String,
    /// `volume.type`: `disk` or `partition`.
    pub device_type: String,
    pub device_path: String,
    pub dev_path: String,
    pub parent: String,
    pub parent_dev_path: String,
    pub pretty_size: String,
}
