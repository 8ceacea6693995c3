//! The ports, no two of which may be the same.

use std::num::NonZeroU16;

use anyhow::{Context, Result, bail};
use serde::Serialize;

use super::sources::Sources;

#[derive(Debug, Clone, Serialize)]
pub struct Ports {
    /// What callers dial.
    pub traffic: u16,
    pub app: u16,
    pub further: Vec<FurtherPort>,
    pub control: u16,
    pub admin: u16,
    pub metrics: Option<u16>,
}

#[derive(Debug, Clone, Copy, Serialize)]
pub struct FurtherPort {
    pub traffic: u16,
    pub app: u16,
}

impl Ports {
    pub(super) fn read(sources: &mut Sources, has_app: bool) -> Result<Self> {
        let ports = Self {
            traffic: sources.one("port", parse)?.unwrap_or(8080),
            app: sources.one("app_port", parse)?.unwrap_or(8081),
            further: sources.list("also_port", parse_pairs)?.concat(),
            control: control(sources)?,
            admin: sources.one("admin_port", parse)?.unwrap_or(9901),
            metrics: sources.one("metrics_port", parse)?,
        };
        let mut all = vec![("port", ports.traffic), ("control_port", ports.control), ("admin_port", ports.admin)];
        all.extend(has_app.then_some(("app_port", ports.app)));
        all.extend(ports.metrics.map(|port| ("metrics_port", port)));
        all.extend(ports.further.iter().flat_map(|pair| [("also_port", pair.traffic), ("also_port", pair.app)]));
        for (index, (key, port)) in all.iter().enumerate() {
            if let Some((other, _)) = all[..index].iter().find(|(_, earlier)| earlier == port) {
                let (name, other) = (sources.name(key), sources.name(other));
                bail!("{name}: {port} is taken by {other}; Envoy and the app each need ports of their own");
            }
        }
        Ok(ports)
    }
}

pub(super) fn control(sources: &mut Sources) -> Result<u16> {
    Ok(sources.one("control_port", parse)?.unwrap_or(9902))
}

pub(super) fn parse(text: &str) -> Result<u16> {
    text.trim().parse().ok().map(NonZeroU16::get).context("takes a port number from 1 to 65535")
}

fn parse_pairs(text: &str) -> Result<Vec<FurtherPort>> {
    let pair = |pair: &str| {
        let (traffic, app) =
            pair.split_once(':').context("takes the callers' port and the app's, such as 9090:9091")?;
        Ok(FurtherPort { traffic: parse(traffic)?, app: parse(app)? })
    };
    text.split([',', ' ']).filter(|pair| !pair.is_empty()).map(pair).collect()
}
