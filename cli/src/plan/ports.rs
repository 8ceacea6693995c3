//! The ports, no two of which may be the same.

use anyhow::{Context, Result, bail};

use super::inputs::Inputs;
use crate::address::Address;
use crate::settings::{Environment, Settings};

const ISTIO_ADMIN_PORT: u16 = 15000;

#[derive(Debug, Clone)]
pub struct Ports {
    /// The main port, and then the further ports. A gateway has only the first, and no app behind it.
    pub gated: Vec<GatedPort>,
    pub control: u16,
    pub admin: u16,
    pub metrics: Option<u16>,
}

#[derive(Debug, Clone)]
pub struct GatedPort {
    /// What callers dial. Where it is captured, it is the app's own.
    pub port: u16,
    pub app: Address,
    /// Where a deploy starts the next app.
    pub second_app: Option<Address>,
    /// The name of Envoy's listener.
    pub listener: String,
    /// The name of the app's cluster.
    pub cluster: String,
}

impl Ports {
    pub fn main(&self) -> &GatedPort {
        &self.gated[0]
    }

    pub fn further(&self) -> &[GatedPort] {
        &self.gated[1..]
    }

    pub(super) fn decide(inputs: Inputs, has_app: bool) -> Result<Self> {
        let Inputs { settings, platform, environment } = inputs;
        let is_captured = platform.captures_ports();
        let app = settings.app_port.get(environment)?.unwrap_or(8081);
        let port = if is_captured { app } else { settings.port.get(environment)?.unwrap_or(8080) };
        let mut gated = vec![GatedPort {
            port,
            app: Address::loopback(app),
            second_app: None,
            listener: "traffic".into(),
            cluster: "app".into(),
        }];
        for further in settings.also_port.all(environment)? {
            if is_captured && gated.iter().any(|gated| gated.port == further.app) {
                continue;
            }
            let port = if is_captured { Some(further.app) } else { further.port };
            let port = port.with_context(|| {
                format!("{}: takes the callers' port and the app's, such as 9090:9091", settings.also_port)
            })?;
            let (listener, cluster) = (format!("traffic_{port}"), format!("app_{}", further.app));
            gated.push(GatedPort { port, app: Address::loopback(further.app), second_app: None, listener, cluster });
        }
        let ports = Self {
            gated,
            control: control(settings, environment)?,
            admin: settings.admin_port.get(environment)?.unwrap_or(if platform.mesh().is_some() {
                ISTIO_ADMIN_PORT
            } else {
                9901
            }),
            metrics: settings.metrics_port.get(environment)?,
        };
        ports.check_apart(settings, has_app, is_captured)?;
        Ok(ports)
    }

    fn check_apart(&self, settings: &Settings, has_app: bool, is_captured: bool) -> Result<()> {
        let mut all = Vec::from_iter((!is_captured).then(|| (settings.port.to_string(), self.main().port)));
        all.extend([(settings.control_port.to_string(), self.control), (settings.admin_port.to_string(), self.admin)]);
        all.extend(has_app.then(|| (settings.app_port.to_string(), self.main().app.port)));
        all.extend(self.metrics.map(|port| (settings.metrics_port.to_string(), port)));
        for further in self.further() {
            let ports = (!is_captured).then_some(further.port).into_iter().chain([further.app.port]);
            all.extend(ports.map(|port| (settings.also_port.to_string(), port)));
        }
        for (index, (name, port)) in all.iter().enumerate() {
            if let Some((other, _)) = all[..index].iter().find(|(_, earlier)| earlier == port) {
                bail!("{name}: {port} is taken by {other}; Envoy and the app each need ports of their own");
            }
        }
        Ok(())
    }
}

pub(super) fn control(settings: &Settings, environment: &Environment) -> Result<u16> {
    Ok(settings.control_port.get(environment)?.unwrap_or(9902))
}
