//! Which of a pod's containers is the app, and which of its ports the callers dial.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use lameduck_cli::json::text;
use lameduck_cli::plan::Plan;
use lameduck_cli::settings::{Settings, Text};
use lameduck_cli::spring::{registration_switch, spring_name};
use serde_json::json;

use super::names::ISTIO_PROXY;
use super::patch::Patch;
use super::views::{Container, Pod, Port, PortRef, Service};
use super::workload::Workload;

const HTTP_NAMES: [&str; 5] = ["http", "web", "grpc", "h2c", "ws"];

pub struct App {
    /// Its place in `containers`.
    pub index: usize,
    pub container: Container,
    pub port: u16,
}

impl App {
    /// Sets `app_port` in the settings.
    pub fn find(workload: &Workload, services: &[(usize, Service)], settings: &mut Settings) -> Result<Self> {
        let containers = &workload.pod.spec.containers[..];
        let names = containers.iter().map(|container| container.name.as_str()).collect::<Vec<_>>();
        let chosen = workload.container.as_ref().map(|name| {
            let index = names.iter().position(|other| other == name);
            index.with_context(|| format!("lameduck/container: the pod has no {name}, only {}", names.join(", ")))
        });
        let own: Vec<_> = (0..names.len()).filter(|index| names[*index] != ISTIO_PROXY).collect();
        let chosen = chosen.transpose()?.or((own.len() == 1).then(|| own[0]));
        let among = chosen.map_or(containers, |index| &containers[index..=index]);

        let port = match settings.app_port.text()?.as_ref().map(Text::printed) {
            Some(given) => {
                let given = given.parse().map_or(PortRef::Name(given), PortRef::Number);
                let port = among.iter().find_map(|container| container.number_of(&given));
                port.with_context(|| format!("{}: takes the number or the name of a port", settings.app_port))?
            }
            None => evident_port(&workload.pod, among, services)?,
        };
        let index = chosen.or_else(|| containers.iter().position(|container| container.declared(port).is_some()));
        let index = index.with_context(|| {
            format!(
                "none of {} declares port {port}; name the app in the annotation lameduck/container",
                names.join(", ")
            )
        })?;
        settings.app_port.set(port);
        Ok(Self { index, container: containers[index].clone(), port })
    }

    /// An entry of the app's own would lead callers around the gate.
    pub fn stop_self_registration(&self, workload: &mut Workload, plan: &Plan) -> Result<()> {
        ensure!(
            !(workload.record.registers && plan.registries.is_empty()),
            "it was injected with a registry, and would now leave it; give --registry again, or inject the manifest as it was before"
        );
        workload.record.registers = !plan.registries.is_empty();
        for name in plan.registries.iter().copied().map(registration_switch) {
            if !self.container.env.iter().any(|entry| spring_name(text(&entry["name"])) == spring_name(name)) {
                workload.patch_container(
                    self.index,
                    &["env"],
                    Patch::PutNamed(json!({ "name": name, "value": "false" })),
                );
            }
        }
        Ok(())
    }
}

fn evident_port(pod: &Pod, containers: &[Container], services: &[(usize, Service)]) -> Result<u16> {
    let entries = containers.iter().flat_map(|container| &container.ports).filter(|entry| entry.is_tcp());
    let declared: Vec<(u16, &Port)> = entries.filter_map(|entry| Some((entry.container_port?, entry))).collect();
    let served = services.iter().flat_map(|(_, service)| &service.spec.ports);
    let served: Vec<_> = served.filter_map(|entry| Some((pod.target(entry)?, entry))).collect();
    let called = |port: u16, names: &[&str]| {
        let entries = declared.iter().chain(&served).filter(|(other, _)| *other == port);
        let labels = entries.flat_map(|(_, entry)| entry.name.iter().chain(&entry.app_protocol));
        labels.flat_map(|label| label.split(['-', '/'])).any(|word| names.contains(&word))
    };
    let is_named_http =
        |port| declared.iter().any(|(other, entry)| *other == port && entry.name.as_deref() == Some("http"));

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
        let mut calls = container.probes().flat_map(|(_, probe)| probe.http_get.iter().chain(&probe.grpc));
        calls.any(|call| {
            call.port.as_ref().and_then(|it| container.number_of(it)) == Some(port) && call.scheme != "HTTPS"
        })
    });
    ensure!(
        is_probed || (called(port, &HTTP_NAMES) && !called(port, &["https", "tls"])),
        "neither a probe nor a name shows that port {port} speaks HTTP or gRPC without TLS; give it as --app-port or \
         lameduck/app-port, and for any other protocol add tcp as --protocol or lameduck/protocol"
    );
    Ok(port)
}
