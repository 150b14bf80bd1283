//! What a lease grants, and the one description of what its container gets.

mod capabilities;
mod container;
mod grant;
mod ioctls;
mod saved_names;
pub(crate) mod window;

pub(crate) use self::capabilities::{IMAGE_VARIABLE, grant_capabilities};
pub(crate) use self::container::{
    Access, ContainerSpec, ListedGpu, Node, PRELOAD, PRELOAD_LIST, PRELOAD_PATH,
};
pub(crate) use self::grant::{Device, Lease};
pub(crate) use self::ioctls::IoctlSet;
pub(crate) use self::saved_names::{SavedNames, first_bus_id};
