//! The generator on NVIDIA's real source, and the files that it writes.

#![allow(clippy::unwrap_used)]

use std::fs;
use std::path::{Path, PathBuf};

use capabilities::nvidia::{Abi, Table, Version};
use integration::sh;
use tablegen::{Store, Unlisted, changes, generate};

/// It never changes: every later release must read it. It lists only what a lease cannot do without.
const SAMPLE: &str = include_str!("samples/table-v1.json");

fn version(text: &str) -> Version {
    text.parse().unwrap()
}

fn debian_source(branch: u32) -> PathBuf {
    sh(&format!("{}/../../tests/gpu/source {branch}", env!("CARGO_MANIFEST_DIR")))
        .ok()
        .trim()
        .into()
}

fn built_in() -> Store {
    Store::open(Path::new("/nonexistent")).unwrap()
}

fn message<T: std::fmt::Debug>(result: anyhow::Result<T>) -> String {
    format!("{:#}", result.unwrap_err())
}

#[test]
fn debians_sources_give_the_built_in_tables() {
    for branch in [535, 550] {
        let mut made = generate(&debian_source(branch)).unwrap();
        let kept = built_in().choose_with(&made.drivers[0], Unlisted::Later).unwrap();
        if !kept.is_listed {
            // Debian has moved on to a later release, whose figures may rightly differ.
            assert_eq!(Abi::new(made).unwrap().withheld().collect::<Vec<_>>(), []);
            continue;
        }
        assert_eq!(changes(&kept.table, &made), [""; 0]);
        made.drivers = kept.table.drivers;
        let file = format!("../tables/{}.json", made.drivers[0]);
        assert_eq!(made.to_json(), fs::read_to_string(file).unwrap());
    }
}

#[test]
fn a_new_drivers_changes_are_listed_and_its_table_is_chosen() {
    let work = tempfile::tempdir().unwrap();
    let (source, tables) = (work.path().join("source"), work.path().join("tables"));
    // Links to the real files, but for two that are edited, with DOS line endings.
    sh(&format!(
        r"cp -rs {} {1} && cd {1}
          sed -i '/^NVIDIA_VERSION/s/=.*/= 600.1/; s/$/\r/' version.mk
          sed -i 's/^}} NV0000_CTRL_GPU_GET_PCI_INFO_PARAMS;/NvP64 pMore; &/; s/NvU32 drainState/NvU32 draining/; s/$/\r/' \
            src/common/sdk/nvidia/inc/ctrl/ctrl0000/ctrl0000gpu.h",
        debian_source(550).display(),
        source.display()
    ))
    .ok();
    let new = generate(&source).unwrap();
    let mut store = Store::open(&tables).unwrap();
    assert_eq!(
        changes(&generate(&debian_source(550)).unwrap(), &new),
        [
            "struct NV0000_CTRL_GPU_GET_PCI_INFO_PARAMS goes from 12 to 24 bytes",
            "struct NV0000_CTRL_GPU_QUERY_DRAIN_STATE_PARAMS has other fields in the same 12 bytes"
        ]
    );
    let path = store.add(&new).unwrap();
    let choice = Store::open(&tables).unwrap().choose(&version("600.1"), false).unwrap();
    assert_eq!(choice.path, Some(path));
    let abi = choice.abi().unwrap();
    assert_eq!(
        abi.withheld().map(|row| row.0).collect::<Vec<_>>(),
        ["NV0000_CTRL_CMD_GPU_GET_PCI_INFO"]
    );

    sh(&format!("sed -i '$a oops oops' {}/src/common/sdk/nvidia/inc/nvos.h", source.display()))
        .ok();
    let error = message(generate(&source));
    assert!(error.contains("do not compile") && error.contains("nvos.h:"), "{error}");
    assert!(message(generate(&tables)).contains("tables has no version.mk"));
}

#[test]
fn only_a_listed_version_is_taken_on_trust() {
    let store = built_in();
    let choose =
        |text, allow| store.choose(&version(text), allow).map(|choice| choice.version.to_string());
    assert_eq!(choose("535.104.05", false).unwrap(), "535.104.05");
    let refusal = message(choose("550.150.01", false));
    assert!(refusal.contains("`cused nvidia-table") && refusal.contains("--allow-unlisted-driver"));
    assert_eq!(choose("550.150.01", true).unwrap(), "550.144.03");
    assert_eq!(choose("570.1", true).unwrap(), "570.86.15");
    for other in ["470.256.02", "555.58.02", "610.1"] {
        let refusal = message(choose(other, true));
        assert!(
            refusal.contains("`cused nvidia-table") && !refusal.contains("--allow"),
            "{refusal}"
        );
    }
}

#[test]
fn a_later_release_gets_the_table_before_it_and_an_earlier_one_is_refused() {
    let store = built_in();
    let choose = |text| store.choose_with(&version(text), Unlisted::Later);
    for (driver, table) in [
        ("560.35.03", "560.35.03"),
        ("565.77", "565.77"),
        ("595.91.07", "595.45.04"),
        ("570.130.01", "570.124.06"),
    ] {
        let choice = choose(driver).unwrap();
        assert_eq!((choice.version, choice.is_listed), (version(table), driver == table));
    }
    assert!(message(choose("595.44.02")).contains("--allow-unlisted-driver"));
    assert!(message(choose("610.57.04")).contains("`cused nvidia-table --fetch -o /nonexistent`"));
}

#[test]
fn versions_share_a_file_until_their_figures_differ() {
    let dir = tempfile::tempdir().unwrap();
    let add = |text, value| {
        let mut table = Table::parse(SAMPLE.as_bytes()).unwrap();
        table.drivers = vec![version(text)];
        table.constants.insert("NEW".to_owned(), value);
        Store::open(dir.path()).unwrap().add(&table).unwrap();
        sh(&format!("cd {} && grep -H drivers $(ls -A) | tr -d ' \"\n'", dir.path().display())).ok()
    };
    add("600.1", 1);
    assert_eq!(add("600.2", 1), "600.1.json:drivers:[600.1,600.2],");
    assert_eq!(add("600.1", 2), "600.1.json:drivers:[600.1],600.2.json:drivers:[600.2],");
    assert_eq!(add("600.1", 1), "600.2.json:drivers:[600.1,600.2],");
}

fn load(bytes: impl AsRef<[u8]>) -> anyhow::Result<Table> {
    let dir = tempfile::tempdir()?;
    fs::write(dir.path().join("mine.json"), bytes)?;
    let choice = Store::open(dir.path())?.choose(&version("600.10"), false)?;
    choice.abi().map(|_| choice.table)
}

#[test]
fn the_first_format_opens_however_it_was_saved() {
    let table = load(SAMPLE).unwrap();
    assert_eq!(table.structs["NVOS54_PARAMETERS"].fields["status"].at, 28);
    assert_eq!(load(format!("\u{feff}{}", SAMPLE.replace('\n', "\r\n"))).unwrap(), table);
    let utf16 = format!("\u{feff}{SAMPLE}");
    let utf16: Vec<u8> = utf16.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(load(utf16).unwrap(), table);
}

#[test]
fn a_damaged_table_is_refused_with_its_name_and_the_cause() {
    for (text, cause) in [
        (&SAMPLE[..SAMPLE.len() / 2], "EOF while parsing"),
        ("", "at line 1"),
        (&(SAMPLE.to_owned() + &" ".repeat(8 << 20)), "past the limit of 8 MiB"),
        (&SAMPLE.replace("\"version\": 1", "\"version\": 2"), "reads up to 1; upgrade gpugate"),
        (&SAMPLE.replace("nvidia-table\",", "snapshot\","), "its format is \"gpugate-snapshot\""),
        (&SAMPLE.replace("\"0x2a\"", "\"42\""), "\"42\" is not a number such as \"0x2a\" at line"),
        (&SAMPLE.replace("600.10", "six"), "\"six\" is not a driver version"),
        (&SAMPLE.replace("NV_IOCTL_MAGIC", "X"), "it lacks the constant NV_IOCTL_MAGIC"),
        (&SAMPLE.replace("\"at\":28", "\"at\":2800"), "has changed its shape"),
    ] {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("mine.json"), text).unwrap();
        fs::write(dir.path().join("sound.json"), SAMPLE.replace("600.10", "600.20")).unwrap();
        let (store, skipped) = Store::open_usable(dir.path());
        assert_eq!(store.nearest(&version("600.10")).unwrap().version, version("600.20"));
        for error in [message(load(text)), format!("{:#}", skipped[0])] {
            assert!(error.contains("mine.json: ") && error.contains(cause), "{error}");
        }
    }
}
