//! The one generator of Envoy configurations. Its text is in `cli/templates`, where whatever a user wrote must pass
//! through the `yaml` filter.

pub mod yaml;

use std::net::IpAddr;
use std::path::Path;

use anyhow::{Context, Result};
use lameduck::registry::{Instance, SERVICE_KEY, Server};
use minijinja::value::ViaDeserialize;
use minijinja::{Environment, UndefinedBehavior, context};
use serde_json::{Value, json};

use crate::settings::{Endpoint, Settings};

macro_rules! templates {
    ($($name:literal),* $(,)?) => { [$(($name, include_str!(concat!("../../templates/", $name, ".jinja")))),*] };
}

const TEMPLATES: &[(&str, &str)] = &templates![
    "sidecar",
    "gateway",
    "istio",
    "parts/called",
    "parts/clusters",
    "parts/control",
    "parts/gate",
    "parts/listeners",
    "parts/metrics",
    "parts/routes",
    "parts/transparent",
    "relay/clusters",
    "relay/hop",
    "relay/routes",
    "gateway/clusters",
    "gateway/routes",
];

/// YAML with comments. `module` is where Envoy will find the module.
pub fn envoy_config(settings: &Settings, module: &Path) -> Result<String> {
    let mut control = json!({ "role": "control" });
    json_patch::merge(&mut control, &json!({ "id": settings.filter["id"], "control": settings.control }));
    let bypass: Vec<_> = settings.config.gate.bypass.0.iter().map(|prefix| &prefix.0).collect();
    let mut filter = settings.filter.clone();
    if settings.config.relays() {
        // The relay's routes know these paths anyway.
        json_patch::merge(&mut filter, &json!({ "gate": { "bypass": null } }));
    }
    let service_ids: Vec<_> = settings.config.registrations().map(service_id).collect();
    let sections = match filter.get_mut("registry") {
        Some(Value::Array(sections)) => sections.iter_mut().collect(),
        section => Vec::from_iter(section),
    };
    for (section, id) in sections.into_iter().zip(&service_ids) {
        section["metadata"][SERVICE_KEY] = json!(id);
    }
    let mut services: Vec<_> = settings.routes.iter().map(|route| &route.service).collect();
    services.sort();
    services.dedup();
    let values = context! {
        module => module.to_str().context("the module's path is not UTF-8")?,
        service => settings.service,
        bind => settings.bind.to_string(),
        ports => settings.ports,
        relays => settings.config.relays(),
        siblings => settings.siblings,
        retry_buffer => u64::from(settings.retry_buffer_mib) << 20,
        filter,
        variables => settings.variables.keys().collect::<Vec<_>>(),
        endpoints => settings.endpoints().collect::<Vec<_>>(),
        authorities => settings.authorities(),
        routes => settings.routes,
        control,
        bypass,
        services,
        service_ids,
    };
    Ok(environment()?.get_template(if settings.is_gateway() { "gateway" } else { "sidecar" })?.render(values)?)
}

/// Tells a service from every other, in its entry and in the requests that are meant for it.
fn service_id((server, instance): (&Server, &Instance)) -> String {
    let name = json!([server.kind, server.namespace, server.group, instance.service]).to_string();
    let digest = ring::digest::digest(&ring::digest::SHA256, name.as_bytes());
    digest.as_ref().iter().take(8).fold("s".into(), |id, byte| format!("{id}{byte:02x}"))
}

/// The same as JSON, which is what Envoy takes a file for whose name does not end in `.yaml`.
pub fn envoy_config_json(settings: &Settings, module: &Path) -> Result<String> {
    Ok(serde_norway::from_str::<Value>(&envoy_config(settings, module)?)?.to_string())
}

/// A port of an Istio pod that has the gate.
#[derive(serde::Serialize)]
pub struct GatedPort {
    pub port: u16,
    /// The mesh's cluster that it relays to.
    pub siblings: Option<String>,
}

/// The `configPatches` of an EnvoyFilter. `control_plugin` is the `NAMESPACE.NAME` of a WasmPlugin.
pub fn istio_patches(
    settings: &Settings,
    gated: &[GatedPort],
    endpoints: &[Endpoint],
    control_plugin: &str,
) -> Result<Value> {
    let values = context! {
        bind => settings.bind.to_string(),
        ports => settings.ports,
        retry_buffer => u64::from(settings.retry_buffer_mib) << 20,
        // Where Istio's images have them, whatever this machine does.
        authorities => settings.registry_ca.as_deref().unwrap_or("/etc/ssl/certs/ca-certificates.crt"),
        gated,
        endpoints,
        control_plugin,
    };
    let parts: Value = serde_norway::from_str(&environment()?.get_template("istio")?.render(values)?)?;
    let items = |key: &str| parts[key].as_array().into_iter().flatten();
    let add = |cluster| json!({ "applyTo": "CLUSTER", "match": { "context": "SIDECAR_OUTBOUND" }, "patch": { "operation": "ADD", "value": cluster } });
    Ok(items("clusters").map(add).chain(items("patches").cloned()).collect())
}

fn environment() -> Result<Environment<'static>> {
    let mut environment = Environment::new();
    environment.set_trim_blocks(true);
    environment.set_lstrip_blocks(true);
    environment.set_keep_trailing_newline(true);
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.add_filter("yaml", |value: ViaDeserialize<Value>| yaml::flow(&value));
    environment.add_filter("yaml_block", |value: ViaDeserialize<Value>, indent: usize| yaml::block(&value, indent));
    environment.add_filter("uncommented", |text: &str| {
        text.split_inclusive('\n').filter(|line| !line.trim_start().starts_with('#')).collect::<String>()
    });
    environment.add_test("address", |host: &str| host.parse::<IpAddr>().is_ok());
    for (name, text) in TEMPLATES {
        environment.add_template(name, text)?;
    }
    Ok(environment)
}
