//! Nacos, through its v1 API, or its v3 client API where v1 is gone.
//!
//! v1 comes first because a cluster forwards only v1 writes to the node that owns the instance. InstanceList are
//! changed by POST alone: a PUT lands in the operator's override store and outlives a quick restart.

use serde::Deserialize;
use serde_json::{Value, json};

use super::instance::text_fields;
use super::{
    Codec, Host, IdleRenewal, Instance, Listing, Meaning, Presence, Profile, Query, Server, Session, UNEXPECTED_REPLY,
    encode, parse_ip,
};
use crate::http::{Call, Reply, field, is_header_safe};
use crate::{Millis, SECOND};

pub(super) struct Nacos;

const PROFILE: Profile = Profile {
    name: "Nacos",
    base_path: "/nacos",
    heartbeat: 5 * SECOND,
    callers_stale_for: 37 * SECOND,
    min_wait: 50 * SECOND,
    fails_over: true,
    beats_after_write: false,
    // r-nacos gives a new entry the metadata of the last one at its address.
    writes_twice: true,
    // On r-nacos a heartbeat re-creates a lost entry as enabled.
    idle_renewal: IdleRenewal::Write,
    own_keys: &["username", "password", "namespace", "group", "nacos_cluster"],
};

/// Always registered, so an entry without it was made up by the server from a heartbeat.
const SOURCE_KEY: &str = "preserved.register.source";

const V1_BEAT_ACCEPTED: u64 = 10200;
const V1_UNKNOWN_INSTANCE: u64 = 20404;
const V3_SUCCESS: u64 = 0;
const V3_UNKNOWN_INSTANCE: u64 = 21003;

impl Codec for Nacos {
    fn profile(&self) -> &'static Profile {
        &PROFILE
    }

    fn needs_login(&self, server: &Server, session: &Session, now: Millis) -> bool {
        server.username.is_some() && now >= session.login_due
    }

    fn needs_audits(&self, session: &Session) -> bool {
        !session.newer_api && !session.no_audits
    }

    fn request(&self, query: Query, server: &Server, session: &Session) -> Call {
        let v3 = session.newer_api;
        let path = if v3 { "/v3/client/ns/instance" } else { "/v1/ns/instance" };
        let id = |instance| identity(server, instance);
        let list = |service| format!("{path}/list?{}&healthyOnly=false", service_key(server, service));
        let call = match query {
            Query::Login => return login_request(server, session),
            Query::Write(instance, listing) => {
                let enabled = listing.presence == Presence::Up;
                Call::new("POST", format!("{path}?{}&{}&enabled={enabled}", id(instance), details(instance, listing)))
            }
            Query::Adjust(instance, listing) => {
                Call::new("POST", format!("{path}?{}&{}", id(instance), details(instance, listing)))
            }
            Query::Beat(instance) if v3 => Call::new("POST", format!("{path}?{}&heartBeat=true", id(instance))),
            Query::Beat(instance) => Call::new("PUT", format!("{path}/beat?{}", id(instance))),
            Query::Audit(instance) => {
                Call::new("GET", format!("{path}?{}&cluster={}", id(instance), encode(&instance.nacos_cluster)))
            }
            Query::Remove(instance) => Call::new("DELETE", format!("{path}?{}", id(instance))),
            Query::Verify(instance) => {
                let key = if v3 { "clusterName" } else { "clusters" };
                Call::new("GET", format!("{}&{key}={}", list(&instance.service), encode(&instance.nacos_cluster)))
            }
            Query::List(service) => Call::new("GET", list(service)),
        };
        match &session.token {
            Some(token) => call.with_header("authorization", format!("Bearer {token}")),
            None => call,
        }
    }

    fn interpret(&self, query: Query, reply: &Reply, server: &Server, session: &mut Session, now: Millis) -> Meaning {
        match (query, reply.status) {
            (Query::Login, _) => read_login(reply, session, now),
            (Query::Audit(instance), _) => read_audit(instance, reply, session),
            (_, 404 | 410 | 501) => {
                session.newer_api = !session.newer_api;
                Meaning::Retry("neither the v1 nor the v3 API is there; check registry.base_path")
            }
            (_, 401 | 403) if server.username.is_some() => {
                session.login_due = 0;
                Meaning::Retry("check registry.username, registry.password and the user's permissions")
            }
            (_, 401 | 403) => Meaning::Failed("set registry.username and registry.password"),
            (_, 200) => read_success(query, reply).unwrap_or(Meaning::Failed(UNEXPECTED_REPLY)),
            _ => Meaning::Failed(""),
        }
    }
}

fn service_key(server: &Server, service: &str) -> String {
    format!(
        "serviceName={}&groupName={}&namespaceId={}",
        encode(service),
        encode(&server.group),
        encode(&server.namespace)
    )
}

fn identity(server: &Server, instance: &Instance) -> String {
    format!(
        "{}&clusterName={}&ip={}&port={}&ephemeral=true",
        service_key(server, &instance.service),
        encode(&instance.nacos_cluster),
        encode(&instance.url_host()),
        instance.port
    )
}

fn details(instance: &Instance, listing: Listing) -> String {
    let mut metadata = instance.metadata_in(listing);
    let mut add = |key: &str, value: String| {
        metadata.entry(key.into()).or_insert(value);
    };
    add(SOURCE_KEY, "LAMEDUCK".into());
    if instance.secure {
        add("secure", "true".into());
    }
    if instance.heartbeat > PROFILE.heartbeat {
        add("preserved.heart.beat.interval", instance.heartbeat.to_string());
        add("preserved.heart.beat.timeout", (3 * instance.heartbeat).to_string());
        add("preserved.ip.delete.timeout", (6 * instance.heartbeat).to_string());
    }
    let weight = match instance.weight_in(listing) {
        // r-nacos takes a weight of exactly 1 for "unchanged", which would leave a ramp short of its end.
        1.0 if instance.ramps_weight() => 1.000_001,
        weight => weight,
    };
    format!("weight={}&healthy=true&metadata={}", json!(weight), encode(&json!(metadata).to_string()))
}

fn login_request(server: &Server, session: &Session) -> Call {
    let path = if session.newer_login { "/v3/auth/user/login" } else { "/v1/auth/users/login" };
    let [username, password] = [&server.username, &server.password].map(|text| encode(text.as_deref().unwrap_or("")));
    Call::new("POST", path.into())
        .with_body("application/x-www-form-urlencoded", format!("username={username}&password={password}"))
}

fn read_login(reply: &Reply, session: &mut Session, now: Millis) -> Meaning {
    // Whatever comes of it, the next query goes out: a server with auth off may refuse logins and need none.
    session.login_due = now + 60 * SECOND;
    match (reply.status, reply.json::<Value>()) {
        (404 | 410 | 501, _) => {
            session.newer_login = !session.newer_login;
            // Once round both routes, not for ever.
            if session.newer_login {
                session.login_due = 0;
            }
            Meaning::Retry("no login route is there; check registry.base_path")
        }
        (200, Some(login)) => {
            session.token =
                field(&login, &["accessToken"]).as_str().filter(|token| is_header_safe(token)).map(String::from);
            let lifetime = field(&login, &["tokenTtl"]).as_u64().unwrap_or(300).clamp(2, 86_400) * SECOND;
            session.login_due = now + lifetime * 4 / 5;
            // It may have been the old token that was refused.
            session.no_audits = false;
            Meaning::Done
        }
        (200, None) => Meaning::Failed(UNEXPECTED_REPLY),
        (502.., _) => Meaning::Failed(""),
        _ => Meaning::Failed("check registry.username and registry.password"),
    }
}

/// Only r-nacos needs the audit, so a server that refuses it is not in error.
fn read_audit(instance: &Instance, reply: &Reply, session: &mut Session) -> Meaning {
    let entry = reply.json::<NacosInstance>().filter(|_| reply.status == 200);
    // Alibaba's server leaves `enabled` out here, so an operator's "offline" would look like a made-up entry.
    let is_alibabas = entry.as_ref().is_some_and(|entry| entry.enabled.is_none());
    session.no_audits = is_alibabas || matches!(reply.status, 403 | 410 | 501);
    match entry {
        Some(entry) if entry.is_made_up(instance) => Meaning::Forgotten,
        _ => Meaning::Done,
    }
}

#[derive(Deserialize)]
struct InstanceList {
    #[serde(alias = "data")]
    hosts: Vec<NacosInstance>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct NacosInstance {
    ip: String,
    port: u32,
    weight: Option<f64>,
    healthy: Option<bool>,
    enabled: Option<bool>,
    cluster_name: Option<String>,
    #[serde(default)]
    metadata: Value,
}

impl NacosInstance {
    fn is(&self, instance: &Instance) -> bool {
        parse_ip(&self.ip) == Some(instance.ip)
            && self.port == u32::from(instance.port)
            && self.cluster_name.as_ref().is_none_or(|name| *name == instance.nacos_cluster)
    }

    /// r-nacos makes an entry from a heartbeat with weight 1, and with no metadata or the last that it saw.
    fn is_made_up(&self, instance: &Instance) -> bool {
        let has_lost_weight = self.weight == Some(1.0) && (instance.ramps_weight() || instance.weight as f32 != 1.0);
        self.enabled == Some(true) && (has_lost_weight || field(&self.metadata, &[SOURCE_KEY]).is_null())
    }

    fn into_callable(self) -> Option<Host> {
        let weight = self.weight.unwrap_or(1.0);
        let port = self.port.try_into().ok()?;
        (self.healthy != Some(false) && self.enabled != Some(false) && weight > 0.0).then(|| Host {
            nacos_cluster: self.cluster_name,
            ..Host::new(self.ip, port, weight, text_fields(&self.metadata))
        })
    }
}

/// A 200 proves nothing by itself: a proxy's default page has one too.
fn read_success(query: Query, reply: &Reply) -> Option<Meaning> {
    Some(match query {
        Query::List(_) => Meaning::Hosts(
            reply.json::<InstanceList>()?.hosts.into_iter().filter_map(NacosInstance::into_callable).collect(),
        ),
        Query::Verify(instance) if reply.json::<InstanceList>()?.hosts.iter().any(|entry| entry.is(instance)) => {
            Meaning::StillListed
        }
        Query::Verify(_) => Meaning::Done,
        _ if reply.body.trim_ascii() == b"ok" => Meaning::Done,
        _ => match (field(&reply.json()?, &["code"]).as_u64()?, query) {
            (V1_BEAT_ACCEPTED | V3_SUCCESS, _) => Meaning::Done,
            (V1_UNKNOWN_INSTANCE | V3_UNKNOWN_INSTANCE, Query::Beat(_)) => Meaning::Forgotten,
            _ => Meaning::Failed(""),
        },
    })
}
