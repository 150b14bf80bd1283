//! These use the machine's own `cc` and `ldconfig` as the judges.

mod cache;
mod host;
mod install;

use std::path::Path;

use integration::sh;

/// `library FILE SONAME [BRANCHES]` makes a library that holds its own path, as `whose:FILE`.
/// With BRANCHES it has cuda-compat's note.
const LIBRARY: &str = r#"library() {
    mkdir -p "$(dirname $1)"
    { echo ".data; .asciz \"whose:$1\""
      [[ -z ${3:-} ]] || echo '.section .note.cuda.fwd_compatibility,"a",@note; .balign 4
        .long 19, 2f - 1f, 0; .asciz "NVIDIA Corporation"; .balign 4
        1: .asciz "{\"format\":1,\"driver\":['$3']}"; 2: .balign 4'
    } | cc -shared -Wl,-z,noexecstack,--no-as-needed,-soname,$2 -xassembler - -o $1
}"#;

/// Runs a script in `dir`, and gives its output.
#[track_caller]
fn script(dir: &Path, script: &str) -> String {
    sh(&format!("{LIBRARY}\ncd {}; {script}", dir.display())).ok()
}

/// The path that `library` made this file under.
fn whose(file: &Path) -> String {
    let bytes = std::fs::read(file).unwrap();
    let text = String::from_utf8_lossy(&bytes);
    let rest = text.split_once("whose:").map_or("nobody's", |parts| parts.1);
    rest.split('\0').next().unwrap().to_owned()
}
