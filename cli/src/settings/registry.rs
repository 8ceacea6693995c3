//! A registry's URL, and how it becomes clusters and the filter's `registry` section.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs, UdpSocket};

use anyhow::{Context, Result, bail, ensure};
use lameduck::registry::Kind;
use serde_json::{Map, Value, json};

use super::url::{Endpoint, Url, decode};

const EXAMPLE: &str = "nacos://10.0.0.2:8848";

#[derive(Debug, Clone)]
pub struct Registry {
    pub kind: Kind,
    /// The servers to fail over through.
    pub endpoints: Vec<Endpoint>,
}

impl Registry {
    /// Replaces the section's `url` with the filter's keys. Those that the section has already stay.
    pub(super) fn from_section(section: &mut Map<String, Value>, index: usize) -> Result<Self> {
        ensure!(
            !section.contains_key("kind") && !section.contains_key("cluster"),
            "takes `url: {EXAMPLE}` in place of kind and cluster"
        );
        let url = section.remove("url").with_context(|| format!("needs a URL such as {EXAMPLE}"))?;
        let url = Url::parse(url.as_str().unwrap_or_default(), EXAMPLE)?;
        let (name, transport) = url.scheme.split_once('+').unwrap_or((&url.scheme, "http"));
        let (kind, plain_port, tls_port) = match (name, transport) {
            ("nacos", "http" | "https") => (Kind::Nacos, 8848, 443),
            ("eureka", "http" | "https") => (Kind::Eureka, 8761, 443),
            ("consul", "http" | "https") => (Kind::Consul, 8500, 443),
            _ => bail!("starts with nacos://, eureka:// or consul://, or for TLS with nacos+https:// and the like"),
        };
        let tls = transport == "https";
        let first = if index == 0 { "registry".into() } else { format!("registry{}", index + 1) };
        let endpoint = |(index, (host, port)): (usize, (String, Option<u16>))| Endpoint {
            cluster: if index == 0 { first.clone() } else { format!("{first}_{}", index + 1) },
            host,
            port: port.unwrap_or(if tls { tls_port } else { plain_port }),
            tls,
            http2: false,
        };
        let endpoints: Vec<_> = url.hosts.into_iter().enumerate().map(endpoint).collect();

        let clusters: Vec<_> = endpoints.iter().map(|endpoint| &endpoint.cluster).collect();
        let (path, query) = url.path.split_once('?').unwrap_or((&url.path, ""));
        let mut keys = vec![
            ("kind".into(), json!(kind)),
            ("cluster".into(), if clusters.len() == 1 { json!(first) } else { json!(clusters) }),
            ("base_path".into(), json!(Some(path).filter(|path| path.len() > 1))),
            ("authority".into(), json!(authority(&endpoints))),
            ("username".into(), json!(url.username.as_deref().map(literal))),
            ("password".into(), json!(url.password.as_deref().map(literal))),
        ];
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (key, value) = pair.split_once('=').context("takes keys after \"?\", such as ?namespace=dev")?;
            keys.push((decode(key), json!(decode(value))));
        }
        for (key, value) in keys.into_iter().filter(|(_, value)| !value.is_null()) {
            section.entry(key).or_insert(value);
        }
        Ok(Self { kind, endpoints })
    }
}

/// A proxy before the registry may route by the Host header. The filter has one for all its servers.
fn authority(endpoints: &[Endpoint]) -> Option<String> {
    let first = endpoints.first().filter(|first| first.host != "localhost" && first.host.parse::<IpAddr>().is_err())?;
    Some(if first.port == if first.tls { 443 } else { 80 } { first.host.clone() } else { first.to_string() })
}

/// Text in which the filter expands nothing.
fn literal(text: &str) -> String {
    text.replace("${", "$${")
}

/// This machine's address on the way to the registry. Connecting a UDP socket only asks the routing table.
pub(super) fn own_address(registries: &[Registry]) -> Option<IpAddr> {
    let endpoints = registries.iter().flat_map(|registry| &registry.endpoints);
    let servers = endpoints.flat_map(|endpoint| {
        let mut addresses: Vec<_> = (&*endpoint.host, endpoint.port).to_socket_addrs().into_iter().flatten().collect();
        // As Envoy does.
        addresses.sort_by_key(SocketAddr::is_ipv6);
        addresses
    });
    // A registry whose name does not resolve yet must not keep the app from starting, so the default route is next.
    let beyond_default_route = SocketAddr::from(([192, 0, 2, 1], 9));
    servers.chain([beyond_default_route]).find_map(|server| {
        let socket = UdpSocket::bind(if server.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).ok()?;
        socket.connect(server).ok()?;
        Some(socket.local_addr().ok()?.ip())
    })
}
