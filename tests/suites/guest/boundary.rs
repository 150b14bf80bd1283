//! What a lease's command can and cannot reach.

use integration::{Running, sh, stay_on_one_cpu, wait_until};

use crate::{CLIENT, LEASE, assert_lines};

#[test]
fn the_other_device_appears_nowhere() {
    stay_on_one_cpu();
    let search = "cd /sys; find . /dev -path ./fs/cgroup -prune -o -printf \"%p %l\\n\"; \
                  grep -rs \"\" devices/virtual/net devices/virtual/infiniband_* class; ibv_devices; ibstat -l; rdma link || true";
    let seen = sh(&format!("cused run --uverbs uverbs0 --caps umad -- sh -c '{search}'")).ok();
    for (granted, other) in
        [("rxe0", "rxe1"), ("uverbs0", "uverbs1"), ("umad0", "umad1"), ("net/d0", "net/d1")]
    {
        assert!(seen.contains(granted) && !seen.contains(other), "{granted} and {other}");
    }
    sh(&format!("{LEASE} ibv_devinfo -d rxe1")).ends(255, &["wasn't found"]);
    sh(&format!("{LEASE} rping -s -a 198.51.100.1")).ends(255, &["No such device"]);
    // Nor through an inherited descriptor; the fourth is that of `ls` itself.
    assert_eq!(sh(&format!("{LEASE} ls /proc/self/fd")).ok(), "0\n1\n2\n3\n");
    // Nor through a working directory that the view has since covered.
    assert_eq!(sh(&format!("cd /sys/class/infiniband; {LEASE} ls")).ok(), "rxe0\n");
}

#[test]
fn the_views_numbers_are_the_nodes() {
    let script = "cd /sys/class/infiniband_verbs/uverbs0; . ./uevent; cat dev; echo $MAJOR:$MINOR; \
                  stat -c %Hr:%Lr /dev/$DEVNAME; cat /sys/dev/char/$MAJOR:$MINOR/dev";
    let output = sh(&format!("{LEASE} sh -ec '{script}'")).ok();
    let first = output.lines().next().unwrap();
    assert_lines(&output, &[first; 4]);
    assert_ne!(first, "231:192");
}

#[test]
fn the_first_verb_promotes_an_fd() {
    assert_lines(
        &sh(&format!("{LEASE} {CLIENT} promotion")).ok(),
        &[
            "real before: no",
            "context from a thread: ok",
            "real after: yes",
            "fstat shows the node: yes",
            "cloexec: yes",
            "nonblocking: yes",
            "duplicate real before: no",
            "duplicate shares the context: ok",
            "duplicate cloexec: no",
            "another open shares it: EINVAL",
        ],
    );
}

#[test]
fn denials_look_like_the_drivers_and_the_log_names_the_cure() {
    let log = [
        "QP_CREATE (raw packet) on /dev/infiniband/uverbs0: it needs the capability verbs-raw",
        "method 0x1000 of object 0x1000",
        "write command 0x63",
    ];
    let denied = sh(&format!("{LEASE} {CLIENT} filter")).ends(0, &log);
    assert_eq!(denied.stderr.matches("QP_CREATE").count(), 1, "a repeated denial is logged once");

    let bare = sh(&format!("{CLIENT} filter")).ok();
    assert!(
        bare.contains("protection domain: ok\nraw queue: EINVAL\nwith high bits: EINVAL\n"),
        "{bare}"
    );
    assert_eq!(denied.stdout, bare.replace("EINVAL", "EPERM"));
    // The call with high bits bypasses the preload.
    assert_eq!(
        sh(&format!("cused run --uverbs rxe0 --caps verbs-raw -- {CLIENT} filter")).ok(),
        bare.replace("bits: EINVAL", "bits: EPERM")
    );
}

#[test]
fn verbs_query_allows_no_traffic_and_no_rdma_cm() {
    let lease = "cused run --uverbs rxe0 --caps verbs-query --";
    assert_eq!(sh(&format!("{lease} ibv_devinfo")).ok(), sh("ibv_devinfo -d rxe0").ok());
    sh(&format!("{lease} ibv_rc_pingpong -g 1"))
        .ends(1, &["CMD_ALLOC_PD", "needs the capability verbs\n"]);
    assert_eq!(sh(&format!("{lease} ls /dev/infiniband")).ok(), "uverbs0\n");
}

#[test]
fn over_cuse_alone_verbs_are_refused() {
    let ran = sh(&format!("cused run --uverbs rxe0 --cuse-only -- {CLIENT} promotion"))
        .ends(0, &["GET_CONTEXT", "seccomp profile"]);
    assert!(
        ran.stdout.contains("context from a thread: EPERM\nreal after: no\n"),
        "{}",
        ran.stdout
    );
}

#[test]
fn the_real_device_is_out_of_reach() {
    sh("rm -f /tmp/real-uverbs; mknod /tmp/real-uverbs c 231 192").ok();
    let bare = sh(&format!("{CLIENT} other-ways")).ok();
    assert!(bare.lines().all(|line| line.ends_with(": ok") || line.ends_with(": yes")), "{bare}");
    assert_lines(
        &sh(&format!("{LEASE} {CLIENT} other-ways")).ok(),
        &[
            "reopen: EPERM",
            "mknod: EPERM",
            "mknod: EPERM",
            "a node among the host's files: EPERM",
            "write: EACCES",
            #[cfg(target_arch = "x86_64")]
            "32-bit call reaches the driver: no",
            "netlink: EPROTONOSUPPORT",
            "cgroup: EROFS",
            "sysctl: EROFS",
            "first process's root: EACCES",
            "mount namespace: EPERM",
            "user namespace: EPERM",
            "own listener: EPERM",
        ],
    );
}

#[test]
fn user_namespaces_are_refused_or_else_change_no_verdict() {
    sh(&format!("{LEASE} unshare -Urm true")).ends(1, &["Operation not permitted"]);
    let inside = "cused run --uverbs uverbs0 --allow-user-namespaces -- unshare -Urm";
    let script = format!(
        "mount -t tmpfs new /mnt; mkdir /mnt/sys; mount --rbind /sys /mnt/sys; ls /mnt/sys/class/infiniband
         for try in 'umount /sys' 'mount -o remount,rw,bind /sys/fs/cgroup' 'unshare -n mount -t sysfs new /mnt' \
           'unshare -pf mount -t proc new /mnt'; do ! $try || echo $try; done 2>/dev/null
         {CLIENT} filter; {CLIENT} other-ways"
    );
    std::fs::write("/tmp/in-namespace", script).unwrap();
    sh("rm -f /tmp/real-uverbs; mknod /tmp/real-uverbs c 231 192").ok();
    let outside = sh(&format!("{LEASE} sh -c '{CLIENT} filter; {CLIENT} other-ways'")).ok();
    let expected = format!("rxe0\n{}", outside.replace("namespace: EPERM", "namespace: ok"));
    assert_eq!(sh(&format!("{inside} sh -e /tmp/in-namespace")).ok(), expected);
}

#[test]
fn the_command_has_a_default_containers_privileges_and_the_hosts_files() {
    sh("mkdir -p /tmp/stray; mount -t sysfs sysfs /tmp/stray").ok();
    let script = "grep -E \"^Cap(Eff|Bnd)\" /proc/self/status; ls /tmp/stray; umount /sys || echo kept; \
                  grep -cx $$ /sys/fs/cgroup/$(cut -d: -f3 /proc/self/cgroup)/cgroup.procs; \
                  for dir in /run /tmp /dev/shm; do echo shared >$dir/note; done; cat /etc/hostname";
    let ran = sh(&format!("umask 077; {LEASE} sh -c '{script}'"));
    sh("umount /tmp/stray").ok();
    let capabilities = "CapEff:\t00000000a80425fb\nCapBnd:\t00000000a80425fb\n";
    assert_eq!(ran.ok(), format!("{capabilities}kept\n1\n{}", sh("cat /etc/hostname").ok()));
    assert_eq!(
        sh("cat /run/note /tmp/note /dev/shm/note; test ! -e /etc/ld.so.preload").ok(),
        "shared\n".repeat(3)
    );
}

#[test]
fn the_preload_hides_signals_and_keeps_write_as_it_was() {
    let output = sh(&format!("{LEASE} {CLIENT} preload")).ok();
    assert_lines(
        &output,
        &["write can be cancelled: yes", "signals arrived: yes", "calls that ran once: 1000"],
    );
}

#[test]
fn the_preload_is_tied_to_no_glibc() {
    sh(&format!("{LEASE} sh -c 'cp $(cat /etc/ld.so.preload) /tmp/preload.so'")).ok();
    let dynamic = sh("readelf -d /tmp/preload.so").ok();
    assert!(
        dynamic.contains("SYMTAB")
            && !["NEEDED", "VERNEED", "RELR"].iter().any(|tag| dynamic.contains(tag)),
        "{dynamic}"
    );
    assert_lines(
        &sh("nm -Duj /tmp/preload.so").ok(),
        &[
            "__errno_location",
            "__write",
            "_r_debug",
            "abort",
            "clock_gettime",
            // Rust's atomics ask whether the CPU has LSE.
            #[cfg(target_arch = "aarch64")]
            "getauxval",
            "getenv",
            "getpagesize",
            "sigprocmask",
            "syscall",
        ],
    );
}

#[test]
fn closing_the_fd_frees_its_objects() {
    let objects = || sh("rdma resource show pd").ok().matches("comm client").count();
    let mut client = Running::start(&format!("exec {LEASE} {CLIENT} steps"));
    client.await_output("first: ok");
    assert_eq!(objects(), 1);
    client.signal("SIGUSR1");
    client.await_output("second: ok\nclosed: ok");
    wait_until("the kernel has freed them", || objects() == 0);
    client.signal("SIGUSR1");
    client.finish().ok();
}
