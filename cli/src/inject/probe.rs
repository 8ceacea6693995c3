//! The app's readiness probe, as lameduck's own.

use anyhow::{Context, Result, bail, ensure};
use lameduck_cli::plan::Pod;
use lameduck_cli::settings::{Settings, literal};
use serde_json::{Map, Value, json};

use super::app::{App, port_of};
use super::workload::Workload;
use super::{list, text};

const ADVICE: &str = "give a path, a URL, grpc or tcp as --ready or lameduck/ready";

/// Sets `ready` and `readiness` in the settings, unless the user has said what to ask.
pub fn adopt(app: &App, workload: &mut Workload, settings: &mut Settings) -> Result<Pod> {
    let container = app.container(workload);
    let (probe, get) = (&container["readinessProbe"], &container["readinessProbe"]["httpGet"]);
    let port =
        |call: &Value| port_of(container, &call["port"]).context("readinessProbe: the container has no such port");
    if get["scheme"] == "HTTPS" {
        ensure!(port(get)? != app.port, "port {} speaks TLS, which the gate does not pass", app.port);
    }
    let says_what_to_ask = ["path", "grpc", "tcp"].iter().any(|key| !settings.readiness.written()[key].is_null());
    if says_what_to_ask || settings.ready.is_set() {
        return Ok(Pod::default());
    }
    if probe.is_null() {
        workload.warnings.push("it has no readinessProbe, so it counts as ready once its port is open".into());
        settings.ready.set("tcp");
        return Ok(Pod::default());
    }

    let url = |scheme: &str, call: &Value, path: &str| {
        let host = call["host"].as_str().filter(|host| !host.is_empty()).unwrap_or("127.0.0.1");
        Ok::<_, anyhow::Error>(format!("{scheme}://{host}:{}/{}", port(call)?, path.trim_start_matches('/')))
    };
    let ready = if get.is_object() {
        ensure!(
            get["scheme"] != "HTTPS",
            "its readinessProbe uses HTTPS with a certificate that nothing checks; {ADVICE}"
        );
        let url = url("http", get, text(&get["path"]))?;
        url.strip_prefix(&format!("http://127.0.0.1:{}/", app.port)).map(|path| format!("/{path}")).unwrap_or(url)
    } else if probe["grpc"].is_object() {
        url("grpc", &probe["grpc"], text(&probe["grpc"]["service"]))?
    } else if probe["tcpSocket"].is_object() {
        url("tcp", &probe["tcpSocket"], "")?
    } else {
        bail!("its readinessProbe runs a command, which the sidecar cannot; {ADVICE}")
    };
    let ready = literal(&ready);
    settings.ready.set(ready.as_str());

    // lameduck asks every second, but gives a failing app as long as the kubelet did.
    let number = |key: &str, default| probe[key].as_u64().filter(|number| *number > 0).unwrap_or(default);
    let patience = number("periodSeconds", 10).saturating_mul(number("failureThreshold", 3) - 1);
    let mut readiness = json!({ "failure_threshold": patience.max(3) });
    if number("timeoutSeconds", 1) > 3 {
        readiness["timeout"] = json!(format!("{}s", probe["timeoutSeconds"]));
    }
    let header = |header: &Value| (text(&header["name"]).to_lowercase(), json!(literal(text(&header["value"]))));
    let headers: Map<_, _> = list(&get["httpHeaders"]).iter().map(header).collect();
    let public = ready.split(['?', '&']).map(|pair| pair.split_once('=').map_or(pair, |(_, value)| value));
    let public = public.chain(headers.values().map(text)).map(String::from).collect();
    if !headers.is_empty() {
        readiness["headers"] = headers.into();
    }
    settings.readiness.set_default(readiness);
    Ok(Pod { public })
}
