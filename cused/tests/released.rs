//! The command lines of earlier releases.

#[test]
fn every_released_command_parses() {
    integration::released::assert_commands_parse(env!("CARGO_BIN_EXE_cused"));
}
