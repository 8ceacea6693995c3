//! Whether requests go to siblings, and how Envoy finds those.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use lameduck::config::Config;
use lameduck::registry::WarmupBy;
use serde_json::{Value, json};

use super::gate::Cover;
use super::inputs::Inputs;
use super::ports::Ports;
use crate::address::Address;
use crate::settings::{Environment, Protocol, Settings, Text, items, parse_hosts};

const NO_SECOND_PORT: &str = "the registry lists one port of each sibling";

pub struct Relay {
    pub siblings: Siblings,
    /// The path prefixes that ask about this app, so that no sibling may answer them.
    pub bypass: Vec<String>,
    /// Whether the routes take them past the gate, which then need not read every request's path.
    pub bypass_skips_gate: bool,
}

pub enum Siblings {
    /// The filter lists them for Envoy.
    Registry,
    /// A load balancer before the service's instances.
    Balancer(Address),
    /// The mesh's cluster for each gated port.
    Mesh(BTreeMap<u16, String>),
}

pub(super) fn siblings(inputs: Inputs, has_registry: bool) -> Result<Option<Siblings>> {
    let Inputs { settings: Settings { siblings, .. }, platform, environment } = inputs;
    if let Some(mesh) = platform.mesh() {
        return Ok((has_registry || mesh.pods_are_alike).then(|| Siblings::Mesh(mesh.siblings.clone())));
    }
    let Some(text) = siblings.text()? else { return Ok(has_registry.then_some(Siblings::Registry)) };
    ensure!(!has_registry, "{siblings}: cannot go with a registry, which lists them");
    match parse_hosts(&text.printed(), environment).as_deref() {
        Ok([(host, Some(port))]) => Ok(Some(Siblings::Balancer(Address { host: host.clone(), port: *port }))),
        Ok(_) => bail!("{siblings}: takes a host and a port, such as orders:80"),
        Err(error) => bail!("{siblings}: takes a host and a port, such as orders:80: {error:#}"),
    }
}

pub(super) fn cover(
    inputs: Inputs,
    siblings: Option<&Siblings>,
    ports: &Ports,
    warnings: &mut Vec<String>,
) -> Result<Cover> {
    let Inputs { settings, environment, .. } = inputs;
    let is_refused = settings.no_relay.get(environment)?.unwrap_or(false);
    Ok(match siblings {
        Some(_) if is_refused && settings.registry.is_set() => Cover::Refuse,
        _ if ports.main().protocol == Protocol::Tcp => Cover::Hold,
        Some(siblings) if !is_refused && covers(siblings, ports) => Cover::Relay,
        Some(_) if !is_refused => {
            warnings.push(format!("{}: {NO_SECOND_PORT}, so relay is off", settings.also_port));
            Cover::Hold
        }
        _ => Cover::Hold,
    })
}

fn covers(siblings: &Siblings, ports: &Ports) -> bool {
    // A tunnel has no way to the siblings.
    let is_http = ports.gated.iter().all(|gated| gated.protocol == Protocol::Http);
    is_http && (ports.further().is_empty() || matches!(siblings, Siblings::Mesh(_)))
}

/// Tells the gate who fills the siblings' cluster.
pub(super) fn name_source(gate: &mut Value, siblings: Option<&Siblings>) -> Result<()> {
    let is_unset = gate["relay"]["siblings"].is_null();
    ensure!(is_unset, "relay.siblings: is for an Envoy configuration of your own; give siblings: HOST:PORT");
    if matches!(siblings, Some(Siblings::Balancer(_) | Siblings::Mesh(_))) {
        json_patch::merge(gate, &json!({ "relay": { "siblings": "route" } }));
    }
    Ok(())
}

/// For a gate that relays. Adds the keys that describe the generated routes, which are not the user's to set.
pub(super) fn fit_to_routes(
    inputs: Inputs,
    siblings: Siblings,
    ports: &Ports,
    retry_buffer_mib: u32,
    gate: &mut Value,
    config: &mut Config,
) -> Result<Relay> {
    ensure!(ports.main().protocol == Protocol::Http, "{}: tcp cannot go with relay", inputs.settings.protocol);
    ensure!(covers(&siblings, ports), "{}: cannot go with relay: {NO_SECOND_PORT}", inputs.settings.also_port);
    ensure!(
        !config.registrations().any(|(_, instance)| instance.secure),
        "registry.secure: siblings would need TLS, which this configuration does not have; add --no-relay"
    );
    let relay = &mut gate["relay"];
    ensure!(relay["retry_buffer_mib"].is_null(), "relay.retry_buffer_mib: set retry_buffer_mib, without relay");
    for key in ["cluster", "second_look"] {
        ensure!(relay[key].is_null(), "relay.{key}: is for an Envoy configuration of your own; this one sets it");
    }
    if let Siblings::Mesh(clusters) = &siblings {
        ensure!(
            config.warmup.as_ref().is_none_or(|warmup| warmup.by != WarmupBy::Relay),
            "warmup.by: relay does not apply under Istio; use weight, or a DestinationRule's loadBalancer.warmup"
        );
        config.relay.cluster.0 = clusters.get(&ports.main().port).cloned().unwrap_or_default();
        relay["cluster"] = json!(config.relay.cluster.0);
        return Ok(Relay { siblings, bypass: Vec::new(), bypass_skips_gate: false });
    }
    json_patch::merge(relay, &json!({ "second_look": true, "retry_buffer_mib": retry_buffer_mib }));
    (config.relay.second_look.0, config.relay.retry_buffer_mib.0) = (true, retry_buffer_mib);

    let written = items(gate["gate"]["bypass"].take());
    let is_left_to_pod = |prefix: &&str| inputs.environment.leaves_to_pod(prefix);
    let prefixes = written.iter().filter_map(Value::as_str).filter(|prefix| !is_left_to_pod(prefix));
    let bypass: Result<_> = prefixes.map(|prefix| bypass_prefix(prefix, inputs.environment)).collect();
    Ok(Relay { siblings, bypass: bypass.context("gate.bypass")?, bypass_skips_gate: true })
}

fn bypass_prefix(written: &str, environment: &Environment) -> Result<String> {
    let prefix = environment.fill(&Text::new(written))?.trim().to_owned();
    // The filter has not seen a variable's default.
    ensure!(prefix.starts_with('/') && prefix != "/", "takes a path prefix that is longer than \"/\"");
    Ok(prefix)
}
