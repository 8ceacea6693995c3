//! Istio learns from Services which of a pod's ports speak HTTP, who the siblings are, and which addresses take mTLS.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use lameduck_cli::plan::Plan;
use serde_json::{Value, json};

use super::resources::{WORKLOAD_LABEL, metadata};
use super::{Place, pod};
use crate::inject::app::entry;
use crate::inject::manifests::Manifests;
use crate::inject::services::{is_headless, selecting, target};
use crate::inject::workload::Workload;
use crate::inject::{list, text, title};

/// Adds the Services that these ports of the pod lack. Returns the mesh's cluster of the siblings for each.
pub fn provide(
    ports: &[u16],
    place: &Place,
    workload: &mut Workload,
    manifests: &mut Manifests,
) -> Result<BTreeMap<u16, String>> {
    let own_name = format!("{}-lameduck", workload.name);
    let users = selecting(workload, &manifests.objects).filter(|it| it["metadata"]["labels"][WORKLOAD_LABEL].is_null());
    let ways = users.flat_map(|service| list(&service["spec"]["ports"]).iter().map(move |port| (service, port)));
    let ways: Vec<_> =
        ways.filter_map(|(service, port)| Some((target(workload.pod(), port)?, service, port))).collect();
    let (mut siblings, mut own_ports) = (BTreeMap::new(), Vec::new());
    for &port in ports {
        ensure!(
            pod::is_captured(workload, port),
            "its annotations keep port {port} from Istio's sidecar, and so the gate"
        );
        let ways: Vec<_> = ways.iter().filter(|way| way.0 == port).collect();
        for (_, service, entry) in &ways {
            // Where Istio has to guess, it takes a relayed request for plain TCP, which passes no gate.
            ensure!(
                protocol(entry).is_some(),
                "{} does not declare port {} as HTTP; give it the appProtocol http, http2 or grpc",
                title(service),
                entry["port"]
            );
        }
        let (name, number) = match ways.iter().find(|(_, service, _)| leads_only_to(workload, service)) {
            Some((_, service, entry)) => (text(&service["metadata"]["name"]), entry["port"].clone()),
            None => {
                let declared = list(&workload.spec()["containers"]).iter().filter_map(|it| entry(it, port));
                let protocol = ways.iter().map(|way| way.2).chain(declared).find_map(protocol).with_context(|| {
                    format!(
                        "no Service in the input leads to port {port}; add one, or name that containerPort http or grpc"
                    )
                })?;
                own_ports.push(json!({ "name": format!("{protocol}-{port}"), "port": port }));
                (own_name.as_str(), json!(port))
            }
        };
        let cluster = format!("outbound|{number}||{name}.{}.svc.{}", place.namespace, place.domain);
        siblings.insert(port, cluster);
    }
    let around = ways.iter().filter(|way| !ports.contains(&way.0)).map(|(port, service, _)| {
        format!("{} leads to port {port} around the gate; lameduck/also-port gates a second one", title(service))
    });
    let around: Vec<_> = around.collect();
    workload.warnings.extend(around);

    if !own_ports.is_empty() {
        manifests.put(service(&own_name, json!({ "ports": own_ports }), place, workload)?);
    }
    Ok(siblings)
}

/// A Service may span several versions, and a request that was routed to one must not be relayed to another.
fn leads_only_to(workload: &Workload, service: &Value) -> bool {
    let mut labels = workload.selector().and_then(Value::as_object).into_iter().flatten();
    !is_headless(service) && labels.all(|(key, value)| service["spec"]["selector"][key] == *value)
}

/// A meshed caller uses mTLS to a pod's address only if a headless Service has it, with a port that is not declared HTTP.
pub fn provide_addresses(plan: &Plan, place: &Place, workload: &Workload, manifests: &mut Manifests) -> Result<()> {
    if plan.registries.is_empty() {
        return Ok(());
    }
    // Callers keep the port that they dialled. The real one as the target could replace the pod's own view of it as HTTP.
    let port = |port| json!({ "name": format!("port-{port}"), "port": port, "targetPort": plan.ports.metrics });
    let ports: Vec<_> = plan.ports.gated.iter().map(|gated| port(gated.port)).collect();
    // They call from the moment that a pod is listed until it is gone.
    let spec = json!({ "clusterIP": "None", "publishNotReadyAddresses": true, "ports": ports });
    manifests.put(service(&format!("{}-lameduck-pods", workload.name), spec, place, workload)?);
    Ok(())
}

fn service(name: &str, mut spec: Value, place: &Place, workload: &Workload) -> Result<Value> {
    ensure!(
        name.len() <= 63 && !name.contains('.'),
        "it needs a Service {name}, and a name so long or with a dot is invalid"
    );
    spec["selector"] =
        workload.selector().context("its selector has no matchLabels, which a Service could use")?.clone();
    Ok(json!({ "apiVersion": "v1", "kind": "Service", "metadata": metadata(name, place, workload), "spec": spec }))
}

/// As Istio reads it from a port, if it is a kind of HTTP.
fn protocol(port: &Value) -> Option<&'static str> {
    let declared = port["appProtocol"].as_str().unwrap_or(text(&port["name"])).to_lowercase();
    let declared = if declared == "kubernetes.io/h2c" { "http2" } else { &declared };
    ["grpc-web", "grpc", "http2", "http"]
        .into_iter()
        .find(|name| declared.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('-')))
}
