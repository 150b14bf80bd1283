//! Slow calls and poll.

use crate::{CUSE_ONLY, LEASE, count, four_gpus, quietly};

#[test]
fn a_slow_ioctl_holds_up_no_other_and_runs_once_though_its_caller_is_stopped() {
    for command in [format!("{LEASE} gpu-client slow stop"), format!("{CUSE_ONLY} gpu-client slow")]
    {
        four_gpus();
        assert_eq!(quietly(&command), "held: 1\n");
        assert_eq!(count("control 0x20800131"), 1, "{command}");
    }
}

#[test]
fn sigterm_ends_a_process_in_a_held_call_or_runs_its_handler_and_the_call_once() {
    for prefix in ["", LEASE] {
        four_gpus();
        quietly(&format!("{prefix} gpu-client terminate"));
        assert_eq!(count("control 0x20800131"), 2, "{prefix}");
    }
}

#[test]
fn poll_waits_for_the_drivers_events() {
    four_gpus();
    for prefix in ["", LEASE, CUSE_ONLY] {
        let output = quietly(&format!("{prefix} gpu-client event"));
        assert_eq!(output, "new: 0\nbefore: 0\nafter: 1\nbefore: 0\nafter: 1\n", "{prefix}");
    }
}

#[test]
fn a_slow_uvm_call_holds_up_no_other_process() {
    four_gpus();
    for prefix in ["", LEASE] {
        assert_eq!(quietly(&format!("{prefix} gpu-client slow-uvm")), "held: 8\n", "{prefix}");
    }
}
