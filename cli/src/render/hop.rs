//! The way to the siblings: two listeners without a socket, and their clusters.

use serde_json::{Value, json};

use super::app::{self, App, to_cluster};
use super::bootstrap::{Part, with};
use super::clusters::{self, assignment, by_dns, carrying, no_limits, same_protocol};
use super::headers::{APP, HOP_REFUSED, PEER, REFUSED, RELAY, RELAYED, WAITING, add, any_path, append, is_present};
use super::instances;
use super::listener::{listener, router, transparent, virtual_host};
use super::retry::{self, Tries};
use crate::plan::{Plan, Siblings};

pub const HOP: &str = "hop";
pub const SECOND_LOOK: &str = "second_look";
const SIBLINGS: &str = "siblings";

pub fn endpoint(listener: &str) -> Value {
    json!({ "endpoint": { "address": { "envoy_internal_address": { "server_listener_name": listener } } } })
}

pub fn hop(plan: &Plan) -> Part {
    let host = json!({ "request_body_buffer_limit": plan.retry_buffer, "routes": [to_siblings(&[])] });
    Part {
        comment: "A retry cannot change its cluster, so this lets the siblings stand as one endpoint beside the app.",
        value: internal(HOP, json!({}), virtual_host(SIBLINGS, host), json!([router()])),
    }
}

/// It sends the request to a sibling, holds it, or lets it in by the routes of `to_app` if the app is back.
pub fn second_look(plan: &Plan, to_app: Vec<Value>, gate: Value) -> Part {
    let routes = [vec![to_siblings(&[is_present(RELAY)])], to_app].concat();
    let host =
        virtual_host("siblings_or_app", json!({ "request_body_buffer_limit": plan.retry_buffer, "routes": routes }));
    let routes = with(json!({ "request_headers_to_remove": [RELAY, WAITING, PEER, APP] }), host);
    // Envoy sees a caller leave only once it has read the whole body, and 1.36 holds no more of one than this.
    let buffer = json!({ "per_connection_buffer_limit_bytes": plan.retry_buffer });
    Part {
        comment: "A retry does not pass the gate, so the gate stands here once more. Keep it the same as the first.",
        value: internal(SECOND_LOOK, buffer, routes, gate),
    }
}

/// The routes from the second look to an app.
pub fn to_app(app: &App) -> Vec<Value> {
    let keys = |caller| {
        json!({
            "request_headers_to_remove": [PEER, RELAYED],
            "response_headers_to_remove": [REFUSED, HOP_REFUSED],
            "route": app.action(caller),
        })
    };
    app::routes(&app.only, keys)
}

fn to_siblings(only: &[Value]) -> Value {
    // Other lanes and cold siblings have lower priorities.
    let policy = with(retry::on_another_instance(Tries(4, "0.002s", "0.02s")), retry::next_priority(3));
    json!({
        "match": any_path(only),
        // A digit more for each hop.
        "request_headers_to_add": [add(RELAYED, &format!("1%REQ({RELAYED})%"), "OVERWRITE_IF_EXISTS_OR_ADD")],
        // A refusal leaves here under a name of its own, which is taken out of every reply that comes in.
        "response_headers_to_remove": [HOP_REFUSED],
        "response_headers_to_add": [append(HOP_REFUSED, &format!("%RESP({REFUSED})%"))],
        "route": with(to_cluster(SIBLINGS), json!({ "retry_policy": policy })),
    })
}

fn internal(name: &str, keys: Value, routes: Value, filters: Value) -> Value {
    let unreachable =
        retry::mark_unreachable(&["UF", "UH"], &[append("retry-after", "1"), append(HOP_REFUSED, "unreachable")]);
    let http =
        transparent(json!({ "local_reply_config": unreachable, "route_config": routes, "http_filters": filters }));
    listener(name, with(json!({ "internal_listener": {}, "drain_type": "MODIFY_ONLY" }), keys), http)
}

pub fn clusters(siblings: &Siblings) -> [Part; 2] {
    let (comment, source) = match siblings {
        Siblings::Balancer(address) => (
            "A load balancer before the instances. If it picks this one, the closed gate refuses and Envoy tries again.",
            with(by_dns(), json!({ "load_assignment": assignment(SIBLINGS, &[clusters::endpoint(address)]) })),
        ),
        _ => (
            "The service's callable instances, less this one. The control listener holds each poll until they change.",
            instances::from_registry("control", "1s"),
        ),
    };
    [
        Part {
            comment: "The way to the listener of that name.",
            value: carrying(SECOND_LOOK, &[endpoint(SECOND_LOOK)], same_protocol(json!({}))),
        },
        Part { comment, value: instances::cluster(SIBLINGS, no_limits(), source) },
    ]
}
