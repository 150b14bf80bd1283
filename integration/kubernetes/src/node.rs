//! The state that all resources share: the daemons, the stock, and the lists that kubelet watches.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use k8s_openapi::api::resource::v1::Device;
use service::config::{Config, Kind, Resource};
use service::control::sysfsd::DevicesReply;
use service::{Name, kubelet, lock};
use tokio::sync::watch;

use crate::allocator::{Demand, Grant, Offer, Slot, Stock, prefer};
use crate::checkpoint::{Checkpoint, Entry};
use crate::daemons::{Daemons, Delivery};
use crate::slices;

/// How long a daemon may take to come back. A failed allocation fails its pod for good.
const DAEMON_TIMEOUT: Duration = Duration::from_secs(10);
/// kubelet names no container, but asks for one's resources in a row.
const SAME_CONTAINER: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(crate) struct Node {
    pub(crate) config: Config,
    pub(crate) daemons: Daemons,
    /// Each resource's offers, as kubelet last heard them.
    pub(crate) lists: Vec<watch::Sender<Vec<Offer>>>,
    /// The devices that the DRA driver is to publish.
    pub(crate) published: watch::Sender<Vec<Device>>,
    /// This lock is held from the check of an allocation until its grant exists.
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    stock: Stock,
    /// The devices under the host's names.
    devices: DevicesReply,
    /// When the devices were read, which takes sysfsd a walk of `/sys`.
    devices_read: Option<Instant>,
    latest: Option<(Instant, Grant)>,
}

impl Node {
    pub(crate) fn new(config: Config) -> Self {
        let lists = config.kubernetes.resources.iter().map(|_| watch::Sender::default()).collect();
        let (published, state) = Default::default();
        Self { daemons: Daemons::new(&config), config, lists, published, state }
    }

    /// Where kubelet and its plugins have their sockets.
    pub(crate) fn plugins_dir(&self) -> PathBuf {
        let moved = self.config.kubernetes.kubelet_dir.join(kubelet::DEVICE_PLUGINS);
        let usual = Path::new(kubelet::USUAL_ROOT).join(kubelet::DEVICE_PLUGINS);
        if !moved.is_dir() && usual.is_dir() { usual } else { moved }
    }

    /// Runs one of the other methods, which may all block, off the thread that serves gRPC.
    pub(crate) async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let node = Arc::clone(self);
        tokio::task::spawn_blocking(move || work(&node)).await?
    }

    /// Asks the daemons, tells kubelet of any change, and names the grants that are not
    /// claims'.
    pub(crate) fn refresh(&self) -> Result<Vec<Name>> {
        let state = &mut *lock(&self.state);
        let updated = self.update(state);
        self.publish(&state.stock);
        let grants = state.stock.grants.iter().filter(|grant| grant.claim.is_none());
        updated.map(|()| grants.map(|grant| grant.name.clone()).collect())
    }

    fn update(&self, State { stock, devices, devices_read, .. }: &mut State) -> Result<()> {
        stock.is_current = false;
        if devices_read.is_none_or(|at| at.elapsed() >= self.config.kubernetes.poll) {
            *devices = self.daemons.devices()?;
            *devices_read = Some(Instant::now());
        }
        stock.grants = self.daemons.grants()?;
        stock.set_devices(devices);
        stock.is_current = true;
        Ok(())
    }

    fn publish(&self, stock: &Stock) {
        for (resource, list) in self.config.kubernetes.resources.iter().zip(&self.lists) {
            let offers = stock.offer(resource);
            if *list.borrow() != offers {
                let healthy = offers.iter().filter(|offer| offer.is_healthy).count();
                tracing::info!("{}: {healthy} of {} are healthy", resource.name, offers.len());
                list.send_replace(offers);
            }
        }
        if self.config.kubernetes.dra.enabled {
            let devices = slices::devices(stock, &self.config.kubernetes.dra);
            if *self.published.borrow() != devices {
                self.published.send_replace(devices);
            }
        }
    }

    /// Sends a list again, which has kubelet write its checkpoint.
    pub(crate) fn prompt_checkpoint(&self) {
        self.lists.iter().for_each(|list| list.send_modify(|_| ()));
    }

    /// Chooses among the ids of a resource.
    pub(crate) fn prefer(
        &self,
        resource: &Resource,
        available: &[String],
        required: &[String],
        size: usize,
    ) -> Result<Vec<String>> {
        let State { stock, latest, .. } = &*lock(&self.state);
        let (mut free, needed) =
            (stock.find(resource, available)?, stock.find(resource, required)?);
        let slots = free.iter().chain(&needed).cloned();
        let ids = BTreeMap::from_iter(slots.zip(available.iter().chain(required)));
        // kubelet may not have heard yet.
        free.retain(|slot| stock.conflict(resource, slot).is_none());
        let companions = match latest {
            Some((at, grant))
                if at.elapsed() < SAME_CONTAINER && grant.resource != resource.name =>
            {
                &grant.slots[..]
            }
            _ => &[],
        };
        let demand = Demand { available: &free, required: &needed, size, companions };
        Ok(prefer(stock, &demand).iter().map(|slot| ids[slot].clone()).collect())
    }

    /// Makes a grant for one container of the device plugin's.
    pub(crate) fn allocate(
        &self,
        resource: &Resource,
        ids: &[String],
    ) -> Result<(Grant, Delivery)> {
        // To the daemons, no device would mean all of them.
        ensure!(!ids.is_empty(), "no device was named");
        let state = &mut *lock(&self.state);
        let attempt = |state: &mut State| {
            let slots = state.stock.find(resource, ids)?;
            let offered = state.stock.slots(resource);
            for (slot, id) in slots.iter().zip(ids) {
                ensure!(offered.contains(slot), "{slot} is not on this node any more");
                self.check_free(&state.stock, resource, slot)?;
                if let Some(held) = state.stock.held_id(resource, slot).filter(|held| *held != id) {
                    bail!("{id} is in use, under the id {held}");
                }
            }
            let grant = Grant::new(Name::random()?, &resource.name, slots);
            self.create(&mut state.stock, Grant { ids: ids.to_vec(), ..grant }, resource)
        };
        let (grant, delivery) = self.twice(state, attempt)?;
        state.latest = Some((Instant::now(), grant.clone()));
        Ok((grant, delivery))
    }

    /// Runs `work` on the stock as it is now, while nothing else can change that.
    pub(crate) fn with_stock<T>(&self, work: impl Fn(&mut Stock) -> Result<T>) -> Result<T> {
        self.twice(&mut lock(&self.state), |state| work(&mut state.stock))
    }

    /// Tries again after a failure, as a daemon may have been restarted. Whatever that left is
    /// collected.
    fn twice<T>(&self, state: &mut State, work: impl Fn(&mut State) -> Result<T>) -> Result<T> {
        self.await_daemons(state)?;
        let result = work(state).or_else(|error| {
            tracing::debug!("trying again after: {error:#}");
            state.devices_read = None;
            self.await_daemons(state)?;
            work(state)
        });
        self.publish(&state.stock);
        result
    }

    fn await_daemons(&self, state: &mut State) -> Result<()> {
        let start = Instant::now();
        while let Err(error) = self.update(state) {
            ensure!(start.elapsed() < DAEMON_TIMEOUT, error);
            sleep(Duration::from_millis(200));
        }
        Ok(())
    }

    pub(crate) fn check_free(&self, stock: &Stock, resource: &Resource, slot: &Slot) -> Result<()> {
        let Some(Grant { name, resource, claim, .. }) = stock.conflict(resource, slot) else {
            return Ok(());
        };
        match claim {
            Some(claim) => bail!("{slot} is in use by the claim {claim}, in lease {name}"),
            None => bail!("{slot} is in use as {resource}, by {} {name}", self.daemons.noun()),
        }
    }

    /// Has a daemon make the grant, and adds it to the stock.
    pub(crate) fn create(
        &self,
        stock: &mut Stock,
        mut grant: Grant,
        resource: &Resource,
    ) -> Result<(Grant, Delivery)> {
        let mut identities = stock.nic_identities.clone();
        identities.retain(|name, _| grant.nics().contains(name));
        (grant.nic_identities, grant.is_shared) = (identities, resource.is_shared());
        let delivery = self.daemons.create(&grant, resource)?;
        let slots = Vec::from_iter(grant.slots.iter().map(Slot::to_string)).join(" ");
        let noun = self.daemons.noun();
        tracing::info!("{}: made {noun} {} of {slots}", resource.name, grant.name);
        stock.grants.push(grant.clone());
        Ok((grant, delivery))
    }

    pub(crate) fn remove(&self, stock: &mut Stock, name: &Name) -> Result<()> {
        self.daemons.remove(name.clone())?;
        stock.grants.retain(|grant| grant.name != *name);
        Ok(())
    }

    /// Refuses a container that has these ids and another of our resources. Without CDI their
    /// mounts would collide, and kubelet would pick one of each pair at random.
    pub(crate) fn check_alone(&self, resource: &Resource, ids: &[String]) -> Result<()> {
        // The check only spares a pod some confusion, so a lost checkpoint need not stop it.
        let checkpoint = Checkpoint::read(&self.plugins_dir());
        let entries = checkpoint.map(|it| it.entries).unwrap_or_default();
        let grants = lock(&self.state).stock.grants.clone();
        let has_ids = |entry: &&Entry| {
            let is_it = |it: &Grant| it.name == entry.grant && it.ids == ids;
            entry.resource == resource.name && grants.iter().any(is_it)
        };
        for entry in entries.iter().filter(has_ids) {
            let same =
                entries.iter().filter(|it| it.pod == entry.pod && it.container == entry.container);
            let mut names: Vec<_> = same.map(|it| it.resource.as_str()).collect();
            names.sort_unstable();
            ensure!(
                names.len() == 1,
                "container {} asks for {}, which {} cannot join; {}",
                entry.container,
                names.join(" and "),
                if self.config.kubernetes.sysfsd_only {
                    "sysfsd alone"
                } else {
                    "a node without CDI"
                },
                self.name_combined(),
            );
        }
        Ok(())
    }

    fn name_combined(&self) -> String {
        let combined = self.config.kubernetes.resources.iter().filter(|it| it.kind == Kind::GpuNic);
        match &combined.map(|it| it.name.as_str()).collect::<Vec<_>>()[..] {
            [] => {
                "have the device plugin offer a resource of kind gpu-nic, and ask for that".into()
            }
            names => format!("ask for {} alone", names.join(" or ")),
        }
    }
}
