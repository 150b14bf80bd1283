//! Without `mseal`, the fence keeps sealed pages in place.

use integration::fence::{assert_no_way_wins, ways_that_end};
use integration::guest::{assert_lines, nic_lease};
use integration::sh;
use nix::libc::{SYS_mmap, SYS_munmap};
use rustix::param::page_size;

use crate::{BUILT, LEASE};

/// Runs a command line with another `vm.mmap_min_addr`.
fn with_lowest_address(lowest: u32, command: &str) -> String {
    let setting = "/proc/sys/vm/mmap_min_addr";
    format!(
        "was=$(cat {setting}); trap 'echo $was >{setting}' EXIT; echo {lowest} >{setting}; {command}"
    )
}

fn try_every_way(runner: &str) -> integration::Ran {
    let both = format!("{runner} sh -c '{BUILT}/replace && {BUILT}/replace-low heap'");
    sh(&with_lowest_address(0, &both))
}

#[test]
fn no_way_replaces_a_page_behind_the_fence_and_the_log_says_why() {
    let calls = ["mmap", "munmap", "mremap", "prctl", "remap_file_pages", "shmat"];
    let end = 512 * page_size();
    let log = calls.map(|call| format!("denied {call}(): it could replace memory below {end:#x}"));
    let mut log = Vec::from_iter(log.iter().map(String::as_str));
    log.extend(["needs Linux 6.10", "outside the window", "brk could unmap it", "not of a memfd"]);
    let output = try_every_way(&format!("{BUILT}/no_mseal {LEASE}")).ends(0, &log).stdout;
    assert_no_way_wins(&output);
    assert!(output.ends_with("heap denied\n"), "{output}");
}

#[test]
fn with_the_fence_off_every_way_that_unmaps_a_page_changes_it() {
    // The memfd's seals stop these.
    let by_seals = ["make_writable", "write_mem", "write_vm", "poke", "advise", "advise_by_ring"];
    // aarch64 ignores an address's tag. No guest has x86's LAM, which does the same.
    let tagged: &[&str] = if cfg!(target_arch = "x86_64") { &["unmap_tagged"] } else { &[] };
    let always = [&["nothing"][..], tagged, &by_seals, &["punch_hole"]].concat();
    let unfenced = format!("{BUILT}/no_mseal {}", nic_lease("--allow-unsealed"));
    for runner in ["", &unfenced] {
        let output = try_every_way(runner).ok();
        let mut held = ways_that_end(&output, "held");
        // An older kernel has no such mapping to remap, and every lease refuses 32-bit calls.
        held.retain(|&way| way != "remap_pages" || launch::kernel::is_at_least("6.7"));
        held.retain(|&way| way != "unmap_32" || runner.is_empty());
        assert_eq!(held, always, "{output}");
        assert_eq!(ways_that_end(&output, "denied"), [""; 0], "{output}");
    }
}

#[test]
fn a_program_keeps_the_lowest_addresses_where_the_fence_is_not_needed() {
    // PROT_READ, and MAP_PRIVATE | MAP_FIXED | MAP_ANONYMOUS
    let map = format!(
        "perl -e 'print syscall({SYS_mmap}, 1 << 20, 4096, 1, 0x32, -1, 0) > 0 ? qq(mapped) : $!'"
    );
    assert_eq!(
        sh(&format!("{BUILT}/no_mseal {LEASE} {map}")).ends(0, &["mmap()"]).stdout,
        "Operation not permitted"
    );
    if launch::kernel::is_at_least("6.10") {
        assert_eq!(sh(&format!("{LEASE} {map}")).ok(), "mapped");
        // A page that mseal has not fixed then proves nothing.
        assert_lines(&sh(&format!("{LEASE} {BUILT}/replace nothing")).stdout, &["nothing denied"]);
    }
    // Nothing below the window is fenced: this is munmap(NULL, 4096).
    sh(&format!("{BUILT}/no_mseal {LEASE} perl -e 'exit -syscall({SYS_munmap}, 0, 4096)'")).ok();
}

#[test]
fn verbs_are_sealed_whatever_the_lowest_address_is() {
    for lowest in [0, 4096, 1 << 20] {
        let verbs = format!("{BUILT}/no_mseal {LEASE} ibv_devinfo");
        assert!(sh(&with_lowest_address(lowest, &verbs)).ok().contains("PORT_ACTIVE"));
    }
}

/// The fence traps more than a window of small pages holds, so that one profile fits every kernel.
#[cfg(target_arch = "aarch64")]
#[test]
fn the_profile_is_the_same_with_any_page_size_and_the_window_is_512_pages() {
    let profile = sh("cused seccomp-profile").ok();
    assert!(profile.contains(&format!(r#""value": {},"#, 32 << 20)), "{profile}");
    let unmap = |address: usize| {
        let call = format!("exit -syscall({SYS_munmap}, {address}, 1)");
        sh(&format!("{BUILT}/no_mseal {LEASE} perl -e '{call}'")).status
    };
    assert_eq!([unmap(511 * page_size()), unmap(512 * page_size())], [1, 0]);
}

/// With pages of 64 KiB only 30 sealed ones fit below such a program, and each kind of verb needs one.
#[cfg(target_arch = "aarch64")]
#[test]
fn a_program_that_lies_in_the_window_spends_no_page_on_copies() {
    let pages = |program: &str| -> u32 {
        sh(&format!("{BUILT}/no_mseal {LEASE} {BUILT}/{program} pages"))
            .ok()
            .trim()
            .parse()
            .unwrap()
    };
    // It makes three kinds of verb, from twelve threads.
    assert!(pages("crowd") > 3);
    assert_eq!(pages("crowd-fixed") == 3, page_size() > 4096);
}
