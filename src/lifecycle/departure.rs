//! The second state: how a departure begins and is undone, and its two milestones. [`super::drain`] moves it on.

use serde::{Deserialize, Serialize};

use super::{AppState, Lifecycle, Phase};
use crate::Millis;
use crate::config::PROXY_QUIET;
use crate::phase::DepartureStage;
use crate::shared::Reports;
use crate::status::DrainOutcome;
use crate::step::Step;

#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Departure {
    pub since: Millis,
    /// When the drain was asked; `None` after a bare `/deregister`.
    pub asked_at: Option<Millis>,
    pub by_trigger: bool,
    /// The app restarts in place, so nothing waits for a removal or for callers.
    pub is_for_restart: bool,
    pub removed_at: Option<Millis>,
    pub outcome: Option<DrainOutcome>,
}

impl Lifecycle {
    /// `POST /deregister`.
    pub fn deregister(&mut self, step: &mut Step) {
        self.leave_for_good(DepartureStage::Leaving, "POST /deregister", step);
    }

    /// Starts a drain, unless one was asked already.
    pub fn drain(&mut self, cause: &str, step: &mut Step) {
        self.leave_for_good(if self.exposed { DepartureStage::Leaving } else { DepartureStage::Draining }, cause, step);
        if let Some(departure) = &mut self.departure {
            departure.asked_at.get_or_insert(step.now);
        }
    }

    /// `POST /drain?restart=true`. Without a sibling, a removal would leave callers nobody to call.
    pub fn drain_for_restart(&mut self, step: &mut Step) {
        const CAUSE: &str = "POST /drain?restart=true";
        match self.current_departure() {
            Some(departure) if departure.is_for_restart => {}
            None if self.settings.holds_requests_for.is_some() => {
                let is_listed = self.phase() == Phase::Serving || self.stays_listed_until.is_some();
                self.stays_listed_until = (is_listed && self.registration.is_configured()).then_some(Millis::MAX);
                self.close_at_once(CAUSE, step);
            }
            _ => self.drain(CAUSE, step),
        }
    }

    pub fn resume(&mut self, cause: &str, step: &mut Step) {
        if self.state.is_departing() {
            // A finished departure stays on show, for whoever asks what the last deploy did.
            self.departure.take_if(|departure| departure.outcome.is_none());
            (self.was_listed, self.app_has_exited) = (false, false);
            self.limit_listing(step.now);
            self.probe.start_afresh();
            self.change_state(AppState::Starting, DepartureStage::Staying, cause, step);
        }
    }

    pub fn current_departure(&self) -> Option<&Departure> {
        self.departure.as_ref().filter(|_| self.state.is_departing())
    }

    /// Whether the instance is out of the registry, and stays out until it comes back.
    pub fn is_removed(&self) -> bool {
        self.state.is_departing() && self.stays_listed_until.is_none() && self.registration.is_removed()
    }

    /// The first milestone.
    pub fn app_may_stop(&self, now: Millis) -> bool {
        self.phase() == Phase::Drained && self.removal_is_over(now) && self.hooks_are_over(now)
    }

    /// The second milestone.
    pub fn proxy_may_stop(&self, reports: &Reports, now: Millis) -> bool {
        let Some(departure) = self.current_departure().filter(|_| self.app_may_stop(now)) else { return false };
        let has_lingered = departure.removed_at.is_some()
            && self.last_removal.is_none_or(|removal| now >= removal + self.settings.linger);
        let is_idle = reports.total(|report| report.relaying + report.stalled) == 0
            && self.is_quiet_for(PROXY_QUIET, departure, reports, now);
        let is_overdue = departure.asked_at.is_some_and(|asked_at| now >= asked_at + self.settings.proxy_budget);
        // With neither an app nor a sibling, lingering would only put the next start off.
        let serves_nobody = self.app_has_exited && !self.settings.has_sibling;
        !departure.is_for_restart && ((has_lingered && is_idle) || serves_nobody || is_overdue)
    }

    /// The least that is left of the wait, while a drain waits.
    pub fn wait_left(&self, now: Millis) -> Option<Millis> {
        let departure = self.departure.as_ref().filter(|_| self.phase() == Phase::Leaving)?;
        let latest = departure.asked_at? + self.settings.max_wait;
        Some(latest.min(departure.removed_at.unwrap_or(now) + self.settings.min_wait).saturating_sub(now))
    }

    pub(super) fn on_trigger(&mut self, is_set: bool, step: &mut Step) {
        if is_set {
            // Clearing the flag must not undo a departure that somebody else asked for.
            let is_first = !self.state.is_departing();
            self.drain("the trigger flag is set", step);
            self.departure.iter_mut().for_each(|departure| departure.by_trigger |= is_first);
        } else if self.current_departure().is_some_and(|departure| departure.by_trigger) {
            self.resume("the trigger flag was cleared", step);
        }
    }

    /// Just after a pause, no gate has a report that counts, and callers have had no time to be heard.
    pub(super) fn is_quiet_for(&self, span: Millis, departure: &Departure, reports: &Reports, now: Millis) -> bool {
        (span == 0 || self.lease.is_steady(now)) && reports.is_quiet_for(span, self.state.round, departure.since)
    }

    /// Whether a drain was asked and has not ended, its hooks included.
    pub(super) fn is_draining(&self) -> bool {
        match self.state.departure {
            DepartureStage::Staying => false,
            DepartureStage::Leaving => self.departure.as_ref().is_some_and(|departure| departure.asked_at.is_some()),
            DepartureStage::Draining => true,
            DepartureStage::Drained => !self.hooks.is_idle(),
        }
    }

    /// The announced entry of an instance that skipped the wait must not outlive its process either.
    pub(super) fn removal_is_over(&self, now: Millis) -> bool {
        self.departure.as_ref().is_some_and(|departure| {
            departure.is_for_restart || departure.removed_at.is_some() || self.has_taken(self.settings.max_wait, now)
        })
    }

    pub(super) fn hooks_are_over(&self, now: Millis) -> bool {
        self.hooks.is_idle() || self.has_taken(self.settings.budget, now)
    }

    /// An app that is not back by the time that stalled requests are refused must not stay listed.
    pub(super) fn limit_listing(&mut self, now: Millis) {
        let latest = now + self.settings.holds_requests_for.unwrap_or(0);
        self.stays_listed_until = self.stays_listed_until.map(|until| until.min(latest));
    }

    pub(super) fn close_at_once(&mut self, cause: &str, step: &mut Step) {
        let departure = Departure { asked_at: Some(step.now), is_for_restart: true, ..Departure::default() };
        self.depart(DepartureStage::Draining, departure, cause, step);
    }

    fn has_taken(&self, span: Millis, now: Millis) -> bool {
        self.departure.as_ref().and_then(|departure| departure.asked_at).is_some_and(|asked_at| now >= asked_at + span)
    }

    fn leave_for_good(&mut self, first_stage: DepartureStage, cause: &str, step: &mut Step) {
        self.stays_listed_until = None;
        if !self.state.is_departing() {
            self.depart(first_stage, Departure::default(), cause, step);
        } else if let Some(departure) = self.departure.as_mut().filter(|departure| departure.is_for_restart) {
            (departure.is_for_restart, departure.asked_at) = (false, Some(step.now));
        }
    }

    fn depart(&mut self, stage: DepartureStage, departure: Departure, cause: &str, step: &mut Step) {
        self.state.round += 1;
        self.departure = Some(Departure { since: step.now, ..departure });
        self.change_state(self.state.app, stage, cause, step);
    }
}
