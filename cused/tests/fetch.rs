//! `cused nvidia-table --fetch`, against servers of the test's own on the loopback interface.

#![allow(clippy::unwrap_used)]

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use integration::{Ran, Running, sh};
use tempfile::TempDir;

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/gpu/source");

/// A web server, and a proxy to itself, for the files of a directory.
struct Mirror {
    dir: TempDir,
    url: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Mirror {
    fn start() -> Self {
        let (dir, listener) = (TempDir::new().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
        let url = format!("http://{}", listener.local_addr().unwrap());
        let mirror = Self { dir, url, requests: Arc::default() };
        let (root, requests) = (mirror.dir.path().display().to_string(), mirror.requests.clone());
        thread::spawn(move || {
            for client in listener.incoming() {
                // A client that has had enough may hang up.
                let _ = answer(&client.unwrap(), &root, &requests);
            }
        });
        mirror.sh("mkdir tmp").ok();
        mirror
    }

    fn sh(&self, script: &str) -> Ran {
        sh(&format!("cd {}; {script}", self.dir.path().display()))
    }

    /// With no proxy but what `variables` names.
    fn fetch(&self, variables: &str, mirror: &str, arguments: &str) -> Ran {
        let cused = env!("CARGO_BIN_EXE_cused");
        let ran = self.sh(&format!(
            "env -i PATH=\"$PATH\" TMPDIR=$PWD/tmp {variables} \
               {cused} nvidia-table -o tables --mirror {mirror} --fetch {arguments}"
        ));
        assert_eq!(self.sh("ls -A tmp").ok(), "");
        ran
    }
}

/// The first part of a path may ask for a misbehaviour.
fn answer(mut client: &TcpStream, root: &str, log: &Mutex<Vec<String>>) -> std::io::Result<()> {
    let lines = BufReader::new(client).lines().map_while(Result::ok);
    let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    let Some(request) = head.first() else { return Ok(()) };
    log.lock().unwrap().push(request.replace(" HTTP/1.1", ""));
    if request.starts_with("CONNECT") {
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        return answer(client, root, log);
    }
    let (manner, name) = request.split(' ').nth(1).unwrap().rsplit_once('/').unwrap();
    let mut reply = |status: &str, length: usize, body: &[u8]| {
        write!(
            client,
            "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n"
        )?;
        client.write_all(body)
    };
    match (manner, fs::read(format!("{root}/{name}"))) {
        ("/moved", _) => reply(&format!("302 Found\r\nLocation: /{name}"), 0, b""),
        ("/busy", _) => reply("503 Service Unavailable", 0, b""),
        ("/endless", _) => reply("200 OK", 1 << 40, &vec![0; 129 << 20]),
        ("/cut", Ok(file)) => reply("200 OK", file.len(), &file[..50]),
        ("/stalled", _) => reply("200 OK", 9, b"1").and_then(|()| client.read(&mut [0]).map(drop)),
        (_, Ok(file)) => reply("200 OK", file.len(), &file),
        (_, Err(_)) => reply("404 Not Found", 0, b""),
    }
}

#[test]
fn a_tags_table_is_that_of_its_source_and_replaces_a_damaged_one() {
    let mirror = Mirror::start();
    let cused = env!("CARGO_BIN_EXE_cused");
    mirror
        .sh(&format!(
            "cp -rs $({SOURCE} 550) source; sed -i '/^NVIDIA_VERSION/s/=.*/= 600.10/' source/version.mk
             tar -chI 'gzip -1' -f 600.10.tar.gz --exclude=nvswitch --exclude='*_bindata_*' source
             {cused} nvidia-table source -o expected
             mkdir tables; echo '{{' >tables/600.10.json"
        ))
        .ok();
    let ran = mirror.fetch("", &format!("{}/moved/", mirror.url), "600.10");
    let output = ran.ends(0, &["tables/600.10.json: EOF"]).stdout;
    assert!(output.starts_with("600.10: wrote tables/600.10.json\nchanged since 5"), "{output}");
    mirror.sh("diff -r expected tables").ok();
    assert_eq!(
        *mirror.requests.lock().unwrap(),
        ["GET /moved/600.10.tar.gz", "GET /600.10.tar.gz"]
    );
}

#[test]
fn a_bad_download_is_refused_with_its_url_and_cause_and_leaves_nothing() {
    let mirror = Mirror::start();
    mirror
        .sh("mkdir -p top/src/common/sdk/nvidia/inc outside; echo 'NVIDIA_VERSION = 600.9' >top/version.mk
             touch top/src/common/sdk/nvidia/inc/nvos.h; tar -czf 600.1.tar.gz top
             head -c -6 600.1.tar.gz >600.2.tar.gz
             echo '<html>Please log in to this network</html>' >600.3.tar.gz
             tar -czf 600.4.tar.gz outside
             tar -czPf 600.5.tar.gz --transform 's|version.mk|../../outside/a.h|' top
             ln -s $PWD/outside top/link; touch a.h
             tar -czf 600.6.tar.gz --transform 's|^a.h|top/link/a.h|' top a.h
             head -c 1M /dev/zero | gzip >zeros; cat 600.1.tar.gz $(yes zeros | head -520) >600.7.tar.gz")
        .ok();
    for (manner, arguments, cause) in [
        ("", "600.0", "NVIDIA has not tagged every release"),
        ("", "600.1", "it is the source of 600.9, not of 600.1"),
        ("", "600.2", "it is not a whole .tar.gz file"),
        ("", "600.3", "it is not a whole .tar.gz file"),
        ("", "600.4", "it is not NVIDIA's source"),
        ("", "600.5", "\"top/../../outside/a.h\" leads out of the tarball"),
        ("", "600.6", "it is the source of 600.9"),
        ("", "600.7", "it unpacks past the limit of 512 MiB"),
        ("/busy", "600.1", "status 503"),
        ("/cut", "600.1", "the download ends after 50 bytes"),
        ("/endless", "600.1", "it is past the limit of 128 MiB"),
        ("/stalled", "600.1 --timeout 1", "it takes over 1 s; raise --timeout"),
    ] {
        let url = format!("{}{manner}", mirror.url);
        let ran = mirror.fetch("", &url.replace("://", "://user:secret@"), arguments);
        ran.ends(125, &[&format!("{url}/{}.tar.gz: ", &arguments[..5]), cause]);
    }
    mirror.fetch("", "mirror", "600.1").ends(125, &["must start with https://"]);
    mirror.fetch("", &mirror.url, "../600").ends(2, &["is not a driver version"]);
    mirror.fetch("", &mirror.url, "600.1 top").ends(2, &["cannot be used with"]);
    mirror.sh("rmdir outside; test ! -e tables").ok();
}

#[test]
fn the_proxy_and_the_certificates_are_the_systems() {
    let mirror = Mirror::start();
    let proxy = format!("https_proxy={}", mirror.url);
    for variables in [format!("{proxy} no_proxy=127.0.0.1"), proxy] {
        mirror.fetch(&variables, &mirror.url, "600.1").ends(125, &["no such file"]);
    }
    let tunnel = mirror.url.replace("http://", "CONNECT ");
    let get = "GET /600.1.tar.gz";
    assert_eq!(*mirror.requests.lock().unwrap(), [get, &tunnel, get]);

    let mut server = Running::start(&format!(
        "cd {}; mkdir top; tar -czf 600.1.tar.gz top
         for name in stranger own; do
           openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out $name \
             -subj /CN=$name -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE
         done
         exec openssl s_server -WWW -accept 127.0.0.1:0 -key key -cert own",
        mirror.dir.path().display()
    ));
    let output = server.await_output("ACCEPT 127.0.0.1:");
    let url = format!("https://{}", output.split("ACCEPT ").nth(1).unwrap().trim());
    mirror.fetch("SSL_CERT_FILE=stranger", &url, "600.1").ends(125, &["certificate"]);
    mirror.fetch("SSL_CERT_FILE=own", &url, "600.1").ends(125, &["it is not NVIDIA's source"]);
}
