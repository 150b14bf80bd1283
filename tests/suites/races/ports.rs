//! A port's state is never torn, though it changes between the reads of one value.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use integration::guest::{WAITING, assert_cpus_run_at_once, root_seen_by};
use integration::{Running, sh};

const PORT: &str = "sys/class/infiniband/rxe1/ports/1";

#[test]
fn eight_readers_never_get_a_value_that_the_file_did_not_have() {
    assert_cpus_run_at_once();
    let mut command = Running::start(&format!("exec sysfsd run /sys -- {WAITING}"));
    let state = format!("{}/{PORT}/state", root_seen_by(&mut command));
    let done = AtomicBool::new(false);
    // Small pieces, so that changes fall between the reads of one value.
    let reader = |piece: usize| {
        let mut values = BTreeSet::new();
        while !done.load(Ordering::Relaxed) {
            let (mut file, mut value) = (File::open(&state).unwrap(), String::new());
            while file.by_ref().take(piece as u64).read_to_string(&mut value).unwrap() > 0 {}
            values.insert(value);
        }
        values
    };
    thread::scope(|scope| {
        let readers = [1, 2, 3, 4, 5, 8, 64, 4096].map(|piece| scope.spawn(move || reader(piece)));
        let toggle = || sh("for _ in $(seq 40); do ip link set d1 down; ip link set d1 up; done");
        let toggled = scope.spawn(toggle).join();
        done.store(true, Ordering::Relaxed);
        toggled.unwrap().ok();
        for reader in readers {
            assert_eq!(Vec::from_iter(reader.join().unwrap()), ["1: DOWN\n", "4: ACTIVE\n"]);
        }
    });
}
