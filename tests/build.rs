//! Compiles the guest tests' C programs here, as compiling under emulation is slow.

use std::env;
use std::process::Command;

/// What follows a hyphen in a name is not part of its source's.
const PROGRAMS: &[(&str, &[&str])] = &[
    ("client", &[]),
    ("crowd", &[]),
    ("crowd-fixed", &["-no-pie"]),
    ("deep", &[]),
    ("forge", &[]),
    ("inject", &[]),
    ("killed", &[]),
    ("limited", &[]),
    ("library", &["-l:libibverbs.so.1"]),
    ("no_mseal", &[]),
    ("race", &[]),
    ("replace", &["-static"]),
    ("replace-low", &["-static", "-Wl,-Ttext-segment=0x20000"]),
    ("umad", &[]),
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=suites/guest/request.h");
    println!("cargo::rerun-if-env-changed=GPUGATE_GUEST_LIBRARIES");
    let compiler = env::var("RUSTC_LINKER").ok().filter(|_| env::var("HOST") != env::var("TARGET"));
    // Another architecture's libibverbs is not among the compiler's own libraries.
    let libraries = env::var("GPUGATE_GUEST_LIBRARIES").unwrap_or_default();
    let search = libraries
        .split_terminator(':')
        .map(|dir| [format!("-L{dir}"), format!("-Wl,-rpath-link,{dir}")]);
    // `inject` sets x86-64's registers, and only that architecture has `gpu`, the suite that runs it.
    let is_x86 = env::var("CARGO_CFG_TARGET_ARCH")? == "x86_64";
    for &(name, options) in PROGRAMS.iter().filter(|it| is_x86 || it.0 != "inject") {
        let source = format!("suites/guest/{}.c", name.split('-').next().unwrap_or(name));
        println!("cargo::rerun-if-changed={source}");
        if env::var_os("CARGO_FEATURE_GUEST").is_some() {
            let output = format!("{}/{name}", env::var("OUT_DIR")?);
            if !Command::new(compiler.as_deref().unwrap_or("cc"))
                .args(["-Wall", "-Wextra", "-Werror", "-O1", "-pthread", &source, "-o", &output])
                .args(search.clone().flatten())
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
