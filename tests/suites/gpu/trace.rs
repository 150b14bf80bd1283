//! The trace of requests that are allowed, and then fail outside the driver.

use integration::sh;

use crate::{four_gpus, quietly};

/// Runs Perl that ends in a raw system call. Gives that call's errno, and the trace's last line.
fn traced(devices: &str, perl: &str) -> (String, String) {
    let script = format!(r#"use POSIX; {perl} < 0 or die; print grep {{ $!{{$_}} }} keys %!"#);
    std::fs::write("/tmp/traced.pl", script).unwrap();
    let errno = sh(&format!("cused run {devices} --trace /tmp/trace -- perl /tmp/traced.pl")).ok();
    (errno, quietly(r#"tail -1 /tmp/trace | sed 's/"thread":[0-9]*,//'"#).trim().to_owned())
}

/// Puts a node at descriptor 100, and then lowers RLIMIT_NOFILE so that it cannot be promoted.
fn beyond_the_limit(node: &str) -> String {
    format!(
        r#"dup2(POSIX::open("{node}", O_RDWR), 100);
           $limit = pack("QQ", 50, 50); syscall(160, 7, $limit);"#
    )
}

/// The call of NV_ESC_CARD_INFO for one GPU.
fn card_info(fd: &str, argument: &str) -> String {
    format!("syscall(16, {fd}, 0xc04846c8, {argument})")
}

fn failed_card_info(errno: &str) -> (String, String) {
    let line = r#"{"device":"nvidiactl","request":"NV_ESC_CARD_INFO","verdict":"forwarded""#;
    (errno.to_owned(), format!(r#"{line},"errno":"{errno}"}}"#))
}

#[test]
fn an_answer_that_cannot_be_written_back_is_no_success() {
    four_gpus();
    std::fs::write("/tmp/zeros", [0; 4096]).unwrap();
    let perl = format!(
        r#"$read_only = syscall(9, 0, 4096, 1, 1, 0 + POSIX::open("/tmp/zeros"), 0);
           {}"#,
        card_info(r#"0 + POSIX::open("/dev/nvidiactl", O_RDWR)"#, "$read_only")
    );
    assert_eq!(traced("--gpu 0", &perl), failed_card_info("EFAULT"));
}

#[test]
fn a_request_whose_file_cannot_be_promoted_is_no_success() {
    four_gpus();
    let limit = beyond_the_limit("/dev/nvidiactl");
    let perl = format!(r#"{limit} $room = "\0" x 72; {}"#, card_info("100", "$room"));
    assert_eq!(traced("--gpu 0", &perl), failed_card_info("EBADF"));

    // UVERBS_METHOD_GET_CONTEXT
    let verb = r#"$verb = pack("SSSSx16", 24, 0, 3, 0); syscall(16, 100, 0xc0181b01, $verb)"#;
    let perl = beyond_the_limit("/dev/infiniband/uverbs0") + verb;
    let (errno, line) = traced("--uverbs rxe0 --allow-unsealed", &perl);
    assert_eq!(errno, "EBADF");
    assert!(line.ends_with(r#""verdict":"in-caller","errno":"EBADF"}"#), "{line}");
}
