//! Error codes, from a daemon's handler to its client.

use topology::Selection;

use super::sysfsd::ViewRequest;
use super::*;

/// The error that a client gets from a daemon that treats its connection so.
fn call_failing(daemon: impl FnOnce(&UnixStream) + Send) -> anyhow::Error {
    let dir = tempfile::tempdir().unwrap();
    let socket = dir.path().join("socket");
    let listener = UnixListener::bind(&socket).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| daemon(&listener.accept().unwrap().0));
        call::<()>(&socket, &ViewRequest::List {}).unwrap_err()
    })
}

/// The reply to `request` from a daemon whose every command fails with `error`.
fn reply_to(request: &str, error: impl Fn() -> anyhow::Error) -> Value {
    let (mut client, daemon) = UnixStream::pair().unwrap();
    std::io::Write::write_all(&mut client, request.as_bytes()).unwrap();
    answer(&daemon, Ok(()), |_: ViewRequest, _| Err(error()));
    wire::receive(&client).unwrap().unwrap().0
}

const LIST: &str = r#"{"version":1,"command":"list"}"#;

#[test]
fn each_code_has_its_documented_name_and_reaches_the_client_through_context() {
    for (code, name) in [
        (ErrorCode::BadRequest, "bad-request"),
        (ErrorCode::PermissionDenied, "permission-denied"),
        (ErrorCode::NotFound, "not-found"),
        (ErrorCode::AlreadyExists, "already-exists"),
        (ErrorCode::InUse, "in-use"),
        (ErrorCode::Failed, "failed"),
    ] {
        let error = || code.error("the cause").context("the task");
        let expected = json!({ "version": 1, "error": "the task: the cause", "code": name });
        assert_eq!(reply_to(LIST, error), expected);

        let received = call_failing(|it| answer(it, Ok(()), |_: ViewRequest, _| Err(error())));
        let received = received.context("sysfsd");
        assert_eq!(ErrorCode::of(&received), code);
        assert_eq!(format!("{received:#}"), "sysfsd: the task: the cause");
    }
}

#[test]
fn a_reply_without_a_known_code_keeps_its_text_and_reads_as_failed() {
    for reply in [
        json!({ "version": 1, "error": "no" }),
        json!({ "version": 1, "error": "no", "code": "from-a-later-release" }),
        json!({ "version": 1, "error": "no", "code": 7 }),
    ] {
        let error = call_failing(|stream| {
            wire::receive::<Value>(stream).unwrap();
            wire::send(stream, &reply, &[]).unwrap();
        });
        assert_eq!((ErrorCode::of(&error), &*format!("{error:#}")), (ErrorCode::Failed, "no"));
    }
}

#[test]
fn a_request_that_cannot_be_read_is_a_bad_request() {
    for request in [
        r#"{"version":2,"command":"list"}"#,
        r#"{"command":"list"}"#,
        r#"{"version":1,"command":"format"}"#,
        r#"{"version":1,"command":"remove","name":"../x"}"#,
        "GET / HTTP/1.0\n",
    ] {
        assert_eq!(reply_to(request, || anyhow!("it was read"))["code"], "bad-request");
    }
}

#[test]
fn a_device_that_the_machine_lacks_is_not_found_and_a_bad_source_is_not() {
    let code = |source: &str, selection: Selection| {
        let error = || topology::load(source.as_ref(), &selection).unwrap_err().into();
        reply_to(LIST, error)["code"].clone()
    };
    assert_eq!(code("pcie-l40s", Selection::default().gpus(["99"])), "not-found");
    assert_eq!(code("pcie-l40s", Selection::default().nics(["none"])), "not-found");
    assert_eq!(code("no-such-preset", Selection::default()), "failed");
}
