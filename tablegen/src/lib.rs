//! Makes the table of an NVIDIA driver's ABI from its source, and keeps such tables.
//!
//! ```text
//! source (which struct a request takes) -.
//!                                        +-> generate -> Table -> Store
//! compile -> dwarf (sizes, offsets) -----'
//! ```

#![forbid(unsafe_code)]

mod changes;
mod compile;
mod dwarf;
mod generate;
mod source;
mod store;

pub use changes::changes;
pub use generate::generate;
pub use store::{Choice, DEFAULT_DIR, Store, Unlisted};
