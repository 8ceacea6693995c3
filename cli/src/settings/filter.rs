//! The filter's configuration: what the flags imply, under the sections that the user wrote.

use anyhow::{Context, Result, bail, ensure};
use lameduck::config::Action;
use lameduck::registry::Kind;
use serde::Deserialize;
use serde_json::{Value, json};

use super::callouts::Callouts;
use super::registry::{self, Registry};
use super::sources::{Sources, items};
use super::variables::Variables;

/// What becomes of a request that the app cannot take.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cover {
    Relay,
    /// It waits, which carries it across a restart.
    Hold,
    /// The filter's own default: it is refused, and its caller may try another instance.
    Refuse,
}

pub(super) fn gate(sources: &mut Sources, cover: Cover, callouts: &mut Callouts) -> Result<Value> {
    let mut filter = match cover {
        Cover::Relay => json!({
            "gate": { "starting": "relay", "unready": "relay", "draining": "relay", "bypass": ["/actuator/"] },
        }),
        Cover::Hold => json!({ "gate": { "starting": "stall", "draining": "stall" } }),
        Cover::Refuse => json!({}),
    };
    let mut sections = sources.sections();
    let probe = match sources.text("ready")? {
        Some(ready) => callouts.probe(&ready).with_context(|| sources.name("ready"))?,
        None => json!({}),
    };
    if let Some(section) = sections.get_mut("readiness").and_then(Value::as_object_mut).filter(|_| probe != json!({})) {
        // The flag says what to ask, and the section how often.
        section.retain(|key, _| !["cluster", "path", "grpc", "tcp"].contains(&key.as_str()));
    }
    filter["readiness"] = probe.clone();
    let draining = &sections["gate"]["draining"];
    if cover == Cover::Relay
        && (draining.is_null() || Action::deserialize(draining).is_ok_and(|it| it == Action::Relay))
    {
        filter["drain"] = json!({ "wait_with_sibling": "0s" });
    }
    json_patch::merge(&mut filter, &sections);
    if probe.is_null() {
        json_patch::merge(&mut filter, &json!({ "readiness": null }));
    } else {
        callouts.complete_probe(&mut filter["readiness"]);
    }
    callouts.complete_hooks(&mut filter["hooks"])?;
    close_connections_on_leaving(&mut filter["hooks"]);
    Ok(filter)
}

/// These keys describe the generated routes, so they are not the user's to set.
pub(super) fn fit_relay_to_routes(filter: &mut Value, retry_buffer_mib: u32) -> Result<()> {
    let relay = &mut filter["relay"];
    ensure!(relay["retry_buffer_mib"].is_null(), "relay.retry_buffer_mib: set retry_buffer_mib, without relay");
    for key in ["cluster", "second_look"] {
        ensure!(relay[key].is_null(), "relay.{key}: is for an Envoy configuration of your own; this one sets it");
    }
    json_patch::merge(relay, &json!({ "second_look": true, "retry_buffer_mib": retry_buffer_mib }));
    Ok(())
}

/// Only Envoy's admin port can make it send `connection: close` and GOAWAY.
fn close_connections_on_leaving(hooks: &mut Value) {
    if !(hooks.is_null() || hooks.is_object()) {
        return;
    }
    for (phase, state) in [("leaving", "fail"), ("serving", "ok")] {
        let hook = json!({ "cluster": "admin", "path": format!("/healthcheck/{state}"), "timeout": "1s" });
        hooks[phase] = [hook].into_iter().chain(items(hooks[phase].take())).collect();
    }
}

/// An `Authorization` header is a secret, unless it takes its value from a variable already.
pub(super) fn conceal_probe_login(filter: &mut Value, variables: &mut Variables) -> Result<()> {
    let Some(readiness) = filter.get_mut("readiness").and_then(Value::as_object_mut) else { return Ok(()) };
    let mut headers = readiness.remove("headers").unwrap_or_default();
    let mut names = headers.as_object().into_iter().flat_map(|headers| headers.keys());
    let name = names.find(|name| name.eq_ignore_ascii_case("authorization")).map_or("authorization", |name| name);
    let name = name.to_owned();
    if !headers[&name].as_str().is_some_and(|value| value.contains("${")) {
        variables.conceal(&mut headers, &name, "LAMEDUCK_READY_AUTHORIZATION")?;
    }
    readiness.extend((!headers.is_null()).then(|| ("headers".into(), headers)));
    Ok(())
}

/// The registries, and the filter's section for each.
pub(super) fn registries(sources: &mut Sources, variables: &mut Variables) -> Result<(Vec<Registry>, Vec<Value>)> {
    let mut sections = items(sources.take("registry"));
    let mut registries = Vec::new();
    for (index, section) in sections.iter_mut().enumerate() {
        let Value::Object(keys) = section else { bail!("registry: takes a URL, or a section with the key url") };
        let registry = Registry::from_section(keys, index).with_context(|| sources.name("registry"))?;
        let prefix = format!("LAMEDUCK_{}", registry.endpoints[0].cluster.to_uppercase());
        for key in ["username", "password", "token"] {
            let applies = (key == "token") == (registry.kind == Kind::Consul);
            if (applies && section[key].is_null()) || (key != "username" && !section[key].is_null()) {
                variables.conceal(section, key, &format!("{prefix}_{}", key.to_uppercase())).context("registry")?;
            }
        }
        registries.push(registry);
    }
    Ok((registries, sections))
}

/// Adds the service, the address and the port to each section that has none of its own.
pub(super) fn describe_instance(
    sources: &mut Sources,
    sections: &mut [Value],
    registries: &[Registry],
    service: Option<&str>,
    port: u16,
) -> Result<()> {
    let mut ip = sources.text("ip")?;
    for section in sections {
        ensure!(
            service.is_some() || !section["service"].is_null(),
            "--service: is needed with a registry; it is the name that callers look up"
        );
        if ip.is_none() && section["ip"].is_null() {
            let found = registry::own_address(registries);
            ip = Some(found.context("--ip: is needed, because no route leads to the registry")?.to_string());
        }
        for (key, value) in [("service", json!(service)), ("ip", json!(ip)), ("port", json!(port))] {
            if section[key].is_null() {
                section[key] = value;
            }
        }
    }
    Ok(())
}

/// Every cluster that the configuration names, with the section that names it.
pub(super) fn named_clusters(filter: &Value) -> Vec<(&'static str, &str)> {
    let hooks = filter["hooks"].as_object().into_iter().flat_map(|phases| phases.values());
    let hooks = hooks.filter_map(Value::as_array).flatten().map(|hook| ("hooks", hook));
    let callers = hooks.chain([("readiness", &filter["readiness"]), ("drain.trigger", &filter["drain"]["trigger"])]);
    callers.filter_map(|(key, section)| Some((key, section["cluster"].as_str()?))).collect()
}
