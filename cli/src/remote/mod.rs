//! The subcommands that act on a running sidecar.
//!
//! Each ends with 0 if callers see what was asked for, 1 if they do not, and 2 if it could not be asked for.

mod drain;
pub mod status;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use lameduck_cli::plan::ControlApi;
use lameduck_cli::settings::Flags;

use crate::console::{print, say};
use crate::control::{Control, obstacle};
use crate::run::restart_socket::{Client, Report};

const NOT_ASKED: u8 = 2;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the state of a running sidecar; fails unless callers can reach the instance
    Status(status::Arguments),
    /// Take the instance out of service, and return once the app may stop
    Drain(drain::Arguments),
    /// Bring the instance back after a drain, and return once it is callable
    Resume(Waiting),
    /// Remove the instance from the registry, and keep serving
    Deregister(Target),
    /// With --ready manual: say that the app is ready, and return once it is callable
    Ready(Waiting),
    /// Restart the app of `lameduck run` in place, and return once the new one is callable
    Restart(Waiting),
}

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

#[derive(clap::Args)]
pub struct Waiting {
    #[command(flatten)]
    target: Target,
    /// How long the instance may take to become callable
    #[arg(long, env = "LAMEDUCK_START_TIMEOUT", default_value = "120s", value_parser = crate::parse_duration)]
    timeout: Duration,
}

impl Target {
    fn control(&self) -> Result<Control> {
        let (control_port, config, set) = (self.control_port.clone(), self.config.clone(), self.set.clone());
        let ControlApi { port, token } = ControlApi::read(&Flags { control_port, config, set, ..Flags::default() })?;
        Ok(match self.url.as_ref().filter(|url| !url.is_empty() && self.control_port.is_none()) {
            Some(url) => Control::new(url, token),
            None => Control::on_loopback(port, token),
        })
    }
}

pub fn act(command: &Command) -> ExitCode {
    let outcome = match command {
        Command::Status(arguments) => status::show(arguments),
        Command::Drain(arguments) => drain::drain(arguments),
        Command::Resume(waiting) => post_until_callable("/resume", waiting),
        Command::Ready(waiting) => post_until_callable("/ready", waiting),
        Command::Deregister(target) => deregister(target),
        Command::Restart(waiting) => restart(waiting),
    };
    outcome.unwrap_or_else(|error| {
        say(format_args!("{error:#}"));
        ExitCode::from(NOT_ASKED)
    })
}

fn post_until_callable(path: &str, waiting: &Waiting) -> Result<ExitCode> {
    let control = waiting.target.control()?;
    control.post(path)?;
    if !control.becomes_callable(waiting.timeout)? {
        return give_up(&control, waiting);
    }
    print("callable");
    Ok(ExitCode::SUCCESS)
}

fn deregister(target: &Target) -> Result<ExitCode> {
    let status = target.control()?.post_and_wait("/deregister")?;
    print(if status.registry.is_some() { "deregistered" } else { "leaving; there is no registry" });
    Ok(ExitCode::SUCCESS)
}

fn restart(waiting: &Waiting) -> Result<ExitCode> {
    let (control, asked_at) = (waiting.target.control()?, Instant::now());
    // It gives the usual errors for a wrong port or token.
    control.status()?;
    let mut client = Client::ask(control.port().context("--url: needs a port")?)?;
    let mut patience = None;
    loop {
        match client.next_report(patience)? {
            Some(Report::Loss(loss)) => say(format_args!("warning: {loss}")),
            Some(Report::Started) => patience = Some(waiting.timeout),
            Some(Report::Callable) => {
                print(format_args!("restarted in {:.1} s", asked_at.elapsed().as_secs_f64()));
                return Ok(ExitCode::SUCCESS);
            }
            Some(Report::Refused(cause)) => anyhow::bail!(cause),
            Some(Report::Failed(cause)) => {
                say(cause);
                return Ok(ExitCode::FAILURE);
            }
            None => return give_up(&control, waiting),
        }
    }
}

fn give_up(control: &Control, waiting: &Waiting) -> Result<ExitCode> {
    let timeout = humantime::format_duration(waiting.timeout);
    say(format_args!("the instance is not callable after {timeout}: {}", obstacle(&control.status()?)));
    Ok(ExitCode::FAILURE)
}
