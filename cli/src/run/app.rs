//! How the app is started and stopped, and when it counts as ended.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use lameduck_cli::plan::Plan;
use lameduck_cli::spring::{registration_switch, spring_name};
use rustix::process::{Pid, Signal};

use super::group::{Group, exit_code};
use super::ports::accepts;
use crate::console::say;

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// What the app's processes get once the app may stop [default: TERM]
    #[arg(long, env = "LAMEDUCK_STOP_SIGNAL", value_name = "SIGNAL")]
    stop_signal: Option<String>,
    /// How long the app gets from that signal to SIGKILL
    #[arg(long, env = "LAMEDUCK_STOP_TIMEOUT", default_value = "30s", value_parser = crate::parse_duration)]
    #[arg(value_name = "DURATION")]
    stop_timeout: Duration,
    /// The app. Without one, the sidecar runs alone
    #[arg(trailing_var_arg = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
}

/// The app, through its restarts.
pub struct App {
    command: Vec<OsString>,
    variables: Vec<(&'static str, String)>,
    port: u16,
    stop_signal: Signal,
    pub stop_timeout: Duration,
    pub group: Option<Group>,
    pub started_at: Instant,
    pub has_listened: bool,
    is_asked_to_stop: bool,
    /// The command has ended well, and left the server running.
    is_in_background: bool,
    /// The exit code, once this start of the app has ended. Some of its processes may be left.
    pub ended_with: Option<u8>,
}

impl App {
    pub fn prepare(options: &Options, settings: &Plan) -> Result<Option<Self>> {
        let signal = options.stop_signal.as_ref().or(settings.stop_signal.as_ref()).filter(|name| !name.is_empty());
        let stop_signal = signal.map_or(Ok(Signal::TERM), |name| parse_signal(name))?;
        Ok((!options.command.is_empty()).then(|| Self {
            command: options.command.clone(),
            variables: variables(settings),
            port: settings.ports.main().app.port,
            stop_signal,
            stop_timeout: options.stop_timeout,
            group: None,
            started_at: Instant::now(),
            has_listened: false,
            is_asked_to_stop: false,
            is_in_background: false,
            ended_with: None,
        }))
    }

    pub fn start(&mut self) {
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]).envs(self.variables.iter().cloned());
        (self.group, self.started_at, self.has_listened, self.ended_with) = (None, Instant::now(), false, None);
        (self.is_asked_to_stop, self.is_in_background) = (false, false);
        match Group::start(&mut command) {
            Ok(group) => self.group = Some(group),
            Err(error) => {
                say(format_args!("cannot start `{}`: {error}; check the command after --", self.command[0].display()));
                self.ended_with = Some(if error.kind() == ErrorKind::NotFound { 127 } else { 126 });
            }
        }
    }

    pub fn is_gone(&self) -> bool {
        self.group.as_ref().is_none_or(Group::is_empty)
    }

    pub fn ask_to_stop(&mut self) {
        self.is_asked_to_stop = true;
        // A process that is suspended would not see the signal.
        [self.stop_signal, Signal::CONT].into_iter().for_each(|signal| self.signal(signal));
    }

    pub fn signal(&self, signal: Signal) {
        self.group.iter().for_each(|group| group.signal(signal));
    }

    /// Takes the children that have ended, and says whether the app has ended with them.
    pub fn update(&mut self, ended: &[(Pid, ExitStatus)]) -> bool {
        let Some(group) = &mut self.group else { return false };
        group.update(ended);
        let Some(status) = group.status.filter(|_| self.ended_with.is_none()) else { return false };
        // A wrapper may leave the server running in the background, and a server may leave a helper.
        let has_stopped_listening = || !ended.is_empty() && self.has_listened && !accepts(self.port);
        if group.is_empty() || !status.success() || has_stopped_listening() {
            let background_failure = ended.iter().find(|(_, status)| self.is_in_background && !status.success());
            self.ended_with = Some(exit_code(background_failure.map_or(status, |(_, status)| *status)));
        } else if !self.is_asked_to_stop {
            self.is_in_background = true;
        }
        self.ended_with.is_some()
    }
}

fn parse_signal(text: &str) -> Result<Signal> {
    let name = format!("SIG{}", text.trim().to_uppercase().trim_start_matches("SIG"));
    let by_name = || (1..32).find(|number| signal_hook::low_level::signal_name(*number) == Some(&name));
    let signal = text.trim().parse().ok().or_else(by_name).and_then(Signal::from_named_raw);
    signal.context("--stop-signal: takes a signal such as TERM, INT or QUIT")
}

/// Those that the user has not set.
fn variables(settings: &Plan) -> Vec<(&'static str, String)> {
    let port = settings.ports.main().app.port.to_string();
    let mut variables = vec![("PORT", port.clone()), ("SERVER_PORT", port.clone())];
    for (name, _) in &variables {
        if let Some(theirs) = std::env::var(name).ok().filter(|theirs| !theirs.is_empty() && *theirs != port) {
            say(format_args!(
                "warning: {name} is {theirs}, but requests go to the app on port {port}; unset it, or give --app-port"
            ));
        }
    }
    variables.push(("MANAGEMENT_ENDPOINT_HEALTH_PROBES_ENABLED", "true".into()));
    // In any other registry the app's own entry is the only one, and must stay.
    variables.extend(settings.registries.iter().map(|kind| (registration_switch(*kind), "false".into())));

    let set = std::env::vars_os().filter(|(_, value)| !value.is_empty());
    let set: Vec<_> = set.filter_map(|(name, _)| name.into_string().ok()).collect();
    variables.retain(|(name, _)| match *name {
        "PORT" => !set.iter().any(|theirs| theirs == name),
        _ => !set.iter().any(|theirs| spring_name(theirs) == spring_name(name)),
    });
    variables
}
