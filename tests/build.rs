//! Compiles the guest tests' C programs here, as compiling under emulation is slow.

use std::env;
use std::process::Command;

const PROGRAMS: [(&str, &[&str]); 7] = [
    ("client", &[]),
    ("crowd", &[]),
    ("forge", &[]),
    ("inject", &[]),
    ("killed", &[]),
    ("library", &["-libverbs"]),
    ("race", &[]),
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=suites/guest/request.h");
    for (name, libraries) in PROGRAMS {
        let source = format!("suites/guest/{name}.c");
        println!("cargo::rerun-if-changed={source}");
        if env::var_os("CARGO_FEATURE_GUEST").is_some() {
            let output = format!("{}/{name}", env::var("OUT_DIR")?);
            if !Command::new("cc")
                .args(["-Wall", "-Wextra", "-Werror", "-O1", "-pthread", &source, "-o", &output])
                .args(libraries)
                .status()?
                .success()
            {
                return Err(format!("{source} did not build").into());
            }
        }
    }
    Ok(())
}
