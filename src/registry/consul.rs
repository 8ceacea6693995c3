//! Consul's agent API, with a TTL check. Spring callers ignore health by default, so an instance that is not
//! callable is not registered at all.

use serde::Deserialize;
use serde_json::{Value, json};

use super::instance::text_fields;
use super::{
    Codec, Host, IdleRenewal, Instance, Listing, Meaning, Presence, Profile, Query, Server, Session, UNEXPECTED_REPLY,
    encode, parse_ip,
};
use crate::http::{Call, Reply, field};
use crate::problems::Problems;
use crate::{Millis, SECOND};

pub(super) struct Consul;

const PROFILE: Profile = Profile {
    name: "Consul",
    base_path: "",
    heartbeat: 5 * SECOND,
    callers_stale_for: 35 * SECOND,
    min_wait: 40 * SECOND,
    fails_over: false,
    beats_after_write: true,
    writes_twice: false,
    idle_renewal: IdleRenewal::None,
    own_keys: &["token"],
};

impl Codec for Consul {
    fn profile(&self) -> &'static Profile {
        &PROFILE
    }

    fn check(&self, instance: &Instance, problems: &mut Problems) {
        for (key, value) in &instance.metadata {
            let is_plain = key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
            problems.require(
                is_plain && (1..=128).contains(&key.len()) && !key.starts_with("consul-") && value.len() <= 512,
                &format!("registry.metadata.{key}"),
                "Consul takes keys of up to 128 letters, digits, \"-\" and \"_\" that do not start with \"consul-\", \
                 and values of up to 512 bytes",
            );
        }
    }

    fn request(&self, query: Query, server: &Server, _: &Session) -> Call {
        let call = match as_consul_does(query) {
            Query::Write(instance, listing) | Query::Adjust(instance, listing) => {
                Call::new("PUT", "/v1/agent/service/register".into())
                    .with_body("application/json", registration(instance, listing))
            }
            Query::Beat(instance) => Call::new("PUT", format!("/v1/agent/check/pass/service:{}", service_id(instance))),
            Query::Remove(instance) => {
                Call::new("PUT", format!("/v1/agent/service/deregister/{}", service_id(instance)))
            }
            Query::Audit(instance) | Query::Verify(instance) => {
                Call::new("GET", format!("/v1/agent/service/{}", service_id(instance)))
            }
            Query::List(service) => Call::new("GET", format!("/v1/health/service/{}?passing=true", encode(service))),
            Query::Login => Call::default(),
        };
        match &server.token {
            Some(token) => call.with_header("x-consul-token", token.clone()),
            None => call,
        }
    }

    fn interpret(&self, query: Query, reply: &Reply, _: &Server, _: &mut Session, _: Millis) -> Meaning {
        match (as_consul_does(query), reply.status) {
            (_, 401 | 403) => Meaning::Failed("check registry.token, which needs service:write on this service"),
            (Query::Beat(_), _) if says_unknown(reply) => Meaning::Forgotten,
            (Query::Remove(_) | Query::Verify(_), _) if says_unknown(reply) => Meaning::Done,
            (Query::Verify(_), 200) => Meaning::StillListed,
            (Query::List(_), 200) => match reply.json::<Vec<ServiceHealth>>() {
                Some(entries) => Meaning::Hosts(entries.iter().filter_map(host).collect()),
                None => Meaning::Failed(UNEXPECTED_REPLY),
            },
            (_, 200) if reply.body.is_empty() => Meaning::Done,
            (_, 200) => Meaning::Failed(UNEXPECTED_REPLY),
            _ => Meaning::Failed(""),
        }
    }
}

fn as_consul_does(query: Query) -> Query {
    match query {
        Query::Write(instance, listing) if listing.presence != Presence::Up => Query::Remove(instance),
        query => query,
    }
}

/// Agents before 1.11 answer 500 for an id that they do not know.
fn says_unknown(reply: &Reply) -> bool {
    let has = |phrase: &&str| String::from_utf8_lossy(&reply.body).contains(phrase);
    reply.status == 404
        || (reply.status == 500 && ["Unknown check", "Unknown service", "does not have associated TTL"].iter().any(has))
}

/// Made only of characters that need no encoding in a path.
fn service_id(instance: &Instance) -> String {
    let ip = instance.ip.to_string().replace(['.', ':'], "-");
    format!("{}-{ip}-{}", encode(&instance.service).replace('%', "_"), instance.port)
}

fn registration(instance: &Instance, listing: Listing) -> String {
    let mut metadata = instance.metadata_in(listing);
    metadata.entry("secure".into()).or_insert_with(|| instance.secure.to_string());
    json!({
        "ID": service_id(instance),
        "Name": instance.service,
        "Address": instance.ip.to_string(),
        "Port": instance.port,
        "Meta": metadata,
        "Weights": { "Passing": instance.whole_weight_in(listing), "Warning": 1 },
        "Check": {
            "CheckID": format!("service:{}", service_id(instance)),
            "TTL": format!("{}ms", 3 * instance.heartbeat),
            "Status": "passing",
            // The shortest that Consul honours; without it a crashed instance stays for ever.
            "DeregisterCriticalServiceAfter": "1m",
        },
    })
    .to_string()
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ServiceHealth {
    node: Value,
    service: Value,
}

fn host(ServiceHealth { node, service }: &ServiceHealth) -> Option<Host> {
    let own =
        field(service, &["Address"])
            .as_str()
            .filter(|address| !address.is_empty())
            .or(field(node, &["Address"]).as_str())?;
    let tagged =
        ["lan_ipv4", "lan_ipv6", "lan"].map(|tag| field(service, &["TaggedAddresses", tag, "Address"]).as_str());
    let ip = std::iter::once(own).chain(tagged.into_iter().flatten()).find(|address| parse_ip(address).is_some());
    let port = field(service, &["Port"]).as_u64()?.try_into().ok()?;
    let weight = field(service, &["Weights", "Passing"]).as_f64().unwrap_or(1.0);
    Some(Host::new(ip.unwrap_or(own).into(), port, weight, text_fields(field(service, &["Meta"]))))
}
