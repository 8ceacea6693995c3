//! `lameduck run`: the order in which Envoy and the app start, restart and stop. The module decides every wait.

pub mod advice;
pub mod app;
mod envoy;
pub mod group;
mod ports;
pub mod restart_socket;
mod supervisor;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use lameduck::phase::Phase;
use lameduck::status::Status;
use lameduck_cli::plan::Plan;
use lameduck_cli::settings::Flags;

use crate::console::say;
use crate::control::{Control, Milestone, Refusal, cut_requests, losses};
use advice::Cause;
use app::App;
use envoy::Envoy;
use restart_socket::{Asker, Report};
use supervisor::{BRISK, Supervisor};

const SECOND: Duration = Duration::from_secs(1);
/// Envoy compiles the module, which takes seconds on a fraction of a core.
const ENVOY_START: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    app: app::Options,
    #[command(flatten)]
    envoy: envoy::Options,
    /// In a pod: where to leave what the hooks of its containers need
    #[arg(long, hide = true)]
    share_in: Option<PathBuf>,
    #[command(flatten)]
    flags: Flags,
}

struct Run {
    settings: Plan,
    supervisor: Supervisor,
    /// Who waits for the new app.
    askers: Vec<Asker>,
    /// Whether this start of the app has been callable.
    was_callable: bool,
    explained: Vec<Cause>,
    explained_at: Instant,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let settings = Plan::for_run(&arguments.flags, !arguments.app.command.is_empty())?;
    ensure!(!settings.is_gateway(), "--gateway: `run` is for sidecars; give Envoy the output of `lameduck config`");
    settings.warnings.iter().for_each(|warning| say(format_args!("warning: {warning}")));
    let (app, envoy) = (App::prepare(&arguments.app, &settings)?, Envoy::prepare(&arguments.envoy, &settings)?);
    arguments.share_in.as_deref().map(crate::hook::share).transpose().context("--share-in")?;
    ports::ensure_free_for_envoy(&settings)?;
    if app.is_some() {
        ports::ensure_free_for_app(&settings)?;
    }

    let mut supervisor = Supervisor::start(&settings, envoy, app)?;
    await_envoy(&mut supervisor)?;
    let (askers, explained) = (Vec::new(), Vec::new());
    let mut run = Run { settings, supervisor, askers, was_callable: false, explained, explained_at: Instant::now() };
    if !run.supervisor.is_stopping() {
        run.supervisor.revives_envoy = true;
        run.start_app();
        run.serve();
    }
    Ok(run.stop())
}

/// Returns early on a stop signal.
fn await_envoy(supervisor: &mut Supervisor) -> Result<()> {
    let is_over = |it: &Supervisor| it.is_stopping() || it.proxy.status.is_some() || it.control.health().is_ok();
    let is_in_time = supervisor.attend_until(ENVOY_START, is_over);
    if let Some(status) = supervisor.proxy.status {
        supervisor.stop_envoy();
        bail!("Envoy ended at its start ({status}); it must be 1.36 or newer, with the V8 runtime");
    }
    ensure!(is_in_time, "Envoy did not start within {} s; --envoy-log info shows why", ENVOY_START.as_secs());
    Ok(())
}

impl Run {
    fn start_app(&mut self) {
        self.supervisor.app.iter_mut().for_each(App::start);
        (self.was_callable, self.explained, self.explained_at) = (false, Vec::new(), Instant::now());
        self.supervisor.lost_phase = None;
    }

    /// Until a stop signal comes or the app ends.
    fn serve(&mut self) {
        while !self.supervisor.is_stopping() {
            if let Some(askers) = self.supervisor.restart_asked_by.take() {
                self.restart(askers);
            } else if let Some(code) = self.supervisor.app.as_ref().and_then(|app| app.ended_with) {
                say(format_args!("the app ended with status {code}"));
                return tell(&self.askers, &Report::Failed(format!("the new app ended with status {code}")));
            } else if self.was_callable && self.supervisor.lost_phase.is_none() {
                self.supervisor.attend(SECOND);
            } else {
                self.watch();
                self.supervisor.attend(BRISK);
            }
        }
    }

    fn watch(&mut self) {
        let Some(Ok(health)) = self.supervisor.attend_call(|control| control.health(), Supervisor::is_stopping) else {
            return;
        };
        if let Some(phase) = self.supervisor.lost_phase.take() {
            self.remind_new_envoy(phase);
        } else if health.is_callable && !self.was_callable {
            self.was_callable = true;
            self.supervisor.app.iter_mut().for_each(|app| app.has_listened = true);
            say(format_args!("callable on port {}", self.settings.ports.main().port));
            tell(&std::mem::take(&mut self.askers), &Report::Callable);
        } else if health.phase == Phase::Starting && !self.was_callable && self.explained_at.elapsed() >= 3 * SECOND {
            self.explain();
        }
    }

    /// What the last Envoy was told ended with it.
    fn remind_new_envoy(&self, phase: Phase) {
        let path = match phase {
            Phase::Leaving => "/deregister",
            Phase::Draining | Phase::Drained => "/drain?wait=false",
            Phase::Serving if self.settings.config.readiness.is_none() => "/ready",
            _ => return,
        };
        _ = self.supervisor.control.post(path).inspect_err(|error| say(format_args!("POST {path}: {error}")));
    }

    fn explain(&mut self) {
        let Supervisor { app, control, proxy_started_at, .. } = &self.supervisor;
        let age = app.as_ref().map_or(*proxy_started_at, |app| app.started_at).elapsed();
        let advice = advice::explain(&self.settings, control, ports::accepts(self.settings.ports.main().app.port), age);
        if let Some((cause, line)) = advice.filter(|(cause, _)| !self.explained.contains(cause)) {
            say(line);
            self.explained.push(cause);
        }
        self.explained_at = Instant::now();
    }

    fn restart(&mut self, askers: Vec<Asker>) {
        say("restarting the app");
        match self.drain_for_restart() {
            Some(Ok(status)) => {
                if let Some(loss) = cut_requests(&status) {
                    say(format_args!("warning: {loss}"));
                    tell(&askers, &Report::Loss(loss));
                }
            }
            Some(Err(error)) => {
                let cause = format!("the app was not restarted, because the drain failed: {error}");
                say(&cause);
                return tell(&askers, &Report::Refused(cause));
            }
            None => return,
        }
        self.supervisor.stop_app();
        // Before the start, so that a new app that says "ready" at once is heard.
        while !self.supervisor.is_stopping() && self.supervisor.control.post("/resume").is_err() {
            self.supervisor.attend(BRISK);
        }
        if !self.supervisor.is_stopping() {
            self.start_app();
            tell(&askers, &Report::Started);
            self.askers.extend(askers);
        }
    }

    /// `None` if a stop signal came first.
    fn drain_for_restart(&mut self) -> Option<Result<Status>> {
        loop {
            let drain = |control: Control| control.post_and_wait("/drain?restart=true");
            let drained = self.supervisor.attend_call(drain, Supervisor::is_stopping)?;
            if drained.is_ok() {
                return Some(drained);
            }
            // If Envoy has ended, the next one is asked.
            self.supervisor.attend(SECOND);
            if self.supervisor.proxy.status.is_none() && self.supervisor.lost_phase.is_none() {
                return Some(drained);
            }
        }
    }

    fn stop(mut self) -> ExitCode {
        // Whoever still waits for a restart learns that it has failed.
        (self.askers, self.supervisor.restart_asked_by) = (Vec::new(), None);
        self.supervisor.revives_envoy = false;
        let had_started = self.supervisor.app.as_ref().is_none_or(|app| app.group.is_some());
        self.supervisor.stop_asked_at.get_or_insert_with(Instant::now);
        let problems = self.drain(Milestone::App);
        // The module would take it for a crash, and not hold late requests for a sibling that is on its way.
        self.supervisor.reports_exit = !self.settings.config.relays();
        self.supervisor.stop_app();
        self.drain(Milestone::Proxy);
        self.supervisor.stop_envoy();
        if had_started {
            problems.iter().for_each(|problem| say(format_args!("warning: {problem}")));
        }
        match &self.supervisor.app {
            Some(app) => app.ended_with.unwrap_or(u8::from(had_started)).into(),
            None => u8::from(!problems.is_empty()).into(),
        }
    }

    /// Returns what went wrong.
    fn drain(&mut self, until: Milestone) -> Vec<String> {
        loop {
            match self.supervisor.attend_call(move |control| control.drain(until), |it| it.proxy.status.is_some()) {
                Some(Ok(status)) => return losses(&status),
                // Someone has resumed the instance, but this process is ending all the same.
                Some(Err(error)) if Refusal::is_conflict(&error) => {}
                Some(Err(error)) => return vec![format!("stopped without a drain: {error}")],
                None => return vec!["stopped without a drain, because Envoy has ended".into()],
            }
        }
    }
}

fn tell(askers: &[Asker], report: &Report) {
    askers.iter().for_each(|asker| asker.tell(report));
}
