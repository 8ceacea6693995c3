//! Clusters of a service's instances, and how an instance shows that it is the one that was meant.

use serde_json::{Value, json};

use super::bootstrap::with;
use super::clusters::{mutating, same_protocol};
use super::headers::{IDENTIFY, REFUSED, RELAYED, SERVICE, any_path, append, equals, is_present};
use super::plugin::no_gate;

const IDENTITY: &str = "lameduck-sidecar";
/// The service that an entry is for, if it has a sidecar.
const SERVICE_OF_ENTRY: &str = "%UPSTREAM_METADATA(lameduck:service)%";

/// `source` has the keys that say where its endpoints come from.
pub fn cluster(name: &str, limits: Value, source: Value) -> Value {
    let keys = json!({
        // An instance's Envoy accepts at once however busy its app is, and a failed connect is tried elsewhere.
        "connect_timeout": "1s",
        "circuit_breakers": limits,
        // One failed connection takes an instance out for 2 s, unless it is the last. A refusal does not: an instance that
        // has just come back would still be out when the next one closes.
        "outlier_detection": {
            "split_external_local_origin_errors": true,
            "consecutive_local_origin_failure": 1,
            "enforcing_consecutive_5xx": 0,
            "enforcing_local_origin_success_rate": 0,
            "max_ejection_percent": 99,
            "base_ejection_time": "2s",
            "max_ejection_time": "2s",
            "interval": "1s",
            "enforcing_success_rate": 0,
        },
        "typed_extension_protocol_options": protocol(),
    });
    with(with(json!({ "name": name }), source), keys)
}

fn protocol() -> Value {
    // A sidecar of another service refuses.
    let name_the_service = json!([{ "remove": SERVICE }, { "append": append(SERVICE, SERVICE_OF_ENTRY) }]);
    same_protocol(json!({
        "http_filters": mutating(json!({ "request_mutations": name_the_service })),
        "common_http_protocol_options": {
            "idle_timeout": "0.4s",
            // New requests then leave a connection whose peer has vanished. Pings would cut open ones when they are late.
            "max_connection_duration": "1s",
        },
    }))
}

/// Endpoints from the registry, by way of the filter behind the cluster `filter`. `idle` is the time between two health
/// checks while the cluster has had no request.
pub fn from_registry(filter: &str, idle: &str) -> Value {
    json!({
        "type": "EDS",
        "eds_cluster_config": { "eds_config": {
            // Listeners start after clusters, so there is no answer to wait for.
            "initial_fetch_timeout": "0.001s",
            "api_config_source": {
                "api_type": "REST",
                "transport_api_version": "V3",
                "cluster_names": [filter],
                "refresh_delay": "0.05s",
                // Longer than the 20 s for which a poll is held.
                "request_timeout": "30s",
            },
        } },
        "health_checks": [identification(idle)],
        "ignore_health_on_host_removal": true,
        "common_lb_config": {
            // By default, Envoy tries the failed ones too once they are many.
            "healthy_panic_threshold": { "value": 0 },
            "ignore_new_hosts_until_first_hc": true,
            // By default, the workers hear of a check's result a second late.
            "update_merge_window": "0s",
        },
    })
}

/// An entry that says that it has a sidecar is used only while a sidecar of its service answers at its address.
fn identification(idle: &str) -> Value {
    let in_hexadecimal: String = IDENTITY.bytes().map(|byte| format!("{byte:02x}")).collect();
    json!({
        "interval": "1s",
        "no_traffic_interval": idle,
        "unhealthy_interval": "0.25s",
        "unhealthy_edge_interval": "0.25s",
        "timeout": "3s",
        "unhealthy_threshold": 1,
        "healthy_threshold": 1,
        "http_health_check": {
            "host": "localhost",
            "path": "/",
            "method": "OPTIONS",
            // With the last, an older sidecar answers by itself.
            "request_headers_to_add": [append(IDENTIFY, "1"), append(SERVICE, SERVICE_OF_ENTRY), append(RELAYED, "check")],
            "receive": [{ "text": in_hexadecimal }],
        },
    })
}

/// The first routes of a gated port, which siblings and gateways meet.
pub fn checks(service_ids: &[String]) -> Vec<Value> {
    let is_not = |id: &String| with(equals(SERVICE, id), json!({ "invert_match": true }));
    let is_for_another: Vec<_> = [is_present(SERVICE)].into_iter().chain(service_ids.iter().map(is_not)).collect();
    vec![
        // Addresses are reused, so the sender may mean another service that was here before.
        json!({
            "match": any_path(&is_for_another),
            "typed_per_filter_config": no_gate(),
            "response_headers_to_add": [append(REFUSED, "misdirected")],
            "direct_response": { "status": 503, "body": { "inline_string": "another service has this address now\n" } },
        }),
        json!({
            "match": any_path(&[is_present(IDENTIFY), equals(":method", "OPTIONS")]),
            "typed_per_filter_config": no_gate(),
            "direct_response": { "status": 200, "body": { "inline_string": IDENTITY } },
        }),
        open_check(),
    ]
}

/// A leaving sibling asks whether this gate is open. A closed one has refused by now.
pub fn open_check() -> Value {
    let headers = [equals(RELAYED, "check"), equals(":method", "OPTIONS")];
    json!({ "match": any_path(&headers), "direct_response": { "status": 204 } })
}
