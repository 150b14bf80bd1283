//! Compiles the guest tests' C programs here, as compiling under emulation is slow.

use std::env;
use std::process::Command;

/// What follows a hyphen in a name is not part of its source's.
const PROGRAMS: &[(&str, &[&str])] = &[
    ("client", &[]),
    ("crowd", &[]),
    ("deep", &[]),
    ("forge", &[]),
    ("inject", &[]),
    ("killed", &[]),
    ("library", &["-libverbs"]),
    ("limited", &[]),
    ("no_mseal", &[]),
    ("race", &[]),
    ("replace", &["-static"]),
    ("replace-low", &["-static", "-Wl,-Ttext-segment=0x20000"]),
    ("umad", &[]),
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=suites/guest/request.h");
    for &(name, options) in PROGRAMS {
        let source = format!("suites/guest/{}.c", name.split('-').next().unwrap_or(name));
        println!("cargo::rerun-if-changed={source}");
        if env::var_os("CARGO_FEATURE_GUEST").is_some() {
            let output = format!("{}/{name}", env::var("OUT_DIR")?);
            if !Command::new("cc")
                .args(["-Wall", "-Wextra", "-Werror", "-O1", "-pthread", &source, "-o", &output])
                .args(options)
                .status()?
                .success()
            {
                return Err(format!("{source} did not build").into());
            }
        }
    }
    Ok(())
}
