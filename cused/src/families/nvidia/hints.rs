//! Telling the operator, once, that a job in a strict lease has reached for what needs `direct`.

use std::sync::Once;

use capabilities::nvidia::{Call, Unavailable};

pub(super) struct Hints {
    pageable_memory: Once,
    accounting: Once,
}

impl Default for Hints {
    fn default() -> Self {
        Self { pageable_memory: Once::new(), accounting: Once::new() }
    }
}

impl Hints {
    /// `call` holds the driver's answer.
    pub(super) fn note(&self, call: &Call<'_>) {
        let (once, what) = match call.reached_for() {
            Some(Unavailable::PageableMemory) => (
                &self.pageable_memory,
                "UVM was given memory that it does not manage; for a GPU to use pageable memory, \
                 by ATS or HMM,",
            ),
            Some(Unavailable::Accounting) => (
                &self.accounting,
                "a list of the GPU's processes shows the whole lease as one; to see each process,",
            ),
            _ => return,
        };
        once.call_once(|| tracing::warn!("{what} the lease needs --isolation direct (in a configuration, `isolation: direct`)"));
    }
}
