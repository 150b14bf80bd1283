//! Lists `tables/`, so that adding a driver takes only its file.

use std::path::Path;
use std::{env, fs};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=tables");
    let mut rows = Vec::new();
    for entry in fs::read_dir("tables")? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        if let Some((branch, _)) = name.strip_suffix(".json").and_then(|name| name.split_once('.'))
        {
            rows.push(format!(
                r#"({branch}, include_bytes!(concat!(env!("CARGO_MANIFEST_DIR"), "/tables/{name}")))"#
            ));
        }
    }
    rows.sort();
    let list = format!("&[{}]", rows.join(", "));
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("tables.rs"), list)?)
}
