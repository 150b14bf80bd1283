//! Changing a container's `config.json`. What is not named here is kept as it is.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::{Value, json};
use service::Edits;
use service::control::cused::wanted_device;

use super::bundle::{Bundle, CONFIG};
use super::cdi;
use super::edits::NODES;
use crate::families;
use crate::seccomp::Profile;

const HOOKS: [&str; 2] = ["hooks", "createRuntime"];
const DEVICES: [&str; 2] = ["linux", "devices"];
const RULES: [&str; 3] = ["linux", "resources", "devices"];

pub(super) struct Spec(Value);

fn source(mount: &Value) -> Option<&Path> {
    mount["source"].as_str().map(Path::new)
}

/// The numbers of a device, or of a rule of the device cgroup.
fn numbers(item: &Value) -> Option<(u64, u64)> {
    item["major"].as_u64().zip(item["minor"].as_u64()).filter(|_| item["type"] == "c")
}

impl Spec {
    /// Rewrites the file in the bundle `dir`, unless `change` fails.
    pub(super) fn change(dir: &Path, change: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let file = dir.join(CONFIG);
        let rewrite = || {
            let mut spec = Self(serde_json::from_slice(&fs::read(&file)?)?);
            change(&mut spec).map(|()| spec.0.to_string())
        };
        let text = rewrite().with_context(|| file.display().to_string())?;
        Ok(topology::save(&file, text.as_bytes())?)
    }

    /// The parts that tie a container to its leases, as they are now.
    pub(super) fn bundle(&self) -> Result<Bundle> {
        Ok(Bundle::deserialize(&self.0)?)
    }

    /// The value at `path`, with the objects above it made if they are missing.
    fn at(&mut self, path: &[&str]) -> Result<&mut Value> {
        path.iter().try_fold(&mut self.0, |value, key| {
            let is_object = value.is_object() || value.is_null();
            let found = is_object.then(|| &mut value[*key]);
            found.with_context(|| format!("{} is not in an object", path.join(".")))
        })
    }

    fn list(&mut self, path: &[&str]) -> Result<&mut Vec<Value>> {
        let value = self.at(path)?;
        if value.is_null() {
            *value = json!([]);
        }
        value.as_array_mut().with_context(|| format!("{} is not a list", path.join(".")))
    }

    /// Adds an item, in the place of any with the same `key`.
    fn put(&mut self, path: &[&str], key: &str, item: Value) -> Result<()> {
        let list = self.list(path)?;
        list.retain(|other| other[key] != item[key]);
        list.push(item);
        Ok(())
    }

    /// Removes the hooks that ask for devices, and gives those devices' CDI names.
    pub(super) fn take_wanted(&mut self) -> Result<Vec<String>> {
        let wanted =
            |hook: &Value| wanted_device(&Vec::deserialize(&hook["args"]).ok()?).map(str::to_owned);
        let hooks = self.list(&HOOKS)?.extract_if(.., |hook| wanted(hook).is_some());
        Ok(hooks.filter_map(|hook| wanted(&hook)).collect())
    }

    /// Adds a lease, as a runtime would from its CDI spec.
    pub(super) fn add(
        &mut self,
        edits: &Edits,
        program: &Path,
        hook_args: &[String],
    ) -> Result<()> {
        for node in &edits.nodes {
            let (major, minor) = (node.number.major, node.number.minor);
            let device = json!({
                "path": node.path, "type": "c", "major": major, "minor": minor, "fileMode": 0o666,
            });
            self.put(&DEVICES, "path", device)?;
            let rule = json!({ "allow": true, "type": "c", "major": major, "minor": minor, "access": "rw" });
            self.list(&RULES)?.push(rule);
        }
        for mount in &edits.mounts {
            let bind = json!({
                "destination": mount.path, "source": mount.host_path, "type": "bind",
                "options": cdi::mount_options(mount),
            });
            self.put(&["mounts"], "destination", bind)?;
        }
        let env = self.list(&["process", "env"])?;
        let name = |entry: &Value| Some(entry.as_str()?.split_once('=')?.0.to_owned());
        env.retain(|entry| name(entry).is_none_or(|name| !edits.env.contains_key(&name)));
        env.extend(edits.env.iter().map(|(name, value)| json!(format!("{name}={value}"))));
        self.list(&HOOKS)?.push(json!({ "path": program, "args": hook_args }));
        Ok(())
    }

    /// Takes out the nodes, mounts and hooks of every lease. Their views are in `views`.
    pub(super) fn remove_leases(&mut self, views: &Path) -> Result<()> {
        let is_ours = |device: &mut Value| device["path"].as_str().is_some_and(families::is_device);
        let removed = self.list(&DEVICES)?.extract_if(.., is_ours).map(|device| numbers(&device));
        let removed = Vec::from_iter(removed.flatten());
        self.list(&RULES)?.retain(|rule| numbers(rule).is_none_or(|it| !removed.contains(&it)));
        let is_ours = |source: &Path| source.starts_with(views) || source.starts_with(NODES);
        self.list(&["mounts"])?.retain(|mount| !source(mount).is_some_and(is_ours));
        self.list(&HOOKS)?.retain(|hook| hook["args"][0] != "cused" || hook["args"][1] != "hook");
        Ok(())
    }

    /// podman starts an imported container from the `config.json` of its checkpoint, with its CDI
    /// devices added again. That names a lease that is gone.
    pub(super) fn remove_gone_leases(&mut self, views: &Path) -> Result<()> {
        let is_gone =
            |source: &Path| source.starts_with(views) && source.try_exists().is_ok_and(|it| !it);
        if self.list(&["mounts"])?.iter().filter_map(source).any(is_gone) {
            self.remove_leases(views)?;
        }
        Ok(())
    }

    /// Where CDI has replaced that lease's nodes, its rules are left, and another lease may have
    /// those numbers here. `is_leased` tells the major of leases' nodes.
    pub(super) fn remove_stray_rules(&mut self, is_leased: impl Fn(u64) -> bool) -> Result<()> {
        if !self.has_user_namespace()? {
            let own = Vec::from_iter(self.list(&DEVICES)?.iter().filter_map(numbers));
            let is_stale = |it: (u64, u64)| is_leased(it.0) && !own.contains(&it);
            self.list(&RULES)?
                .retain(|rule| rule["allow"] != true || !numbers(rule).is_some_and(is_stale));
        }
        Ok(())
    }

    fn has_user_namespace(&mut self) -> Result<bool> {
        Ok(self.list(&["linux", "namespaces"])?.iter().any(|it| it["type"] == "user"))
    }

    /// In a user namespace runc binds each device from the same path on the host, and fails if
    /// the host has none. So those of `edits` are left to the hook.
    pub(super) fn leave_nodes_to_hook(&mut self, edits: &Edits) -> Result<()> {
        if self.has_user_namespace()? {
            let is_ours = |device: &Value| {
                edits.nodes.iter().any(|node| {
                    let number = node.number;
                    device["major"] == number.major && device["minor"] == number.minor
                })
            };
            self.list(&DEVICES)?.retain(|device| !is_ours(device));
        }
        Ok(())
    }

    pub(super) fn set_profile(&mut self, profile: &Profile) -> Result<()> {
        *self.at(&["linux", "seccomp"])? = serde_json::to_value(profile)?;
        Ok(())
    }
}

#[test]
fn a_lease_replaces_what_has_its_names_and_keeps_the_rest() {
    use service::control::cused::WANTS_FLAG;

    let wants = json!({ "args": ["cused", "hook", "socket", WANTS_FLAG, "gpugate.io/gpu=0"] });
    let mut spec = Spec(json!({
        "process": { "env": ["A=1", "NVIDIA_VISIBLE_DEVICES=all"] },
        "mounts": [{ "destination": "/sys/bus" }, { "destination": "/data" }],
        "hooks": { "createRuntime": [wants, { "args": ["other", WANTS_FLAG, "it"] }] },
        "linux": { "devices": null },
        "future": u64::MAX,
    }));
    assert_eq!(spec.take_wanted().unwrap(), ["gpugate.io/gpu=0"]);
    let mut edits = Edits::default();
    edits.bind("/view/bus", "/sys/bus");
    edits.env.insert("NVIDIA_VISIBLE_DEVICES".into(), "void".into());
    spec.add(&edits, "/bin/cused".as_ref(), &[]).unwrap();
    assert_eq!(spec.0["process"]["env"], json!(["A=1", "NVIDIA_VISIBLE_DEVICES=void"]));
    let sources = spec.list(&["mounts"]).unwrap().iter().map(|it| it["source"].as_str());
    assert_eq!(Vec::from_iter(sources), [None, Some("/view/bus")]);
    assert_eq!((spec.list(&HOOKS).unwrap().len(), &spec.0["future"]), (2, &json!(u64::MAX)));

    let error = Spec(json!({ "hooks": 1 })).take_wanted().unwrap_err();
    assert_eq!(error.to_string(), "hooks.createRuntime is not in an object");
}

#[test]
fn an_imported_container_keeps_no_rule_of_a_lease_that_it_has_left() {
    let node = |path: &str, major, minor| json!({ "path": path, "type": "c", "major": major, "minor": minor });
    let rule = |major, minor| json!({ "allow": true, "type": "c", "major": major, "minor": minor });
    let views = tempfile::tempdir().unwrap();
    let mut spec = Spec(json!({
        "mounts": [{ "source": views.path().join("gone/bus") }, { "source": "/data" }],
        "hooks": { "createRuntime": [{ "args": ["cused", "hook", "socket"] }, { "path": "/other" }] },
        "linux": {
            "devices": [node("/dev/nvidia2", 240, 5000), node("/dev/fuse", 10, 229)],
            "resources": { "devices": [rule(240, 5000), rule(240, 6000), rule(10, 229), rule(1, 3)] },
        },
    }));
    spec.remove_stray_rules(|major| major == 240).unwrap();
    assert_eq!(*spec.list(&RULES).unwrap(), [rule(240, 5000), rule(10, 229), rule(1, 3)]);
    spec.remove_gone_leases(views.path()).unwrap();
    assert_eq!(*spec.list(&RULES).unwrap(), [rule(10, 229), rule(1, 3)]);
    assert_eq!([&DEVICES[..], &HOOKS, &["mounts"]].map(|it| spec.list(it).unwrap().len()), [1; 3]);
}
