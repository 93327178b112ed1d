//! The flags of `machine approve` and `machine set`. The controller checks their values.

use belay_protocol::v1;
use clap::Args;

#[derive(Args)]
pub struct EditFlags {
    /// A unique name for the machine
    #[arg(long)]
    name: Option<String>,
    /// control-plane or worker
    #[arg(long)]
    role: Option<String>,
    /// A label (repeatable)
    #[arg(long, value_name = "KEY=VALUE")]
    label: Vec<String>,
    /// With `approve`: give this reinstalled host the record of that machine, and revoke the old key
    #[arg(long, value_name = "ID")]
    replace: Option<String>,
    /// Unset a flag, such as `vlan`, or all of `network` or `disks` (repeatable)
    #[arg(long, value_name = "FLAG", value_delimiter = ',')]
    clear: Vec<String>,

    /// The NIC's permanent MAC, from `machine show` (repeat for a bond)
    #[arg(long, value_name = "MAC", help_heading = "Network")]
    nic: Vec<String>,
    /// Bond the NICs: 802.3ad, active-backup, balance-rr, balance-xor, broadcast, balance-tlb or balance-alb
    #[arg(long, value_name = "MODE", help_heading = "Network")]
    bond_mode: Option<String>,
    /// Put the addressing on this VLAN, 1 to 4094
    #[arg(long, value_name = "ID", help_heading = "Network")]
    vlan: Option<u32>,
    /// A static address (repeatable). With none, the NIC uses DHCP
    #[arg(long, value_name = "CIDR", help_heading = "Network")]
    address: Vec<String>,
    /// The default gateway, with static addresses
    #[arg(long, value_name = "IP", help_heading = "Network")]
    gateway: Option<String>,
    /// Use DHCP, dropping the static addresses and the gateway
    #[arg(long, help_heading = "Network")]
    dhcp: bool,
    /// A DNS server (repeatable)
    #[arg(long, value_name = "IP", help_heading = "Network")]
    dns: Vec<String>,

    /// The system disk: recorded, never written to. A DISK is wwid:ID, serial:S,
    /// /dev/disk/by-id/NAME, /dev/NAME or a bus path
    #[arg(long, value_name = "DISK", help_heading = "Disks")]
    install_disk: Option<String>,
    /// The disk for /var/mnt/EPHEMERAL
    #[arg(long, value_name = "DISK", help_heading = "Disks")]
    ephemeral_disk: Option<String>,
    /// A filesystem at /var/mnt/NAME (repeatable)
    #[arg(long, value_name = "NAME=DISK[,size=200GiB]", help_heading = "Disks")]
    user_volume: Vec<String>,
    /// An unformatted partition (repeatable)
    #[arg(long, value_name = "NAME=DISK[,size=200GiB]", help_heading = "Disks")]
    storage_volume: Vec<String>,
    /// A disk that no other flag may name (repeatable)
    #[arg(long, value_name = "DISK", help_heading = "Disks")]
    unused_disk: Vec<String>,
}

impl From<EditFlags> for v1::Edit {
    fn from(flags: EditFlags) -> Self {
        Self {
            name: flags.name,
            role: flags.role,
            labels: flags.label,
            nics: flags.nic,
            bond_mode: flags.bond_mode,
            addressing: flags.dhcp.then(|| "dhcp".into()),
            addresses: flags.address,
            gateway: flags.gateway,
            dns_servers: flags.dns,
            vlan_id: flags.vlan,
            install_disk: flags.install_disk,
            ephemeral_disk: flags.ephemeral_disk,
            user_volumes: flags.user_volume,
            storage_volumes: flags.storage_volume,
            unused_disks: flags.unused_disk,
            clear: flags.clear,
            replace: flags.replace,
        }
    }
}
