//! Which service a gateway sends each path to.

use anyhow::{Context, Result, ensure};
use lameduck::registry::Kind;
use serde::Serialize;
use serde_json::{Value, json};

use super::registry::Registry;
use super::sources::Sources;

/// Beyond this many, two reads a second of each would cost a tenth of a core and more.
const FEW_SERVICES: usize = 250;

#[derive(Debug, Clone, Serialize)]
pub struct Route {
    /// Ends in `/`, which is all that the service sees of it.
    pub prefix: String,
    pub service: String,
}

/// The longest prefix comes first, because Envoy takes the first that matches.
pub(super) fn routes(sources: &mut Sources, service: Option<String>) -> Result<Vec<Route>> {
    let mut routes = sources.list("route", parse)?.concat();
    routes.extend(service.map(|service| Route { prefix: "/".into(), service }));
    ensure!(!routes.is_empty(), "--gateway: needs --service, or a --route such as /payments/=payments");
    routes.sort_by(|one, other| other.prefix.cmp(&one.prefix));
    let name = sources.name("route");
    for pair in routes.windows(2) {
        ensure!(pair[0].prefix != pair[1].prefix, "{name}: {} has two services", pair[0].prefix);
    }
    Ok(routes)
}

/// Eureka answers from a cache of its own, so more reads would show nothing sooner.
pub(super) fn read_often_if_cheap(filter: &mut Value, routes: &[Route], registries: &[Registry]) {
    if routes.len() <= FEW_SERVICES && registries.iter().all(|registry| registry.kind != Kind::Eureka) {
        let written = std::mem::replace(filter, json!({ "discovery": { "interval": "500ms" } }));
        json_patch::merge(filter, &written);
    }
}

fn parse(text: &str) -> Result<Vec<Route>> {
    let route = |route: &str| {
        let parts =
            route.trim().split_once('=').filter(|(prefix, service)| prefix.starts_with('/') && !service.is_empty());
        let (prefix, service) = parts.context("takes a path prefix and a service, such as /payments/=payments")?;
        Ok(Route { prefix: format!("{}/", prefix.trim().trim_end_matches('/')), service: service.trim().into() })
    };
    text.split(',').map(route).collect()
}
