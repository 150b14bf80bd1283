//! The command lines and the JSON output of earlier releases.

mod common;

use common::{SETUP, SYSFSD, in_path};
use integration::released;

#[test]
fn every_released_command_parses() {
    released::assert_commands_parse(SYSFSD);
}

#[test]
fn every_released_key_is_printed() {
    released::assert_outputs_have_their_keys("outputs.txt", &in_path(&SETUP));
}
