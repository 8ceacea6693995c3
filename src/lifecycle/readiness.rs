//! The first state: whether the app can take requests. It is followed through a departure too.

use super::probe::Finding;
use super::{AppState, Lifecycle};
use crate::step::Step;

impl Lifecycle {
    /// `POST /ready`.
    pub fn set_ready(&mut self, step: &mut Step) {
        if self.resumes_after_restart() {
            self.resume("the app restarted (POST /ready)", step);
        }
        self.set_app(AppState::Ready, "POST /ready", step);
    }

    /// `POST /exited`.
    pub fn set_exited(&mut self, step: &mut Step) {
        self.set_app(AppState::Starting, "the app has exited (POST /exited)", step);
        self.probe.start_afresh();
        self.probe.note_outage();
    }

    pub(super) fn on_probe(&mut self, finding: Finding, step: &mut Step) {
        match finding {
            Finding::Passed { after_outage: true, .. } if self.resumes_after_restart() => {
                self.resume("the app restarted (the readiness probe failed, then passed)", step);
            }
            Finding::Passed { often_enough: true, .. } => {
                self.set_app(AppState::Ready, "the readiness probe passed", step)
            }
            Finding::Unready(error) if self.state.app == AppState::Ready => {
                self.set_app(AppState::Unready, &format!("the readiness probe failed: {error}"), step);
            }
            _ => {}
        }
    }

    fn set_app(&mut self, app: AppState, cause: &str, step: &mut Step) {
        self.app_has_exited = app == AppState::Starting;
        if app == self.state.app {
            return;
        }
        if self.state.app == AppState::Starting {
            self.state.cold_at = step.now;
        }
        if app == AppState::Ready && !self.state.is_departing() {
            self.exposed = true;
            self.stays_listed_until = None;
        }
        self.was_listed &= app != AppState::Starting;
        self.change_state(app, self.state.departure, cause, step);
    }

    fn resumes_after_restart(&self) -> bool {
        self.settings.resume_after_restart && self.state.is_departing() && !self.is_draining() && !self.trigger.is_set
    }
}
