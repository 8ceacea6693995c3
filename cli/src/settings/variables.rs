//! The variables of Envoy's environment that the filter reads. They are the only way in for a secret.

use std::cell::RefCell;
use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use lameduck::config::Surroundings;
use serde_json::{Value, json};

use super::Purpose;

/// A variable that is set to nothing counts as unset.
pub(super) fn read(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// The variable, or the content of the file that `NAME_FILE` names.
pub(super) fn read_secret(name: &str) -> Result<Option<String>> {
    let Some(path) = read(&format!("{name}_FILE")).filter(|_| read(name).is_none()) else { return Ok(read(name)) };
    let content = std::fs::read_to_string(&path).with_context(|| format!("{name}_FILE: cannot read {path}"))?;
    Ok(Some(content.trim_end_matches(['\r', '\n']).into()))
}

#[derive(Default)]
pub(super) struct Variables {
    /// Secrets that were given some other way, under the names by which the configuration now refers to them.
    secrets: BTreeMap<String, String>,
    /// For those that only the machine on which Envoy runs will have.
    stand_ins: BTreeMap<String, String>,
    /// The names of those secrets that stood in the settings.
    pub written: Vec<String>,
    asked: RefCell<BTreeMap<String, Option<String>>>,
}

impl Variables {
    /// Leaves a reference in the key's place. Without the key, the variable `name` gives the value if it is set.
    pub fn conceal(&mut self, section: &mut Value, key: &str, name: &str) -> Result<()> {
        let secret = match &section[key] {
            Value::Null => read_secret(name)?,
            Value::String(text) if is_one_reference(text) => None,
            Value::String(text) => {
                let mixes = text.replace("$${", "").contains("${");
                ensure!(!mixes, "{key}: takes one ${{NAME}} or plain text; write \"$${{\" for a literal \"${{\"");
                Some(text.replace("$${", "${"))
            }
            Value::Number(number) if !number.is_f64() => Some(number.to_string()),
            // The filter refuses it.
            _ => None,
        };
        if let Some(secret) = secret {
            self.written.extend((!section[key].is_null()).then(|| name.into()));
            self.secrets.insert(name.into(), secret);
            json_patch::merge(section, &json!({ key: format!("${{{name}}}") }));
        }
        Ok(())
    }

    /// A printed configuration is checked with made-up values for the names and addresses that are not set here.
    pub fn expect_elsewhere(&mut self, key: &str, value: &Value, purpose: Purpose) {
        match value {
            _ if purpose == Purpose::Run => {}
            Value::Object(keys) => keys.iter().for_each(|(key, value)| self.expect_elsewhere(key, value, purpose)),
            Value::Array(items) => items.iter().for_each(|item| self.expect_elsewhere(key, item, purpose)),
            Value::String(text) => {
                let stand_in = match key {
                    "ip" => "192.0.2.1",
                    "path" | "bypass" | "prefix" => "/a",
                    "port" | "weight" | "max_stalled" => "1",
                    _ => "1s",
                };
                let names = text.split("${").skip(1).filter_map(|rest| Some(rest.split_once('}')?.0.trim()));
                self.stand_ins.extend(names.map(|name| (name.to_owned(), stand_in.to_owned())));
            }
            _ => {}
        }
    }

    /// Those that the filter asked for while it read its configuration.
    pub fn into_asked(self) -> BTreeMap<String, Option<String>> {
        self.asked.into_inner()
    }
}

impl Surroundings for Variables {
    fn variable(&self, name: &str) -> Option<String> {
        let value = self.secrets.get(name).cloned().or_else(|| std::env::var(name).ok());
        self.asked.borrow_mut().insert(name.into(), value.clone());
        value.or_else(|| self.stand_ins.get(name).cloned())
    }

    fn node_metadata(&self, _: &[&str]) -> Option<String> {
        None
    }
}

/// A default, as in `${NAME:-text}`, would be a secret in the open, unless it is empty.
fn is_one_reference(text: &str) -> bool {
    let name = text.trim().strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
    name.is_some_and(|name| !name.trim_end_matches([':', '-']).contains([':', '}']))
}
