//! RDMA devices and netdevs, as the mlx5 and EFA drivers lay them out.

use nix::errno::Errno;
use serde::Deserialize;

use super::Builder;
use crate::model::ids::{BusId, DeviceNumber};
use crate::model::inventory::Class;
use crate::model::node::Dir;
use crate::model::path;
use crate::yaml::one_of;

const GID_TABLE_SIZE: usize = 8;
const EMPTY_GID: &str = "0000:0000:0000:0000:0000:0000:0000:0000";

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub(crate) enum LinkLayer {
    InfiniBand,
    Ethernet,
    /// Amazon's own, which has no netdev and no MAD device.
    Efa,
}

impl TryFrom<String> for LinkLayer {
    type Error = String;

    fn try_from(word: String) -> Result<Self, String> {
        let words =
            [("infiniband", Self::InfiniBand), ("ethernet", Self::Ethernet), ("efa", Self::Efa)];
        one_of(&word, words)
    }
}

impl LinkLayer {
    pub(crate) fn class(self) -> u32 {
        if self == Self::InfiniBand { 0x02_0700 } else { 0x02_0000 }
    }

    /// The name that udev would give to a netdev or, for EFA, to the ibdev.
    pub(crate) fn name_at(self, id: BusId) -> String {
        let prefix = match self {
            Self::InfiniBand => "ib",
            Self::Ethernet => "en",
            Self::Efa => "rdma",
        };
        let part =
            |letter, number| if number == 0 { String::new() } else { format!("{letter}{number}") };
        let (domain, function) = (part('P', id.domain), part('f', id.function.into()));
        format!("{prefix}{domain}p{}s{}{function}", id.bus, id.device)
    }
}

#[derive(Clone)]
pub(crate) struct Port {
    pub(crate) gbps: u32,
    /// The port's state, as verbs number it: 1 is down, and 4 is active.
    pub(crate) state: u32,
    pub(crate) lid: Option<u32>,
    pub(crate) gids: Vec<String>,
}

impl Port {
    pub(crate) const ACTIVE: u32 = 4;

    pub(crate) fn active(gbps: u32) -> Self {
        Self { gbps, state: Self::ACTIVE, lid: None, gids: Vec::new() }
    }
}

pub(crate) struct Ibdev {
    pub(crate) name: String,
    pub(crate) layer: LinkLayer,
    pub(crate) device_id: u16,
    pub(crate) guid: Option<u64>,
    /// The GUID that all functions of one card share.
    pub(crate) system_guid: Option<u64>,
    pub(crate) ports: Vec<Port>,
    /// The netdev that its RoCE GIDs name.
    pub(crate) netdev: Option<String>,
}

pub(crate) struct Netdev {
    pub(crate) name: String,
    pub(crate) layer: LinkLayer,
    pub(crate) gbps: u32,
    pub(crate) is_up: bool,
    pub(crate) address: Option<String>,
}

impl Builder {
    fn claim(&mut self, class: Class, name: &str) -> Result<(), String> {
        path::check_name(name)?;
        if name.len() > 63 {
            return Err(format!("the name {name:?} is past the limit of 63 bytes"));
        }
        if !self.names.insert((class, name.to_owned())) {
            return Err(format!(
                "{name} appears twice; no machine does that, so remove one of them"
            ));
        }
        Ok(())
    }

    /// Adds an ibdev with one active port, and its netdev.
    pub(crate) fn add_nic(
        &mut self,
        function: &str,
        id: BusId,
        ibdev: Ibdev,
    ) -> Result<(), String> {
        let layer = ibdev.layer;
        if layer == LinkLayer::Efa {
            return self.add_ibdev(function, &ibdev);
        }
        let (name, gbps) = (layer.name_at(id), ibdev.ports.first().map_or(0, |port| port.gbps));
        self.add_ibdev(function, &Ibdev { netdev: Some(name.clone()), ..ibdev })?;
        self.add_netdev(function, &Netdev { name, layer, gbps, is_up: true, address: None })
    }

    pub(crate) fn add_ibdev(&mut self, function: &str, ibdev: &Ibdev) -> Result<(), String> {
        let (name, index) = (ibdev.name.as_str(), self.ibdevs);
        self.claim(Class::Ibdev, name)?;
        self.ibdevs += 1;
        // Locally administered, so that it is no real card's.
        let guid = ibdev.guid.unwrap_or(0x0200_00ff_fe00_0001 + u64::from(index));
        let function = self.sys.make(function);

        let dir = function.make(&format!("infiniband/{name}"));
        dir.add_line("uevent", format!("NAME={name}"))
            .add_line("node_guid", spell_guid(guid))
            .add_line("sys_image_guid", spell_guid(ibdev.system_guid.unwrap_or(guid)))
            .add_line("node_desc", name);
        if ibdev.layer == LinkLayer::Efa {
            dir.add_line("node_type", "7: unspecified").add_line("fw_ver", "0.0.0.0");
        } else {
            dir.add_line("node_type", "1: CA")
                .add_line("hca_type", format!("MT{}", ibdev.device_id))
                .add_line("hw_rev", "0x0")
                .add_line("fw_ver", "28.39.1002")
                .add_line("board_id", "MT_0000000000");
        }
        for (port, number) in ibdev.ports.iter().zip(1..) {
            write_port(dir.make(&format!("ports/{number}")), ibdev, port, index, guid);
        }

        // The first 32 and 64 have fixed numbers; the kernel gives later ones a dynamic major.
        let number = |base: u32, fixed: u32, dynamic: u32| match index.checked_sub(fixed) {
            None => DeviceNumber { major: 231, minor: base + index },
            Some(minor) => DeviceNumber { major: dynamic, minor },
        };
        add_node(function, Class::Verbs, &format!("uverbs{index}"), number(192, 32, 510), name)
            .add_line("abi_version", 1);
        if ibdev.layer != LinkLayer::Efa {
            add_node(function, Class::Mad, &format!("umad{index}"), number(0, 64, 511), name)
                .add_line("port", 1);
        }
        Ok(())
    }

    pub(crate) fn add_netdev(&mut self, function: &str, netdev: &Netdev) -> Result<(), String> {
        let name = &netdev.name;
        self.claim(Class::Netdev, name)?;
        self.netdevs += 1;
        let [.., high, low] = self.netdevs.to_be_bytes();
        let (kind, prefix) = match netdev.layer {
            LinkLayer::InfiniBand => (32, "00:00:00:01:fe:80:00:00:00:00:00:00:02:00:00:ff:fe:00"),
            _ => (1, "02:00:00:00"),
        };
        let made_up = format!("{prefix}:{high:02x}:{low:02x}");
        let ifindex = self.netdevs + 1;
        self.sys
            .make(&format!("{function}/net/{name}"))
            .add_line("uevent", format!("INTERFACE={name}\nIFINDEX={ifindex}"))
            .add_line("ifindex", ifindex)
            .add_line("type", kind)
            .add_line("address", netdev.address.as_ref().unwrap_or(&made_up))
            .add_line("dev_port", 0)
            .add_line("mtu", 4092)
            .add_line("operstate", if netdev.is_up { "up" } else { "down" })
            .add_line("carrier", u8::from(netdev.is_up))
            .add_line("duplex", "full")
            .add_line("speed", netdev.gbps * 1000);
        Ok(())
    }
}

fn spell_guid(guid: u64) -> String {
    [48, 32, 16, 0].map(|shift| format!("{:04x}", guid >> shift & 0xffff)).join(":")
}

fn add_node<'a>(
    function: &'a mut Dir,
    class: Class,
    name: &str,
    number: DeviceNumber,
    ibdev: &str,
) -> &'a mut Dir {
    let DeviceNumber { major, minor } = number;
    function
        .make(&format!("{}/{name}", class.name()))
        .add_line("uevent", format!("MAJOR={major}\nMINOR={minor}\nDEVNAME=infiniband/{name}"))
        .add_line("dev", number)
        .add_line("ibdev", ibdev)
}

fn write_port(dir: &mut Dir, ibdev: &Ibdev, port: &Port, index: u32, guid: u64) {
    let width_and_speed = match port.gbps {
        ..=10 => "1X QDR",
        11..=25 => "1X EDR",
        26..=40 => "4X QDR",
        41..=50 => "1X HDR",
        51..=56 => "4X FDR",
        57..=100 => "4X EDR",
        101..=200 => "4X HDR",
        201..=400 => "4X NDR",
        _ => "4X XDR",
    };
    let (state, physical) = match port.state {
        2 => ("2: INIT", "5: LinkUp"),
        3 => ("3: ARMED", "5: LinkUp"),
        Port::ACTIVE => ("4: ACTIVE", "5: LinkUp"),
        _ => ("1: DOWN", "3: Disabled"),
    };
    let infiniband = ibdev.layer == LinkLayer::InfiniBand;
    let (layer, types): (_, &[&str]) = match ibdev.layer {
        LinkLayer::InfiniBand => ("InfiniBand", &["IB/RoCE v1"]),
        LinkLayer::Ethernet => ("Ethernet", &["IB/RoCE v1", "RoCE v2"]),
        LinkLayer::Efa => ("Unknown", &["IB/RoCE v1"]),
    };
    dir.add_line("state", state)
        .add_line("phys_state", physical)
        .add_line("rate", format!("{} Gb/sec ({width_and_speed})", port.gbps))
        .add_line("link_layer", layer)
        .add_line(
            "lid",
            format!("{:#x}", port.lid.unwrap_or(if infiniband { index + 2 } else { 0 })),
        )
        .add_line("sm_lid", if infiniband { "0x1" } else { "0x0" })
        .add_line("cap_mask", if infiniband { "0xa751e848" } else { "0x00010000" })
        .add_line("lid_mask_count", 0)
        .add_line("sm_sl", 0)
        .add_line("pkeys/0", "0xffff");

    let link_local = vec![format!("fe80:0000:0000:0000:{}", spell_guid(guid)); types.len()];
    let gids = if port.gids.is_empty() { &link_local } else { &port.gids };
    let netdev = ibdev.netdev.as_deref().filter(|_| ibdev.layer == LinkLayer::Ethernet);
    for slot in 0..GID_TABLE_SIZE.max(gids.len()) {
        let gid = gids.get(slot);
        let if_used = |text: Option<&str>| {
            gid.and(text).map(|text| format!("{text}\n").into_bytes()).ok_or(Errno::EINVAL)
        };
        dir.add_line(&format!("gids/{slot}"), gid.map_or(EMPTY_GID, String::as_str))
            .add_value(&format!("gid_attrs/types/{slot}"), if_used(Some(types[slot % types.len()])))
            .add_value(&format!("gid_attrs/ndevs/{slot}"), if_used(netdev));
    }
}
