//! The device plugin's settings.

use serde::Deserialize;

/// The section `kubernetes`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Kubernetes {}
