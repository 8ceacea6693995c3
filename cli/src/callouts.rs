//! Calls to a registry or to the app from this process, as the filter would make them through Envoy.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use lameduck::http::{Call, CallResult, Failure, REPLY_LIMIT, Reply};
use lameduck::registry::{self, Host, Instance, Server};
use lameduck_cli::settings::{Endpoint, Settings};
use ureq::http::Request;
use ureq::tls::{PemItem, RootCerts, TlsConfig, TlsConfigBuilder};

use crate::control::direct_agent;

/// Makes the filter's callouts in Envoy's place.
pub struct Caller<'a> {
    settings: &'a Settings,
    tls: TlsConfig,
}

impl<'a> Caller<'a> {
    pub fn new(settings: &'a Settings) -> Result<Self> {
        let mut tls = tls_builder();
        if settings.endpoints().any(|endpoint| endpoint.tls) {
            let path = settings.authorities();
            tls = tls.root_certs(read_authorities(&path).with_context(|| format!("--registry-ca {path}"))?);
        }
        Ok(Self { settings, tls: tls.build() })
    }

    pub fn list(&self, server: &Server, service: &str) -> Result<Vec<Host>> {
        self.converse(|send| registry::list_instances(server, service, send))
    }

    pub fn try_write(&self, server: &Server, instance: &Instance) -> Result<()> {
        self.converse(|send| registry::try_write(server, instance, send))
    }

    /// The codecs know only that no reply came, so the reason is added here.
    fn converse<T>(&self, talk: impl FnOnce(&mut dyn FnMut(&Call) -> CallResult) -> Result<T, String>) -> Result<T> {
        let mut silence = None;
        let result = talk(&mut |call| {
            let reply = self.send(call);
            silence = reply.as_ref().err().map(|error| anyhow!("{error:#}; check --registry"));
            reply.map_err(|_| Failure::NoReply)
        });
        result.map_err(|error| silence.unwrap_or(anyhow!(error)))
    }

    pub fn send(&self, call: &Call) -> Result<Reply> {
        let (origin, ports) = (self.endpoint(&call.cluster), &self.settings.ports);
        let origin = match origin {
            Some(endpoint) => format!("{}://{endpoint}", if endpoint.tls { "https" } else { "http" }),
            None => format!("http://127.0.0.1:{}", if call.cluster == "admin" { ports.admin } else { ports.app }),
        };
        let request = Request::builder().method(&*call.method).uri(format!("{origin}{}", call.path));
        let headers = call.headers.iter().map(|(name, value)| (*name, value));
        let configured = call.configured_headers.iter().map(|(name, value)| (name.as_str(), value));
        let headers = headers.chain(configured).chain([("host", &call.authority)]);
        let request = headers.fold(request, |request, (name, value)| request.header(name, value));
        let agent = direct_agent(Duration::from_millis(call.timeout)).tls_config(self.tls.clone()).build().new_agent();
        let reply = agent.run(request.body(&call.body)?).and_then(|mut reply| {
            let limit = call.body_limit.unwrap_or(REPLY_LIMIT) as u64;
            Ok(Reply {
                status: reply.status().as_u16(),
                body: reply.body_mut().with_config().limit(limit).read_to_vec()?,
            })
        });
        reply.map_err(|error| anyhow!("no reply from {origin}: {error}"))
    }

    /// Such as `nacos://10.0.0.2:8848`.
    pub fn name_of(&self, server: &Server) -> String {
        let endpoints = server.clusters.iter().filter_map(|cluster| self.endpoint(cluster));
        let hosts: Vec<_> = endpoints.map(Endpoint::to_string).collect();
        format!("{:?}://{}", server.kind, hosts.join(",")).to_lowercase()
    }

    pub fn endpoint(&self, cluster: &str) -> Option<&Endpoint> {
        self.settings.endpoints().find(|endpoint| endpoint.cluster == cluster)
    }
}

fn read_authorities(path: &str) -> Result<RootCerts> {
    let pem = std::fs::read(path)?;
    let certificates = ureq::tls::parse_pem(&pem).filter_map(|item| match item {
        Ok(PemItem::Certificate(certificate)) => Some(certificate),
        _ => None,
    });
    let certificates: Vec<_> = certificates.collect();
    ensure!(!certificates.is_empty(), "holds no certificate in PEM form");
    Ok(certificates.into())
}

/// Each registry of the settings, with the instance that `run` would register there.
pub fn entries(settings: &Settings) -> Vec<(&Server, &Instance)> {
    settings.config.registrations().collect()
}

pub fn address(host: &Host) -> String {
    let address = host.address.trim_matches(['[', ']']);
    if address.contains(':') { format!("[{address}]:{}", host.port) } else { format!("{address}:{}", host.port) }
}

#[expect(deprecated, reason = "it lacks only post-quantum key exchange")]
pub fn tls_builder() -> TlsConfigBuilder {
    TlsConfig::builder().unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into())
}
