//! The file, then the flags, then `--set`, laid over each other in one tree.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Map, Value, json};

use super::Flags;

const SIZE_LIMIT: u64 = 64 << 10;

/// The command's own keys, nearly all of which stand for flags.
const OWN_KEYS: [&str; 20] = [
    "service",
    "registry",
    "registry_ca",
    "port",
    "app_port",
    "also_port",
    "control_port",
    "admin_port",
    "metrics_port",
    "ip",
    "bind",
    "ready",
    "no_relay",
    "siblings",
    "retry_buffer_mib",
    "gateway",
    "route",
    "stop_signal",
    "envoy",
    "image",
];
const FILTER_KEYS: [&str; 9] = ["id", "readiness", "gate", "drain", "hooks", "warmup", "relay", "discovery", "control"];

/// Each setting is taken out as it is read, which leaves the filter's own sections.
pub(super) struct Sources {
    tree: Map<String, Value>,
    from_flags: BTreeSet<String>,
}

impl Sources {
    pub fn read(flags: &Flags) -> Result<Self> {
        let mut sources = Self { tree: Map::new(), from_flags: BTreeSet::new() };
        flags.defaults.iter().try_for_each(|assignment| sources.set(assignment))?;
        if let Some(path) = flags.file() {
            for (key, value) in read_file(&path).with_context(|| format!("--config {}", path.display()))? {
                json_patch::merge(sources.tree.entry(key).or_insert(Value::Null), &value);
            }
        }
        sources.spell_out_registries();
        for (key, values) in flags.given() {
            if key == "registry" {
                sources.set_registry_urls(&values);
            } else {
                sources.tree.insert(key.into(), json!(values));
            }
            sources.from_flags.insert(key.into());
        }
        for assignment in flags.set.iter().filter(|assignment| !assignment.is_empty()) {
            sources.set(assignment).context("--set")?;
        }
        if let Some(key) = sources.tree.keys().find(|key| !OWN_KEYS.iter().chain(&FILTER_KEYS).any(|it| it == key)) {
            bail!("{key}: is no setting; the keys are {}, {}", OWN_KEYS.join(", "), FILTER_KEYS.join(", "));
        }
        Ok(sources)
    }

    /// As a file would have them.
    pub fn into_keys(self) -> Map<String, Value> {
        let plain = |value| match value {
            Value::Array(mut items) if items.len() == 1 => items.remove(0),
            value => value,
        };
        let given = self.tree.into_iter().filter(|(_, value)| !value.is_null() && *value != json!([]));
        given.map(|(key, value)| (key, plain(value))).collect()
    }

    /// A setting's name as the user gave it: the key if it stands in the file, else the flag.
    pub fn name(&self, key: &str) -> String {
        let is_key = self.tree.contains_key(key) && !self.from_flags.contains(key);
        if is_key { key.into() } else { format!("--{}", key.replace('_', "-")) }
    }

    pub fn was_given(&self, key: &str) -> bool {
        self.tree.contains_key(key)
    }

    /// Puts the filter's complaints in terms of the settings that they came from.
    pub fn reword(&self, problems: &str) -> String {
        let keys = [("registry.service:", "service"), ("registry.ip:", "ip"), ("readiness.path:", "ready")];
        let given = keys.into_iter().filter(|(_, key)| self.was_given(key));
        given
            .fold(problems.to_owned(), |text, (theirs, ours)| text.replace(theirs, &format!("{}:", self.name(ours))))
            .replace("registry.cluster: takes one name", &format!("{}: takes one host", self.name("registry")))
            .replace("the VM's environment (vm_config.environment_variables)", "the environment")
    }

    pub fn take(&mut self, key: &str) -> Value {
        self.tree.get_mut(key).map(Value::take).unwrap_or_default()
    }

    pub fn list<T>(&mut self, key: &str, parse: impl Fn(&str) -> Result<T>) -> Result<Vec<T>> {
        let read = |item: Value| match item {
            Value::String(text) => parse(text.trim()),
            Value::Number(_) | Value::Bool(_) => parse(&item.to_string()),
            _ => bail!("takes text or a number"),
        };
        items(self.take(key)).into_iter().map(read).collect::<Result<_>>().with_context(|| self.name(key))
    }

    pub fn one<T>(&mut self, key: &str, parse: impl Fn(&str) -> Result<T>) -> Result<Option<T>> {
        let mut values = self.list(key, parse)?;
        ensure!(values.len() <= 1, "{}: takes one value", self.name(key));
        Ok(values.pop())
    }

    pub fn text(&mut self, key: &str) -> Result<Option<String>> {
        self.one(key, |text| Ok(text.to_owned()))
    }

    pub fn is_on(&mut self, key: &str) -> Result<bool> {
        Ok(self.one(key, |text| text.to_lowercase().parse().ok().context("takes true or false"))?.unwrap_or(false))
    }

    /// The filter's own sections.
    pub fn sections(&mut self) -> Value {
        let sections = FILTER_KEYS.into_iter().map(|key| (key.to_owned(), self.take(key)));
        Value::Object(sections.filter(|(_, section)| !section.is_null()).collect())
    }

    /// Makes `registry` a list of sections, whichever of its short forms was used.
    fn spell_out_registries(&mut self) {
        if let Some(registry) = self.tree.get_mut("registry") {
            let sections = items(registry.take()).into_iter().flat_map(|item| match item {
                Value::String(urls) => urls.split_whitespace().map(|url| json!({ "url": url })).collect(),
                section => vec![section],
            });
            *registry = sections.collect();
        }
    }

    /// The file's other keys of each registry stay.
    fn set_registry_urls(&mut self, urls: &[String]) {
        let earlier = items(self.take("registry"));
        let sections = urls.iter().flat_map(|urls| urls.split_whitespace()).enumerate().map(|(index, url)| {
            let mut section = earlier.get(index).cloned().unwrap_or_default();
            json_patch::merge(&mut section, &json!({ "url": url }));
            section
        });
        self.tree.insert("registry".into(), sections.collect());
    }

    fn set(&mut self, assignment: &str) -> Result<()> {
        let (path, text) = assignment.split_once('=').context("takes KEY=VALUE, such as drain.timeout=10s")?;
        let value = match text.trim() {
            "" | "null" => Value::Null,
            flow if flow.starts_with(['[', '{']) => parse_yaml(flow).with_context(|| path.to_owned())?,
            // The filter reads numbers from text, and 1.10 stays 1.10.
            _ => json!(text),
        };
        let (key, rest) = path.trim().split_once('.').unwrap_or((path.trim(), ""));
        let key = key.replace('-', "_");
        self.from_flags.remove(&key);
        assign(self.tree.entry(key).or_insert(Value::Null), rest, value).with_context(|| path.to_owned())?;
        self.spell_out_registries();
        Ok(())
    }
}

/// A list, or one item standing for a list of one.
pub(super) fn items(value: Value) -> Vec<Value> {
    match value {
        Value::Null => Vec::new(),
        Value::Array(items) => items,
        item => vec![item],
    }
}

/// In a list, a number picks one item and a name means that key of every item.
fn assign(target: &mut Value, path: &str, value: Value) -> Result<()> {
    let (key, rest) = path.split_once('.').unwrap_or((path, ""));
    match (target, key.parse::<usize>()) {
        (target, _) if path.is_empty() => *target = value,
        (Value::Array(items), Ok(index)) => {
            assign(items.get_mut(index).context("the list has no such item; the first is 0")?, rest, value)?;
        }
        (Value::Array(items), _) => items.iter_mut().try_for_each(|item| assign(item, path, value.clone()))?,
        // The names in these two have dots of their own.
        (target, _) if matches!(key, "metadata" | "headers") && !rest.is_empty() => {
            json_patch::merge(target, &json!({ key: { rest: value } }));
        }
        (target @ (Value::Null | Value::Object(_)), _) => assign(&mut target[key], rest, value)?,
        _ => bail!("is inside a setting that has no keys"),
    }
    Ok(())
}

fn read_file(path: &Path) -> Result<Map<String, Value>> {
    let text = std::io::read_to_string(std::io::Read::take(std::fs::File::open(path)?, SIZE_LIMIT + 1))?;
    ensure!(text.len() as u64 <= SIZE_LIMIT, "is larger than the limit of {SIZE_LIMIT} bytes");
    let keys = match parse_yaml(text.trim_start_matches('\u{feff}'))? {
        Value::Null => Map::new(),
        Value::Object(keys) => keys,
        _ => bail!("takes keys and values, such as `service: orders`"),
    };
    ensure!(!keys.contains_key("static_resources"), "is an Envoy configuration, not a file of lameduck's settings");
    let mut tree = Map::new();
    for (key, value) in keys {
        ensure!(tree.insert(key.replace('-', "_"), value).is_none(), "{key}: appears twice");
    }
    Ok(tree)
}

/// By way of YAML's own tree, which refuses a repeated key.
fn parse_yaml(text: &str) -> Result<Value> {
    let mut yaml: serde_norway::Value = serde_norway::from_str(text).map_err(|error| anyhow!("not YAML: {error}"))?;
    yaml.apply_merge()?;
    Ok(serde_json::to_value(yaml)?)
}
