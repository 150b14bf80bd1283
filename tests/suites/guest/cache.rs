//! The kernel's cache of a view. This needs the guest only because many hosts reclaim clean pages
//! in the background, after which a request is due.

use std::path::Path;
use std::thread;

use integration::{Entry, Running, entry, sh, stay_on_one_cpu, wait_until};

/// Lists every directory, follows every link and reads every static file.
fn walk(root: &Path, failing: &[String]) -> Vec<(String, Entry)> {
    assert!(!root.join("no-such-file").exists());
    let paths = walkdir::WalkDir::new(root).into_iter().map(|found| found.unwrap().into_path());
    let is_cached = |path: &String| !path.contains("/ports/") && !failing.contains(path);
    let read = |path: String| {
        let found = entry(Path::new(&path));
        assert!(
            !matches!(found, Entry::Link(_))
                || Path::new(&path).canonicalize().unwrap().starts_with(root)
        );
        (path, found)
    };
    paths.map(|path| path.display().to_string()).filter(is_cached).map(read).collect()
}

#[test]
fn a_warm_walk_sends_the_daemon_no_request() {
    stay_on_one_cpu();
    let root = Path::new("/mnt");
    for source in ["hgx-h100", "/sys --all-pci"] {
        let mut daemon = Running::start(&format!("exec sysfsd mount {source} /mnt"));
        daemon.await_output("serving");
        // The kernel caches no failed read.
        let (failing, cold): (Vec<_>, Vec<_>) = walk(root, &[])
            .into_iter()
            .partition(|found| matches!(found.1, Entry::File(_, Err(_))));
        let failing: Vec<String> = failing.into_iter().map(|found| found.0).collect();
        assert!(cold.len() > 1000 && cold.len() > 20 * failing.len());

        // Any request would now wait for ever.
        daemon.signal("SIGSTOP");
        let running = format!("grep -L ') T ' /proc/{}/task/*/stat || true", daemon.pid());
        wait_until("every thread has stopped", || sh(&running).ok().is_empty());
        let warm = thread::spawn(move || walk(root, &failing));
        wait_until("the warm walk ends", || warm.is_finished());
        assert!(warm.join().unwrap() == cold);
        daemon.signal("SIGCONT");
        daemon.signal_and_wait("SIGTERM");
    }
}
