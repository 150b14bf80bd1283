//! Compiles the guest tests' raw client here, as compiling under emulation is slow.

use std::env;
use std::process::Command;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    const SOURCE: &str = "tests/guest/client.c";
    println!("cargo::rerun-if-changed={SOURCE}");
    if env::var_os("CARGO_FEATURE_GUEST").is_some() {
        let output = env::var("OUT_DIR")? + "/client";
        if !Command::new("cc")
            .args(["-Wall", "-Wextra", "-Werror", "-O1", "-pthread", SOURCE, "-o", &output])
            .status()?
            .success()
        {
            return Err("the test client did not build".into());
        }
    }
    Ok(())
}
