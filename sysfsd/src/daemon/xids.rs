//! Watches the kernel's log for NVIDIA's Xids. NVML tells of them too, but only to a process that
//! holds the GPUs open, which would keep the operator from resetting one or unloading the driver.

use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use nix::fcntl::OFlag;
use service::config::Config;
use service::{records, xids};
use topology::BusId;

const KMSG: &str = "/dev/kmsg";

#[derive(Debug, PartialEq)]
enum Event {
    Xid(BusId, u32),
    DriverLoaded,
}

/// A record's sequence number, and what it says of the GPUs.
fn parse(record: &str) -> Option<(u64, Event)> {
    let (prefix, text) = record.split_once(';')?;
    let mut fields = prefix.split(',').map(str::parse::<u64>);
    // What a program writes to the log gets another facility than the kernel's, 0.
    fields.next()?.ok().filter(|priority| priority >> 3 == 0)?;
    let (sequence, text) = (fields.next()?.ok()?, text.strip_prefix("NVRM: ")?);
    if text.starts_with("loading NVIDIA") {
        return Some((sequence, Event::DriverLoaded));
    }
    // As in `Xid (PCI:0000:3b:00): 79, pid=...`. A MIG instance may follow the address.
    let (place, rest) = text.strip_prefix("Xid (PCI:")?.split_once("): ")?;
    let gpu = format!("{}.0", place.split([' ', '.']).next()?).parse().ok()?;
    Some((sequence, Event::Xid(gpu, rest.split(',').next()?.trim().parse().ok()?)))
}

pub(super) struct Watcher<'a> {
    config: &'a Config,
    log: File,
    /// The file that holds the first sequence number that has not been dealt with.
    cursor: PathBuf,
    next: u64,
}

impl<'a> Watcher<'a> {
    /// This needs CAP_SYSLOG. The first watcher of a boot skips the past, as a GPU may have been
    /// reset since. A later one reads what came while none ran.
    pub(super) fn open(config: &'a Config) -> Result<Self> {
        let log = File::open(KMSG).with_context(|| format!("cannot open {KMSG}"))?;
        records::make_private(&xids::dir(config))?;
        let cursor = config.run_dir.join("next-xid");
        let kept = fs::read_to_string(&cursor).ok().and_then(|text| text.trim().parse().ok());
        let next = kept.map_or_else(first_unwritten, Ok)?;
        topology::save(&cursor, format!("{next}\n").as_bytes())?;
        Ok(Self { config, log, cursor, next })
    }

    pub(super) fn watch(mut self) -> Result<()> {
        let mut buffer = vec![0; 8192];
        loop {
            let length = match self.log.read(&mut buffer) {
                Ok(0) => bail!("{KMSG} is not the kernel's log"),
                // The log has overtaken this reader.
                Err(error) if error.kind() == ErrorKind::BrokenPipe => continue,
                read => read.with_context(|| format!("cannot read {KMSG}"))?,
            };
            let record = parse(&String::from_utf8_lossy(&buffer[..length]));
            if let Some((sequence, event)) = record.filter(|record| record.0 >= self.next) {
                self.note(&event)?;
                topology::save(&self.cursor, format!("{}\n", sequence + 1).as_bytes())?;
            }
        }
    }

    fn note(&self, event: &Event) -> Result<()> {
        let dir = xids::dir(self.config);
        match *event {
            Event::DriverLoaded => records::remove(&dir).and_then(|()| records::make_private(&dir)),
            Event::Xid(_, xid) if self.config.sysfsd.ignored_xids.contains(&xid) => Ok(()),
            Event::Xid(gpu, xid) => {
                // Later Xids mostly follow from the first.
                let file = dir.join(gpu.to_string());
                if !file.exists() {
                    topology::save(&file, format!("{xid}\n").as_bytes())?;
                    let fault = xids::fault(self.config, &gpu.to_string());
                    fault.inspect(|fault| tracing::error!("{fault}"));
                }
                Ok(())
            }
        }
    }
}

/// The sequence number that the log's next record will have.
fn first_unwritten() -> Result<u64> {
    let mut log = File::options().read(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(KMSG)?;
    let (mut buffer, mut next) = (vec![0; 8192], 0);
    loop {
        match log.read(&mut buffer) {
            Ok(length @ 1..) => {
                let record = String::from_utf8_lossy(&buffer[..length]);
                let sequence = record.split(',').nth(1).and_then(|it| it.parse::<u64>().ok());
                next = sequence.map_or(next, |sequence| sequence + 1);
            }
            Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
            _ => return Ok(next),
        }
    }
}

#[test]
fn only_the_drivers_own_lines_count() {
    let xid = |xid| Some((7, Event::Xid("0000:3b:00.0".parse().unwrap(), xid)));
    for (record, expected) in [
        (
            "4,7,1,-;NVRM: Xid (PCI:0000:3b:00): 79, pid='<unknown>', name=<unknown>, gone\n",
            xid(79),
        ),
        ("4,7,1,-,caller=T1;NVRM: Xid (PCI:0000:3b:00 GPU-I:05): 94, pid=7, Contained\n", xid(94)),
        ("4,7,1,-;NVRM: loading NVIDIA UNIX Open Kernel Module\n", Some((7, Event::DriverLoaded))),
        ("12,7,1,-;NVRM: Xid (PCI:0000:3b:00): 79, from a program\n", None),
        ("4,7,1,-;segfault in NVRM: Xid (PCI:0000:3b:00): 79,\n", None),
        ("4,7,1,-;NVRM: Xid (PCI:../x): 79,\n", None),
    ] {
        assert_eq!(parse(record), expected, "{record}");
    }
}
