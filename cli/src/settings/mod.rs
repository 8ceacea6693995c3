//! About ten lines of settings, from flags, variables and a file, checked with the filter's own types.

mod callouts;
mod entry_ports;
mod filter;
mod flags;
mod gateway;
mod ports;
mod registry;
mod sources;
mod url;
mod variables;

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};

use anyhow::{Context, Result, anyhow, ensure};
use lameduck::config::Config;
use serde_json::{Value, json};

use callouts::Callouts;
use filter::Cover;
pub use flags::Flags;
pub use gateway::Route;
pub use ports::{FurtherPort, Ports};
pub use registry::Registry;
use sources::Sources;
pub use url::Endpoint;
use variables::Variables;

/// The variable that holds the control API's token.
pub const TOKEN_VARIABLE: &str = "LAMEDUCK_TOKEN";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Purpose {
    /// Envoy runs here, so every variable that the settings name must be set.
    Run,
    /// Envoy may run elsewhere, with variables that are not set here.
    Print,
}

/// It has no `Debug`, because it holds secrets.
pub struct Settings {
    pub service: Option<String>,
    pub bind: IpAddr,
    pub ports: Ports,
    pub registries: Vec<Registry>,
    /// The authorities that TLS servers are checked against, if not the system's.
    pub registry_ca: Option<String>,
    /// What the probe and the hooks call, beyond the clusters `app` and `admin`.
    pub callouts: Vec<Endpoint>,
    /// Without a registry: a load balancer that leads to the service's instances.
    pub siblings: Option<Endpoint>,
    /// A gateway has some, and a sidecar none.
    pub routes: Vec<Route>,
    /// The configuration of the gate, or of a gateway's discovery, as it is printed: without secrets.
    pub filter: Value,
    /// The same, as the filter reads it.
    pub config: Config,
    /// The control listener's `control` section, or null.
    pub control: Value,
    pub token: Option<String>,
    /// How much of a body Envoy keeps, for a retry or while the request is held.
    pub retry_buffer_mib: u32,
    /// What Envoy's environment must have, with the value that each has here.
    pub variables: BTreeMap<String, Option<String>>,
    /// Those of them whose value stood in the settings.
    pub written_secrets: Vec<String>,
    /// Keys of the file that only `run` and `inject` use.
    pub stop_signal: Option<String>,
    pub envoy: Option<String>,
    pub image: Option<String>,
    pub warnings: Vec<String>,
}

impl Flags {
    /// An error names the flag or the key, and quotes no secret.
    pub fn resolve(&self, purpose: Purpose) -> Result<Settings> {
        let sources = &mut Sources::read(self)?;
        let is_gateway = sources.is_on("gateway")?;
        let service = sources.text("service")?;
        let ports = Ports::read(sources, !is_gateway)?;
        let retry_buffer_mib = sources.one("retry_buffer_mib", parse_retry_buffer)?.unwrap_or(16);
        let mut variables = Variables::default();
        let mut callouts = Callouts { app_port: ports.app, endpoints: Vec::new() };
        let mut warnings = Vec::new();
        let (registries, mut sections) = filter::registries(sources, &mut variables)?;
        let siblings = sources.one("siblings", |text| Endpoint::plain("siblings", text))?;
        ensure!(siblings.is_none() || registries.is_empty(), "siblings: cannot go with a registry, which lists them");

        let (mut filter, routes) = if is_gateway {
            ensure!(!registries.is_empty(), "--gateway: needs --registry, where it finds the services");
            for key in ["app_port", "also_port", "ip", "ready", "no_relay"] {
                ensure!(!sources.was_given(key), "{}: is for a sidecar, not for a gateway", sources.name(key));
            }
            let mut filter = sources.sections();
            filter["role"] = json!("discovery");
            let routes = gateway::routes(sources, service.clone())?;
            gateway::read_often_if_cheap(&mut filter, &routes, &registries);
            (filter, routes)
        } else {
            ensure!(!sources.was_given("route"), "{}: needs --gateway", sources.name("route"));
            filter::describe_instance(sources, &mut sections, &registries, service.as_deref(), ports.traffic)?;
            let is_alone = registries.is_empty() && siblings.is_none();
            let cover = match (is_alone, sources.is_on("no_relay")?, ports.further.is_empty()) {
                (false, true, _) if registries.is_empty() => Cover::Hold,
                (false, true, _) => Cover::Refuse,
                (false, false, true) => Cover::Relay,
                (false, false, false) => {
                    warnings.push(format!("{}: {NO_SECOND_PORT}, so relay is off", sources.name("also_port")));
                    Cover::Hold
                }
                (true, ..) => Cover::Hold,
            };
            let mut filter = filter::gate(sources, cover, &mut callouts)?;
            entry_ports::complete(&mut sections, &ports, &filter["readiness"], &callouts.endpoints)?;
            filter::conceal_probe_login(&mut filter, &mut variables)?;
            // `run` turns Envoy's hot restart off, which spares it a call each second.
            if purpose == Purpose::Print {
                filter["hot_restart"] = json!({ "cluster": "control" });
            }
            (filter, Vec::new())
        };
        if !sections.is_empty() {
            filter["registry"] = if sections.len() == 1 { sections.remove(0) } else { sections.into() };
        }

        // The control API has a listener of its own, which is the one that a gateway's filter is on.
        let mut control = filter.as_object_mut().and_then(|keys| keys.remove("control")).unwrap_or_default();
        ensure!(control["prefix"].is_null(), "control.prefix: does not apply, as the control API has its own port");
        variables.conceal(&mut control, "token", TOKEN_VARIABLE).context("control")?;
        let mut check = |filter: &Value| {
            variables.expect_elsewhere("", filter, purpose);
            Config::load(filter.to_string().as_bytes(), &variables)
                .map_err(|problems| anyhow!(sources.reword(&problems)))
        };
        let token = check(&json!({ "role": "control", "control": control }))?.control.and_then(|control| control.token);
        if is_gateway && !control.is_null() {
            filter["control"] = control.clone();
        }
        let is_unset = filter["relay"]["siblings"].is_null();
        ensure!(is_unset, "relay.siblings: is for an Envoy configuration of your own; give siblings: HOST:PORT");
        if siblings.is_some() {
            json_patch::merge(&mut filter, &json!({ "relay": { "siblings": "route" } }));
        }
        let mut config = check(&filter)?;
        if config.relays() {
            filter::fit_relay_to_routes(&mut filter, retry_buffer_mib)?;
            config = check(&filter)?;
        }
        warnings.extend(config.warnings.iter().cloned());

        let mut settings = Settings {
            service,
            bind: sources.one("bind", parse_address)?.unwrap_or_else(every_address),
            ports,
            registries,
            registry_ca: sources.text("registry_ca")?,
            callouts: callouts.endpoints,
            siblings,
            routes,
            filter,
            config,
            control,
            token,
            retry_buffer_mib,
            written_secrets: std::mem::take(&mut variables.written),
            variables: variables.into_asked(),
            stop_signal: sources.text("stop_signal")?,
            envoy: sources.text("envoy")?,
            image: sources.text("image")?,
            warnings,
        };
        settings.check_together(sources)?;
        Ok(settings)
    }

    /// What the file, the flags and `--set` say together, unchecked.
    pub fn merged(&self) -> Result<serde_json::Map<String, Value>> {
        Ok(Sources::read(self)?.into_keys())
    }

    /// The control API's port and token, for a subcommand that needs no other setting.
    pub fn control_api(&self) -> Result<(u16, Option<String>)> {
        let sources = &mut Sources::read(self)?;
        let (mut control, mut variables) = (sources.take("control"), Variables::default());
        variables.conceal(&mut control, "token", TOKEN_VARIABLE).context("control")?;
        let filter = json!({ "role": "control", "control": control }).to_string();
        let config =
            Config::load(filter.as_bytes(), &variables).map_err(|problems| anyhow!(sources.reword(&problems)))?;
        Ok((ports::control(sources)?, config.control.and_then(|control| control.token)))
    }
}

/// Reads a filter's configuration as the module will, on a machine that has its variables.
pub fn check_filter(filter: &Value) -> Result<Config> {
    let mut variables = Variables::default();
    variables.expect_elsewhere("", filter, Purpose::Print);
    Config::load(filter.to_string().as_bytes(), &variables).map_err(|problems| anyhow!("{problems}"))
}

const NO_SECOND_PORT: &str = "the registry lists one port of each sibling";

impl Settings {
    pub fn is_gateway(&self) -> bool {
        !self.routes.is_empty()
    }

    /// Every server that the filter calls, beyond the clusters `app` and `admin`.
    pub fn endpoints(&self) -> impl Iterator<Item = &Endpoint> {
        self.registries.iter().flat_map(|registry| &registry.endpoints).chain(&self.callouts)
    }

    /// The file of the authorities that TLS servers are checked against.
    pub fn authorities(&self) -> String {
        const DEBIAN: &str = "/etc/ssl/certs/ca-certificates.crt";
        const RED_HAT: &str = "/etc/pki/tls/certs/ca-bundle.crt";
        let system = || if std::path::Path::new(RED_HAT).exists() { RED_HAT } else { DEBIAN }.into();
        self.registry_ca.clone().unwrap_or_else(system)
    }

    fn check_together(&mut self, sources: &Sources) -> Result<()> {
        let also_port = sources.name("also_port");
        ensure!(
            self.ports.further.is_empty() || !self.config.relays(),
            "{also_port}: cannot go with relay: {NO_SECOND_PORT}"
        );
        let is_secure = self.config.registrations().next().is_some_and(|(_, instance)| instance.secure);
        ensure!(
            !(is_secure && self.config.relays()),
            "registry.secure: siblings would need TLS, which this configuration does not have; add --no-relay"
        );
        let is_taken = |name: &str| name == "admin" || self.endpoints().any(|endpoint| endpoint.cluster == name);
        for (key, cluster) in filter::named_clusters(&self.filter) {
            ensure!(
                cluster == "app" || is_taken(cluster),
                "{key}: there is no cluster {cluster}; give app, admin or a URL"
            );
        }
        let probed = self.callouts.iter().find(|endpoint| self.filter["readiness"]["cluster"] == endpoint.cluster);
        ensure!(
            !probed.is_some_and(|probed| probed.is_local() && probed.port == self.ports.traffic),
            "{}: that port is Envoy's, and stays closed until the app is ready; the app's is {}",
            sources.name("ready"),
            self.ports.app
        );
        for Route { service, .. } in &self.routes {
            let is_free = service != "discovery" && !is_taken(service);
            ensure!(is_free, "{}: the gateway has a cluster of its own named {service}", sources.name("route"));
        }
        let ip = self.filter["registry"]["ip"].as_str().and_then(|ip| parse_address(ip).ok());
        if let Some(ip) = ip {
            let is_covered = self.bind == ip || (self.bind.is_unspecified() && (self.bind.is_ipv6() || ip.is_ipv4()));
            if !is_covered {
                self.warnings.push(format!("callers will dial {ip}, but {} is {}", sources.name("bind"), self.bind));
            } else if ip.is_loopback() && !self.bind.is_loopback() && !sources.was_given("ip") {
                self.warnings.push(format!("{ip} will be registered, which no other machine can dial; give --ip"));
            }
        }
        Ok(())
    }
}

fn parse_retry_buffer(text: &str) -> Result<u32> {
    text.parse().ok().filter(|size| (1..=1024).contains(size)).context("takes a whole number from 1 to 1024")
}

fn parse_address(text: &str) -> Result<IpAddr> {
    text.trim_matches(['[', ']']).parse().ok().context("takes an IPv4 or IPv6 address, without a port")
}

/// `::` takes IPv4 callers too, but a kernel may have been started without IPv6.
fn every_address() -> IpAddr {
    let has_ipv6 = UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)).is_ok();
    if has_ipv6 { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() }
}
