//! What an earlier release offered still works. Each release has a folder of lists here, which
//! `docs/testing.md` describes. The lists of commands and outputs are checked by the `released` test
//! of each program's package, and `node/released.rs` asks the running daemons.

#![allow(clippy::unwrap_used)]
#![recursion_limit = "512"]

#[macro_use]
mod api;

// These are never run. That they compile is the test.
#[path = "3b77289/api/mod.rs"]
mod api_3b77289;

use std::fs;

use integration::released::{self, assert_has_keys};
use integration::sh;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use service::config::Config;
use service::control::{cused, sysfsd};

/// A key that is not known is an error, so a file that loads has only known keys.
#[test]
fn every_configuration_key_is_known() {
    for file in released::files("config.yaml") {
        Config::load(Some(&file)).unwrap();
        let changed = tempfile::NamedTempFile::new().unwrap();
        fs::write(&changed, fs::read_to_string(&file).unwrap().replace("shares", "parts")).unwrap();
        assert!(Config::load(Some(changed.path())).is_err());
    }
}

/// Asserts that `message` is read as a `T`, with nothing lost.
fn assert_is_read_as<T: DeserializeOwned + Serialize>(message: &Value) {
    let read = T::deserialize(message).unwrap_or_else(|error| panic!("{message}: {error}"));
    assert_has_keys(&serde_json::to_value(read).unwrap(), message, &message.to_string());
}

/// An old client's requests reach a new daemon, and an old daemon's replies a new client.
#[test]
fn every_control_message_is_understood() {
    for (daemon, mut request, reply) in released::control_messages() {
        request.as_object_mut().unwrap().remove("version");
        match &*daemon {
            "cused" => {
                assert_is_read_as::<cused::LeaseRequest>(&request);
                assert_is_read_as::<cused::Request>(&request);
            }
            _ => assert_is_read_as::<sysfsd::Request>(&request),
        }
        let Some(ok) = reply.get("ok") else { continue };
        match (&*daemon, request["command"].as_str().unwrap()) {
            (_, "remove") => assert_is_read_as::<()>(ok),
            ("cused", "join") => assert_is_read_as::<cused::JoinReply>(ok),
            ("cused", "list") => assert_is_read_as::<Vec<cused::LeaseReply>>(ok),
            ("cused", _) => assert_is_read_as::<cused::LeaseReply>(ok),
            (_, "devices") => assert_is_read_as::<sysfsd::Devices>(ok),
            (_, "list") => assert_is_read_as::<Vec<sysfsd::View>>(ok),
            _ => assert_is_read_as::<sysfsd::View>(ok),
        }
    }
}

#[test]
fn every_documented_script_is_at_its_path() {
    for line in released::lines("scripts.txt") {
        sh(&format!("cd '{}/..'; {line}", env!("CARGO_MANIFEST_DIR"))).ok();
    }
}

#[test]
#[should_panic(expected = r#"lacks [".a[].b: number", ".c", ".c: string"]"#)]
fn a_key_that_is_gone_or_of_another_type_is_noticed() {
    let old = json!({ "a": [{ "b": 0 }], "c": "", "d": null });
    assert_has_keys(&json!({ "a": [{ "b": "0" }], "d": 1, "new": 2 }), &old, "a sample");
}
