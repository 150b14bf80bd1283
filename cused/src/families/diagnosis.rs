//! The findings of `cused doctor`.

use std::cell::RefCell;
use std::io::Write;

use anyhow::Result;
use service::config::Config;
use topology::Snapshot;

use super::tables::TableOptions;

/// What the doctor knows before it asks the families.
pub(crate) struct Host<'a> {
    /// All of the host's devices.
    pub(crate) snapshot: &'a Snapshot,
    pub(crate) tables: &'a TableOptions,
    /// The services' configuration, if they are set up.
    pub(crate) served: Option<&'a Config>,
    /// Only root can open the devices.
    pub(crate) is_root: bool,
}

/// Prints each finding as it is made.
#[derive(Default)]
pub(crate) struct Diagnosis {
    pub(crate) has_failed: bool,
    said: RefCell<String>,
}

impl Diagnosis {
    pub(crate) fn say(&self, level: &str, text: &str) {
        let line = format!("{level:8} {}\n", text.replace(char::is_control, " "));
        let _ = std::io::stdout().write_all(line.as_bytes());
        self.said.borrow_mut().push_str(&line);
    }

    /// All that has been said.
    pub(crate) fn text(&self) -> String {
        self.said.borrow().clone()
    }

    pub(crate) fn fail(&mut self, text: &str) {
        self.has_failed = true;
        self.say("FAILED", text);
    }

    /// Reports something that no lease, or none of a kind, can do without.
    pub(crate) fn need<T>(&mut self, what: &str, result: Result<T>) -> Option<T> {
        match &result {
            Ok(_) => self.say("ok", what),
            Err(error) => self.fail(&format!("{what}: {error:#}")),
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
