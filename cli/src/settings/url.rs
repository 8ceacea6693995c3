//! URLs with several hosts, as Nacos and Eureka users write them. No URL crate takes those.
//! No message quotes the URL, which may hold a password.

use std::fmt;
use std::net::Ipv6Addr;

use anyhow::{Context, Result, ensure};
use percent_encoding::percent_decode_str;
use serde::Serialize;

/// A server that the filter calls, and the Envoy cluster that stands for it.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Endpoint {
    pub cluster: String,
    /// A name or an address, without brackets.
    pub host: String,
    pub port: u16,
    pub tls: bool,
    pub http2: bool,
}

impl Endpoint {
    /// From `HOST:PORT`.
    pub(super) fn plain(cluster: &str, text: &str) -> Result<Self> {
        let parsed = parse_host(text).ok().and_then(|(host, port)| Some((host, port?)));
        let (host, port) = parsed.context("takes a host and a port, such as orders:80")?;
        Ok(Self { cluster: cluster.into(), host, port, tls: false, http2: false })
    }

    pub(super) fn is_local(&self) -> bool {
        ["localhost", "127.0.0.1", "::1"].contains(&self.host.as_str())
    }
}

impl fmt::Display for Endpoint {
    /// As in a URL or a Host header.
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { host, port, .. } = self;
        if host.contains(':') { write!(out, "[{host}]:{port}") } else { write!(out, "{host}:{port}") }
    }
}

pub(super) struct Url {
    pub scheme: String,
    pub username: Option<String>,
    pub password: Option<String>,
    pub hosts: Vec<(String, Option<u16>)>,
    /// With its query. It may be empty.
    pub path: String,
}

impl Url {
    pub fn parse(text: &str, example: &str) -> Result<Self> {
        let (scheme, rest) = text.trim().split_once("://").with_context(|| format!("takes a URL such as {example}"))?;
        ensure!(
            !rest.split(',').skip(1).any(|host| host.contains("://")),
            "takes several hosts in one URL, as in eureka://a:8761,b:8761/eureka"
        );
        let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        let (user, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (username, password) = user.split_once(':').unwrap_or((user, ""));
        let decoded = |text: &str| Some(decode(text)).filter(|text| !text.is_empty());
        Ok(Self {
            scheme: scheme.to_ascii_lowercase(),
            username: decoded(username),
            password: decoded(password),
            hosts: hosts.split(',').map(parse_host).collect::<Result<_>>()?,
            path: path.into(),
        })
    }
}

pub(super) fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into()
}

fn parse_host(text: &str) -> Result<(String, Option<u16>)> {
    let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
        Some((host, port)) => (host, Some(super::ports::parse(port).context("the URL's port")?)),
        None => (text, None),
    };
    let ipv6 = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')?.parse::<Ipv6Addr>().ok());
    let is_name = !host.is_empty() && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
    ensure!(ipv6.is_some() || is_name, "the URL's host takes a name, an IPv4 address, or an IPv6 address in brackets");
    Ok((ipv6.map_or_else(|| host.into(), |ip| ip.to_string()), port))
}
