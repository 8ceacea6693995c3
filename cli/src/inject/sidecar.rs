//! Kubernetes without a mesh: `lameduck run` as a native sidecar, and hooks in the pod's own containers.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use lameduck_cli::settings::Settings;
use serde_json::{Value, json};

use super::app::{App, is_tcp, port_of};
use super::draft::Draft;
use super::manifests::Manifests;
use super::workload::Workload;
use super::{Arguments, as_port, list, list_mut, named, probe, put_named, services, text, variables};

/// Of the container and of the volume.
pub const NAME: &str = "lameduck";
/// Where the sidecar leaves the command, which is linked statically and so runs in any image.
pub const DIRECTORY: &str = "/.lameduck";
const COMMAND: &str = "/.lameduck/lameduck";
const GATE_PORT: u16 = 15080;
const METRICS_PORT: u16 = 9903;

pub fn inject(workload: &mut Workload, manifests: &mut Manifests, arguments: &Arguments) -> Result<()> {
    check_pod(workload)?;
    let earlier = std::mem::take(&mut workload.record.ports);
    move_ports(workload, &earlier);

    let mut draft = Draft::new(workload, arguments)?;
    let app = App::find(workload, &manifests.objects, &mut draft)?;
    probe::adopt(&app, workload, &mut draft)?;
    complete(&mut draft, &app, workload, &manifests.objects)?;
    let settings = draft.resolve()?;
    workload.warnings.extend(settings.warnings.iter().cloned());
    check_ports(workload, &settings)?;

    let further = settings.ports.further.iter().map(|pair| (pair.traffic, pair.app));
    let gates: BTreeMap<_, _> = further.chain([(settings.ports.traffic, app.port)]).collect();
    services::lead_through(&gates, workload, &mut manifests.objects)?;
    keep_own_calls_direct(workload, &gates);
    move_ports(workload, &gates.iter().map(|(gate, app)| (*app, *gate)).collect());
    workload.record.ports = gates;

    let sidecar = container(workload, &app, &draft, &settings)?;
    put_named(&mut workload.spec_mut()["initContainers"], sidecar);
    put_named(&mut workload.spec_mut()["volumes"], json!({ "name": NAME, "emptyDir": {} }));
    add_hooks(workload, &app, settings.ports.control)?;
    app.stop_self_registration(workload, &settings)?;
    workload.allow_for_drain(&settings.config);
    announce_metrics(workload, &settings);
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

fn complete(draft: &mut Draft, app: &App, workload: &mut Workload, objects: &[Value]) -> Result<()> {
    draft.or("port", json!(GATE_PORT));
    draft.or("metrics_port", json!(METRICS_PORT));
    // A Service named lameduck would set LAMEDUCK_PORT in every container.
    draft.or("control_port", json!(9902));
    // Held requests outlast the restart of a slow app.
    draft.or("gate", json!({ "stall_timeout": "2m" }));
    let gate = draft.text("port").and_then(|port| port.parse().ok()).unwrap_or(GATE_PORT);
    let service = services::address(workload, objects, &[app.port, gate]);
    if !draft.get("registry").is_null() {
        draft.or("ip", json!(format!("${{{}}}", variables::POD_IP)));
    } else if service.is_none() {
        workload
            .warnings
            .push("with no registry and no Service in the input, nothing leads callers to the gate".into());
    }
    let has_other_cover = ["registry", "also_port"].iter().any(|key| !draft.get(key).is_null());
    if let Some(service) = service.filter(|_| workload.is_replaceable() && !has_other_cover) {
        draft.or("siblings", json!(service));
    }
    ensure!(
        draft.get("bind").is_null(),
        "--bind: does not apply, as the kubelet and the callers dial the pod's address"
    );
    Ok(())
}

fn check_ports(workload: &Workload, settings: &Settings) -> Result<()> {
    let ports = &settings.ports;
    let mut ours = vec![("port", ports.traffic), ("control-port", ports.control), ("admin-port", ports.admin)];
    ours.extend(ports.metrics.map(|port| ("metrics-port", port)));
    ours.extend(ports.further.iter().map(|pair| ("also-port", pair.traffic)));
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
pub fn own_container(workload: &Workload, draft: &Draft) -> Result<Value> {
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

    let image = draft.image.as_deref().or(sidecar["image"].as_str());
    let image = image.context("--image: is needed; push the sidecar's image from `make dist` to your registry")?;
    sidecar["image"] = json!(image);
    put_named(&mut sidecar["volumeMounts"], json!({ "name": NAME, "mountPath": DIRECTORY }));
    Ok(sidecar)
}

fn container(workload: &Workload, app: &App, draft: &Draft, settings: &Settings) -> Result<Value> {
    let mut sidecar = own_container(workload, draft)?;
    let mut arguments = vec!["run".into(), format!("--share-in={DIRECTORY}")];
    arguments.extend(draft.assignments().iter().map(|assignment| unexpanded(&format!("--set={assignment}"))));
    // Without relay, a request on a kept-alive connection would wait in vain for as long as the app takes to end.
    let leave = match settings.config.relays() {
        true => json!([COMMAND, "drain", format!("--control-port={}", settings.ports.control)]),
        false => json!([COMMAND, "hook", "end-sidecar", DIRECTORY]),
    };
    let port = settings.ports.metrics;
    let own = json!({
        "restartPolicy": "Always",
        "args": arguments,
        "ports": [{ "name": "lameduck-stats", "containerPort": port }],
        // Not /health: that waits for the app, which waits for this probe.
        "startupProbe": { "tcpSocket": { "port": port }, "periodSeconds": 1, "failureThreshold": 120 },
        "readinessProbe": { "httpGet": { "path": "/health", "port": port }, "periodSeconds": 2, "timeoutSeconds": 3 },
        "lifecycle": { "preStop": { "exec": { "command": leave } } },
    });
    json_patch::merge(&mut sidecar, &own);
    variables::provide(&mut sidecar, app.container(workload), draft, settings)?;
    Ok(sidecar)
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
fn announce_metrics(workload: &mut Workload, settings: &Settings) {
    let mut keys = workload.pod()["metadata"]["annotations"].as_object().into_iter().flat_map(|keys| keys.keys());
    let is_free = !keys.any(|key| key.starts_with("prometheus.io/"));
    if let Some(port) = settings.ports.metrics.filter(|_| is_free) {
        for (key, value) in [("scrape", "true"), ("port", &port.to_string()), ("path", "/metrics")] {
            workload.add_annotation(&format!("prometheus.io/{key}"), value);
        }
    }
}
