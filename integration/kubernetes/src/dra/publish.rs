//! Keeps the node's ResourceSlices as the devices are. kubelet deletes them whenever it starts.

use std::pin::pin;

use anyhow::Result;
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::api::resource::v1::{Device, ResourcePool, ResourceSlice, ResourceSliceSpec};
use kube::api::{DeleteParams, ListParams, ObjectMeta, PostParams, WatchParams};
use kube::{Api, Resource, ResourceExt};
use service::kubelet::DRA_DRIVER;
use tokio_stream::StreamExt;

use super::{Driver, ask};

/// The API server's limit.
const DEVICES_PER_SLICE: usize = 128;

impl Driver {
    fn slices(&self) -> Api<ResourceSlice> {
        Api::all(self.client.clone())
    }

    /// Brings the slices up to date, or else waits until they or the devices change.
    pub(super) async fn publish_until_changed(&self) -> Result<()> {
        let mut wanted = self.node.published.subscribe();
        let devices = wanted.borrow_and_update().clone();
        let own = format!("spec.driver={DRA_DRIVER},spec.nodeName={}", self.node_name);
        let mut found = ask(self.slices().list(&ListParams::default().fields(&own))).await?;
        let first =
            |slice: &ResourceSlice| Some(slice.spec.devices.as_ref()?.first()?.name.clone());
        found.items.sort_by_key(first);
        let generation = found.iter().map(|slice| slice.spec.pool.generation).max().unwrap_or(0);
        if !found.iter().map(|slice| &slice.spec).eq(&self.specs(&devices, generation)) {
            self.replace(found.items, self.specs(&devices, generation + 1)).await?;
            tracing::info!("published {} device(s) for claims", devices.len());
            return Ok(());
        }
        let mut filter = WatchParams::default().fields(&own);
        filter.bookmarks = false;
        let version = found.metadata.resource_version.unwrap_or_default();
        let slices = self.slices();
        let mut events = pin!(ask(slices.watch(&filter, &version)).await?);
        tokio::select! {
            _ = events.next() => {}
            _ = wanted.changed() => {}
        }
        Ok(())
    }

    /// The scheduler takes a pool only once all its slices have the same generation.
    fn specs(&self, devices: &[Device], generation: i64) -> Vec<ResourceSliceSpec> {
        let chunks = devices.chunks(DEVICES_PER_SLICE);
        let resource_slice_count = chunks.len().try_into().unwrap_or(i64::MAX);
        let spec = |devices: &[Device]| ResourceSliceSpec {
            driver: DRA_DRIVER.to_owned(),
            node_name: Some(self.node_name.clone()),
            pool: ResourcePool { name: self.node_name.clone(), generation, resource_slice_count },
            devices: Some(devices.to_vec()),
            ..ResourceSliceSpec::default()
        };
        chunks.map(spec).collect()
    }

    async fn replace(&self, old: Vec<ResourceSlice>, new: Vec<ResourceSliceSpec>) -> Result<()> {
        let (slices, options, mut old) = (self.slices(), PostParams::default(), old.into_iter());
        for spec in new {
            match old.next() {
                Some(slice) => {
                    let name = slice.name_any();
                    ask(slices.replace(&name, &options, &ResourceSlice { spec, ..slice })).await?
                }
                None => {
                    let slice = ResourceSlice { metadata: self.new_metadata().await?, spec };
                    ask(slices.create(&options, &slice)).await?
                }
            };
        }
        for slice in old {
            ask(slices.delete(&slice.name_any(), &DeleteParams::default())).await?;
        }
        Ok(())
    }

    /// A slice belongs to its node, and so goes with it.
    async fn new_metadata(&self) -> Result<ObjectMeta> {
        let node = ask(Api::<Node>::all(self.client.clone()).get(&self.node_name)).await?;
        let host = self.node_name.split('.').next().unwrap_or_default();
        Ok(ObjectMeta {
            generate_name: Some(format!("{host:.40}-gpugate-")),
            owner_references: Some(Vec::from_iter(node.owner_ref(&()))),
            ..ObjectMeta::default()
        })
    }
}
