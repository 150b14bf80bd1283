//! The CPUs and NUMA nodes in hwloc's XML.

use super::Element;
use crate::error::Result;
use crate::model::cpu::{Arch, Cpu};
use crate::source::build::Cpus;

pub(super) fn identity(topology: Element<'_>) -> Option<Cpu> {
    let info = |name| {
        topology.descendants("info").find(|info| info.text("name") == Some(name))?.text("value")
    };
    let number = |name| info(name).and_then(|text| text.parse().ok());
    let arch = info("Architecture").and_then(|arch| Arch::try_from(arch.to_owned()).ok());
    let arch = arch.or(info("CPUFamilyNumber").map(|_| Arch::X86))?;
    let name = info("CPUModel").map(str::to_owned);
    Some(match arch {
        Arch::X86 => {
            let vendor = info("CPUVendor").map(str::to_owned);
            let (family, model) = (number("CPUFamilyNumber"), number("CPUModelNumber"));
            Cpu { arch, vendor, family, model, name }.tidied()
        }
        _ => Cpu { arch, name, ..Cpu::default() },
    })
}

pub(super) fn read(topology: Element<'_>, machine: Element<'_>) -> Result<Cpus> {
    let mut cpus = Cpus::default();
    // A node without CPUs is listed with those nearest to it, after the node that has them.
    let mut nodes: Vec<Element<'_>> = machine.objects("NUMANode").collect();
    // Version 1 leaves the node out if there is only one.
    if nodes.is_empty() {
        nodes.push(machine);
    }
    for node in &nodes {
        let id = if node.is("NUMANode") { node.number("os_index")? } else { None };
        let near = node.cpus()?;
        let bytes: u64 = node.number("local_memory")?.unwrap_or(0);
        cpus.add(id.map_or(0, |id: u16| id.into()), 0, &near).memory_kib = bytes >> 10;
    }
    if cpus.threads.is_empty() {
        return Err(machine.error("it has no cpuset, so it is not a machine"));
    }

    for object in machine.descendants("object") {
        // Version 1 began by calling a package a socket.
        let is_package = object.is("Package") || object.is("Socket");
        if !is_package && !object.is("Core") {
            continue;
        }
        let members = object.cpus()?;
        // Cores' own numbers may repeat within a package.
        let first = members.first().copied().unwrap_or(0);
        let package = if is_package { object.number("os_index")?.unwrap_or(first) } else { 0 };
        for cpu in members {
            cpus.threads.entry(cpu).and_modify(|thread| match is_package {
                true => thread.package = package,
                false => thread.core = first,
            });
        }
    }

    for (from, to, distance) in topology.matrix("NUMALatency")? {
        if let (Ok(from), Ok(to)) = (from.parse(), to.parse()) {
            cpus.nodes.entry(from).and_modify(|node| _ = node.distances.insert(to, distance));
        }
    }
    Ok(cpus)
}
