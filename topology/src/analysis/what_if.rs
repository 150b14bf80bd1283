//! Changes to a machine, for asking what would happen.

use std::str::FromStr;

use crate::error::{Error, Result, bail};
use crate::model::ids::BusId;
use crate::model::inventory::Class;
use crate::model::link::Link;
use crate::model::path;
use crate::model::selection::{Device, find_device, find_ibdev};
use crate::model::snapshot::Snapshot;
use crate::model::sysfs::{Kind, Sysfs};
use crate::source::machine::Machine;

const ACTIVE: &str = "4: ACTIVE";

/// A slower link for a device, written `GPU3=x8`, `mlx5_0=gen3` or `0000:11:00.0=gen4x4`.
#[derive(Clone, Debug)]
pub struct Narrowing {
    device: String,
    generation: Option<u32>,
    lanes: Option<u32>,
}

impl FromStr for Narrowing {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        let parse = || {
            let (device, link) = text.rsplit_once('=')?;
            let link = link.to_ascii_lowercase().replace([' ', ','], "");
            let (generation, lanes) = match link.split_once('x') {
                Some((generation, lanes)) => {
                    (generation, Some(lanes.parse().ok().filter(|n| Link::WIDTHS.contains(n))?))
                }
                None => (link.as_str(), None),
            };
            let generation = match generation.strip_prefix("gen") {
                Some(number) => {
                    Some(number.parse().ok().filter(|n| Link::GENERATIONS.contains(n))?)
                }
                None => (generation.is_empty() && lanes.is_some()).then_some(None)?,
            };
            Some(Self { device: device.to_owned(), generation, lanes })
        };
        parse().ok_or(
            "write a device and its link, such as GPU3=x8, mlx5_0=gen3 or 0000:11:00.0=gen4x4"
                .into(),
        )
    }
}

impl Machine {
    /// Brings up or takes down the ports of a NIC, or with `NIC:N` one of them. The view is then
    /// no longer live.
    pub fn set_port(&mut self, port: &str, up: bool) -> Result<()> {
        self.snapshot.set_port(port, up)?;
        self.live = None;
        Ok(())
    }

    /// Gives a device a slower link, as a lesser slot would.
    pub fn narrow(&mut self, narrowing: &Narrowing) -> Result<()> {
        let Snapshot { sys, facts, inventory } = &mut self.snapshot;
        let name = &narrowing.device;
        let id = match name.parse().ok().filter(|id| inventory.functions.contains_key(id)) {
            Some(id) => id,
            None => match find_device(sys, inventory, &facts.gpus, name)? {
                Device::Gpu(id) => id,
                Device::Ibdevs(names) => {
                    let dir = inventory.find(Class::Ibdev, &names[0]).unwrap_or_default();
                    let function = inventory.function_of(dir);
                    function
                        .ok_or(Error::new(format!("{name} is not on PCI, so it has no link")))?
                        .0
                }
            },
        };
        let Some(old) = self.snapshot.link_of(id) else {
            bail!("the source gives no link for {name}, so there is none to narrow");
        };
        let link = Link {
            generation: narrowing.generation.unwrap_or(old.generation),
            lanes: narrowing.lanes.unwrap_or(old.lanes),
        };
        if link.meet(old) != link {
            bail!("the link of {name} is {old}, so {link} would not narrow it");
        }

        // A card's functions share its link, and NCCL reads the first one's.
        let Snapshot { sys, inventory, .. } = &mut self.snapshot;
        let slot = BusId { function: 0, ..id }..=BusId { function: 7, ..id };
        for (_, function) in inventory.functions.range(slot) {
            for (name, line) in [link.files("max"), link.files("current")].concat() {
                sys.make(&function.path).set_line(&name, line);
            }
        }
        Ok(())
    }
}

impl Snapshot {
    /// A port that is down shows a default rate, so one that comes up takes a like NIC's.
    fn rate_of_like(&self, ibdev: &str) -> Option<String> {
        let part = |dir| self.inventory.function_of(dir).map(|function| function.1.id);
        let alike = self.inventory.of(Class::Ibdev).filter(|other| part(other.1) == part(ibdev));
        let mut ports = alike.filter_map(|other| self.sys.dir(&path::join(other.1, "ports/1")));
        ports.find(|port| port.text("state") == Some(ACTIVE))?.text("rate").map(str::to_owned)
    }

    fn set_port(&mut self, port: &str, up: bool) -> Result<()> {
        let (sys, inventory) = (&self.sys, &self.inventory);
        // A name may have a colon of its own.
        let (name, number) = match port.rsplit_once(':') {
            Some((name, number)) if inventory.find(Class::Ibdev, port).is_none() => {
                (name, Some(number))
            }
            _ => (port, None),
        };
        let name = find_ibdev(sys, inventory, name)?;
        let ibdev = inventory.find(Class::Ibdev, &name).unwrap_or_default();
        let ports = sys.names(&path::join(ibdev, "ports"), Kind::Dir)?;
        if let Some(number) = number.filter(|&number| !ports.iter().any(|port| port == number)) {
            bail!("{name} has no port {number:?}; it has {}", ports.join(", "));
        }
        let (rate, sys) = (self.rate_of_like(ibdev), &mut self.sys);
        for port in ports.iter().filter(|&port| number.is_none_or(|number| number == port)) {
            let dir = sys.make(&format!("{ibdev}/ports/{port}"));
            if let Some(rate) = rate.as_ref().filter(|_| up && dir.text("state") != Some(ACTIVE)) {
                dir.set_line("rate", rate);
            }
            dir.set_line("state", if up { ACTIVE } else { "1: DOWN" })
                .set_line("phys_state", if up { "5: LinkUp" } else { "3: Disabled" });
            let index = port.parse::<u32>().ok().and_then(|port| port.checked_sub(1));
            for (_, dir) in inventory.on_parent_of(ibdev, Class::Netdev) {
                let netdev = sys.make(dir);
                if netdev.text("dev_port").unwrap_or("0").parse().ok() == index {
                    netdev
                        .set_line("operstate", if up { "up" } else { "down" })
                        .set_line("carrier", u8::from(up));
                }
            }
        }
        Ok(())
    }
}
