//! Which of a pod's containers is the app, and which of its ports the callers dial.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use lameduck_cli::plan::Plan;
use lameduck_cli::settings::{Settings, Text};
use lameduck_cli::spring::{registration_switch, spring_name};
use serde_json::{Value, json};

use super::workload::Workload;
use super::{as_port, list, put_named, services, text};

const HTTP_NAMES: [&str; 5] = ["http", "web", "grpc", "h2c", "ws"];

pub struct App {
    /// Its place in `containers`.
    pub index: usize,
    pub port: u16,
}

impl App {
    /// Sets `app_port` in the settings.
    pub fn find(workload: &Workload, objects: &[Value], settings: &mut Settings) -> Result<Self> {
        let containers = list(&workload.spec()["containers"]);
        let names = containers.iter().map(|container| text(&container["name"])).collect::<Vec<_>>();
        let chosen = workload.container.as_ref().map(|name| {
            let index = names.iter().position(|other| other == name);
            index.with_context(|| format!("lameduck/container: the pod has no {name}, only {}", names.join(", ")))
        });
        let own: Vec<_> = (0..names.len()).filter(|index| names[*index] != super::istio::PROXY).collect();
        let chosen = chosen.transpose()?.or((own.len() == 1).then(|| own[0]));
        let among = chosen.map_or(containers, |index| &containers[index..=index]);

        let port = match settings.app_port.text()?.as_ref().map(Text::printed) {
            Some(given) => {
                let named = || among.iter().find_map(|container| port_of(container, &json!(given)));
                given.parse().ok().or_else(named).context("--app-port: takes the number or the name of a port")?
            }
            None => evident_port(workload, among, objects)?,
        };
        let index = chosen.or_else(|| containers.iter().position(|container| entry(container, port).is_some()));
        let index = index.with_context(|| {
            format!(
                "none of {} declares port {port}; name the app in the annotation lameduck/container",
                names.join(", ")
            )
        })?;
        settings.app_port.set(port);
        Ok(Self { index, port })
    }

    pub fn container<'a>(&self, workload: &'a Workload) -> &'a Value {
        &workload.spec()["containers"][self.index]
    }

    pub fn container_mut<'a>(&self, workload: &'a mut Workload) -> &'a mut Value {
        &mut workload.spec_mut()["containers"][self.index]
    }

    /// An entry of the app's own would lead callers around the gate.
    pub fn stop_self_registration(&self, workload: &mut Workload, plan: &Plan) -> Result<()> {
        ensure!(
            !(workload.record.registers && plan.registries.is_empty()),
            "it was injected with a registry, and would now leave it; give --registry again, or inject the manifest as it was before"
        );
        workload.record.registers = !plan.registries.is_empty();
        let container = self.container_mut(workload);
        for name in plan.registries.iter().copied().map(registration_switch) {
            if !list(&container["env"]).iter().any(|entry| spring_name(text(&entry["name"])) == spring_name(name)) {
                put_named(&mut container["env"], json!({ "name": name, "value": "false" }));
            }
        }
        Ok(())
    }
}

/// The number of a port that a probe, a hook or a Service gives by its name or its number.
pub fn port_of(container: &Value, port: &Value) -> Option<u16> {
    let named = || list(&container["ports"]).iter().find(|entry| port.is_string() && entry["name"] == *port);
    as_port(port).or_else(|| as_port(&named()?["containerPort"]))
}

pub fn entry(container: &Value, port: u16) -> Option<&Value> {
    list(&container["ports"]).iter().find(|entry| is_tcp(entry) && entry["containerPort"] == port)
}

pub fn is_tcp(port: &Value) -> bool {
    port["protocol"].is_null() || port["protocol"] == "TCP"
}

fn evident_port(workload: &Workload, containers: &[Value], objects: &[Value]) -> Result<u16> {
    let entries = containers.iter().flat_map(|container| list(&container["ports"])).filter(|entry| is_tcp(entry));
    let declared: Vec<_> = entries.filter_map(|entry| Some((as_port(&entry["containerPort"])?, entry))).collect();
    let served = services::selecting(workload, objects).flat_map(|service| list(&service["spec"]["ports"]));
    let served: Vec<_> = served.filter_map(|entry| Some((services::target(workload.pod(), entry)?, entry))).collect();
    let called = |port: u16, names: &[&str]| {
        let entries = declared.iter().chain(&served).filter(|(other, _)| *other == port);
        let labels = entries.flat_map(|(_, entry)| [text(&entry["name"]), text(&entry["appProtocol"])]);
        labels.flat_map(|label| label.split(['-', '/'])).any(|word| names.contains(&word))
    };
    let is_named_http = |port| declared.iter().any(|(other, entry)| *other == port && entry["name"] == "http");

    let ports = if declared.is_empty() { &served } else { &declared };
    let mut ports: BTreeSet<_> = ports.iter().map(|(port, _)| *port).collect();
    let tests: [&dyn Fn(u16) -> bool; 2] = [&|port| served.iter().any(|(other, _)| *other == port), &is_named_http];
    for test in tests {
        if ports.iter().any(|port| test(*port)) {
            ports.retain(|port| test(*port));
        }
    }
    let port = match Vec::from_iter(ports)[..] {
        [port] => port,
        [] => bail!("it declares no port; give the one that callers dial as --app-port or lameduck/app-port"),
        ref ports => bail!("callers may dial any of the ports {ports:?}; give one as --app-port or lameduck/app-port"),
    };
    let is_probed = containers.iter().any(|container| {
        let probes = ["readinessProbe", "livenessProbe", "startupProbe"].map(|key| &container[key]);
        let mut calls = probes.into_iter().flat_map(|probe| [&probe["httpGet"], &probe["grpc"]]);
        calls.any(|call| port_of(container, &call["port"]) == Some(port) && call["scheme"] != "HTTPS")
    });
    ensure!(
        is_probed || (called(port, &HTTP_NAMES) && !called(port, &["https", "tls"])),
        "neither a probe nor a name shows that port {port} speaks HTTP or gRPC without TLS, which is all that the gate \
         passes; if it does, give it as --app-port or lameduck/app-port"
    );
    Ok(port)
}
