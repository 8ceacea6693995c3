//! The registry codecs for a caller that does its own I/O, as the `lameduck` command does.

use super::{Host, Link, Meaning, Query, Server};
use crate::http::{Call, CallResult};
use crate::step::Step;

/// The callable instances of a service. `send` makes one call to the registry node that `Call::cluster` names.
///
/// It logs in and finds the API as the filter does, and tries each node once. The error holds no secret.
pub fn list_instances(
    server: &Server,
    service: &str,
    send: &mut dyn FnMut(&Call) -> CallResult,
) -> Result<Vec<Host>, String> {
    let (mut link, mut step, query) = (Link::default(), Step::new(0, 0), Query::List(service));
    let mut failures = 0;
    while failures < server.clusters.len() {
        let (call, sent) = link.prepare(query, server, step.now);
        match link.receive(sent, query, &send(&call), server, &mut step) {
            Meaning::Hosts(hosts) => return Ok(hosts),
            Meaning::Retry(_) => {}
            _ => failures += 1,
        }
    }
    Err(link.error.text.unwrap_or_default())
}
