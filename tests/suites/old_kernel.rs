//! A lease on Linux 6.1, which has no `mseal`.

use std::process::Command;

const SCRIPT: &str = r#"
uname -r | cut -d. -f1,2
cused run --uverbs rxe0 -- echo ran || echo "refused with $?"
ls /sys/class/cuse
cused doctor | grep -c "^warning.*Linux 6"

lease="cused run --uverbs rxe0 --allow-unsealed"
$lease -- ibv_rc_pingpong -e -c -g 1 -n 50 >/dev/null &
until ss -Hltn sport = 18515 | grep -q .; do kill -0 $!; sleep 0.1; done
$lease -- ibv_rc_pingpong -e -c -g 1 -n 50 127.0.0.1 | grep -o "50 iters"
wait $!
$lease --caps verbs-query -- ibv_rc_pingpong -g 1 || echo "denied with $?"
"#;

#[test]
fn a_nic_is_refused_unless_the_operator_accepts_the_race() {
    let vm = concat!(env!("CARGO_MANIFEST_DIR"), "/vm");
    let ran = Command::new(vm).args(["--kernel", "6.1", "--", "bash", "-ec", SCRIPT]).output();
    let ran = ran.unwrap();
    let (output, log) =
        (String::from_utf8_lossy(&ran.stdout), String::from_utf8_lossy(&ran.stderr));
    assert_eq!(output, "6.1\nrefused with 125\n3\n50 iters\ndenied with 1\n", "{log}");
    for phrase in ["no mseal", "Linux 6.10", "--allow-unsealed", "race", "denied CMD_ALLOC_PD"] {
        assert!(log.contains(phrase), "{phrase}: {log}");
    }
}
