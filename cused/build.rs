//! Builds the preload, which the binary embeds. Stable cargo cannot depend on a shared object.

use std::env;
use std::path::Path;
use std::process::Command;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=preload/src");
    let mut rustc = Command::new(env::var("RUSTC")?);
    rustc
        .args([
            "preload/src/lib.rs",
            "--crate-name=preload",
            "--crate-type=cdylib",
            "--edition=2024",
            "--cfg=shared_object",
        ])
        .args(["-Copt-level=2", "-Clto", "-Cpanic=abort", "-Cstrip=symbols"])
        // pthread_cancel unwinds through `write`.
        .arg("-Cforce-unwind-tables=yes")
        // Linked against no libc, it asks for no symbol version, and so loads under any glibc.
        .arg("-Clink-arg=-nostdlib")
        .arg(format!("--target={}", env::var("TARGET")?))
        .arg("-o")
        .arg(Path::new(&env::var("OUT_DIR")?).join("preload.so"));
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    if !rustc.status()?.success() {
        return Err("the preload did not build".into());
    }
    Ok(())
}
