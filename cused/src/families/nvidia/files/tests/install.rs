//! Installing into images, good and hostile, with real mounts.

use std::path::{Path, PathBuf};
use std::{env, fs, thread};

use anyhow::Result;
use integration::sh;

use super::{script, whose};
use crate::families::nvidia::files::{DriverFiles, Image, Installer, mounted_ld_cache};

const SCRATCH: &str = "GPUGATE_TEST_SCRATCH";
const HOSTS: &str = "host/libcuda.so.550.90.07";

/// Runs this test again in a user and a mount namespace, and there calls `test` with a directory.
fn in_namespace(test: impl FnOnce(&Path)) {
    if let Some(dir) = env::var_os(SCRATCH).map(PathBuf::from) {
        script(
            &dir,
            &format!(
                "library {HOSTS} libcuda.so.1; library host/libnvidia-ml.so.1 libnvidia-ml.so.1
                 library old/libcuda.so.470.82.01 libcuda.so.1"
            ),
        );
        return test(&dir);
    }
    let (dir, program) = (tempfile::tempdir().unwrap(), env::current_exe().unwrap());
    let output = sh(&format!(
        "{SCRATCH}={} unshare -Urm {} --exact {} 2>&1",
        dir.path().display(),
        program.display(),
        thread::current().name().unwrap()
    ));
    assert!(output.ok().contains("1 passed"));
}

/// An image, and the container's view of it.
struct Container {
    dir: PathBuf,
    is_read_only: bool,
}

impl Container {
    /// `setup` runs in the image. It finds the host's files in `../../host`.
    fn new(scratch: &Path, is_read_only: bool, setup: &str) -> Self {
        let dir = tempfile::tempdir_in(scratch).unwrap().keep();
        let options = if is_read_only { "-r" } else { "" };
        script(
            &dir,
            &format!(
                "mkdir -p view image/{{etc,usr/lib}}; (cd image; touch etc/ld.so.conf; {setup})
                 mount --bind {options} image view"
            ),
        );
        Self { dir, is_read_only }
    }

    fn install(&self, library_path: &[&str]) -> Result<()> {
        let installer = Installer {
            image: Image::from(fs::File::open(self.dir.join("view"))?),
            backing: Image::from(fs::File::open(self.dir.join("image"))?),
            is_read_only: self.is_read_only,
            library_path: library_path.iter().map(PathBuf::from).collect(),
        };
        let dirs = [self.dir.with_file_name("host")];
        installer.add_libraries(DriverFiles::find(&dirs).libraries(), &"550.90.07".parse().unwrap())
    }

    fn whose(&self, path: &str) -> String {
        whose(&self.dir.join("view").join(path.trim_start_matches('/')))
    }

    /// Whose file the cache's first entry for this name leads to.
    fn cached(&self, name: &str) -> String {
        let find = format!("ldconfig -p -C view/etc/ld.so.cache | awk '$1 == \"{name}\"'");
        let lines = script(&self.dir, &find);
        self.whose(lines.lines().next().unwrap().split_once("=> ").unwrap().1)
    }
}

#[test]
fn no_stale_copy_wins_even_after_ldconfig() {
    in_namespace(|scratch| {
        for is_read_only in [false, true] {
            let container = Container::new(
                scratch,
                is_read_only,
                "ln -s usr/lib lib; ln -s /usr/lib lib64; mkdir -p etc/ld.so.conf.d opt/{cached,later,env}
                 library usr/lib/libother.so.1 libother.so.1
                 for dir in usr/lib opt/*; do cp ../../old/* $dir; done
                 ldconfig -r . /opt/cached; ldconfig -n opt/env
                 echo '/opt/later # not cached' >etc/ld.so.conf.d/x.conf
                 echo 'include /etc/ld.so.conf.d/*.conf' >etc/ld.so.conf",
            );
            let mounts = || fs::read_to_string("/proc/self/mountinfo").unwrap();
            container.install(&["/opt/env"]).unwrap();
            // Each of a container's leases has the hook run.
            let once = mounts();
            container.install(&["/opt/env"]).unwrap();
            assert_eq!(mounts(), once);
            assert_eq!(
                [container.cached("libcuda.so.1"), container.cached("libcuda.so")],
                [HOSTS; 2]
            );
            assert_eq!(container.cached("libother.so.1"), "usr/lib/libother.so.1");
            for dir in ["usr/lib", "opt/cached", "opt/env"] {
                assert_eq!(container.whose(&format!("{dir}/libcuda.so.1")), HOSTS, "{dir}");
            }
            if !is_read_only {
                let rerun = script(&container.dir, "ldconfig -r view 2>&1; ls view/opt/later");
                assert_eq!(rerun, "libcuda.so.1\nlibcuda.so.470.82.01\n");
                assert_eq!(container.cached("libcuda.so.1"), HOSTS);
            }
        }
    });
}

#[test]
fn cuda_compat_wins_only_if_it_is_later_and_runs_on_the_driver() {
    const USUAL: &str = "usr/local/cuda/compat";
    in_namespace(|scratch| {
        for (dir, version, branches, wins) in [
            (USUAL, "575.57.08", "535,550", true),
            (USUAL, "550.163.01", "535,550", true),
            (USUAL, "595.45.04", "535,570", false),
            (USUAL, "550.54.14", "535,550", false),
            (USUAL, "560.35.03", "", true),
            (USUAL, "550.163.01", "", false),
            ("env", "575.57.08", "550", true),
            ("env", "575.57.08", "", false),
        ] {
            let file = format!("{dir}/libcuda.so.{version}");
            let jit = format!("{dir}/libnvidia-nvvm.so.4");
            let setup = format!(
                "library {file} libcuda.so.1 {branches}; library {jit} libnvidia-nvvm.so.4"
            );
            let container = Container::new(scratch, true, &setup);
            container.install(&["/env"]).unwrap();
            let winner = if wins { &file } else { HOSTS };
            let found = ["libcuda.so.1", "libcuda.so"].map(|name| container.cached(name));
            assert_eq!(found, [winner; 2], "{file} for {branches}");
            assert_eq!(container.whose(&file), winner);
            assert_eq!(container.dir.join("view/usr/lib/libnvidia-nvvm.so.4").exists(), wins);
            assert_eq!(container.cached("libnvidia-ml.so.1"), "host/libnvidia-ml.so.1");
        }
    });
}

#[test]
fn a_hostile_image_reaches_nothing_outside_and_hangs_nothing() {
    in_namespace(|scratch| {
        let outside = scratch.join("old").display().to_string();
        let state = || script(scratch, "stat -c '%n %i %s %Y' old old/*");
        let before = state();
        for setup in [
            "rm -r etc usr".to_owned(),
            "mkfifo etc/ld.so.cache usr/lib/libcuda.so.1; rm etc/ld.so.conf; mkfifo etc/ld.so.conf"
                .to_owned(),
            "truncate -s 1T etc/ld.so.cache etc/ld.so.conf".to_owned(),
            "echo glibc-ld.so.cache1.1 and then nonsense >etc/ld.so.cache".to_owned(),
            "ln -s ld.so.cache etc; ln -s libcuda.so.1 usr/lib".to_owned(),
            format!("ln -s {outside}/new etc/ld.so.cache; ln -s {outside}/* usr/lib/libcuda.so.1"),
            "ln -s ../../../old/new etc/ld.so.cache; ln -s ../../old lib64".to_owned(),
            "mkdir -p usr/local/cuda/compat; cd $_; mkfifo libcuda.so.1; truncate -s 1T libcuda.so.999.1"
                .to_owned(),
        ] {
            for is_read_only in [false, true] {
                let container = Container::new(scratch, is_read_only, &setup);
                container.install(&[]).unwrap();
                assert_eq!(container.cached("libcuda.so.1"), HOSTS, "{setup}");
            }
        }

        let volume = "mkdir volume; ln -s /volume usr/lib64; ln -s /volume/new etc/ld.so.cache";
        let container = Container::new(scratch, false, volume);
        script(&container.dir, "mount --bind ../old view/volume");
        container.install(&["/volume"]).unwrap();
        assert_eq!(container.cached("libcuda.so.1"), HOSTS);
        assert_eq!(container.whose("volume/libcuda.so.470.82.01"), "old/libcuda.so.470.82.01");

        for (setup, cause) in [
            (&*format!("ln -s {outside} usr/lib64"), "cannot add /usr/lib64/libcuda.so to"),
            (
                "mkdir usr/lib/libcuda.so.1",
                "libcuda.so.1 to the container: the image has a directory",
            ),
            ("mkdir etc/ld.so.cache", "/etc/ld.so.cache: it is a directory"),
            ("seq -f /%g 300 >etc/ld.so.conf", "more than 256 directories"),
            ("touch usr/lib/libcuda.so.470.{1..1100}", "there are over 1024 like it"),
        ] {
            let error = Container::new(scratch, false, setup).install(&[]).unwrap_err();
            assert!(format!("{error:#}").contains(cause), "{error:#}");
        }
        assert_eq!(state(), before);
    });
}

#[test]
fn a_checkpoint_gets_the_mounted_cache_whole_or_is_refused() {
    in_namespace(|scratch| {
        let container = Container::new(scratch, true, "touch etc/ld.so.cache");
        container.install(&[]).unwrap();
        let view = container.dir.join("view");
        let read = || mounted_ld_cache(&Image::from(fs::File::open(&view).unwrap()));
        assert_eq!(read().unwrap(), fs::read(view.join("etc/ld.so.cache")).unwrap());
        assert!(read().unwrap().starts_with(b"glibc-ld.so.cache"));

        for (make, cause) in [
            ("mkfifo", "it is not a regular file"),
            ("truncate -s 1T", "it has more than 8388608 bytes"),
        ] {
            let cover =
                format!("new=$(mktemp -up .); {make} $new; mount --bind $new view/etc/ld.so.cache");
            script(&container.dir, &cover);
            assert_eq!(read().unwrap_err().to_string(), cause);
        }
    });
}
