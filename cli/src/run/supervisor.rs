//! What goes on whatever `run` is waiting for: signals are taken, children reaped, and Envoy started again.

use std::io::IsTerminal;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use anyhow::Result;
use lameduck::phase::Phase;
use lameduck_cli::plan::Plan;
use rustix::process::Signal;
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};
use signal_hook::iterator::Signals;

use super::app::App;
use super::envoy::Envoy;
use super::group::{Group, reap};
use super::restart_socket::{self, Asker, Report};
use crate::console::say;
use crate::control::Control;

pub const BRISK: Duration = Duration::from_millis(50);
/// npm and its like pass a Ctrl-C on to a process that has got it from the terminal already.
const ECHO_OF_CTRL_C: Duration = Duration::from_millis(100);
/// Between two starts of Envoy.
const REVIVAL_PAUSE: Duration = Duration::from_secs(1);
const NO_APP: &str = "there is no app to restart, because `lameduck run` was given no command";

enum Event {
    Signal(i32),
    Asked(Asker),
    Answered,
}

pub struct Supervisor {
    pub control: Control,
    pub app: Option<App>,
    pub envoy: Envoy,
    pub proxy: Group,
    pub proxy_started_at: Instant,
    /// Off until Envoy has once started well, and during a stop, when a new one would list the instance again.
    pub revives_envoy: bool,
    /// The phase of an Envoy that has ended, until the new one has been told.
    pub lost_phase: Option<Phase>,
    /// Whether the module is told when the app ends.
    pub reports_exit: bool,
    pub stop_asked_at: Option<Instant>,
    /// Who waits for the restart that is asked for. SIGHUP asks without waiting.
    pub restart_asked_by: Option<Vec<Asker>>,
    has_terminal: bool,
    events: (Sender<Event>, Receiver<Event>),
}

impl Supervisor {
    /// Starts Envoy, but not the app.
    pub fn start(settings: &Plan, mut envoy: Envoy, app: Option<App>) -> Result<Self> {
        // Orphans of the app then come to this process, which so hears when the last has ended.
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        let events = channel();
        let (signalled, asked) = (events.0.clone(), events.0.clone());
        let mut signals = Signals::new([SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH])?;
        std::thread::spawn(move || signals.forever().try_for_each(|signal| signalled.send(Event::Signal(signal))));
        restart_socket::listen(settings.ports.control, move |asker| _ = asked.send(Event::Asked(asker)))?;
        Ok(Self {
            control: Control::on_loopback(settings.ports.control, settings.token.clone()),
            app,
            proxy: envoy.start()?,
            envoy,
            proxy_started_at: Instant::now(),
            revives_envoy: false,
            lost_phase: None,
            reports_exit: true,
            stop_asked_at: None,
            restart_asked_by: None,
            has_terminal: std::io::stderr().is_terminal(),
            events,
        })
    }

    /// Returns after the next event, or after this time.
    pub fn attend(&mut self, timeout: Duration) {
        match self.events.1.recv_timeout(timeout) {
            Ok(Event::Signal(signal)) => self.on_signal(signal),
            Ok(Event::Asked(asker)) => self.on_restart_asked(Some(asker)),
            Ok(Event::Answered) | Err(_) => {}
        }
        let ended = reap();
        self.proxy.update(&ended);
        if self.app.as_mut().is_some_and(|app| app.update(&ended)) && self.reports_exit {
            // If this fails, Envoy is gone too, and a new one knows no ready app.
            _ = self.control.post("/exited");
        }
        self.revive_envoy();
    }

    /// Whether the condition came true in time.
    pub fn attend_until(&mut self, patience: Duration, holds: impl Fn(&Self) -> bool) -> bool {
        let began_at = Instant::now();
        while !holds(self) && began_at.elapsed() < patience {
            self.attend(BRISK);
        }
        holds(self)
    }

    /// Makes a call that may take long. `None` if `gives_up` came true first.
    pub fn attend_call<T: Send + 'static>(
        &mut self,
        call: impl FnOnce(Control) -> T + Send + 'static,
        gives_up: impl Fn(&Self) -> bool,
    ) -> Option<T> {
        let ((answer, answered), control, events) = (channel(), self.control.clone(), self.events.0.clone());
        std::thread::spawn(move || (answer.send(call(control)).ok(), events.send(Event::Answered).ok()));
        while !gives_up(self) {
            self.attend(BRISK);
            if let Ok(answer) = answered.try_recv() {
                return Some(answer);
            }
        }
        None
    }

    pub fn is_stopping(&self) -> bool {
        self.stop_asked_at.is_some()
    }

    /// Returns once none of its processes is left.
    pub fn stop_app(&mut self) {
        let Some(app) = self.app.as_mut().filter(|app| !app.is_gone()) else { return };
        app.ask_to_stop();
        let (patience, is_gone) = (app.stop_timeout, |this: &Self| this.app.as_ref().is_none_or(App::is_gone));
        if !self.attend_until(patience, is_gone) {
            let patience = humantime::format_duration(patience);
            say(format_args!("the app is still running {patience} after its stop signal (--stop-timeout); killing it"));
            self.app.iter().for_each(|app| app.signal(Signal::KILL));
            self.attend_until(Duration::from_secs(10), is_gone);
        }
    }

    pub fn stop_envoy(&mut self) {
        self.revives_envoy = false;
        let has_ended = [Signal::TERM, Signal::KILL].into_iter().any(|signal| {
            self.proxy.signal(signal);
            self.attend_until(Duration::from_secs(5), |this| this.proxy.is_empty())
        });
        if has_ended {
            self.envoy.finish_log();
        }
    }

    fn on_signal(&mut self, signal: i32) {
        // A terminal that has closed sends SIGHUP too, and nobody is left there to want a restart.
        let has_hung_up = self.has_terminal && !std::io::stderr().is_terminal();
        match signal {
            SIGINT if self.stop_asked_at.is_some_and(|asked_at| asked_at.elapsed() > ECHO_OF_CTRL_C) => self.abort(),
            SIGHUP if !has_hung_up => self.on_restart_asked(None),
            SIGHUP | SIGINT | SIGQUIT | SIGTERM if !self.is_stopping() => {
                say(if signal == SIGINT { "stopping; a second Ctrl-C ends at once" } else { "stopping" });
                self.stop_asked_at = Some(Instant::now());
                self.revives_envoy = false;
            }
            SIGWINCH => self.app.iter().for_each(|app| app.signal(Signal::WINCH)),
            SIGUSR1 | SIGUSR2 => {
                let groups = self.app.iter().flat_map(|app| &app.group);
                groups.zip(Signal::from_named_raw(signal)).for_each(|(group, signal)| group.signal_leader(signal));
            }
            _ => {}
        }
    }

    fn on_restart_asked(&mut self, asker: Option<Asker>) {
        let refusal = if self.app.is_none() {
            NO_APP
        } else if self.is_stopping() {
            "no restart, because `lameduck run` is stopping"
        } else {
            return self.restart_asked_by.get_or_insert_default().extend(asker);
        };
        match asker {
            Some(asker) => asker.tell(&Report::Refused(refusal.into())),
            None => say(refusal),
        }
    }

    fn revive_envoy(&mut self) {
        let Some(status) = self.proxy.status.filter(|_| self.revives_envoy) else { return };
        if self.proxy_started_at.elapsed() >= REVIVAL_PAUSE {
            say(format_args!("Envoy ended ({status}); starting it again"));
            self.proxy.signal(Signal::KILL);
            self.lost_phase.get_or_insert(self.envoy.finish_log());
            self.proxy_started_at = Instant::now();
            match self.envoy.start() {
                Ok(proxy) => self.proxy = proxy,
                Err(error) => say(error),
            }
        }
    }

    fn abort(&mut self) -> ! {
        self.app = None;
        self.proxy.signal(Signal::KILL);
        say("ended without a drain");
        std::process::exit(128 + SIGINT)
    }
}
