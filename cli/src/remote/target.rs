//! Which running sidecar a subcommand acts on.

use anyhow::Result;
use lameduck_cli::plan::ControlApi;
use lameduck_cli::settings::Flags;

use crate::control::Control;

#[derive(clap::Args)]
pub struct Target {
    /// The control API's port, on loopback [default: $LAMEDUCK_PORT, or 9902]
    #[arg(long, env = "LAMEDUCK_CONTROL_PORT", value_name = "PORT")]
    control_port: Option<String>,
    /// The control API's whole URL, with its prefix if it has one. --control-port wins over it
    #[arg(long, env = "LAMEDUCK_URL")]
    url: Option<String>,
    /// The settings file of the sidecar, for its control port and token
    #[arg(long, env = "LAMEDUCK_CONFIG", value_name = "FILE")]
    config: Option<String>,
    #[arg(long, env = "LAMEDUCK_SET", hide = true)]
    set: Vec<String>,
}

impl Target {
    pub fn control(&self) -> Result<Control> {
        let (control_port, config, set) = (self.control_port.clone(), self.config.clone(), self.set.clone());
        let ControlApi { port, token } = ControlApi::read(&Flags { control_port, config, set, ..Flags::default() })?;
        Ok(match self.url.as_ref().filter(|url| !url.is_empty() && self.control_port.is_none()) {
            Some(url) => Control::new(url, token),
            None => Control::on_loopback(port, token),
        })
    }
}
