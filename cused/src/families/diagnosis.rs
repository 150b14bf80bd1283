//! The findings of `cused doctor`.

use std::io::Write;

use anyhow::Result;
use topology::Snapshot;

use super::tables::TableOptions;

/// What the doctor knows before it asks the families.
pub(crate) struct Host<'a> {
    /// All of the host's devices.
    pub(crate) snapshot: &'a Snapshot,
    pub(crate) tables: &'a TableOptions,
    /// Only root can open the devices.
    pub(crate) is_root: bool,
}

/// Prints each finding as it is made.
#[derive(Default)]
pub(crate) struct Diagnosis {
    pub(crate) has_failed: bool,
}

impl Diagnosis {
    pub(crate) fn say(&self, level: &str, text: &str) {
        let text = text.replace(char::is_control, " ");
        let _ = writeln!(std::io::stdout(), "{level:8} {text}");
    }

    /// Reports something that no lease, or none of a kind, can do without.
    pub(crate) fn need<T>(&mut self, what: &str, result: Result<T>) -> Option<T> {
        self.has_failed |= result.is_err();
        match &result {
            Ok(_) => self.say("ok", what),
            Err(error) => self.say("FAILED", &format!("{what}: {error:#}")),
        }
        result.ok()
    }

    /// Reports something without which `lost` holds.
    pub(crate) fn want(&self, what: &str, is_there: bool, lost: &str) {
        if is_there {
            self.say("ok", what)
        } else {
            self.say("warning", &format!("{what}: {lost}"))
        }
    }
}
