//! What the callouts reach: Nacos, the app, Envoy's admin port and a target for hooks, and the way there.

use std::collections::BTreeMap;

use lameduck::Millis;
use lameduck::http::{Call, CallResult, Reply};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

/// The access token that the fake Nacos hands out.
pub const NACOS_TOKEN: &str = "issued-secret";

pub fn reply(status: u16, body: impl Into<Vec<u8>>) -> CallResult {
    Ok(Reply { status, body: body.into() })
}

/// What Envoy makes up for a connection that is refused.
fn refusal() -> CallResult {
    reply(503, "upstream connect error or disconnect/reset before headers. reset reason: remote connection failure")
}

/// What the network does with one callout.
#[derive(Clone)]
pub struct Fate {
    /// When the server acts on it, if ever. That may be after the caller has given up.
    pub lands_after: Option<Millis>,
    /// Past the call's timeout, the caller gets Envoy's 504 instead.
    pub answered_after: Millis,
    /// What the caller gets in place of the server's reply.
    pub instead: Option<CallResult>,
}

impl Fate {
    pub const PROMPT: Self = Self::slow(2);
    pub const LOST: Self = Self { lands_after: None, answered_after: Millis::MAX, instead: None };

    /// The server acts and replies after this long.
    pub const fn slow(delay: Millis) -> Self {
        Self { lands_after: Some(delay), answered_after: delay, instead: None }
    }

    /// The call never reaches the server, and this comes back.
    pub fn intercepted(result: CallResult) -> Self {
        Self { lands_after: None, answered_after: 2, instead: Some(result) }
    }

    pub fn refused() -> Self {
        Self::intercepted(refusal())
    }
}

#[derive(Clone)]
pub struct Entry {
    pub enabled: bool,
    pub weight: f64,
    /// Percent-encoded JSON, as it was sent.
    metadata: String,
}

impl Entry {
    pub fn callable() -> Self {
        Self { enabled: true, weight: 1.0, metadata: "{}".into() }
    }

    fn as_json(&self, ip: &str, port: u16) -> Value {
        let metadata: Value = serde_json::from_slice(&percent_decode_str(&self.metadata).collect::<Vec<_>>()).unwrap();
        json!({ "ip": ip, "port": port, "enabled": self.enabled, "weight": self.weight, "metadata": metadata })
    }
}

/// The v1 API. As on r-nacos, a heartbeat re-creates a missing entry as callable, which is the harder case.
#[derive(Default)]
pub struct Nacos {
    /// By service, IP address and port.
    pub entries: BTreeMap<(String, String, u16), Entry>,
}

impl Nacos {
    /// The ports of the entries that callers would dial.
    pub fn callable_ports(&self) -> Vec<u16> {
        self.entries.iter().filter(|(_, entry)| entry.enabled).map(|((.., port), _)| *port).collect()
    }

    fn serve(&mut self, call: &Call) -> CallResult {
        let (path, query) = call.path.split_once('?').unwrap_or((&call.path, ""));
        let parameter = |name: &str| query.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
        let required = |name: &str| parameter(name).unwrap_or_else(|| panic!("no {name} in {}", call.path));
        let key = || (required("serviceName").into(), required("ip").into(), required("port").parse().unwrap());
        match (call.method.as_str(), path) {
            ("POST", "/nacos/v1/auth/users/login") => {
                reply(200, json!({ "accessToken": NACOS_TOKEN, "tokenTtl": 18000 }).to_string())
            }
            ("POST", "/nacos/v1/ns/instance") => {
                let enabled = parameter("enabled") != Some("false");
                let weight = required("weight").parse().unwrap();
                self.entries.insert(key(), Entry { enabled, weight, metadata: required("metadata").into() });
                reply(200, "ok")
            }
            ("PUT", "/nacos/v1/ns/instance/beat") => {
                self.entries.entry(key()).or_insert_with(Entry::callable);
                reply(200, r#"{"code":10200}"#)
            }
            ("DELETE", "/nacos/v1/ns/instance") => {
                self.entries.remove(&key());
                reply(200, "ok")
            }
            ("GET", "/nacos/v1/ns/instance/list") => {
                let service = required("serviceName");
                let listed = self.entries.iter().filter(|((name, ..), entry)| name == service && entry.enabled);
                let hosts: Vec<_> = listed.map(|((_, ip, port), entry)| entry.as_json(ip, *port)).collect();
                reply(200, json!({ "hosts": hosts }).to_string())
            }
            _ => reply(404, "not found"),
        }
    }
}

/// The clusters `nacos`, `app`, `admin` and `hooks`.
#[derive(Default)]
pub struct Outside {
    pub nacos: Nacos,
    /// Its health page answers 503.
    pub app_is_down: bool,
    /// It refuses connections.
    pub app_is_stopped: bool,
    /// The runtime flag `lameduck.drain`.
    pub flag_is_set: bool,
}

impl Outside {
    pub(super) fn serve(&mut self, call: &Call) -> CallResult {
        match call.cluster.as_str() {
            "nacos" => self.nacos.serve(call),
            "app" if self.app_is_stopped => refusal(),
            "app" => reply(if self.app_is_down { 503 } else { 200 }, ""),
            "admin" => {
                let flag = self.flag_is_set;
                reply(200, format!(r#"{{"layers":[],"entries":{{"lameduck.drain":{{"final_value":"{flag}"}}}}}}"#))
            }
            "hooks" => reply(if call.path.starts_with("/failing") { 500 } else { 200 }, ""),
            _ => Err(lameduck::http::Failure::UnknownCluster),
        }
    }
}
