//! A lease's settings, from the opaque parameters of a claim and of its classes.

use anyhow::{Context, Result, anyhow, ensure};
use capabilities::{Capabilities, Isolation};
use k8s_openapi::api::resource::v1::DeviceAllocationConfiguration;
use serde::Deserialize;
use service::config::{Dra, Kind, Resource};
use service::kubelet::DRA_DRIVER;

const API_VERSION: &str = "gpugate.io/v1";
const KIND: &str = "LeaseParameters";
/// Only an operator can write a DeviceClass.
const FROM_CLASS: &str = "FromClass";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Parameters {
    api_version: String,
    kind: String,
    capabilities: Option<Vec<String>>,
    isolation: Option<Isolation>,
    imex_channel: Option<u32>,
}

/// The settings for the lease of these requests. A claim's parameters come after its classes', and
/// may go beyond them only as far as `limits` allow.
pub(super) fn settle(
    config: &[DeviceAllocationConfiguration],
    requests: &[&str],
    limits: &Dra,
) -> Result<Resource> {
    let mut settings = Resource::new(DRA_DRIVER, Kind::GpuNic);
    settings.shares = limits.shares;
    // A request's name also stands for its alternatives, such as `gpu/large`.
    let is_wanted =
        |name: &String| requests.iter().any(|it| it == name || it.split('/').next() == Some(name));
    let applies = |entry: &&DeviceAllocationConfiguration| {
        let names = entry.requests.as_deref().unwrap_or_default();
        names.is_empty() || names.iter().any(is_wanted)
    };
    let mut entries = Vec::from_iter(config.iter().filter(applies));
    entries.sort_by_key(|entry| entry.source != FROM_CLASS);
    for entry in entries {
        let Some(opaque) = entry.opaque.as_ref().filter(|it| it.driver == DRA_DRIVER) else {
            continue;
        };
        let limits = (entry.source != FROM_CLASS).then_some(limits);
        let owner = if limits.is_some() { "claim" } else { "DeviceClass" };
        let added = add(&mut settings, &opaque.parameters.0, limits);
        added.with_context(|| format!("the {owner}'s parameters"))?;
    }
    Ok(settings)
}

fn add(settings: &mut Resource, text: &serde_json::Value, limits: Option<&Dra>) -> Result<()> {
    let Parameters { api_version, kind, capabilities, isolation, imex_channel } =
        Parameters::deserialize(text)?;
    ensure!(
        api_version == API_VERSION && kind == KIND,
        "they must have apiVersion: {API_VERSION} and kind: {KIND}"
    );
    let named = capabilities.unwrap_or_default().join(",").parse::<Capabilities>();
    let named = named.map_err(|cause| anyhow!(cause))?;
    if let Some(limits) = limits {
        for one in named.iter().filter(|one| !one.adds_nothing()) {
            ensure!(
                limits.capabilities.has(one) || settings.capabilities.has(one),
                "{one} is the operator's to allow, in kubernetes.dra.capabilities or a DeviceClass"
            );
        }
        ensure!(
            limits.allow_direct
                || isolation.is_none_or(|it| it.is_strict() || Some(it) == settings.isolation),
            "direct isolation is the operator's to allow, in kubernetes.dra.allow_direct or a DeviceClass"
        );
        ensure!(
            imex_channel.is_none() || imex_channel == settings.imex_channel,
            "only a DeviceClass can give an imexChannel, as all who have one can share memory"
        );
    }
    settings.capabilities = settings.capabilities.iter().chain(named.iter()).collect();
    settings.isolation = isolation.or(settings.isolation);
    settings.imex_channel = imex_channel.or(settings.imex_channel);
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn entry(source: &str, request: &str, driver: &str, mut keys: Value) -> Value {
        for (key, value) in [("apiVersion", API_VERSION), ("kind", KIND)] {
            keys.as_object_mut().unwrap().entry(key).or_insert(value.into());
        }
        let opaque = json!({ "driver": driver, "parameters": keys });
        json!({ "source": source, "requests": [request], "opaque": opaque })
    }

    fn outcome(class: Value, claim: Value, limits: &Dra) -> String {
        let config = json!([
            entry("FromClaim", "gpu", DRA_DRIVER, claim),
            entry(FROM_CLASS, "gpu/small", DRA_DRIVER, class),
            entry(FROM_CLASS, "gpu/large", DRA_DRIVER, json!({ "capabilities": ["umad"] })),
            entry("FromClaim", "gpu", "example.com", json!({ "theirs": 1 })),
        ]);
        match settle(&Vec::deserialize(config).unwrap(), &["gpu/small"], limits) {
            Ok(it) => format!("{} {:?} {:?}", it.capabilities, it.isolation, it.imex_channel),
            Err(error) => format!("{error:#}"),
        }
    }

    #[test]
    fn a_claim_adds_to_its_class_within_the_operators_limits() {
        let (none, usual) = (|| json!({}), &Dra::default());
        let raw = || json!({ "capabilities": ["verbs-raw"] });
        let (direct, channel) =
            (|| json!({ "isolation": "direct" }), || json!({ "imexChannel": 3 }));
        for (class, claim, expected) in [
            (none(), none(), " None None"),
            (raw(), json!({ "capabilities": ["video", "ngx"] }), "verbs-raw,video,ngx None None"),
            (raw(), raw(), "verbs-raw None None"),
            (none(), raw(), "the claim's parameters: verbs-raw is the operator's to allow"),
            (direct(), direct(), " Some(Direct) None"),
            (direct(), json!({ "isolation": "strict" }), " Some(Strict) None"),
            (none(), direct(), "the claim's parameters: direct isolation is the operator's"),
            (channel(), none(), " None Some(3)"),
            (none(), channel(), "the claim's parameters: only a DeviceClass can give"),
            (json!({ "caps": [] }), none(), "the DeviceClass's parameters: unknown field `caps`"),
            (none(), json!({ "capabilities": ["fly"] }), "the claim's parameters: \"fly\" is not"),
            (none(), json!({ "apiVersion": "gpugate.io/v2" }), "the claim's parameters: they must"),
        ] {
            let found = outcome(class, claim, usual);
            assert!(found.starts_with(expected), "{found:?} for {expected:?}");
        }
        let mut lenient = Dra::default();
        (lenient.capabilities, lenient.allow_direct) = ("verbs-raw".parse().unwrap(), true);
        assert_eq!(outcome(none(), raw(), &lenient), "verbs-raw None None");
        assert_eq!(outcome(none(), direct(), &lenient), " Some(Direct) None");
    }
}
