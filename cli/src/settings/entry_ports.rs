//! The further ports that a registry entry names: the gRPC server's and the actuator's.

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::ports::{self, Ports};
use super::url::Endpoint;

/// Completes `grpc_port` and `management_port` in each section, so that callers come through the gate.
pub(super) fn complete(sections: &mut [Value], ports: &Ports, probe: &Value, callouts: &[Endpoint]) -> Result<()> {
    let probed = callouts.iter().find(|endpoint| probe["cluster"] == endpoint.cluster);
    let actuator = probed
        .filter(|endpoint| ["localhost", "127.0.0.1", "::1"].contains(&endpoint.host.as_str()))
        .zip(probe["path"].as_str().and_then(actuator_path));
    // A gRPC probe of another port, or an HTTP probe of this one, shows that it is not the gRPC server's.
    let sole_further = match ports.further[..] {
        [only] if probed.is_none_or(|endpoint| endpoint.http2 == (endpoint.port == only.app)) => Some(only.traffic),
        _ => None,
    };
    for section in sections {
        match take_port(section, "grpc_port", "gRPC_port").map(|port| (port, gated(ports, port))) {
            Some((port, None)) => {
                bail!("registry.grpc_port: gRPC callers of {port} would go around the gate; give it an --also-port")
            }
            Some((_, Some(port))) => section["grpc_port"] = json!(port),
            None => fill(section, "grpc_port", "gRPC_port", sole_further),
        }
        if section["kind"] == "consul" {
            continue;
        }
        match (take_port(section, "management_port", "management.port"), actuator) {
            (Some(port), _) => section["management_port"] = json!(gated(ports, port).unwrap_or(port)),
            (None, Some((endpoint, path))) => {
                let port = gated(ports, endpoint.port).unwrap_or(endpoint.port);
                fill(section, "management_port", "management.port", Some(port));
                if path != "/actuator" && section["management_path"].is_null() {
                    section["management_path"] = json!(format!("{path}/"));
                }
            }
            (None, None) => {}
        }
    }
    Ok(())
}

/// What stands before `/health` in the path of a probe.
fn actuator_path(path: &str) -> Option<&str> {
    path.strip_suffix("/readiness").unwrap_or(path).strip_suffix("/health")
}

/// The port of Envoy that is this one, or leads to it.
fn gated(ports: &Ports, port: u16) -> Option<u16> {
    let mut pairs = ports.further.iter().map(|pair| (pair.traffic, pair.app)).chain([(ports.traffic, ports.app)]);
    pairs.find(|(traffic, app)| port == *traffic || port == *app).map(|(traffic, _)| traffic)
}

/// The port that the user gave, as a key or as metadata. Anything else stays, for the filter to judge.
fn take_port(section: &mut Value, key: &str, name: &str) -> Option<u16> {
    let read = |value: &Value| ports::parse(&value.as_str().map_or_else(|| value.to_string(), String::from)).ok();
    if !section[key].is_null() {
        return section.get(key).and_then(read);
    }
    let metadata = section.get_mut("metadata")?.as_object_mut()?;
    let port = read(metadata.get(name)?)?;
    metadata.remove(name);
    Some(port)
}

fn fill(section: &mut Value, key: &str, name: &str, port: Option<u16>) {
    if let Some(port) = port.filter(|_| section[key].is_null() && section["metadata"][name].is_null()) {
        section[key] = json!(port);
    }
}
