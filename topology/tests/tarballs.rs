//! Tarballs of a sysfs.

#![allow(clippy::unwrap_used)]

mod common;

use common::{all, file_with, refused, snapshot};
use integration::{Dump, machine_files, odd_dumps, real_machine, sh};
use tar::{EntryType, Header};

fn dump() -> Dump {
    let dump = Dump::default();
    let port = dump.bridge("devices/pci0000:00", "0000:00:01.0");
    dump.gpu(&port, "0000:01:00.0");
    dump.nic("devices/pci0000:00", "0000:00:02.0", "mlx5_0", 0);
    dump.line("../proc/driver/nvidia/gpus/0000:01:00.0/information", "Device Minor: 3");
    dump.line("../proc/cpuinfo", "vendor_id : AuthenticAMD\ncpu family : 25\nmodel : 1");
    dump
}

/// One entry, with its name written as it is.
fn entry(name: &str, kind: EntryType, link: &str, size: u64) -> Vec<u8> {
    let mut header = Header::new_gnu();
    header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
    header.as_old_mut().linkname[..link.len()].copy_from_slice(link.as_bytes());
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_mode(0o644);
    header.set_cksum();
    header.as_bytes().to_vec()
}

#[test]
fn a_tarball_gives_the_same_machine_as_its_directory() {
    let dump = dump();
    let machine = snapshot(dump.root(), &all());
    assert_eq!(
        (machine.gpus()[0].name(), machine.cpu().unwrap().family),
        ("GPU3".into(), Some(25))
    );
    // tar stores the second name of a file as a link to the first.
    let [first, second] = ["vendor", "subsystem_vendor"]
        .map(|name| dump.at(&format!("devices/pci0000:00/0000:00:01.0/{name}")));
    std::fs::hard_link(first, second).unwrap();
    let expected = snapshot(dump.root(), &all());

    let (root, out) = (dump.root().display(), tempfile::NamedTempFile::new().unwrap());
    for options in
        ["", "-z", "-j", "-J", "--zstd", "--format=pax -z", "--transform 's,^\\.,node/a,S'"]
    {
        sh(&format!("tar -c {options} -C {root} . > {}", out.path().display())).ok();
        assert!(snapshot(&out, &all()) == expected, "{options}");
    }
    sh(&format!("tar -c -C {root}/sys . > {}", out.path().display())).ok();
    assert_eq!(snapshot(&out, &all()).ibdevs().collect::<Vec<_>>(), ["mlx5_0"]);

    sh(&format!("gzip < tests/samples/nccl.xml > {}", out.path().display())).ok();
    assert!(snapshot(&out, &all()) == snapshot("tests/samples/nccl.xml", &all()));
}

#[test]
#[ignore = "it needs ../shared/machines"]
fn real_tarballs_give_the_same_machines_as_their_directories() {
    for name in ["ghw", "hwloc-2pa", "hwloc-32em64t", "hwloc-nvidiagpu"] {
        let (_dir, root) = real_machine(name);
        let file = machine_files(&format!("sysfs/{name}")).remove(0);
        assert!(
            snapshot(file, &all().all_pci(true)) == snapshot(root, &all().all_pci(true)),
            "{name}"
        );
    }
}

#[test]
fn tarballs_of_odd_dumps_give_the_same_machines_as_their_directories() {
    let (out, every) = (tempfile::NamedTempFile::new().unwrap(), all().all_pci(true));
    for (name, dump) in odd_dumps::machines() {
        sh(&format!("tar -cj -C {} . > {}", dump.root().display(), out.path().display())).ok();
        assert!(snapshot(&out, &every) == snapshot(dump.root(), &every), "{name}");
    }
}

#[test]
fn a_tarball_cut_anywhere_is_refused() {
    let (dump, out) = (dump(), tempfile::NamedTempFile::new().unwrap());
    for options in ["-b 1", "-z", "-j", "-J", "--zstd"] {
        sh(&format!("tar -c {options} -C {} . > {}", dump.root().display(), out.path().display()))
            .ok();
        let bytes = std::fs::read(&out).unwrap();
        let lengths: Vec<usize> = match options {
            "-b 1" => (512..bytes.len() - 512).step_by(1280).collect(),
            _ => vec![20, bytes.len() / 2, bytes.len() - 3],
        };
        for length in lengths {
            refused(file_with(&bytes[..length]), &all(), &["cut short"]);
        }
    }
}

#[test]
fn paths_that_escape_and_tarballs_past_the_limits_are_refused() {
    let file = |name| entry(name, EntryType::Regular, "", 0);
    let refusals = [
        (file("../outside"), "leads out of the tarball"),
        (file("sys/devices/../../../outside"), "leads out of the tarball"),
        (file("/etc/outside"), "leads out of the tarball"),
        (entry("sys/a", EntryType::Link, "../outside", 0), "leads out of the tarball"),
        (
            [entry("sys/a", EntryType::Symlink, "/tmp", 0), file("sys/a/outside")].concat(),
            "through the link",
        ),
        // The header alone is enough to refuse it.
        (entry("sys/huge", EntryType::Regular, "", 2 << 30), "limit of 1000000 entries or 1 GiB"),
        (
            [entry("name", EntryType::GNULongName, "", 1 << 40), vec![b'a'; 2 << 20]].concat(),
            "limit of 1 MiB",
        ),
    ];
    for (entries, cause) in refusals {
        refused(file_with([entries, vec![0; 1024]].concat()), &all(), &[cause]);
    }
    let bomb = tempfile::NamedTempFile::new().unwrap();
    sh(&format!("head -c 257M /dev/zero | zstd -1 > {}", bomb.path().display())).ok();
    refused(bomb, &all(), &["limit of 256 MiB"]);
}
