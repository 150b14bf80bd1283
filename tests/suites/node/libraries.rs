//! NVIDIA's files in a container, as its own loader, linker and `ldconfig` find them.

use std::fs;

use integration::{sh, wait_until};
use serde_json::json;

use crate::runtime::{Container, Lease, Log, make_image, podman, prepare, spec};

const HOST_DIR: &str = "/usr/lib/x86_64-linux-gnu";

/// `main.c` says whose libcuda it has loaded; only those that `fake` makes have the symbol `whose`.
const SOURCES: &str = r#"
    cat >main.c <<'END'
    int cuInit(int), puts(const char *);
    void *dlsym(void *, const char *);
    int main(void) {
        char *whose = dlsym(0, "whose");
        puts(whose ? whose : cuInit(0) ? "failed" : "host");
    }
END
    fake() {
        mkdir -p $1
        echo "char whose[] = \"$2\"; int cuInit(int flags) { return 0; }" |
            cc -shared -nostdlib -Wl,-soname,libcuda.so.1 -xc - -o $1/libcuda.so.$2
        ln -s libcuda.so.$2 $1/libcuda.so.1; ln -s libcuda.so.1 $1/libcuda.so
    }"#;

/// Finds and links libcuda as Triton does, and runs the result.
const BUILD: &str = r#"library=$(/sbin/ldconfig -p | awk '$1 == "libcuda.so.1" { print $NF }')
    echo $library; cc /main.o -L${library%/*} -lcuda -o /tmp/main; /tmp/main"#;
/// podman would otherwise copy all of the guest's `/tmp` and `/run` into memory.
const READ_ONLY: &str =
    "--read-only --read-only-tmpfs=false --tmpfs /tmp:exec,notmpcopyup,mode=1777";
const FOUND: &str = "/usr/lib64/libcuda.so.1\n";

/// An image of a test's own. It is unmounted when this is dropped.
struct Image(String);

impl Image {
    /// `script` runs in its root, and may use `fake DIR VERSION`.
    fn new(name: &str, script: &str) -> Self {
        prepare();
        make_image(&format!("/run/{name}"));
        let image = Self(format!("/run/{name}/root"));
        sh(&format!("cd {}; {SOURCES}\ncc -c main.c; {script}", image.0)).ok();
        image
    }

    #[track_caller]
    fn run(&self, runtime: &str, options: &str, script: &str) -> String {
        fs::write(format!("{}/script", self.0), script).unwrap();
        sh(&format!("{} {options} --rootfs {} bash -e /script", podman(runtime), self.0)).ok()
    }

    fn cache(&self) -> Option<Vec<u8>> {
        fs::read(format!("{}/etc/ld.so.cache", self.0)).ok()
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        sh(&format!("umount --lazy {}", self.0));
    }
}

#[test]
fn a_read_only_image_without_any_gets_those_installed_after_its_lease() {
    let image = Image::new("plain", "");
    let log = Log::from_now();
    let created = sh(&format!(
        "mkdir /run/away; mv {HOST_DIR}/lib{{cuda,nvidia-}}* /run/away
         trap 'mv /run/away/* {HOST_DIR}' EXIT; cused lease create late --gpu 0 --caps all"
    ));
    let lease = Lease("late");
    let warning = "there is no libcuda.so.1 or libnvidia-ml.so.1 in";
    created.ends(0, &[warning, "cused.nvidia_dirs"]);
    assert!(log.text().contains(&format!("lease late: {warning}")));

    sh("mkdir -p /usr/local/share/vulkan/icd.d; echo ICD >/usr/local/share/vulkan/icd.d/nvidia_icd.json")
        .ok();
    let (before, shown) = (image.cache(), lease.show());
    let output = image.run(
        "crun",
        &format!("{READ_ONLY} --user 1000 --device gpugate.io/lease=late"),
        &format!(
            "{BUILD}; cat /etc/vulkan/icd.d/nvidia_icd.json; /sbin/ldconfig -p | grep -c libc.so.6"
        ),
    );
    sh("rm -r /usr/local/share/vulkan").ok();
    assert_eq!(output, format!("{FOUND}host\nICD\n1\n"));
    assert!(image.cache() == before, "a read-only root's cache has changed");

    // A runtime without CDI gets them too.
    let mounts = shown["edits"]["mounts"].as_array().unwrap();
    for path in ["/usr/lib/libcuda.so", "/usr/lib64/libcuda.so.1", "/usr/bin/nvidia-smi"] {
        assert_eq!(mounts.iter().filter(|mount| mount["path"] == path).count(), 1, "{path}");
    }
    assert_eq!(shown.get("warnings"), None);
}

#[test]
fn an_images_stale_copies_lose_and_its_cuda_compat_wins() {
    // ldconfig gets a small root, as it takes a minute to read all of the guest's libraries.
    let stale = format!(
        "fake small{HOST_DIR} 470.82.01; cp -a small{HOST_DIR}/* .{HOST_DIR}; fake opt/old 460.32.03
         ldconfig -r small -C /cache -f /dev/null {HOST_DIR}; cp small/cache etc/ld.so.cache"
    );
    let image = Image::new("stale", &stale);
    let lease = Lease::new("job", "--gpu 1");
    let options =
        &format!("{READ_ONLY} --device gpugate.io/lease=job --env LD_LIBRARY_PATH=/opt/old");
    let output = image.run("runc", options, &format!("{BUILD}; env -u LD_LIBRARY_PATH /tmp/main"));
    assert_eq!(output, format!("{FOUND}host\nhost\n"));

    // On a writable root, a new cache can be renamed over the old one, as ldconfig does.
    sh(&format!("cd {}; {SOURCES}\nfake usr/local/cuda/compat 999.10.01", image.0)).ok();
    let mut spec = spec(&[&lease]);
    spec["root"] = json!({ "path": image.0 });
    let container = Container::start("compat", &spec);
    let again = "cp /small/cache /etc/new; mv /etc/new /etc/ld.so.cache; /tmp/main";
    let output = container.exec(&format!("{BUILD}; {again}; nvidia-smi -L")).ok();
    assert!(output.starts_with(&format!("{FOUND}999.10.01\n999.10.01\nGPU 0: ")), "{output}");
    drop(container);

    let log = Log::from_now();
    sh(&format!("cd {}/usr/lib; rm libcuda.so; mkdir libcuda.so", image.0)).ok();
    let cause = "cannot add /usr/lib/libcuda.so to the container: the image has a directory there";
    let refusal = Container::try_start("bad", &spec).err().unwrap();
    assert!(refusal.contains(cause), "{refusal}");
    let logged = format!("container bad cannot start: {cause}");
    wait_until("the log has the cause", || log.text().contains(&logged));
}
