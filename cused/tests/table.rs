//! `cused nvidia-table`, which needs neither root nor a GPU.

use integration::sh;

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/gpu/source");

#[test]
fn it_writes_a_table_and_lists_what_has_changed() {
    let work = tempfile::tempdir().unwrap();
    let (cused, dir) = (env!("CARGO_BIN_EXE_cused"), work.path().display());
    // 550's source under a version of the branch before, whose structs are not the same.
    let output = sh(&format!(
        "cd {dir}; cp -rs $({SOURCE} 550) source; sed -i '/^NVIDIA_VERSION/s/=.*/= 535.999/' source/version.mk
         {cused} nvidia-table source -o tables; ls -A tables"
    ))
    .ok();
    assert!(
        output.starts_with("535.999: wrote tables/535.999.json\nchanged since 535."),
        "{output}"
    );
    assert!(output.contains("  struct NVOS47_PARAMETERS goes from 40 to 48 bytes\n"), "{output}");
    assert!(output.ends_with("\n535.999.json\n"), "{output}");

    sh(&format!("cd {dir}; {cused} nvidia-table tables -o more"))
        .ends(125, &["tables has no version.mk"]);
    sh(&format!("cd {dir}; CC=no-cc {cused} nvidia-table source -o more"))
        .ends(125, &["install gcc"]);
    assert!(!work.path().join("more").exists());
}
