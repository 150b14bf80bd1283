//! The loader's cache, against glibc's own `ldconfig`.

use std::fs;
use std::path::Path;

use tempfile::TempDir;

use super::script;
use crate::families::nvidia::files::ld_cache::{LdCache, MAX_BYTES};

/// A root with a cache in each format, whose names are hard to sort.
fn root() -> TempDir {
    let root = tempfile::tempdir().unwrap();
    script(
        root.path(),
        "mkdir etc; echo /opt >etc/ld.so.conf
         for name in liba.so.{2,10} liba{,9,10,-b,_b}.so libcuda.so.1 libz.so.1; do
           library opt/$name $name
         done
         library opt/glibc-hwcaps/x86-64-v3/libz.so.1 libz.so.1
         for format in old compat new; do ldconfig -r . -c $format -C /etc/$format; done",
    );
    root
}

fn listed(root: &Path, cache: &str) -> String {
    script(root, &format!("ldconfig -p -C etc/{cache} | grep '=>'"))
}

#[test]
fn each_format_keeps_its_entries_and_takes_new_ones_in_the_loaders_order() {
    let root = root();
    let root = root.path();
    // What ldconfig makes of the same change.
    script(
        root,
        "mv opt/libcuda.so.1 .; echo /new >>etc/ld.so.conf
         for name in libcuda.so{,.1} liba.so.3; do library new/$name $name; done
         for format in old new; do ldconfig -r . -c $format -C /etc/$format.after; done",
    );
    assert!(listed(root, "new.after").contains("hwcap: \"x86-64-v3\""));
    for (format, after) in [("old", "old.after"), ("compat", "new.after"), ("new", "new.after")] {
        let mut cache = LdCache::parse(&fs::read(root.join("etc").join(format)).unwrap()).unwrap();
        for name in ["libcuda.so", "libcuda.so.1", "liba.so.3"] {
            cache.set(name, &Path::new("/new").join(name));
        }
        fs::write(root.join("etc/merged"), cache.into_bytes().unwrap()).unwrap();
        assert_eq!(listed(root, "merged"), listed(root, after), "{format}");
    }
}

#[test]
fn a_damaged_one_is_refused_with_the_place_or_survives_rewriting() {
    let root = root();
    for format in ["old", "compat", "new"] {
        let whole = fs::read(root.path().join("etc").join(format)).unwrap();
        let error = LdCache::parse(&whole[..100]).unwrap_err().to_string();
        assert!(error.contains("byte"), "{error}");
        for at in 0..whole.len() {
            let mut changed = whole.clone();
            changed[at] = 0xff;
            for cache in [&whole[..at], &changed].map(LdCache::parse).into_iter().flatten() {
                let count = cache.libraries().count();
                let again = LdCache::parse(&cache.into_bytes().unwrap()).unwrap();
                assert_eq!(again.libraries().count(), count);
            }
        }
    }
}

#[test]
fn entries_that_share_a_long_string_cannot_fill_memory() {
    const COUNT: u32 = 10_000;
    let mut bytes = [&b"ld.so-1.7.0\0"[..], &COUNT.to_le_bytes()].concat();
    bytes.extend([0; 12].repeat(COUNT as usize));
    bytes.extend([vec![b'a'; MAX_BYTES / 8], vec![0]].concat());
    assert!(LdCache::parse(&bytes).unwrap_err().to_string().contains("its strings exceed"));
}
