//! Kubernetes without a mesh: `lameduck run` as a native sidecar, and hooks in the pod's own containers.

use anyhow::{Result, ensure};
use lameduck_cli::plan::{Plan, Platform, Pod};
use lameduck_cli::settings::{Environment, Settings};
use serde_json::{Value, json};

use super::app::App;
use super::inventory::Inventory;
use super::names::{COMMAND, DIRECTORY};
use super::resources::Size;
use super::views::Service;
use super::workload::Workload;
use super::{by_name, container, grace, hooks, policies, probe, rollout, settings, spring, variables};

const GATE_PORT: u16 = 15080;
/// How long a load balancer that dials pods' addresses may go on sending to one that ends.
const BALANCER_LAG: &str = "30s";

pub fn inject(workload: &mut Workload, inventory: &mut Inventory, mut settings: Settings, size: &Size) -> Result<()> {
    check_pod(workload)?;
    by_name::undo(workload)?;
    let services = inventory.services(workload.namespace.as_deref(), &workload.pod)?;
    let image = settings::take_image(&mut settings)?;
    let app = App::find(workload, &services, &mut settings)?;
    spring::name_service(workload, &app.container, &mut settings)?;
    let public = probe::adopt(&app, &mut settings, &mut workload.warnings)?;
    let mut sidecar = container::own(workload, image.as_deref(), size)?;
    let environment = variables::provide(&mut sidecar, &app.container, &settings)?;
    complete(&mut settings, &environment, &app, &services, workload)?;
    let plan = settings::plan(&settings, Platform::Sidecar(Pod { public }), &environment)?;
    workload.warnings.extend(plan.warnings.iter().cloned());
    check_ports(workload, &plan)?;

    // The one step that depends on how callers reach the gate.
    by_name::lead_callers(&plan.ports.gated, &services, workload, inventory)?;
    container::add(workload, as_sidecar(sidecar, &settings, &plan));
    hooks::add(workload, app.index, plan.ports.control)?;
    app.stop_self_registration(workload, &plan)?;
    grace::allow_for_drain(workload, &plan);
    announce_metrics(workload, &plan);
    rollout::wait_for_warmup(workload, &plan);
    rollout::warn_of_scaling(workload, inventory, &app.container.name);
    if plan.relay.is_some() {
        let name = app.container.declared(app.port).and_then(|port| port.name.as_deref());
        policies::check_relay(workload, inventory, plan.ports.main().port, name)?;
    }
    Ok(())
}

fn check_pod(workload: &Workload) -> Result<()> {
    let (pod, istio) = (&workload.pod, "sidecar.istio.io/inject");
    ensure!(!pod.spec.host_network, "with hostNetwork, anything on the node could call the control API and drain it");
    ensure!(pod.spec.os.name != "windows", "the sidecar runs only on Linux");
    ensure!(pod.label(istio) != "true" && pod.annotation(istio) != "true", "it has an Istio sidecar; give --istio");
    container::check_names(workload)
}

fn complete(
    settings: &mut Settings,
    environment: &Environment,
    app: &App,
    services: &[(usize, Service)],
    workload: &mut Workload,
) -> Result<()> {
    let bind = &settings.bind;
    ensure!(!bind.is_set(), "{bind}: does not apply, as the kubelet and the callers dial the pod's address");
    settings.port.set_default(GATE_PORT);
    let ports = [Some(app.port), settings.port.get(environment)?];
    let mut balancers = services.iter().map(|(_, service)| service).filter(|it| workload.may_relay_through(it));
    let balancer = balancers.find_map(|service| {
        let port = service.spec.ports.iter().find(|port| ports.contains(&workload.pod.target(port)))?;
        Some(format!("{}:{}", service.metadata.name, port.number()?))
    });
    match balancer {
        _ if settings.registry.is_set() => {}
        None => workload
            .warnings
            .push("with no registry and no Service in the input, nothing leads callers to the gate".into()),
        Some(_) if !workload.is_replaceable() || settings.also_port.is_set() => {}
        Some(balancer) => settings.siblings.set_default(balancer),
    }
    if !settings.registry.is_set() {
        let relays = settings.siblings.is_set() && settings.no_relay.get(environment)? != Some(true);
        settings.drain.set_default(json!({ if relays { "linger" } else { "min_wait" }: BALANCER_LAG }));
    }
    Ok(())
}

fn check_ports(workload: &Workload, plan: &Plan) -> Result<()> {
    let ports = &plan.ports;
    let mut ours = vec![("port", ports.main().port), ("control-port", ports.control)];
    ours.extend(ports.admin.map(|port| ("admin-port", port)));
    ours.extend(ports.metrics.map(|port| ("metrics-port", port)));
    ours.extend(ports.further().iter().map(|further| ("also-port", further.port)));
    container::check_ports(workload, &ours)
}

fn as_sidecar(mut container: Value, settings: &Settings, plan: &Plan) -> Value {
    let mut arguments = vec!["run".into(), format!("--share-in={DIRECTORY}")];
    arguments.extend(settings.assignments().iter().map(|assignment| unexpanded(&format!("--set={assignment}"))));
    // Without relay, a request on a kept-alive connection would wait in vain for as long as the app takes to end.
    let leave = match plan.relay {
        Some(_) => json!([COMMAND, "drain", format!("--control-port={}", plan.ports.control)]),
        None => json!([COMMAND, "hook", "end-sidecar", DIRECTORY]),
    };
    let port = plan.ports.metrics;
    let own = json!({
        "restartPolicy": "Always",
        "args": arguments,
        "ports": [{ "name": "lameduck-stats", "containerPort": port }],
        // Not /health: that waits for the app, which waits for this probe.
        "startupProbe": { "tcpSocket": { "port": port }, "periodSeconds": 1, "failureThreshold": 120 },
        "readinessProbe": { "httpGet": { "path": "/health", "port": port }, "periodSeconds": 2, "timeoutSeconds": 3 },
        "lifecycle": { "preStop": { "exec": { "command": leave } } },
    });
    json_patch::merge(&mut container, &own);
    container
}

/// The kubelet would replace `$(NAME)` and `$$` in an argument.
fn unexpanded(argument: &str) -> String {
    if argument.contains("$(") || argument.contains("$$") { argument.replace('$', "$$") } else { argument.into() }
}

/// The annotations can name only one port, so the app's own stay.
fn announce_metrics(workload: &mut Workload, plan: &Plan) {
    let is_free = !workload.pod.metadata.annotations.keys().any(|key| key.starts_with("prometheus.io/"));
    if let Some(port) = plan.ports.metrics.filter(|_| is_free) {
        for (key, value) in [("scrape", "true"), ("port", &port.to_string()), ("path", "/metrics")] {
            workload.add_annotation(&format!("prometheus.io/{key}"), value);
        }
    }
}
