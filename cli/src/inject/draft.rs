//! A workload's settings: the file, the flags, its annotations and `--set`, over what its manifest implies.

use anyhow::{Result, bail, ensure};
use lameduck_cli::generate::yaml;
use lameduck_cli::settings::{Flags, Purpose, Settings};
use serde_json::{Value, json};

use super::Arguments;
use super::workload::Workload;

/// Keys of a settings file that describe the machine on which it was written.
const LOCAL_KEYS: [&str; 2] = ["envoy", "stop_signal"];

pub struct Draft {
    /// The keys of a settings file.
    tree: Value,
    pub image: Option<String>,
    /// Whether the probe's `Authorization` header stands in the manifest already.
    pub has_open_probe_login: bool,
}

impl Draft {
    pub fn new(workload: &Workload, arguments: &Arguments) -> Result<Self> {
        let image = arguments.image.iter().map(|image| format!("image={image}"));
        let annotations = workload.settings.iter().map(|(key, value)| format!("{key}={value}"));
        let set = image.chain(annotations).chain(arguments.flags.set.iter().cloned()).collect();
        let mut tree = Flags { set, ..arguments.flags.clone() }.merged()?;
        tree.retain(|key, _| !LOCAL_KEYS.contains(&key.as_str()));
        let mut draft = Self { tree: tree.into(), image: None, has_open_probe_login: false };
        draft.image = draft.text("image");
        draft.set("image", Value::Null);
        draft.or("service", json!(workload.name));
        Ok(draft)
    }

    pub fn get(&self, key: &str) -> &Value {
        &self.tree[key]
    }

    pub fn text(&self, key: &str) -> Option<String> {
        match self.get(key) {
            Value::Null => None,
            Value::String(text) => Some(text.trim().into()),
            other => Some(other.to_string()),
        }
    }

    pub fn set(&mut self, key: &str, value: Value) {
        json_patch::merge(&mut self.tree, &json!({ key: value }));
    }

    /// What the user gave wins, within a section too.
    pub fn or(&mut self, key: &str, mut default: Value) {
        if !self.get(key).is_null() {
            json_patch::merge(&mut default, self.get(key));
        }
        self.tree[key] = default;
    }

    /// Each as `--set` takes it.
    pub fn assignments(&self) -> Vec<String> {
        let write = |value: &Value| value.as_str().map_or_else(|| yaml::flow(value), String::from);
        self.tree.as_object().into_iter().flatten().map(|(key, value)| format!("{key}={}", write(value))).collect()
    }

    /// Checks the settings as the sidecar will read them.
    pub fn resolve(&self) -> Result<Settings> {
        let settings = Flags { set: self.assignments(), ..Flags::default() }.resolve(Purpose::Print)?;
        ensure!(!settings.is_gateway(), "--gateway: `inject` is for sidecars");
        ensure!(
            self.get("control").is_null(),
            "control: does not apply; the control API stays on the pod's loopback, where the hooks need no token"
        );
        let is_known = |name: &&String| self.has_open_probe_login && *name == "LAMEDUCK_READY_AUTHORIZATION";
        if let Some(name) = settings.written_secrets.iter().find(|name| !is_known(name)) {
            bail!(
                "a secret in the settings would stand in the pod's spec; give the app's container {name} from a Secret"
            );
        }
        Ok(settings)
    }
}
