use std::collections::HashMap;
use std::fmt::Debug;
use std::hash::Hash;
use std::path::Path;

use gpugate_device_plugin::*;
use prost::Message;
use tonic::transport::Channel;

api! {
    fn serve(service::config::Config) -> anyhow::Result<()>;

    fn api::connect(&Path) -> impl Future<Output = anyhow::Result<Channel>>;

    struct api::Allocation {
        env: HashMap<String, String>, mounts: Vec<api::Mount>, nodes: Vec<api::DeviceNode>,
        annotations: HashMap<String, String>, cdi_devices: Vec<api::CdiDevice>,
    }
    impl api::Allocation: Clone, Debug, Default, Message, PartialEq, Send, Sync;

    struct api::Allocations { containers: Vec<api::Allocation> }
    impl api::Allocations: Clone, Debug, Default, Message, PartialEq, Send, Sync;

    struct api::Announcement {
        version: String, socket_name: String, resource: String, options: Option<api::Options>,
    }
    impl api::Announcement: Clone, Debug, Default, Eq, Hash, Message, Send, Sync;

    struct api::CdiDevice { name: String }
    impl api::CdiDevice: Clone, Debug, Default, Eq, Hash, Message, Send, Sync;

    struct api::Choice { available: Vec<String>, required: Vec<String>, size: i32 }
    impl api::Choice: Clone, Debug, Default, Eq, Hash, Message, Send, Sync;

    struct api::Choices { containers: Vec<api::Choice> }
    impl api::Choices: Clone, Debug, Default, Message, PartialEq, Send, Sync;

    struct api::Container { held: Vec<api::Held> }
    impl api::Container: Clone, Debug, Default, Message, PartialEq, Send, Sync;

    struct api::Device { id: String, health: String, topology: Option<api::Topology> }
    impl api::Device: Clone, Debug, Default, Message, PartialEq, Send, Sync;

    struct api::DeviceList { devices: Vec<api::Device> }
    impl api::DeviceList: Clone, Debug, Default, Message, PartialEq, Send, Sync;

    struct api::DeviceNode { path: String, host_path: String, permissions: String }
    impl api::DeviceNode: Clone, Debug, Default, Eq, Hash, Message, Send, Sync;

    impl api::Everything: Copy, Debug, Default, Eq, Hash, Message, Send, Sync;

    struct api::Held { ids: Vec<String> }
    impl api::Held: Clone, Debug, Default, Eq, Hash, Message, Send, Sync;

    struct api::Mount { path: String, host_path: String, read_only: bool }
    impl api::Mount: Clone, Debug, Default, Eq, Hash, Message, Send, Sync;

    impl api::Nothing: Copy, Debug, Default, Eq, Hash, Message, Send, Sync;

    struct api::NumaNode { id: i64 }
    impl api::NumaNode: Copy, Debug, Default, Eq, Hash, Message, Send, Sync;

    struct api::Options { wants_pre_start: bool, has_preferences: bool }
    impl api::Options: Copy, Debug, Default, Eq, Hash, Message, Send, Sync;

    struct api::Pod { name: String, namespace: String, containers: Vec<api::Container> }
    impl api::Pod: Clone, Debug, Default, Message, PartialEq, Send, Sync;

    struct api::PodList { pods: Vec<api::Pod> }
    impl api::PodList: Clone, Debug, Default, Message, PartialEq, Send, Sync;

    struct api::Selection { ids: Vec<String> }
    impl api::Selection: Clone, Debug, Default, Eq, Hash, Message, Send, Sync;

    struct api::Selections { containers: Vec<api::Selection> }
    impl api::Selections: Clone, Debug, Default, Message, PartialEq, Send, Sync;

    struct api::Topology { nodes: Vec<api::NumaNode> }
    impl api::Topology: Clone, Debug, Default, Message, PartialEq, Send, Sync;
}

// tonic generates these from kubelet's protocol. Each client has its server's methods.
use api::device_plugin_client::DevicePluginClient as _;
use api::device_plugin_server::{DevicePlugin, DevicePluginServer as _};
use api::pod_resources_lister_client::PodResourcesListerClient as _;
use api::pod_resources_lister_server::{PodResourcesLister, PodResourcesListerServer as _};
use api::registration_client::RegistrationClient as _;
use api::registration_server::{Registration, RegistrationServer as _};

fn calls<T: DevicePlugin + PodResourcesLister + Registration>() {
    let _ = (T::get_device_plugin_options, T::list_and_watch, T::get_preferred_allocation);
    let _ = (T::allocate, T::pre_start_container, T::list, T::register);
}
