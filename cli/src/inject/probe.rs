//! The app's readiness probe, as lameduck's own.

use anyhow::{Context, Result, bail, ensure};
use lameduck_cli::address::Address;
use lameduck_cli::settings::{Settings, literal};
use serde_json::{Map, json};

use super::app::App;
use super::views::{Call, Probe};

const ADVICE: &str = "give a path, a URL, grpc or tcp as --ready or lameduck/ready";

/// Sets `ready` and `readiness`, unless the user has said what to ask. Returns the values that it took from the probe's
/// headers and query.
pub fn adopt(app: &App, settings: &mut Settings, warnings: &mut Vec<String>) -> Result<Vec<String>> {
    let probe = app.container.readiness_probe.as_ref();
    let get = probe.and_then(|probe| probe.http_get.as_ref());
    if let Some(get) = get.filter(|get| get.scheme == "HTTPS" && *settings.protocol.written() != "tcp") {
        let advice = "give tcp as --protocol and --ready, or as lameduck/protocol and lameduck/ready";
        ensure!(address(app, get)?.port != app.port, "port {} speaks TLS; {advice}", app.port);
    }
    let says_what_to_ask = ["path", "grpc", "tcp"].iter().any(|key| !settings.readiness.written()[key].is_null());
    if says_what_to_ask || settings.ready.is_set() {
        return Ok(Vec::new());
    }
    let Some(probe) = probe else {
        warnings.push("it has no readinessProbe, so it counts as ready once its port is open".into());
        settings.ready.set("tcp");
        return Ok(Vec::new());
    };
    let ready = literal(&question(app, probe)?);
    settings.ready.set(ready.as_str());

    // lameduck asks every second, but gives a failing app as long as the kubelet did.
    let or = |number: Option<u64>, default| number.filter(|number| *number > 0).unwrap_or(default);
    let patience = or(probe.period_seconds, 10).saturating_mul(or(probe.failure_threshold, 3) - 1);
    let mut readiness = json!({ "failure_threshold": patience.max(3) });
    if get.is_some() {
        readiness["status_only"] = json!(true);
    }
    if let Some(passes) = probe.success_threshold.filter(|passes| *passes > 1) {
        readiness["success_threshold"] =
            json!(or(probe.period_seconds, 10).saturating_mul(passes - 1).saturating_add(1));
    }
    if let Some(timeout) = probe.timeout_seconds.filter(|timeout| *timeout > 3) {
        readiness["timeout"] = json!(format!("{timeout}s"));
    }
    let headers = || get.into_iter().flat_map(|get| &get.http_headers);
    if headers().next().is_some() {
        let headers = headers().map(|header| (header.name.to_lowercase(), json!(literal(&header.value))));
        readiness["headers"] = headers.collect::<Map<_, _>>().into();
    }
    settings.readiness.set_default(readiness);
    let in_query = ready.split(['?', '&']).filter_map(|pair| Some(pair.split_once('=')?.1.to_owned()));
    Ok(in_query.chain(headers().map(|header| literal(&header.value))).collect())
}

/// As `--ready` takes it.
fn question(app: &App, probe: &Probe) -> Result<String> {
    Ok(match (&probe.http_get, &probe.grpc, &probe.tcp_socket) {
        (Some(get), ..) => {
            ensure!(
                get.scheme != "HTTPS",
                "its readinessProbe uses HTTPS with a certificate that nothing checks; {ADVICE}"
            );
            match (address(app, get)?, get.path.trim_start_matches('/')) {
                (address, path) if address == Address::loopback(app.port) => format!("/{path}"),
                (address, path) => format!("http://{address}/{path}"),
            }
        }
        (_, Some(grpc), _) => format!("grpc://{}/{}", address(app, grpc)?, grpc.service),
        (_, _, Some(tcp)) => format!("tcp://{}/", address(app, tcp)?),
        _ => bail!("its readinessProbe runs a command, which the sidecar cannot; {ADVICE}"),
    })
}

fn address(app: &App, call: &Call) -> Result<Address> {
    let port = call.port.as_ref().and_then(|port| app.container.number_of(port));
    let port = port.context("readinessProbe: the container has no such port")?;
    Ok(if call.host.is_empty() { Address::loopback(port) } else { Address { host: call.host.clone(), port } })
}
