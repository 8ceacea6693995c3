//! Pods that cannot have a sidecar of lameduck's own.

use super::inventory::Inventory;
use super::workload::Workload;

const ISTIO: &str = "sidecar.istio.io/inject";
const POD_SECURITY: &str = "pod-security.kubernetes.io/enforce";

pub fn of_pod(workload: &Workload, inventory: &Inventory) -> Vec<String> {
    let (pod, namespace) = (&workload.pod, inventory.namespace(workload.namespace.as_deref()));
    let is_opted = |word: &str| *pod.label(ISTIO) == word || *pod.annotation(ISTIO) == word;
    let has_istio = is_opted("true") || (namespace["labels"]["istio-injection"] == "enabled" && !is_opted("false"));
    let obstacles = [
        (pod.spec.host_network, "with hostNetwork, anything on the node could call the control API and drain it"),
        (pod.spec.os.name == "windows", "the sidecar runs only on Linux"),
        (has_istio, "it has an Istio sidecar; give --istio"),
    ];
    obstacles.into_iter().filter(|(applies, _)| *applies).map(|(_, reason)| reason.into()).collect()
}

pub fn of_capture(workload: &Workload, inventory: &Inventory) -> Vec<String> {
    let namespace = inventory.namespace(workload.namespace.as_deref());
    let level = namespace["labels"][POD_SECURITY].as_str().filter(|level| *level != "privileged");
    let forbidden = level.map(|level| format!("its namespace's Pod Security level {level} forbids NET_ADMIN"));
    let linkerd =
        (workload.pod.annotation("linkerd.io/inject") == "enabled").then(|| "Linkerd captures its ports".into());
    forbidden.into_iter().chain(linkerd).map(|reason| format!("{reason}; give --no-capture")).collect()
}
