//! Generates the gRPC code for kubelet's APIs, without protoc.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let names = ["device_plugin", "dra", "plugin_registration", "pod_resources"];
    let files = protox::compile(names.map(|name| format!("{name}.proto")), ["proto"])?;
    Ok(tonic_prost_build::configure().compile_fds(files)?)
}
