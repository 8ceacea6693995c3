//! The leader's work in a departure: note the removal, wait for the callers, close the gate, wait for what is in flight.

use super::{Departure, Lifecycle};
use crate::config::{DrainRules, Span, Wait};
use crate::effect::Effect;
use crate::metrics::Gauge;
use crate::phase::DepartureStage;
use crate::shared::Reports;
use crate::status::DrainOutcome;
use crate::step::Step;
use crate::{Millis, SECOND};

/// How long live gates get to cut their requests. They need a few ticks, but this must also outlast any pause
/// that is too short for the lease to show it.
const CUT_GRACE: Millis = 3 * SECOND;

impl Lifecycle {
    pub(super) fn advance_drain(&mut self, rules: &DrainRules, reports: &Reports, step: &mut Step) {
        self.note_removal(step.now);
        let Some(departure @ Departure { asked_at: Some(asked_at), .. }) = self.current_departure().cloned() else {
            return;
        };
        match self.state.departure {
            DepartureStage::Leaving => {
                let wait = rules.wait(self.siblings.is_confirmed(step.now));
                if let Some(cause) = self.end_of_wait(&departure, asked_at, wait, reports, step.now) {
                    // An instance that is still listed goes on being found.
                    self.exposed &= departure.removed_at.is_none();
                    self.change_state(self.state.app, DepartureStage::Draining, &cause, step);
                }
            }
            DepartureStage::Draining => {
                if let Some((outcome, cause)) = self.end_of_draining(rules, reports, step.now) {
                    self.departure = Some(Departure { outcome: Some(outcome), ..departure });
                    self.limit_listing(step.now);
                    step.effects.push(Effect::Gauge(Gauge::DrainDuration, step.now.saturating_sub(asked_at)));
                    self.change_state(self.state.app, DepartureStage::Drained, cause, step);
                }
            }
            DepartureStage::Staying | DepartureStage::Drained => {}
        }
    }

    fn note_removal(&mut self, now: Millis) {
        let is_removed = self.is_removed();
        let is_waiting = self.state.departure == DepartureStage::Leaving;
        match &mut self.departure {
            Some(departure) if is_removed => _ = departure.removed_at.get_or_insert(now),
            // A node has listed it again, so callers may have learnt of it anew.
            Some(departure) if is_waiting && self.registration.is_back() => departure.removed_at = None,
            _ => {}
        }
        if let Some(removed_at) = self.current_departure().and_then(|departure| departure.removed_at)
            && self.exposed
        {
            self.last_removal = Some(removed_at);
        }
    }

    /// Why the wait is over, if it is.
    fn end_of_wait(
        &self,
        departure: &Departure,
        asked_at: Millis,
        wait: Wait,
        reports: &Reports,
        now: Millis,
    ) -> Option<String> {
        if !self.exposed {
            return Some("it was never callable".into());
        }
        if self.app_has_exited {
            return Some("the app has exited".into());
        }
        let is_quiet = self.is_quiet_for(wait.quiet, departure, reports, now);
        let max_wait = Span(self.settings.max_wait);
        match departure.removed_at {
            Some(removed_at) if now >= removed_at + wait.min_wait && is_quiet => Some("the wait is over".into()),
            _ if now < asked_at + max_wait.0 => None,
            Some(_) if is_quiet => Some(format!("max_wait ({max_wait}) cut min_wait short")),
            Some(_) => Some(format!("max_wait ({max_wait}) ran out with callers still calling")),
            None => Some(format!("max_wait ({max_wait}) ran out with the removal unconfirmed")),
        }
    }

    /// How the drain ends, if it does now. Orders the cut when that is due.
    fn end_of_draining(
        &mut self,
        rules: &DrainRules,
        reports: &Reports,
        now: Millis,
    ) -> Option<(DrainOutcome, &'static str)> {
        let state = self.state;
        let timeout_at = state.since + rules.timeout;
        // A gate that has yet to report that it has closed may have no request.
        let has_requests = reports.live().any(|report| report.epoch >= state.epoch && report.in_flight > 0);
        if has_requests && state.cutting_since.is_none() && now >= timeout_at {
            self.state.cutting_since = Some(now);
            return None;
        }
        let old_process = self.handover.outcome_in_old_process(state.round, now);
        let is_empty = |patience| reports.is_empty_at(state.epoch, patience) && old_process.is_some();
        let grace = if is_empty(0) { 0 } else { CUT_GRACE };
        let gives_up = self.lease.is_steady(now) && now >= state.cutting_since.unwrap_or(timeout_at) + grace;
        let was_cut = state.cutting_since.is_some() || old_process == Some(DrainOutcome::Timeout);
        match is_empty(self.lease.patience(rules.timeout, now)) {
            _ if !self.removal_is_over(now) || !self.hooks_are_over(now) => None,
            true if was_cut => Some((DrainOutcome::Timeout, "drain.timeout cut the requests in flight")),
            true => Some((DrainOutcome::Clean, "nothing is in flight")),
            false => gives_up.then_some((DrainOutcome::Timeout, "drain.timeout ran out with a worker silent")),
        }
    }
}
