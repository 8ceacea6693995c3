//! Kubernetes without a mesh: `lameduck run` as a native sidecar, and hooks in the pod's own containers.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use lameduck_cli::plan::{Plan, Platform};
use lameduck_cli::settings::{Environment, Settings};
use serde_json::{Value, json};

use super::app::{App, is_tcp, port_of};
use super::manifests::Manifests;
use super::workload::Workload;
use super::{Arguments, as_port, list, list_mut, named, probe, put_named, services, settings, text, variables};

/// Of the container and of the volume.
pub const NAME: &str = "lameduck";
/// Where the sidecar leaves the command, which is linked statically and so runs in any image.
pub const DIRECTORY: &str = "/.lameduck";
const COMMAND: &str = "/.lameduck/lameduck";
const GATE_PORT: u16 = 15080;

pub fn inject(workload: &mut Workload, manifests: &mut Manifests, arguments: &Arguments) -> Result<()> {
    check_pod(workload)?;
    let earlier = std::mem::take(&mut workload.record.ports);
    move_ports(workload, &earlier);

    let (mut settings, image) = settings::read(workload, &arguments.flags, arguments.image.as_deref())?;
    let app = App::find(workload, &manifests.objects, &mut settings)?;
    let pod = probe::adopt(&app, workload, &mut settings)?;
    let mut sidecar = own_container(workload, image.as_deref())?;
    let environment = variables::provide(&mut sidecar, app.container(workload), &settings)?;
    complete(&mut settings, &environment, &app, workload, &manifests.objects)?;
    let plan = settings::plan(&settings, Platform::Sidecar(pod), &environment)?;
    workload.warnings.extend(plan.warnings.iter().cloned());
    check_ports(workload, &plan)?;

    let gates: BTreeMap<_, _> = plan.ports.gated.iter().map(|gated| (gated.port, gated.app.port)).collect();
    services::lead_through(&gates, workload, &mut manifests.objects)?;
    keep_own_calls_direct(workload, &gates);
    move_ports(workload, &gates.iter().map(|(gate, app)| (*app, *gate)).collect());
    workload.record.ports = gates;

    make_sidecar(&mut sidecar, &settings, &plan);
    put_named(&mut workload.spec_mut()["initContainers"], sidecar);
    put_named(&mut workload.spec_mut()["volumes"], json!({ "name": NAME, "emptyDir": {} }));
    add_hooks(workload, &app, plan.ports.control)?;
    app.stop_self_registration(workload, &plan)?;
    workload.allow_for_drain(&plan);
    announce_metrics(workload, &plan);
    Ok(())
}

fn check_pod(workload: &Workload) -> Result<()> {
    let (spec, metadata) = (workload.spec(), &workload.pod()["metadata"]);
    ensure!(
        spec["hostNetwork"] != true,
        "with hostNetwork, anything on the node could call the control API and drain it"
    );
    ensure!(spec["os"]["name"] != "windows", "the sidecar runs only on Linux");
    ensure!(
        ["labels", "annotations"].iter().all(|key| metadata[key]["sidecar.istio.io/inject"] != "true"),
        "it has an Istio sidecar; give --istio"
    );
    check_names(workload)
}

pub fn check_names(workload: &Workload) -> Result<()> {
    let spec = workload.spec();
    ensure!(named(&spec["containers"], NAME).is_none(), "the sidecar needs the name {NAME}, which a container has");
    let is_free = named(&spec["volumes"], NAME).is_none_or(|volume| volume["emptyDir"].is_object());
    ensure!(is_free, "the sidecar needs the name {NAME}, which a volume has");
    Ok(())
}

fn complete(
    settings: &mut Settings,
    environment: &Environment,
    app: &App,
    workload: &mut Workload,
    objects: &[Value],
) -> Result<()> {
    ensure!(
        !settings.bind.is_set(),
        "{}: does not apply, as the kubelet and the callers dial the pod's address",
        settings.bind
    );
    settings.port.set_default(GATE_PORT);
    let gate = settings.port.get(environment)?.unwrap_or(GATE_PORT);
    match services::address(workload, objects, &[app.port, gate]) {
        _ if settings.registry.is_set() => {}
        None => workload
            .warnings
            .push("with no registry and no Service in the input, nothing leads callers to the gate".into()),
        Some(service) if workload.is_replaceable() && !settings.also_port.is_set() => {
            settings.siblings.set_default(service)
        }
        Some(_) => {}
    }
    Ok(())
}

fn check_ports(workload: &Workload, plan: &Plan) -> Result<()> {
    let ports = &plan.ports;
    let mut ours = vec![("port", ports.main().port), ("control-port", ports.control), ("admin-port", ports.admin)];
    ours.extend(ports.metrics.map(|port| ("metrics-port", port)));
    ours.extend(ports.further().iter().map(|further| ("also-port", further.port)));
    let containers = ["containers", "initContainers"].into_iter().flat_map(|key| list(&workload.spec()[key]));
    for container in containers.filter(|container| container["name"] != NAME) {
        if let Some((key, port)) = ours.iter().find(|(_, port)| super::app::entry(container, *port).is_some()) {
            bail!(
                "the container {} has port {port}; give the sidecar another as lameduck/{key}",
                text(&container["name"])
            );
        }
    }
    Ok(())
}

/// A port keeps its name and its `hostPort`. It stays with its container, as before Kubernetes 1.33 a Service does not
/// find a name among a sidecar's ports.
fn move_ports(workload: &mut Workload, moves: &BTreeMap<u16, u16>) {
    for container in list_mut(workload.spec_mut(), "containers") {
        for entry in list_mut(container, "ports").iter_mut().filter(|entry| is_tcp(entry)) {
            if let Some(port) = as_port(&entry["containerPort"]).and_then(|port| moves.get(&port)) {
                entry["containerPort"] = json!(port);
            }
        }
    }
}

/// Through the gate, a sibling could answer the app's liveness probe.
pub fn keep_own_calls_direct(workload: &mut Workload, gates: &BTreeMap<u16, u16>) {
    let callers = ["livenessProbe", "readinessProbe", "startupProbe", "lifecycle/preStop", "lifecycle/postStart"];
    for container in list_mut(workload.spec_mut(), "containers") {
        for path in
            callers.iter().flat_map(|caller| ["httpGet", "tcpSocket"].map(|call| format!("/{caller}/{call}/port")))
        {
            let number = container.pointer(&path).and_then(|port| port_of(container, port));
            // The command, which takes over a hook, knows no names.
            let is_due = |number: &u16| path.starts_with("/lifecycle") || gates.values().any(|app| app == number);
            if let Some((number, port)) = number.filter(is_due).zip(container.pointer_mut(&path)) {
                *port = json!(number);
            }
        }
    }
}

/// A container named `lameduck` in the manifest keeps every key but those that make it the sidecar.
pub fn own_container(workload: &Workload, image: Option<&str>) -> Result<Value> {
    let mut sidecar = json!({
        "name": NAME,
        "resources": { "requests": { "cpu": "100m", "memory": "128Mi" } },
        "securityContext": {
            "runAsNonRoot": true,
            "runAsUser": 65532,
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": { "drop": ["ALL"] },
            "seccompProfile": { "type": "RuntimeDefault" },
        },
    });
    let given = named(&workload.spec()["initContainers"], NAME).and_then(Value::as_object);
    given.into_iter().flatten().for_each(|(key, value)| sidecar[key] = value.clone());

    let image = image.or(sidecar["image"].as_str());
    let image = image.context("--image: is needed; push the sidecar's image from `make dist` to your registry")?;
    sidecar["image"] = json!(image);
    put_named(&mut sidecar["volumeMounts"], json!({ "name": NAME, "mountPath": DIRECTORY }));
    Ok(sidecar)
}

fn make_sidecar(sidecar: &mut Value, settings: &Settings, plan: &Plan) {
    let mut arguments = vec!["run".into(), format!("--share-in={DIRECTORY}")];
    arguments.extend(settings.assignments().iter().map(|assignment| unexpanded(&format!("--set={assignment}"))));
    // Without relay, a request on a kept-alive connection would wait in vain for as long as the app takes to end.
    let leave = match plan.config.relays() {
        true => json!([COMMAND, "drain", format!("--control-port={}", plan.ports.control)]),
        false => json!([COMMAND, "hook", "end-sidecar", DIRECTORY]),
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
    json_patch::merge(sidecar, &own);
}

/// The kubelet would replace `$(NAME)` and `$$` in an argument.
fn unexpanded(argument: &str) -> String {
    if argument.contains("$(") || argument.contains("$$") { argument.replace('$', "$$") } else { argument.into() }
}

pub fn add_hooks(workload: &mut Workload, app: &App, control_port: u16) -> Result<()> {
    if !app.container(workload)["lifecycle"]["preStop"]["sleep"].is_null() {
        workload.warnings.push("its preStop hook still sleeps, after the drain; it no longer needs to".into());
    }
    for (index, container) in list_mut(workload.spec_mut(), "containers").iter_mut().enumerate() {
        if container["name"] == super::istio::PROXY {
            continue;
        }
        // The app may need the other containers for its last requests.
        let hooks: &[_] = if index == app.index {
            &[("preStop", "pre-stop"), ("postStart", "post-start")]
        } else {
            &[("preStop", "follow")]
        };
        hooks.iter().try_for_each(|(key, name)| add_hook(container, key, name, control_port))?;
    }
    Ok(())
}

pub fn add_hook(container: &mut Value, key: &str, name: &str, control_port: u16) -> Result<()> {
    let mut command = vec![COMMAND.into(), "hook".into(), name.into(), format!("--control-port={control_port}")];
    command.extend(own_hook(&container["lifecycle"][key]).with_context(|| format!("lifecycle.{key}"))?);
    container["lifecycle"][key] = json!({ "exec": { "command": command } });
    put_named(&mut container["volumeMounts"], json!({ "name": NAME, "mountPath": DIRECTORY, "readOnly": true }));
    Ok(())
}

/// The argument that carries a container's own hook.
fn own_hook(hook: &Value) -> Result<Option<String>> {
    let command = list(&hook["exec"]["command"]);
    if hook.is_null() || command.starts_with(&[COMMAND.into(), "hook".into()]) {
        return Ok(command.iter().map(text).find(|word| word.starts_with("--own=")).map(String::from));
    }
    let hook = hook.to_string();
    crate::hook::Handler::parse(&hook)?;
    Ok(Some(format!("--own={hook}")))
}

/// The annotations can name only one port, so the app's own stay.
fn announce_metrics(workload: &mut Workload, plan: &Plan) {
    let mut keys = workload.pod()["metadata"]["annotations"].as_object().into_iter().flat_map(|keys| keys.keys());
    let is_free = !keys.any(|key| key.starts_with("prometheus.io/"));
    if let Some(port) = plan.ports.metrics.filter(|_| is_free) {
        for (key, value) in [("scrape", "true"), ("port", &port.to_string()), ("path", "/metrics")] {
            workload.add_annotation(&format!("prometheus.io/{key}"), value);
        }
    }
}
