//! Apptainer in a step.

use integration::guest::public_copy;
use integration::sh;

use crate::CLIENT;
use crate::cluster::{Change, GPUS, NICS, TRAFFIC, idle, script, srun};

const APPTAINER: &str =
    "PATH=/run/guest-kernel/apptainer/bin:$PATH:/usr/sbin apptainer --silent exec";
const MAKE_IMAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/guest/make-image");

#[test]
fn apptainer_is_refused_without_the_setting_and_filtered_with_it() {
    idle();
    let (client, options) = (public_copy(CLIENT), "--gres=gpu:1");
    let job = format!("{GPUS}; cuda-job pinned launch; test $1 = contained && exit
         {NICS}; /client filter | grep raw; /client other-ways | grep -e reopen -e listener; {TRAFFIC}");
    sh(&format!(
        "{MAKE_IMAGE} /tmp/image; cp {client} /tmp/image/client; cp {} /tmp/image/job; ldconfig
         mkdir -p /tmp/image/{{dev,proc,sys,var/tmp,.singularity.d/{{env,libs}}}}
         echo 'export LD_LIBRARY_PATH=/.singularity.d/libs' >/tmp/image/.singularity.d/env/99-base.sh
         /run/guest-kernel/apptainer/bin/mksquashfs /tmp/image /tmp/image.sqfs -noI -noD -noF -quiet",
        script("job", &job)
    ))
    .ok();
    let run = |flags: &str, mode: &str| {
        srun(options, &format!("{APPTAINER} --nv {flags} /tmp/image.sqfs /job {mode}"))
    };
    let refused = run("", "whole");
    assert!(refused.status != 0 && refused.stderr.contains("user namespace"), "{refused:?}");

    let _setting = Change::setting("user_namespaces: true");
    let gpu = "GPU-1\nCUDA 12.4\npinned: ok\nlaunch: ok\n";
    let nic = "rxe0\nraw queue: EPERM\nreopen: EPERM\nown listener: EPERM\n20 iters\n";
    assert_eq!(run("", "whole").ok(), format!("{gpu}{nic}"));
    assert_eq!(run("--containall", "contained").ok(), gpu);
}
