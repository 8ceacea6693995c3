//! The ways by which callers reach a workload's pods, which must lead through the gate.
//!
//! Pods with and without lameduck serve side by side in the first rollout, and after an undo. Only a port's name can
//! mean the gate in one pod and the app in the next, so Services lead to names.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use super::app::{entry, is_tcp, port_of};
use super::workload::Workload;
use super::{as_port, list, list_mut, text, title};

pub fn selecting<'a>(workload: &'a Workload, objects: &'a [Value]) -> impl Iterator<Item = &'a Value> {
    objects.iter().filter(|object| selects(object, workload.namespace.as_deref(), workload.pod()))
}

/// The port of the pod that one of a Service's ports leads to.
pub fn target(pod: &Value, port: &Value) -> Option<u16> {
    let target = if port["targetPort"].is_null() { &port["port"] } else { &port["targetPort"] };
    containers(pod).iter().find_map(|container| port_of(container, target)).filter(|_| is_tcp(port))
}

/// The name and port of a Service that balances over the pods at one of these ports of theirs.
pub fn address(workload: &Workload, objects: &[Value], ports: &[u16]) -> Option<String> {
    let leads_there = |port: &&Value| target(workload.pod(), port).is_some_and(|number| ports.contains(&number));
    selecting(workload, objects).filter(|service| !is_headless(service)).find_map(|service| {
        let port = list(&service["spec"]["ports"]).iter().find(leads_there)?;
        Some(format!("{}:{}", text(&service["metadata"]["name"]), as_port(&port["port"])?))
    })
}

/// `gates` has the app's port behind each of the gate's. The pod's ports must not have been moved yet.
pub fn lead_through(gates: &BTreeMap<u16, u16>, workload: &mut Workload, objects: &mut [Value]) -> Result<()> {
    let (pod, others) = (workload.pod().clone(), objects.to_vec());
    for service in objects.iter_mut().filter(|object| selects(object, workload.namespace.as_deref(), &pod)) {
        let (title, selected) = (title(service), selected_by(service, &others));
        let is_headless = is_headless(service);
        for port in list_mut(&mut service["spec"], "ports") {
            let Some(number) = target(&pod, port).filter(|number| !gates.contains_key(number)) else { continue };
            if is_headless {
                workload.warnings.push(format!("callers of the headless {title} dial port {number}, around the gate"));
            } else if !gates.values().any(|app| *app == number) {
                let advice = "lameduck/also-port gates a second one";
                workload.warnings.push(format!("{title} leads to port {number} around the gate; {advice}"));
            } else if !port["targetPort"].is_string() {
                let name = shared_name(&title, number, &pod, &selected)?;
                workload.warnings.push(format!(
                    "{title} now leads to the port named {name}, not to {number}; pods that run without that name would leave it"
                ));
                port["targetPort"] = json!(name);
            }
        }
    }
    gates.iter().try_for_each(|(gate, app)| check_policies(workload, objects, *gate, *app))
}

fn shared_name<'a>(service: &str, number: u16, pod: &'a Value, selected: &[&Value]) -> Result<&'a str> {
    let Some(name) = name_of(pod, number) else {
        bail!(
            "{service} leads to port {number} by number, so it cannot serve pods with and without lameduck at once. Give \
             that containerPort a name such as http, roll that out if the workload runs already, and then inject. Or move the \
             app to another port, and give --port {number}"
        )
    };
    for other in selected {
        let has_name = containers(&other["spec"]["template"]).iter().any(|it| port_of(it, &json!(name)).is_some());
        ensure!(has_name, "{service} also leads to {}, which has no port named {name}; name it so first", title(other));
    }
    Ok(name)
}

/// The kubelet's probes pass any policy, so a pod whose gate no caller may reach would be Ready all the same.
fn check_policies(workload: &Workload, objects: &[Value], gate: u16, app: u16) -> Result<()> {
    let name = name_of(workload.pod(), app);
    let covers = |port: &Value, number: u16| {
        let range = as_port(&port["port"]).map(|first| first..=as_port(&port["endPort"]).unwrap_or(first));
        is_tcp(port) && range.is_some_and(|range| range.contains(&number))
    };
    let policies = objects.iter().filter(|object| {
        object["kind"] == "NetworkPolicy"
            && is_in(object, workload.namespace.as_deref())
            && has_labels(workload.pod(), &object["spec"]["podSelector"]["matchLabels"])
    });
    for policy in policies {
        for ports in list(&policy["spec"]["ingress"]).iter().map(|rule| list(&rule["ports"])) {
            let admits_gate =
                ports.iter().any(|port| covers(port, gate) || name.is_some_and(|name| port["port"] == name));
            ensure!(
                admits_gate || !ports.iter().any(|port| covers(port, app)),
                "{} admits port {app} by number, and would shut callers out of the gate; let it admit {gate} too",
                title(policy)
            );
        }
    }
    Ok(())
}

fn name_of(pod: &Value, port: u16) -> Option<&str> {
    containers(pod).iter().find_map(|container| entry(container, port)?["name"].as_str())
}

fn containers(pod: &Value) -> &[Value] {
    list(&pod["spec"]["containers"])
}

pub fn is_headless(service: &Value) -> bool {
    service["spec"]["clusterIP"] == "None"
}

fn selected_by<'a>(service: &Value, objects: &'a [Value]) -> Vec<&'a Value> {
    let serves = |object: &&Value| object["kind"] != "Job";
    let is_selected = |it: &&Value| selects(service, it["metadata"]["namespace"].as_str(), &it["spec"]["template"]);
    objects.iter().filter(serves).filter(is_selected).collect()
}

fn selects(service: &Value, namespace: Option<&str>, pod: &Value) -> bool {
    let selector = &service["spec"]["selector"];
    let has_selector = selector.as_object().is_some_and(|labels| !labels.is_empty());
    service["kind"] == "Service" && has_selector && is_in(service, namespace) && has_labels(pod, selector)
}

/// An object without a namespace may be applied to any.
fn is_in(object: &Value, namespace: Option<&str>) -> bool {
    object["metadata"]["namespace"].as_str().zip(namespace).is_none_or(|(its, ours)| its == ours)
}

fn has_labels(pod: &Value, labels: &Value) -> bool {
    labels.as_object().into_iter().flatten().all(|(key, value)| pod["metadata"]["labels"][key] == *value)
}
