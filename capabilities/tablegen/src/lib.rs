//! Makes the table of an NVIDIA driver's ABI from its source, and keeps such tables.
//!
//! ```text
//!                       .-> source (which struct a request takes) -.
//! download -> unpack -> +                                          +-> generate -> Table -> Store
//!                       '-> compile -> dwarf (sizes, offsets) -----'
//! ```

#![forbid(unsafe_code)]

mod changes;
mod compile;
mod download;
mod dwarf;
mod fetch;
mod generate;
mod source;
mod store;
mod unpack;

pub use changes::changes;
pub use fetch::{DEFAULT_MIRROR, fetch};
pub use generate::generate;
pub use store::{Choice, DEFAULT_DIR, Store, Unlisted};
