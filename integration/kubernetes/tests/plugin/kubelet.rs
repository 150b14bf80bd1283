//! A stub for kubelet's device manager. Dropping it is a kubelet that dies.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use gpugate_device_plugin::api::device_plugin_client::DevicePluginClient;
use gpugate_device_plugin::api::pod_resources_lister_server::*;
use gpugate_device_plugin::api::registration_server::*;
use gpugate_device_plugin::api::*;
use integration::wait_until;
use prost::Message;
use serde_json::{Value, json};
use tokio::net::UnixListener;
use tokio::runtime::{Builder, Runtime};
use tokio_stream::wrappers::UnixListenerStream;
use tonic::transport::{Channel, Server};
use tonic::{Request, Response, Status};

#[derive(Default)]
pub(crate) struct State {
    plugins: BTreeMap<String, (DevicePluginClient<Channel>, Options, Vec<Device>)>,
    entries: Vec<Value>,
    /// Pods that have ended, which it forgets at the next `List`.
    pub(crate) ended: Vec<&'static str>,
    /// How far ahead it dates a checkpoint, so that no test waits out the plugin's grace.
    pub(crate) lead: Duration,
    /// How often it has been asked for its pods.
    pub(crate) lists: usize,
}

#[derive(Clone)]
struct Manager {
    dir: PathBuf,
    state: Arc<Mutex<State>>,
}

impl Manager {
    fn write_checkpoint(&self, state: &State) {
        let entries = Some(&state.entries).filter(|entries| !entries.is_empty());
        let new = self.dir.join("new");
        fs::write(&new, json!({ "Data": { "PodDeviceEntries": entries } }).to_string()).unwrap();
        File::open(&new).unwrap().set_modified(SystemTime::now() + state.lead).unwrap();
        fs::rename(new, self.dir.join("kubelet_internal_checkpoint")).unwrap();
    }
}

#[tonic::async_trait]
impl Registration for Manager {
    async fn register(&self, it: Request<Announcement>) -> Result<Response<Nothing>, Status> {
        let (it, manager) = (it.into_inner(), self.clone());
        assert_eq!(it.version, "v1beta1");
        let mut client =
            DevicePluginClient::new(connect(&self.dir.join(it.socket_name)).await.unwrap());
        let options = client.get_device_plugin_options(Nothing {}).await?.into_inner();
        let mut lists = client.list_and_watch(Nothing {}).await?.into_inner();
        tokio::spawn(async move {
            while let Ok(Some(list)) = lists.message().await {
                let mut state = manager.state.lock().unwrap();
                state.plugins.insert(it.resource.clone(), (client.clone(), options, list.devices));
                manager.write_checkpoint(&state);
            }
            manager.state.lock().unwrap().plugins.remove(&it.resource);
        });
        Ok(Response::new(Nothing {}))
    }
}

#[tonic::async_trait]
impl PodResourcesLister for Manager {
    /// It shows no devices, as for init containers.
    async fn list(&self, _: Request<Everything>) -> Result<Response<PodList>, Status> {
        let State { entries, ended, lists, .. } = &mut *self.state.lock().unwrap();
        entries.retain(|entry| ended.iter().all(|pod| entry["PodUID"] != *pod));
        *lists += 1;
        let pod = |entry: &Value| Pod { name: entry["PodUID"].to_string(), ..Pod::default() };
        Ok(Response::new(PodList { pods: entries.iter().map(pod).collect() }))
    }
}

pub(crate) struct Kubelet {
    runtime: Runtime,
    manager: Manager,
}

impl Kubelet {
    pub(crate) fn start(root: &Path) -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let manager = Manager { dir: root.join("device-plugins"), state: Arc::default() };
        let listen = |name: &str| {
            let _inside = runtime.enter();
            fs::create_dir_all(root.join(name)).unwrap();
            for entry in fs::read_dir(root.join(name)).unwrap().flatten() {
                if !entry.file_type().unwrap().is_file() {
                    // The plugin may be removing it too.
                    let _ = fs::remove_file(entry.path());
                }
            }
            UnixListenerStream::new(
                UnixListener::bind(root.join(name).join("kubelet.sock")).unwrap(),
            )
        };
        let registration = RegistrationServer::new(manager.clone());
        runtime
            .spawn(Server::builder().serve_with_incoming(registration, listen("device-plugins")));
        let lister = PodResourcesListerServer::new(manager.clone());
        runtime.spawn(Server::builder().serve_with_incoming(lister, listen("pod-resources")));
        Self { runtime, manager }
    }

    pub(crate) fn state(&self) -> std::sync::MutexGuard<'_, State> {
        self.manager.state.lock().unwrap()
    }

    fn plugin(&self, resource: &str) -> (DevicePluginClient<Channel>, Options, Vec<Device>) {
        let name = format!("gpugate.io/{resource}");
        wait_until(&format!("{name} is registered"), || self.state().plugins.contains_key(&name));
        self.state().plugins[&name].clone()
    }

    /// Waits for a list: each id with its NUMA node, and `!` before those that are unhealthy.
    #[track_caller]
    pub(crate) fn await_offer(&self, resource: &str, expected: &str) {
        let word = |it: Device| {
            let node = it.topology.map_or(String::new(), |it| format!("@{}", it.nodes[0].id));
            format!("{}{}{node}", if it.health == "Healthy" { "" } else { "!" }, it.id)
        };
        wait_until(&format!("{resource} offers {expected}"), || {
            self.plugin(resource).2.into_iter().map(word).collect::<Vec<_>>().join(" ") == expected
        });
    }

    pub(crate) fn prefer(&self, resource: &str, available: &str, size: i32) -> Vec<String> {
        let choice = Choice { available: selection(available).ids, required: Vec::new(), size };
        let (mut client, options, _) = self.plugin(resource);
        assert!(options.has_preferences);
        let reply = client.get_preferred_allocation(Choices { containers: vec![choice] });
        self.runtime.block_on(reply).unwrap().into_inner().containers.remove(0).ids
    }

    /// `container` is `POD/NAME`.
    pub(crate) fn allocate(
        &self,
        container: &str,
        resource: &str,
        ids: &str,
    ) -> Result<Allocation, String> {
        let (mut client, ..) = self.plugin(resource);
        let call = client.allocate(Selections { containers: vec![selection(ids)] });
        let reply = self.runtime.block_on(call).map_err(|status| status.message().to_owned())?;
        let reply = reply.into_inner().containers.remove(0);
        let (pod, container) = container.split_once('/').unwrap();
        let mut state = self.state();
        state.entries.push(json!({
            "PodUID": pod, "ContainerName": container, "ResourceName": format!("gpugate.io/{resource}"),
            "AllocResp": BASE64_STANDARD.encode(reply.encode_to_vec()),
        }));
        self.manager.write_checkpoint(&state);
        Ok(reply)
    }

    pub(crate) fn pre_start(&self, resource: &str, ids: &str) -> Result<(), String> {
        let (mut client, options, _) = self.plugin(resource);
        if options.wants_pre_start {
            let reply = self.runtime.block_on(client.pre_start_container(selection(ids)));
            reply.map_err(|status| status.message().to_owned())?;
        }
        Ok(())
    }

    /// Waits until the plugin has been through its checks this many more times.
    pub(crate) fn await_rounds(&self, rounds: usize) {
        let end = self.state().lists + rounds + 1;
        wait_until("the plugin asks for the pods", || self.state().lists >= end);
    }
}

fn selection(ids: &str) -> Selection {
    Selection { ids: ids.split_whitespace().map(str::to_owned).collect() }
}
