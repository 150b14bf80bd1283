//! The Debian package, from installation to purge.

use std::fs;

use integration::{is_alive, sh, wait_until};

use crate::runtime::{ask, read_json};
use crate::{PACKAGE, UPGRADE, installed};

pub(crate) const CONFIG: &str = "/etc/gpugate/config.yaml";
/// Through the view's uncached filesystem, so only a running sysfsd answers it.
pub(crate) const PORT_STATE: &str = "/run/gpugate/views/held/class/infiniband/rxe0/ports/1/state";

/// Runs dpkg, and asserts that neither it nor the package's scripts complain.
#[track_caller]
pub(crate) fn quietly(dpkg: &str) {
    let log = sh(dpkg).ends(0, &[]).stderr;
    assert!(log.lines().all(|line| line.starts_with("Created symlink")), "{log}");
}

fn purge() {
    sh("dpkg --purge gpugate").ok();
}

/// Leaves the next test a node on which `installed` starts afresh.
struct Purging;

impl Drop for Purging {
    fn drop(&mut self) {
        sh("rm -rf /run/systemd/system/cused.service.d; dpkg --purge gpugate");
    }
}

pub(crate) fn daemons() -> [String; 2] {
    ["sysfsd", "cused"].map(|unit| sh(&format!("systemctl show --value -p MainPID {unit}")).ok())
}

/// Makes the lease `held`, and gives its worker.
pub(crate) fn hold_a_lease() -> String {
    let worker = sh("cused lease create held --gpu 0 --uverbs rxe0 >&2; pgrep -nxf 'cused worker'");
    worker.ok().trim().to_owned()
}

/// Every file, mount, unit, process and CUSE device that gpugate has on this node.
pub(crate) fn traces() -> String {
    sh("shopt -s nullglob
        find /etc/systemd/system /var/lib/systemd/deb-systemd-helper-* \
            -name 'cused.*' -o -name 'sysfsd.*'
        printf '%s\n' /{dev,etc,run,usr/share,usr/share/doc,var/lib}/gpugate* /run/cdi/* \
            /usr/bin/{cused,gpugate,sysfsd}* /sys/class/cuse/*
        grep -e ' /run/gpugate' -e ' /dev/gpugate' /proc/mounts || true
        systemctl list-units --state loaded,active,failed --plain --no-legend 'cused.*' 'sysfsd.*'
        pgrep -af '^(/usr/bin/)?(cused|sysfsd) ' || true")
    .ok()
    .trim()
    .to_owned()
}

#[test]
fn installing_loads_the_modules_and_enables_and_starts_the_units() {
    purge();
    sh("modprobe -r cuse; test ! -e /dev/cuse").ok();
    quietly(&format!("dpkg --install {PACKAGE}"));
    assert_eq!(sh("systemctl is-active sysfsd cused").ok(), "active\nactive\n");
    assert_eq!(sh("systemctl is-enabled sysfsd cused").ok(), "enabled\nenabled\n");
    assert_eq!(sh("test -c /dev/cuse; dpkg --verify gpugate").ok(), "");
    sh("cused seccomp-profile | cmp - /usr/share/gpugate/seccomp.json").ok();

    // As at the next boot.
    sh("systemctl stop cused; modprobe -r cuse
        /lib/systemd/systemd-modules-load /usr/lib/modules-load.d/gpugate.conf; test -c /dev/cuse")
    .ok();
}

#[test]
fn its_manual_and_completions_load() {
    installed();
    for (program, typed, completed) in [("sysfsd", "ca", "capture"), ("cused", "le", "lease")] {
        let page = sh(&format!("man --warnings {program}-serve")).ends(0, &[]);
        assert!(page.stdout.contains("--check") && page.stderr.is_empty(), "{page:?}");

        let bash = format!(
            "source /usr/share/bash-completion/completions/{program}
             COMP_WORDS=({program} {typed}) COMP_CWORD=1
             function=$(complete -p {program} | grep -o '_{program}')
             $function {program} {typed} {program}; echo \"${{COMPREPLY[@]}}\""
        );
        assert_eq!(sh(&bash).ok().trim(), completed);
        let fish = sh(&format!("fish -P -c 'complete -C \"{program} {typed}\"'")).ok();
        assert!(fish.starts_with(&format!("{completed}\t")), "{fish}");
        let zsh = sh(&format!("zsh -fc 'autoload +X _{program} && functions _{program}'")).ok();
        assert!(zsh.contains(&format!("({completed})")), "{zsh}");
    }
}

#[test]
fn its_units_pass_systemds_own_check() {
    installed();
    assert_eq!(sh("systemd-analyze verify sysfsd.service cused.service 2>&1").ok(), "");
}

#[test]
fn removing_ends_every_lease_and_purging_leaves_nothing() {
    installed();
    let _purging = Purging;
    let worker = hold_a_lease();
    let before = traces();
    for trace in ["/dev/gpugate", "/run/cdi/", "/sys/class/cuse/", "/views/held", "cused worker"] {
        assert!(before.contains(trace), "{trace}: {before}");
    }

    // A container is counted as the lease's by its bundle, and by any process that lives.
    let job = integration::Running::start("exec sleep 600");
    let node =
        &read_json("/run/cdi/gpugate-held.json")["devices"][0]["containerEdits"]["deviceNodes"][0];
    let bundle = serde_json::json!({ "root": { "path": "/" }, "linux": { "devices": [node] } });
    fs::write("/run/config.json", bundle.to_string()).unwrap();
    let pid = job.pid();
    ask(
        "cused",
        &format!(
            r#"{{"version":1,"command":"start","bundle":"/run","container":"job","pid":{pid}}}"#
        ),
    );

    // Its worker runs on.
    sh("systemctl stop cused").ok();
    let said = sh("dpkg --remove gpugate").ends(0, &[]).stderr;
    assert_eq!(said, "gpugate: 1 running container(s) lose the devices of the lease held\n");
    wait_until("the worker ends", || !is_alive(&worker));
    // What a new installation would take up: the settings, and which units were enabled.
    let kept = ["/etc/gpugate", "/var/lib/gpugate", "/etc/systemd/system/", "/var/lib/systemd/"];
    let left = traces();
    assert!(left.lines().all(|line| kept.iter().any(|path| line.starts_with(path))), "{left}");
    assert!(fs::exists(CONFIG).unwrap());

    purge();
    assert_eq!(traces(), "");
}

#[test]
fn upgrading_keeps_the_configuration_the_workers_and_the_views() {
    installed();
    let _purging = Purging;
    let worker = hold_a_lease();
    let config = fs::read_to_string(CONFIG).unwrap() + "# The operator's own.\n";
    fs::write(CONFIG, &config).unwrap();
    // An open file stays with its connection, which a new mount would not repair.
    let port = fs::File::open(PORT_STATE).unwrap();
    let before = daemons();

    quietly(&format!("dpkg --install {UPGRADE}"));
    assert_eq!(sh("systemctl is-active sysfsd cused").ok(), "active\nactive\n");
    let after = daemons();
    assert!(before.iter().all(|pid| !after.contains(pid)), "{before:?} {after:?}");
    assert_eq!(fs::read_to_string(CONFIG).unwrap(), config);
    assert!(is_alive(&worker));
    assert_eq!(std::io::read_to_string(port).unwrap(), "4: ACTIVE\n");
    sh("cused lease show held").ok();

    // The new daemons would refuse this, so the old ones stay.
    fs::write(CONFIG, config + "no_such_setting: 1\n").unwrap();
    sh(&format!("dpkg --install {UPGRADE}")).ends(0, &["no_such_setting", "left as they are"]);
    assert_eq!(daemons(), after);

    // Nor can `cused lease remove` read it.
    sh("dpkg --purge gpugate").ends(0, &["their workers are killed"]);
    wait_until("the worker ends", || !is_alive(&worker));
    assert_eq!(traces(), "");
}

#[test]
fn a_daemon_that_cannot_start_does_not_break_dpkg() {
    purge();
    let _purging = Purging;
    sh(&format!(
        "mkdir /run/systemd/system/cused.service.d; cd $_
         printf '[Service]\nExecStartPre=/bin/false\nRestartSec=10\n' >fail.conf
         dpkg --install {PACKAGE}"
    ))
    .ends(0, &["did not start", "journalctl"]);
    assert_eq!(sh("dpkg-query -W -f '${db:Status-Status}' gpugate").ok(), "installed");
}
