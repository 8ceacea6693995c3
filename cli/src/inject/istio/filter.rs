//! The gate's configuration, with Istio's clusters and ports in place of those of `lameduck run`.

use anyhow::{Context, Result, ensure};
use lameduck_cli::generate::GatedPort;
use lameduck_cli::settings::{Endpoint, Settings, check_filter};
use serde_json::{Value, json};

use super::Place;
use crate::inject::draft::Draft;
use crate::inject::{list, named, text};

/// Istio leads every caller here. It stands for the app's port while the settings are read.
pub const INBOUND_PORT: u16 = 15006;

pub struct Filter {
    pub config: Value,
    /// What it calls past the mesh, under the names in `config`.
    pub endpoints: Vec<Endpoint>,
    /// What it reads from the proxy's environment.
    pub variables: Vec<String>,
}

pub fn adapt(settings: &Settings, draft: &Draft, gated: &[GatedPort], place: &Place, app: &Value) -> Result<Filter> {
    let mut config = settings.filter.clone();
    let mut variables: Vec<_> = settings.variables.keys().cloned().collect();
    if let Some(siblings) = gated.first().and_then(|port| port.siblings.as_ref()) {
        let relay = json!({ "siblings": "route", "cluster": siblings, "second_look": null, "retry_buffer_mib": null });
        json_patch::merge(&mut config["relay"], &relay);
    }
    if draft.has_open_probe_login {
        config["readiness"]["headers"] = draft.get("readiness")["headers"].clone();
        variables.retain(|name| !settings.written_secrets.contains(name));
    }
    for (section, registry) in one_or_many(config.get_mut("registry")).iter_mut().zip(&settings.registries) {
        for key in ["port", "grpc_port", "management_port"] {
            section.get_mut(key).filter(|port| **port == INBOUND_PORT).into_iter().for_each(|port| {
                *port = json!(settings.ports.app);
            });
        }
        // `lameduck run` would find these by itself.
        for key in ["username", "password", "token"] {
            let name = format!("LAMEDUCK_{}_{key}", registry.endpoints[0].cluster).to_uppercase();
            let file = format!("{name}_FILE");
            ensure!(named(&app["env"], &file).is_none(), "{file}: Istio's sidecar reads no file; give {name}");
            if named(&app["env"], &name).is_some() && section[key].is_null() {
                section[key] = json!(format!("${{{name}}}"));
                variables.push(name);
            }
        }
    }
    drop_what_istio_does(&mut config);
    let endpoints = rename_clusters(&mut config, settings, place);
    check_filter(&config).context("under Istio")?;
    Ok(Filter { config, endpoints, variables })
}

/// Istio has no hot restart. And `/healthcheck/fail` would close the app's outbound connections too.
fn drop_what_istio_does(config: &mut Value) {
    let is_users = |hook: &&Value| hook["cluster"] != "admin" || !text(&hook["path"]).starts_with("/healthcheck/");
    let phases = config["hooks"].as_object().into_iter().flatten().filter_map(|(phase, hooks)| {
        let hooks: Vec<_> = list(hooks).iter().filter(is_users).cloned().collect();
        (!hooks.is_empty()).then(|| (phase.clone(), Value::from(hooks)))
    });
    let hooks = Some(phases.collect::<serde_json::Map<_, _>>()).filter(|hooks| !hooks.is_empty());
    json_patch::merge(config, &json!({ "hooks": null, "hot_restart": null }));
    json_patch::merge(config, &json!({ "hooks": hooks }));
}

/// Returns those that Istio does not have.
fn rename_clusters(config: &mut Value, settings: &Settings, place: &Place) -> Vec<Endpoint> {
    let app = Endpoint {
        cluster: "app".into(),
        host: "127.0.0.1".into(),
        port: settings.ports.app,
        tls: false,
        http2: false,
    };
    let mut own = Vec::new();
    let mut rename = |name: &mut Value| {
        let endpoint = settings.endpoints().chain([&app]).find(|endpoint| *name == endpoint.cluster);
        *name = json!(match endpoint {
            // Envoy's admin port.
            None => "prometheus_stats".into(),
            Some(Endpoint { host, port, tls: false, .. }) if host.ends_with(&format!(".svc.{}", place.domain)) => {
                format!("outbound|{port}||{host}")
            }
            Some(endpoint) => {
                let endpoint = Endpoint { cluster: format!("lameduck_{}", endpoint.cluster), ..endpoint.clone() };
                own.extend((!own.contains(&endpoint)).then(|| endpoint.clone()));
                endpoint.cluster
            }
        });
    };
    for (key, section) in config.as_object_mut().into_iter().flatten() {
        let callers: Vec<_> = match key.as_str() {
            "registry" | "readiness" => one_or_many(Some(section)).iter_mut().collect(),
            "drain" => section.get_mut("trigger").into_iter().collect(),
            "hooks" => {
                section.as_object_mut().into_iter().flatten().flat_map(|(_, it)| one_or_many(Some(it))).collect()
            }
            _ => continue,
        };
        callers.into_iter().flat_map(|caller| one_or_many(caller.get_mut("cluster"))).for_each(&mut rename);
    }
    own
}

fn one_or_many(value: Option<&mut Value>) -> &mut [Value] {
    match value {
        Some(Value::Array(items)) => items,
        Some(one) => std::slice::from_mut(one),
        None => &mut [],
    }
}
