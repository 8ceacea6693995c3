//! The hooks by which a pod's containers wait for the drain. A container's own hook runs after them.

use anyhow::{Context, Result};
use lameduck_cli::json::{list, text};
use serde_json::{Value, json};

use super::names::{COMMAND, DIRECTORY, ISTIO_PROXY, NAME};
use super::patch::Patch;
use super::views::{Container, PortRef};
use super::workload::Workload;

pub fn add(workload: &mut Workload, app: usize, control_port: u16) -> Result<()> {
    let containers = workload.pod.spec.containers.clone();
    for (index, container) in containers.iter().enumerate().filter(|(_, container)| container.name != ISTIO_PROXY) {
        // The app may need the other containers for its last requests.
        let hooks: &[_] = if index == app {
            &[("preStop", "pre-stop"), ("postStart", "post-start")]
        } else {
            &[("preStop", "follow")]
        };
        for (key, name) in hooks {
            workload.patch_container(index, &["lifecycle", key], Patch::Set(hook(container, key, name, control_port)?));
        }
        workload.patch_container(index, &["volumeMounts"], Patch::PutNamed(mount()));
    }
    Ok(())
}

/// The handler that takes the place of the container's own under `key`.
pub fn hook(container: &Container, key: &str, name: &str, control_port: u16) -> Result<Value> {
    let mut command = vec![COMMAND.into(), "hook".into(), name.into(), format!("--control-port={control_port}")];
    command.extend(own_hook(container, key).with_context(|| format!("lifecycle.{key}"))?);
    Ok(json!({ "exec": { "command": command } }))
}

/// Where a hook finds the command.
pub fn mount() -> Value {
    json!({ "name": NAME, "mountPath": DIRECTORY, "readOnly": true })
}

/// The argument that carries a container's own hook.
fn own_hook(container: &Container, key: &str) -> Result<Option<String>> {
    let Some(mut hook) = container.lifecycle.get(key).cloned() else { return Ok(None) };
    let command = list(&hook["exec"]["command"]);
    if command.starts_with(&[COMMAND.into(), "hook".into()]) {
        return Ok(command.iter().map(text).find(|word| word.starts_with("--own=")).map(String::from));
    }
    // The command, which takes over the hook, knows no names.
    let name = hook["httpGet"]["port"].as_str().map(|name| PortRef::Name(name.into()));
    if let Some(number) = name.and_then(|name| container.number_of(&name)) {
        hook["httpGet"]["port"] = json!(number);
    }
    let hook = hook.to_string();
    crate::hook::Handler::parse(&hook)?;
    Ok(Some(format!("--own={hook}")))
}
