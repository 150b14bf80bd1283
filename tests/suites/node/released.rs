//! The running daemons still answer an earlier release's clients, with every key that it had.

use std::fs;

use integration::released::{self, assert_has_keys};
use integration::sh;
use serde_json::json;

use crate::runtime::{Lease, ask, prepare, spec};

#[test]
fn every_released_control_message_is_answered() {
    prepare();
    let snapshot = json!(sh("sysfsd capture --uverbs rxe0 -o -").ok()).to_string();
    for (daemon, request, old) in released::control_messages() {
        if let Some(bundle) = request["bundle"].as_str() {
            // The list removes this lease itself.
            let lease = std::mem::ManuallyDrop::new(Lease("old"));
            fs::create_dir_all(bundle).unwrap();
            fs::write(format!("{bundle}/config.json"), spec(&[&lease]).to_string()).unwrap();
        }
        let reply = ask(&daemon, &request.to_string().replace("\"SNAPSHOT\"", &snapshot));
        assert_has_keys(&serde_json::from_str(&reply).unwrap(), &old, &request.to_string());
    }
}

#[test]
fn every_released_key_is_printed() {
    prepare();
    let _made_by_the_list = Lease("old");
    released::assert_outputs_have_their_keys("node-outputs.txt", "cd /tmp;");
}
