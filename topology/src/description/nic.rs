//! The RDMA devices of a described NIC, as the mlx5 driver lays them out.

use nix::errno::Errno;

use super::{Device, LinkLayer};
use crate::ids::{BusId, DeviceNumber};
use crate::node::Dir;

const GID_TABLE_SIZE: usize = 8;
const EMPTY_GID: &str = "0000:0000:0000:0000:0000:0000:0000:0000";

fn is_ethernet(device: &Device) -> bool {
    device.link_layer == Some(LinkLayer::Ethernet)
}

fn gbps(device: &Device) -> u32 {
    device.gbps.map_or(400, |gbps| gbps.0)
}

pub(super) fn class(device: &Device) -> u32 {
    if is_ethernet(device) { 0x02_0000 } else { 0x02_0700 }
}

pub(super) fn build(sys: &mut Dir, function: &str, index: u32, id: BusId, device: &Device) {
    let ibdev = format!("mlx5_{index}");
    let domain = if id.domain == 0 { String::new() } else { format!("P{}", id.domain) };
    let netdev = format!("{}{domain}p{}s0", if is_ethernet(device) { "en" } else { "ib" }, id.bus);
    // Locally administered, so that it is no real card's.
    let guid = format!("0200:00ff:fe00:{:04x}", index + 1);
    let function = sys.make(function);

    let dir = function.make(&format!("infiniband/{ibdev}"));
    dir.add_line("uevent", format!("NAME={ibdev}"))
        .add_line("node_type", "1: CA")
        .add_line("node_guid", &guid)
        .add_line("sys_image_guid", &guid)
        .add_line("node_desc", &ibdev)
        .add_line("hca_type", format!("MT{}", device.id.map_or(0x1021, |id| id.1)))
        .add_line("hw_rev", "0x0")
        .add_line("fw_ver", "28.39.1002")
        .add_line("board_id", "MT_0000000000");
    add_port(dir.make("ports/1"), index, &guid, &netdev, device);

    // The first 32 and 64 have fixed numbers; the kernel gives later ones a dynamic major.
    let number = |base: u32, fixed: u32, dynamic: u32| match index.checked_sub(fixed) {
        None => DeviceNumber { major: 231, minor: base + index },
        Some(minor) => DeviceNumber { major: dynamic, minor },
    };
    add_node(function, "infiniband_verbs", &format!("uverbs{index}"), number(192, 32, 510), &ibdev)
        .add_line("abi_version", 1);
    add_node(function, "infiniband_mad", &format!("umad{index}"), number(0, 64, 511), &ibdev)
        .add_line("port", 1);

    let [.., high, low] = (index + 1).to_be_bytes();
    let mac = format!("02:00:00:00:{high:02x}:{low:02x}");
    let (kind, address) = if is_ethernet(device) {
        (1, mac)
    } else {
        (32, format!("00:00:00:01:fe:80:00:00:00:00:00:00:02:00:00:ff:fe:00:{high:02x}:{low:02x}"))
    };
    function
        .make(&format!("net/{netdev}"))
        .add_line("uevent", format!("INTERFACE={netdev}\nIFINDEX={}", index + 2))
        .add_line("ifindex", index + 2)
        .add_line("type", kind)
        .add_line("address", address)
        .add_line("dev_port", 0)
        .add_line("mtu", 4092)
        .add_line("operstate", "up")
        .add_line("carrier", 1)
        .add_line("duplex", "full")
        .add_line("speed", gbps(device) * 1000);
}

fn add_node<'a>(
    function: &'a mut Dir,
    class: &str,
    name: &str,
    number: DeviceNumber,
    ibdev: &str,
) -> &'a mut Dir {
    let DeviceNumber { major, minor } = number;
    function
        .make(&format!("{class}/{name}"))
        .add_line("uevent", format!("MAJOR={major}\nMINOR={minor}\nDEVNAME=infiniband/{name}"))
        .add_line("dev", number)
        .add_line("ibdev", ibdev)
}

fn add_port(port: &mut Dir, index: u32, guid: &str, netdev: &str, device: &Device) {
    let ethernet = is_ethernet(device);
    let width_and_speed = match gbps(device) {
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
    port.add_line("state", "4: ACTIVE")
        .add_line("phys_state", "5: LinkUp")
        .add_line("rate", format!("{} Gb/sec ({width_and_speed})", gbps(device)))
        .add_line("link_layer", if ethernet { "Ethernet" } else { "InfiniBand" })
        .add_line("lid", format!("{:#x}", if ethernet { 0 } else { index + 2 }))
        .add_line("sm_lid", if ethernet { "0x0" } else { "0x1" })
        .add_line("cap_mask", if ethernet { "0x00010000" } else { "0xa751e848" })
        .add_line("lid_mask_count", 0)
        .add_line("sm_sl", 0)
        .add_line("pkeys/0", "0xffff");

    let types: &[&str] = if ethernet { &["IB/RoCE v1", "RoCE v2"] } else { &["IB/RoCE v1"] };
    for slot in 0..GID_TABLE_SIZE {
        let kind = types.get(slot);
        let gid = if kind.is_some() {
            format!("fe80:0000:0000:0000:{guid}")
        } else {
            EMPTY_GID.to_owned()
        };
        let line_or_error = |text: Option<&str>| {
            text.map(|text| format!("{text}\n").into_bytes()).ok_or(Errno::EINVAL)
        };
        port.add_line(&format!("gids/{slot}"), gid)
            .add_value(&format!("gid_attrs/types/{slot}"), line_or_error(kind.copied()))
            .add_value(
                &format!("gid_attrs/ndevs/{slot}"),
                line_or_error(kind.filter(|_| ethernet).map(|_| netdev)),
            );
    }
}
