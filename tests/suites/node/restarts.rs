//! No job is lost to a daemon's end.

use std::fs;

use integration::guest::kernel_is_at_least;
use integration::{Running, sh, wait_until};

use crate::UPGRADE;
use crate::runtime::{Container, GPUS, Lease, Log, ROOT, TRAFFIC, in_host_network, spec};

/// Reads as fast as it can until `/stop` exists: by path, and again through files that it holds.
/// Its argument is the number of calls that may fail with ECONNABORTED.
const READER: &str = r#"perl -e '$| = 1; $spared = shift;
    %want = ("infiniband/rxe0/ports/1/state", "4: ACTIVE\n", "net/lo/mtu", "65536\n", "infiniband/rxe0/parent", "d0\n");
    open $held{$_}, "/sys/class/$_" or die "$_: $!" for keys %want;
    sub failed { $!{ECONNABORTED} && $spared-- > 0 or die "@_: $!" }
    print "reading\n";
    until (-e "/stop") {
      for (keys %want) {
        open my $new, "/sys/class/$_" or failed($_), next;
        for my $file ($new, $held{$_}) {
          sysseek $file, 0, 0; defined sysread $file, my $value, 99 or failed($_), next;
          $value eq $want{$_} or die "$_: $value";
        }
      }
      $! = 0; opendir D, "/sys/class/net" and grep /^lo$/, readdir D or failed("no lo");
    }'"#;

fn packets() -> u64 {
    let file = "/sys/class/infiniband/rxe0/ports/1/hw_counters/rcvd_pkts";
    fs::read_to_string(file).unwrap().trim().parse().unwrap()
}

#[test]
fn kills_an_upgrade_and_a_reload_fail_no_read_ioctl_or_transfer() {
    jobs_outlast(2);
}

#[test]
fn twenty_kills_fail_none_either() {
    jobs_outlast(20);
}

fn jobs_outlast(kills: u32) {
    let lease = Lease::new("job", "--gpu 1 --uverbs rxe0");
    let worker = lease.show()["worker_pid"].clone();
    let container = Container::start("job", &in_host_network(spec(&[&lease])));
    let start = |script: &str| Running::start(&container.command(script));
    // Before Linux 6.9, each kill and the upgrade may fail the one read that sysfsd has taken.
    let (spared, list) = if kernel_is_at_least(6, 9) {
        (0, "nvidia-smi -L; ibv_devinfo")
    } else {
        (kills + 1, "for it in 'nvidia-smi -L' ibv_devinfo; do $it 2>&1 || $it 2>&1 || $it; done")
    };
    let mut jobs = [
        start(&format!("{READER} {spared}")),
        start(&format!("until test -e /stop; do {list}; echo reading; sleep 5; done")),
        start(
            "write='ib_write_bw -x 1 -s 4096 -t 4 -F -p 18600 --run_infinitely'
             $write >/dev/null & server=$!
             until grep -q ':48A8 .* 0A ' /proc/net/tcp /proc/net/tcp6; do kill -0 $!; sleep 0.2; done
             $write 127.0.0.1 >/dev/null & echo reading
             until test -e /stop; do sleep 1; kill -0 $server; kill -0 $!; done; kill $server $!",
        ),
    ];
    jobs.iter_mut().for_each(|job| drop(job.await_output("reading")));
    let transfers_go_on = || {
        let before = packets();
        wait_until("packets arrive", || packets() > before + 20);
    };
    transfers_go_on();

    let log = Log::from_now();
    let restarts = "systemctl show --value -p NRestarts sysfsd cused";
    let count = || -> Vec<u32> {
        sh(restarts).ok().split_whitespace().map(|it| it.parse().unwrap()).collect()
    };
    let before = count();
    // Or the busy loops would leave the restarts no time.
    let cgroup = sh(&format!("cut -d: -f3 /proc/{}/cgroup", container.pid())).ok();
    let limit = format!("/sys/fs/cgroup{}/cpu.max", cgroup.trim());
    fs::write(&limit, "15000 100000").unwrap();
    for _ in 0..kills {
        // The request waits in the stored socket for the next cused, which starts after sysfsd.
        sh("old=$(systemctl show --value -p MainPID sysfsd cused); kill -KILL $old
            for pid in $old; do while test -e /proc/$pid; do sleep 0.05; done; done
            cused lease show job")
        .ok();
    }
    assert_eq!(count(), [before[0] + kills, before[1] + kills]);
    transfers_go_on();
    sh(&format!("dpkg --install {UPGRADE}; systemctl daemon-reload")).ok();
    transfers_go_on();

    fs::write(&limit, "max").unwrap();
    fs::write(format!("{ROOT}/stop"), "").unwrap();
    for job in jobs {
        assert_eq!(job.finish().ends(0, &[]).stderr, "");
    }
    fs::remove_file(format!("{ROOT}/stop")).unwrap();
    // New opens pass the reloaded device rules, and new listeners find the old worker.
    let unread = "cat /sys/bus/pci/devices/0000:45:00.0/numa_node";
    assert_eq!(
        container.exec(&format!("{GPUS}; {unread}; {TRAFFIC}")).ok(),
        "GPU-2\n0\n20 iters\n"
    );
    assert_eq!(lease.show()["worker_pid"], worker);
    let log = log.text();
    assert!(log.contains("keeping 1 lease") && !log.contains("denied"), "{log}");
}

#[test]
fn a_lease_outlasts_all_that_a_reboot_takes_unless_its_owner_does_not() {
    let owner = Running::start("exec sleep 600");
    let _owned = Lease::new("owned", &format!("--uverbs rxe1 --owner-pid {}", owner.pid()));
    let kept = Lease::new("kept", "--gpu 2");
    let mounts = kept.show()["edits"]["mounts"].clone();
    sh("workers=$(cused lease list --json | grep -oP 'worker_pid\": \\K[0-9]+')
        systemctl stop cused sysfsd; kill -KILL $workers
        umount -l /run/gpugate/views/*; rm -r /run/gpugate /dev/gpugate /run/cdi")
    .ok();
    owner.signal_and_wait("SIGKILL");
    sh("systemctl start cused").ok();

    let list = || sh("cused lease list | cut -c 1-11").ok();
    wait_until("one is open and the other gone", || list() == "NAME  STATE\nkept  open \n");
    assert_eq!(kept.show()["edits"]["mounts"], mounts);
    assert_eq!(Container::start("kept", &spec(&[&kept])).exec(GPUS).ok(), "GPU-3\n");
    drop(kept);
    let left = "find /run/gpugate/{views,workers} /var/lib/gpugate/{views,leases} /dev/gpugate /run/cdi /sys/class/cuse -mindepth 1";
    let offers = "/run/cdi/gpugate.gpu.json\n/run/cdi/gpugate.nic.json\n";
    assert_eq!(sh(&format!("{left} | sort")).ok(), offers);
}
