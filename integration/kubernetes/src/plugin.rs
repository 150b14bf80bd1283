//! The gRPC service of one resource.

use std::pin::Pin;
use std::sync::Arc;

use anyhow::Result;
use service::config::Resource;
use tokio::sync::watch;
use tokio_stream::wrappers::WatchStream;
use tokio_stream::{Stream, StreamExt};
use tonic::{Request, Response, Status};

use crate::allocator::Offer;
use crate::api::device_plugin_server::DevicePlugin;
use crate::api::{
    Allocations, Choice, Choices, DeviceList, Nothing, Options, Selection, Selections,
};
use crate::node::Node;
use crate::translate;

type Reply<T> = Result<Response<T>, Status>;

#[derive(Clone, Debug)]
pub(crate) struct Plugin {
    pub(crate) node: Arc<Node>,
    /// The resource's place in the configuration.
    pub(crate) index: usize,
}

impl Plugin {
    pub(crate) fn resource(&self) -> &Resource {
        &self.node.config.kubernetes.resources[self.index]
    }

    pub(crate) fn list(&self) -> &watch::Sender<Vec<Offer>> {
        &self.node.lists[self.index]
    }

    pub(crate) fn options(&self) -> Options {
        // Under CDI a container can start again while the plugin is down.
        Options { wants_pre_start: !self.node.daemons.uses_cdi, has_preferences: true }
    }

    /// An error's text ends up in the pod's status.
    async fn answer<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Node, &Resource) -> Result<T> + Send + 'static,
    ) -> Reply<T> {
        let resource = self.resource().clone();
        let result = self.node.run(move |node| work(node, &resource)).await;
        result.map(Response::new).map_err(|error| {
            let message = format!("{}: {error:#}", self.resource().name);
            tracing::warn!("{message}");
            Status::failed_precondition(message)
        })
    }
}

/// kubelet sends ids in any order.
fn sorted(mut selection: Selection) -> Vec<String> {
    selection.ids.sort();
    selection.ids
}

#[tonic::async_trait]
impl DevicePlugin for Plugin {
    type ListAndWatchStream = Pin<Box<dyn Stream<Item = Result<DeviceList, Status>> + Send>>;

    async fn get_device_plugin_options(&self, _: Request<Nothing>) -> Reply<Options> {
        Ok(Response::new(self.options()))
    }

    async fn list_and_watch(&self, _: Request<Nothing>) -> Reply<Self::ListAndWatchStream> {
        let lists = WatchStream::new(self.list().subscribe()).map(translate::device_list);
        Ok(Response::new(Box::pin(lists.map(Ok))))
    }

    async fn get_preferred_allocation(&self, request: Request<Choices>) -> Reply<Selections> {
        self.answer(|node, resource| {
            let choose = |Choice { available, required, size }| {
                let size = usize::try_from(size).unwrap_or(0);
                Ok(Selection { ids: node.prefer(resource, &available, &required, size)? })
            };
            let choices = request.into_inner().containers.into_iter();
            Ok(Selections { containers: choices.map(choose).collect::<Result<_>>()? })
        })
        .await
    }

    async fn allocate(&self, request: Request<Selections>) -> Reply<Allocations> {
        self.answer(move |node, resource| {
            let all = request.into_inner().containers.into_iter();
            let all = all.map(|selection| node.allocate(resource, &sorted(selection)));
            let all = all.map(|made| made.map(translate::allocation));
            Ok(Allocations { containers: all.collect::<Result<_>>()? })
        })
        .await
    }

    async fn pre_start_container(&self, request: Request<Selection>) -> Reply<Nothing> {
        self.answer(move |node, resource| {
            node.check_alone(resource, &sorted(request.into_inner())).map(|()| Nothing {})
        })
        .await
    }
}
