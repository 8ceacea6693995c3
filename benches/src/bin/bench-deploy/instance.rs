//! One instance of the service, set up, stopped and started again in a contender's way.

use std::fs::File;
use std::io::Write;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Instant;

use harness::config::EnvoyConfig;
use harness::envoy::{Envoy, Launch};
use harness::http::{self, Client};
use harness::ports::{free_port, loopback};
use harness::process::Signal;
use harness::registry::{RegistryClient, SERVICE};
use harness::sidecar::{Plan, Sidecar};
use harness::wait;

use crate::contender::Contender;
use crate::scale::Scale;
use crate::spring::{self, PATIENCE, Spring, WITHOUT_EUREKA};

/// What stands between the caller and the app.
enum Front {
    Nothing,
    PlainEnvoy(Box<PlainEnvoy>),
    Lameduck(Box<Sidecar>),
}

pub struct Instance {
    /// What callers dial.
    pub address: SocketAddr,
    pub eureka_id: String,
    contender: Contender,
    front: Front,
    app: Spring,
    arguments: Vec<String>,
    log_path: PathBuf,
}

impl Instance {
    /// Follow it with [`Self::wait_until_registered`].
    pub fn spawn(contender: Contender, scale: Scale, registry: &RegistryClient, ledger: &Path, log: PathBuf) -> Self {
        let mut arguments = vec![format!("--ledger={}", ledger.display())];
        let (address, port, front) = match contender {
            Contender::Lameduck => behind_lameduck(Plan::registered(registry).patch(scale.lameduck(true))),
            Contender::Relay | Contender::Cover => {
                behind_lameduck(Plan::relaying(registry).patch(scale.lameduck(false)))
            }
            Contender::Envoy => behind_plain_envoy(scale),
            _ => {
                let port = free_port();
                (loopback(port), port, Front::Nothing)
            }
        };
        arguments.extend(match front {
            Front::Lameduck(_) => vec![WITHOUT_EUREKA.into()],
            _ => spring::with_eureka(registry, scale),
        });
        arguments.extend(match contender {
            Contender::Immediate => vec!["--server.shutdown=immediate".into()],
            Contender::Recipe => vec![format!("--recipe.sleep={}s", scale.callers_leave().as_secs())],
            Contender::Envoy => vec![
                format!("--eureka.instance.non-secure-port={}", address.port()),
                "--management.endpoints.web.exposure.include=health,serviceregistry".into(),
            ],
            _ => Vec::new(),
        });
        let registered_port = if matches!(front, Front::Lameduck(_)) { address.port() } else { port };
        let eureka_id = format!("{}:{SERVICE}:{registered_port}", address.ip());
        let app = Spring::spawn(jar(contender), port, &arguments);
        Self { address, eureka_id, contender, front, app, arguments, log_path: log }
    }

    pub fn wait_until_registered(&mut self) {
        self.app.wait_until_up();
        match &self.front {
            Front::Lameduck(sidecar) => sidecar.wait_until_healthy(),
            _ => self.app.wait_for_log("registration status: 204"),
        }
    }

    pub fn wait_for_sibling(&self) {
        if let (Front::Lameduck(sidecar), Contender::Relay | Contender::Cover) = (&self.front, self.contender) {
            sidecar.wait_for_siblings(1);
        }
    }

    /// Returns once the app's process is gone, with the moment from which it was free to go.
    pub fn stop(&mut self) -> Instant {
        match (&self.front, self.contender) {
            (Front::Lameduck(sidecar), Contender::Lameduck | Contender::Relay) => {
                let drained = Client::with_timeout(PATIENCE).send("POST", &sidecar.control_url("/drain"), &[], &[]);
                self.note(&drained.unwrap().expect_status(200).text());
            }
            (Front::PlainEnvoy(envoy), _) => {
                self.leave_registry();
                envoy.drain();
            }
            _ => {}
        }
        let is_crash = matches!(self.contender, Contender::Kill | Contender::Cover);
        self.app.process.signal(if is_crash { Signal::KILL } else { Signal::TERM });
        if matches!(self.contender, Contender::Tomcat | Contender::Undertow | Contender::Recipe) {
            self.app.wait_for_log("Graceful shutdown complete");
        }
        let may_exit = Instant::now();
        self.app.process.wait();
        may_exit
    }

    pub fn start_again(&mut self) {
        self.note(&self.app.process.log());
        match &mut self.front {
            Front::Nothing => {}
            Front::PlainEnvoy(envoy) => envoy.restart(),
            // As the shipped start scripts do.
            Front::Lameduck(sidecar) => _ = sidecar.command("/resume"),
        }
        self.app = Spring::spawn(jar(self.contender), self.app.address.port(), &self.arguments);
        self.wait_until_registered();
    }

    /// Spring Cloud's own way to leave the registry and go on serving.
    fn leave_registry(&self) {
        let (url, json) = (self.app.url("/actuator/serviceregistry"), [("content-type", "application/json")]);
        let response = http::send("POST", &url, &json, br#"{"status":"OUT_OF_SERVICE"}"#).unwrap();
        assert!(matches!(response.status, 200 | 204), "{response:?}");
    }

    fn note(&self, text: &str) {
        writeln!(File::options().create(true).append(true).open(&self.log_path).unwrap(), "{text}").unwrap();
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        self.note(&self.app.process.log());
        if let Front::Lameduck(sidecar) = &self.front {
            self.note(&sidecar.envoy.process.log());
        }
    }
}

fn jar(contender: Contender) -> &'static str {
    if contender == Contender::Undertow { "app-undertow" } else { "app-tomcat" }
}

fn behind_lameduck(plan: Plan) -> (SocketAddr, u16, Front) {
    (plan.traffic, plan.app.port, Front::Lameduck(plan.start().into()))
}

/// The reference sidecar, less lameduck.
fn behind_plain_envoy(scale: Scale) -> (SocketAddr, u16, Front) {
    let Plan { mut config, mut launch, app, traffic, .. } = Plan::reference();
    config.listeners().retain(|listener| listener["name"] == "traffic");
    config.http_filters("traffic").retain(|filter| filter["name"] != "lameduck");
    launch.arguments.extend(["--drain-time-s".into(), scale.callers_leave().as_secs().to_string()]);
    let running = Envoy::start(&config, &launch);
    (traffic, app.port, Front::PlainEnvoy(PlainEnvoy { running, config, launch }.into()))
}

struct PlainEnvoy {
    running: Envoy,
    config: EnvoyConfig,
    launch: Launch,
}

impl PlainEnvoy {
    /// Returns once the drain time is over and no request is left.
    fn drain(&self) {
        http::post(&self.running.admin_url("/drain_listeners?graceful")).expect_status(200);
        let stopped = || self.running.stat("listener_manager.listener_stopped");
        wait::until_seen_within(PATIENCE, "Envoy stops its listener", stopped, |stopped| *stopped > 0);
        wait::until("no request is left", || self.running.stat("http.traffic.downstream_rq_active") == 0);
    }

    /// A drained listener never opens again.
    fn restart(&mut self) {
        self.running.process.stop(Signal::TERM);
        self.running = Envoy::start(&self.config, &self.launch);
    }
}
