//! One lease for each claim.

use anyhow::{Context, Result, anyhow, ensure};
use k8s_openapi::api::resource::v1::{
    DeviceAllocationResult, DeviceRequestAllocationResult, ResourceClaim,
};
use kube::Api;
use service::Name;
use service::config::Resource;
use service::control::cused::LEASE_KIND;
use service::kubelet::DRA_DRIVER;

use super::{Driver, ask, parameters};
use crate::allocator::{Grant, Stock};
use crate::api::dra::{Claim, PreparedDevice};
use crate::node::Node;
use crate::slices;

fn lease_name(uid: &str) -> Result<Name> {
    format!("claim-{uid}").parse().map_err(|cause| anyhow!("its UID names no lease: {cause}"))
}

/// What a claim's lease is to be.
#[derive(Clone)]
struct Wanted {
    lease: Name,
    /// `NAMESPACE/NAME`.
    claim: String,
    /// The names that the scheduler chose.
    devices: Vec<String>,
    /// The lease's settings, under a name that no other claim has.
    settings: Resource,
}

impl Driver {
    /// The allocation of the claim that has this lease. `None` if that claim is gone, or has none.
    async fn allocation(
        &self,
        claim: &str,
        lease: &Name,
    ) -> Result<Option<DeviceAllocationResult>> {
        let (namespace, name) = claim.split_once('/').unwrap_or_default();
        let claims = Api::<ResourceClaim>::namespaced(self.client.clone(), namespace);
        let is_it = |uid: &String| lease_name(uid).is_ok_and(|name| name == *lease);
        let found = ask(claims.get_opt(name)).await?;
        let found = found.filter(|found| found.metadata.uid.as_ref().is_some_and(is_it));
        Ok(found.and_then(|found| found.status?.allocation?.devices))
    }

    fn own<'a>(&self, all: &'a DeviceAllocationResult) -> Vec<&'a DeviceRequestAllocationResult> {
        let results = all.results.iter().flatten();
        results.filter(|it| it.driver == DRA_DRIVER && it.pool == self.node_name).collect()
    }

    /// kubelet asks again after any restart, and then gets the same lease.
    pub(super) async fn prepare(&self, claim: &Claim) -> Result<Vec<PreparedDevice>> {
        let (lease, claim) =
            (lease_name(&claim.uid)?, format!("{}/{}", claim.namespace, claim.name));
        let prepared = self.prepare_once(&claim, &lease).await;
        // kubelet's next try is a minute away, and a forgotten lease may be all that is in the way.
        if prepared.is_err() && self.collect().await.is_ok_and(|removed| removed > 0) {
            return self.prepare_once(&claim, &lease).await;
        }
        prepared
    }

    async fn prepare_once(&self, claim: &str, lease: &Name) -> Result<Vec<PreparedDevice>> {
        let _turn = self.changes.lock().await;
        let allocation = self.allocation(claim, lease).await?;
        let allocation = allocation.context("the claim is gone, or has no devices")?;
        let own = self.own(&allocation);
        ensure!(!own.is_empty(), "the claim has no device of the node {}", self.node_name);
        ensure!(
            own.iter().all(|it| it.admin_access != Some(true)),
            "adminAccess is not offered, as a device is in one lease at a time"
        );
        let limits = &self.node.config.kubernetes.dra;
        let requests = Vec::from_iter(own.iter().map(|it| it.request.as_str()));
        let config = allocation.config.as_deref().unwrap_or_default();
        let mut settings = parameters::settle(config, &requests, limits)?;
        settings.name = format!("claim {claim}");
        let devices = own.iter().map(|it| it.device.clone()).collect();
        let wanted = Wanted { lease: lease.clone(), claim: claim.to_owned(), devices, settings };
        self.node.run(move |node| node.with_stock(|stock| wanted.make(node, stock))).await?;

        // kubelet drops a CDI name that it has already.
        let prepared = |it: &&DeviceRequestAllocationResult| PreparedDevice {
            requests: vec![it.request.split('/').next().unwrap_or_default().to_owned()],
            pool: it.pool.clone(),
            name: it.device.clone(),
            cdi_devices: vec![format!("{LEASE_KIND}={lease}")],
        };
        Ok(own.iter().map(prepared).collect())
    }

    pub(super) async fn unprepare(&self, claim: &Claim) -> Result<()> {
        let _turn = self.changes.lock().await;
        self.remove(lease_name(&claim.uid)?).await?;
        tracing::info!("claim {}/{}: released", claim.namespace, claim.name);
        Ok(())
    }

    async fn remove(&self, lease: Name) -> Result<()> {
        self.node.run(move |node| node.with_stock(|stock| node.remove(stock, &lease))).await
    }

    /// Removes the leases of claims that no longer have devices here, as after kubelet has lost its
    /// checkpoint. Gives their number.
    pub(super) async fn collect(&self) -> Result<usize> {
        let _turn = self.changes.lock().await;
        let mut removed = 0;
        for Grant { name, claim, .. } in self.node.run(|node| node.daemons.grants()).await? {
            let Some(claim) = claim else { continue };
            if self.allocation(&claim, &name).await?.is_some_and(|it| !self.own(&it).is_empty()) {
                continue;
            }
            match self.remove(name.clone()).await {
                Ok(()) => {
                    tracing::info!("removed lease {name}, whose claim {claim} has gone");
                    removed += 1;
                }
                Err(error) => tracing::warn!("the claim {claim} has gone, but {error:#}"),
            }
        }
        Ok(removed)
    }
}

impl Wanted {
    fn make(&self, node: &Node, stock: &mut Stock) -> Result<()> {
        let offers = slices::offers(stock, &node.config.kubernetes.dra);
        let slot = |name: &String| {
            let offer = offers.get(name);
            Ok(offer.with_context(|| format!("{name} is not on this node any more"))?.slot.clone())
        };
        let mut slots = self.devices.iter().map(slot).collect::<Result<Vec<_>>>()?;
        slots.sort();
        match stock.grants.iter().find(|grant| grant.name == self.lease) {
            Some(grant) if grant.slots == slots => return Ok(()),
            // The claim has been allocated again.
            Some(_) => node.remove(stock, &self.lease)?,
            None => {}
        }
        slots.iter().try_for_each(|slot| node.check_free(stock, &self.settings, slot))?;
        let grant = Grant::new(self.lease.clone(), DRA_DRIVER, slots);
        let grant = Grant { claim: Some(self.claim.clone()), ..grant };
        node.create(stock, grant, &self.settings).map(drop)
    }
}
