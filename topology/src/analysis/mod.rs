//! What reports say of a machine: its survey, its faults, its differences, and what-if changes.

pub(crate) mod check;
pub(crate) mod diff;
pub mod survey;
pub(crate) mod what_if;
