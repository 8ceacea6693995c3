//! The pod: the command in a shared volume, hooks that call it, and a readiness probe that asks the gate.

use anyhow::{Context, Result, bail, ensure};
use lameduck_cli::plan::Plan;
use serde_json::{Value, json};

use crate::inject::app::{App, entry};
use crate::inject::sidecar::{self, DIRECTORY, NAME};
use crate::inject::workload::Workload;
use crate::inject::{list, named, put_named, text};

/// Istio merges a container of this name into its sidecar.
pub const PROXY: &str = "istio-proxy";
const INJECT: &str = "sidecar.istio.io/inject";
const REWRITE_PROBES: &str = "sidecar.istio.io/rewriteAppHTTPProbers";
const UNCAPTURED_PORTS: &str = "traffic.sidecar.istio.io/excludeInboundPorts";

pub fn check(workload: &Workload) -> Result<()> {
    let (spec, labels) = (workload.spec(), &workload.pod()["metadata"]["labels"]);
    let annotations = &workload.pod()["metadata"]["annotations"];
    sidecar::check_names(workload)?;
    ensure!(spec["hostNetwork"] != true, "Istio adds no sidecar to a pod with hostNetwork");
    ensure!(labels[INJECT] != "false" && annotations[INJECT] != "false", "{INJECT} is false; leave out --istio");
    ensure!(labels["istio.io/dataplane-mode"] != "ambient", "in ambient mode it has no sidecar to run the gate");
    ensure!(
        annotations["sidecar.istio.io/status"].is_null(),
        "Istio's sidecar is in it already; run istioctl kube-inject after lameduck inject"
    );
    ensure!(
        annotations[REWRITE_PROBES] != "false",
        "with {REWRITE_PROBES} false, its probes would pass the gate, and a sibling could answer them"
    );
    ensure!(workload.record.ports.is_empty(), "it was injected without --istio; inject the manifest as it was before");
    ensure!(
        labels["lameduck"] != "enabled",
        "the label lameduck: enabled gives it a gate already; remove that label, and the preStop hooks that came with it"
    );
    Ok(())
}

fn place_of_proxy(workload: &Workload) -> &'static str {
    if named(&workload.spec()["initContainers"], PROXY).is_some() { "initContainers" } else { "containers" }
}

/// The team's own settings of Istio's sidecar, if it has any.
pub fn proxy(workload: &Workload) -> Value {
    let given = named(&workload.spec()[place_of_proxy(workload)], PROXY).cloned();
    given.unwrap_or_else(|| json!({ "name": PROXY, "image": "auto" }))
}

pub fn check_logins(proxy: &Value) -> Result<()> {
    for name in list(&proxy["env"]).iter().map(|entry| text(&entry["name"])) {
        if let Some(login) = name.strip_suffix("_FILE").filter(|login| login.starts_with("LAMEDUCK_")) {
            bail!("{name}: Istio's sidecar reads no file; give {login}");
        }
    }
    Ok(())
}

/// Returns the image, which has the module too.
pub fn add_to(
    workload: &mut Workload,
    app: &App,
    mut proxy: Value,
    image: Option<&str>,
    plan: &Plan,
) -> Result<String> {
    let health_port = plan.ports.metrics.unwrap_or_default();
    for (key, port) in [("control-port", plan.ports.control), ("metrics-port", health_port)] {
        let mut containers = ["containers", "initContainers"].into_iter().flat_map(|key| list(&workload.spec()[key]));
        if let Some(container) = containers.find(|container| entry(container, port).is_some()) {
            bail!("the container {} has port {port}; give another as lameduck/{key}", text(&container["name"]));
        }
    }
    let mut copier = sidecar::own_container(workload, image)?;
    let image = copier["image"].as_str().context("--image: takes text")?.to_owned();
    copier["args"] = json!(["hook", "share", DIRECTORY]);
    put_named(&mut workload.spec_mut()["initContainers"], copier);
    put_named(&mut workload.spec_mut()["volumes"], json!({ "name": NAME, "emptyDir": {} }));

    sidecar::keep_own_calls_direct(workload, &Default::default());
    sidecar::add_hooks(workload, app, plan.ports.control)?;
    sidecar::add_hook(&mut proxy, "preStop", "leave-mesh", plan.ports.control)?;
    // Istio's own probe passes as soon as Envoy has a configuration, which this one needs too.
    let health = json!({ "path": "/health", "port": health_port });
    proxy["readinessProbe"] =
        json!({ "httpGet": health, "periodSeconds": 2, "timeoutSeconds": 3, "failureThreshold": 3 });
    let place = place_of_proxy(workload);
    put_named(&mut workload.spec_mut()[place], proxy);
    annotate(workload, health_port);
    Ok(image)
}

fn annotate(workload: &mut Workload, health_port: u16) {
    workload.pod_mut()["metadata"]["labels"][INJECT] = json!("true");
    let port = health_port.to_string();
    // Istio hides the changes of phase otherwise.
    for (key, value) in
        [(REWRITE_PROBES, "true"), ("sidecar.istio.io/componentLogLevel", "wasm:info"), (UNCAPTURED_PORTS, &port)]
    {
        if workload.pod()["metadata"]["annotations"][key].is_null() {
            workload.add_annotation(key, value);
        }
    }
    let uncaptured = &mut workload.pod_mut()["metadata"]["annotations"][UNCAPTURED_PORTS];
    if !ports_in(uncaptured).contains(&health_port) {
        let ports = ports_in(uncaptured).into_iter().chain([health_port]).map(|port| port.to_string());
        *uncaptured = json!(ports.collect::<Vec<_>>().join(","));
    }
}

/// Whether Istio's sidecar sees the calls to this port.
pub fn is_captured(workload: &Workload, port: u16) -> bool {
    let annotations = &workload.pod()["metadata"]["annotations"];
    let included = &annotations["traffic.sidecar.istio.io/includeInboundPorts"];
    (included.is_null() || text(included).trim() == "*" || ports_in(included).contains(&port))
        && !ports_in(&annotations[UNCAPTURED_PORTS]).contains(&port)
        && annotations["sidecar.istio.io/interceptionMode"] != "NONE"
}

fn ports_in(annotation: &Value) -> Vec<u16> {
    annotation.to_string().split(|it: char| !it.is_ascii_digit()).filter_map(|port| port.parse().ok()).collect()
}
