//! The settings as flags and variables.

use std::path::PathBuf;

/// The flags that shape an Envoy configuration. They are text here, and read with the file's keys in one place.
#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Settings")]
pub struct Flags {
    /// The name that callers look up
    #[arg(long, env = "LAMEDUCK_SERVICE", value_name = "NAME")]
    pub service: Option<String>,
    /// nacos://, eureka:// or consul://HOST[:PORT], with +https for TLS. Several hosts after commas; repeat the flag
    /// for several registries
    #[arg(long, env = "LAMEDUCK_REGISTRY", hide_env_values = true, value_name = "URL")]
    pub registry: Vec<String>,
    /// The authorities that a +https registry's certificate is checked against [default: the system's]
    #[arg(long, env = "LAMEDUCK_REGISTRY_CA", value_name = "FILE")]
    pub registry_ca: Option<String>,
    /// The port that callers dial [default: 8080]
    #[arg(long, env = "LAMEDUCK_TRAFFIC_PORT", value_name = "PORT")]
    pub port: Option<String>,
    /// The port that the app listens on [default: 8081]
    #[arg(long, env = "LAMEDUCK_APP_PORT", value_name = "PORT")]
    pub app_port: Option<String>,
    /// Another HTTP or gRPC port under the same lifecycle, such as 9090:9091
    #[arg(long, env = "LAMEDUCK_ALSO_PORT", value_name = "PORT:APP_PORT")]
    pub also_port: Vec<String>,
    /// The control API's port, on loopback [default: $LAMEDUCK_PORT, or 9902]
    #[arg(long, env = "LAMEDUCK_CONTROL_PORT", value_name = "PORT")]
    pub control_port: Option<String>,
    /// Envoy's admin port, on loopback [default: 9901]
    #[arg(long, env = "LAMEDUCK_ADMIN_PORT", value_name = "PORT")]
    pub admin_port: Option<String>,
    /// A port that serves /metrics to Prometheus, and nothing else
    #[arg(long, env = "LAMEDUCK_METRICS_PORT", value_name = "PORT")]
    pub metrics_port: Option<String>,
    /// The address to register [default: the one that leads to the registry]
    #[arg(long, env = "LAMEDUCK_IP", value_name = "ADDRESS")]
    pub ip: Option<String>,
    /// The address to listen on [default: every address]
    #[arg(long, env = "LAMEDUCK_BIND", value_name = "ADDRESS")]
    pub bind: Option<String>,
    /// How to tell that the app is ready: a path, a URL, grpc, tcp or manual [default: Spring's health paths]
    #[arg(long, env = "LAMEDUCK_READY", value_name = "PROBE")]
    pub ready: Option<String>,
    /// Never hand a request to another instance of the service
    #[arg(long, env = "LAMEDUCK_NO_RELAY", value_parser = clap::builder::FalseyValueParser::new())]
    pub no_relay: bool,
    /// Be a gateway to the registry's services, not a sidecar
    #[arg(long, env = "LAMEDUCK_GATEWAY", value_parser = clap::builder::FalseyValueParser::new())]
    pub gateway: bool,
    /// With --gateway: send a path prefix to a service, such as /payments/=payments. --service gets the rest
    #[arg(long, env = "LAMEDUCK_ROUTE", value_name = "PREFIX=SERVICE")]
    pub route: Vec<String>,
    /// A YAML file of these settings and of the filter's own sections
    #[arg(long, env = "LAMEDUCK_CONFIG", value_name = "FILE")]
    pub config: Option<String>,
    /// One key of that file, such as drain.linger=3s
    #[arg(long, env = "LAMEDUCK_SET", hide_env_values = true, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
    /// Like `set`, but under the file: a subcommand's own defaults for keys of the filter.
    #[arg(skip)]
    pub defaults: Vec<String>,
}

impl Flags {
    pub(super) fn file(&self) -> Option<PathBuf> {
        self.config.as_ref().filter(|path| !path.is_empty()).map(PathBuf::from)
    }

    /// Each flag that was given, by its key in the file. A variable that is set to nothing counts as none.
    pub(super) fn given(&self) -> Vec<(&'static str, Vec<String>)> {
        let switch = |is_on: bool| is_on.then(|| "true".to_owned());
        let control_port = self.control_port.clone().or_else(|| super::variables::read("LAMEDUCK_PORT"));
        let single = [
            ("service", self.service.clone()),
            ("registry_ca", self.registry_ca.clone()),
            ("port", self.port.clone()),
            ("app_port", self.app_port.clone()),
            ("control_port", control_port),
            ("admin_port", self.admin_port.clone()),
            ("metrics_port", self.metrics_port.clone()),
            ("ip", self.ip.clone()),
            ("bind", self.bind.clone()),
            ("ready", self.ready.clone()),
            ("no_relay", switch(self.no_relay)),
            ("gateway", switch(self.gateway)),
        ];
        let repeated = [("registry", &self.registry), ("also_port", &self.also_port), ("route", &self.route)];
        let mut given: Vec<_> = single.into_iter().map(|(key, value)| (key, Vec::from_iter(value))).collect();
        given.extend(repeated.map(|(key, values)| (key, values.clone())));
        given.iter_mut().for_each(|(_, values)| values.retain(|value| !value.trim().is_empty()));
        given.retain(|(_, values)| !values.is_empty());
        given
    }
}
