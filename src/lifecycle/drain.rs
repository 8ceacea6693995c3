//! Judges a drain by the gates' reports: when its wait is over, when it is empty, and when the app and the proxy may stop.

use super::departure::Departure;
use super::machine::StateMachine;
use crate::config::{PROXY_QUIET, Span, Wait};
use crate::phase::Phase;
use crate::shared::{Lease, Reports};
use crate::status::DrainOutcome;
use crate::{Millis, SECOND};

/// How long live gates get to cut their requests. They need a few ticks, but this must also outlast any pause
/// that is too short for the lease to show it.
const CUT_GRACE: Millis = 3 * SECOND;

/// The departure under way, at one moment.
pub(super) struct Drain<'a> {
    machine: &'a StateMachine,
    departure: &'a Departure,
    lease: &'a Lease,
    now: Millis,
}

/// What is due in the phase `draining`.
pub(super) enum Decision {
    Cut,
    End(DrainOutcome, &'static str),
}

impl<'a> Drain<'a> {
    pub fn of(machine: &'a StateMachine, lease: &'a Lease, now: Millis) -> Option<Self> {
        machine.current_departure().map(|departure| Self { machine, departure, lease, now })
    }

    /// The least that is left of the wait, in the phase `leaving`.
    pub fn wait_left(&self) -> Option<Millis> {
        let settings = &self.machine.settings;
        let left = self.departure.wait_left(settings.min_wait, settings.max_wait, self.now);
        left.filter(|_| self.machine.state().phase() == Phase::Leaving)
    }

    /// Why the wait for callers is over, if it is.
    pub fn end_of_wait(&self, wait: Wait, reports: &Reports) -> Option<String> {
        if !self.machine.exposure.may_be_cached() {
            return Some("it was never callable".into());
        }
        if self.machine.app_has_exited() {
            return Some("the app has exited".into());
        }
        let is_quiet = self.is_quiet_for(wait.quiet, reports);
        let max_wait = Span(self.machine.settings.max_wait);
        match self.departure.removed_at {
            Some(removed_at) if self.now >= removed_at + wait.min_wait && is_quiet => Some("the wait is over".into()),
            _ if !self.departure.has_taken(max_wait.0, self.now) => None,
            Some(_) if is_quiet => Some(format!("max_wait ({max_wait}) cut min_wait short")),
            Some(_) => Some(format!("max_wait ({max_wait}) ran out with callers still calling")),
            None => Some(format!("max_wait ({max_wait}) ran out with the removal unconfirmed")),
        }
    }

    /// `old_process` is `None` while the Envoy that a hot restart replaces may still have requests in the app.
    pub fn decide(&self, timeout: Millis, old_process: Option<DrainOutcome>, reports: &Reports) -> Option<Decision> {
        let (state, now) = (self.machine.state(), self.now);
        let timeout_at = state.since + timeout;
        // Only a gate that has reported its closing has a count that is up to date.
        let has_requests = reports.live().any(|report| report.epoch >= state.epoch && report.in_flight > 0);
        if has_requests && state.cutting_since.is_none() && now >= timeout_at {
            return Some(Decision::Cut);
        }
        let is_empty = |patience| reports.is_empty_at(state.epoch, patience) && old_process.is_some();
        let grace = if is_empty(0) { 0 } else { CUT_GRACE };
        let gives_up = self.lease.is_steady(now) && now >= state.cutting_since.unwrap_or(timeout_at) + grace;
        let was_cut = state.cutting_since.is_some() || old_process == Some(DrainOutcome::Timeout);
        match is_empty(self.lease.patience(timeout, now)) {
            _ if !self.removal_and_hooks_are_over() => None,
            true if was_cut => Some(Decision::End(DrainOutcome::Timeout, "drain.timeout cut the requests in flight")),
            true => Some(Decision::End(DrainOutcome::Clean, "nothing is in flight")),
            false if gives_up => {
                Some(Decision::End(DrainOutcome::Timeout, "drain.timeout ran out with a worker silent"))
            }
            false => None,
        }
    }

    pub fn app_may_stop(&self) -> bool {
        self.machine.state().phase() == Phase::Drained && self.removal_and_hooks_are_over()
    }

    pub fn proxy_may_stop(&self, reports: &Reports) -> bool {
        let Self { machine, departure, now, .. } = *self;
        if !self.app_may_stop() || departure.is_for_restart {
            return false;
        }
        let has_lingered =
            departure.removed_at.is_some() && machine.exposure.has_lingered(machine.settings.linger, now);
        let is_idle =
            reports.total(|report| report.relaying + report.stalled) == 0 && self.is_quiet_for(PROXY_QUIET, reports);
        // With neither an app nor a sibling, lingering would only put the next start off.
        let serves_nobody = machine.app_has_exited() && !machine.settings.has_sibling;
        (has_lingered && is_idle) || serves_nobody || departure.has_taken(machine.settings.proxy_budget, now)
    }

    fn removal_and_hooks_are_over(&self) -> bool {
        let Self { machine, departure, now, .. } = *self;
        departure.removal_is_over(machine.settings.max_wait, now)
            && (machine.hooks.is_idle() || departure.has_taken(machine.settings.budget, now))
    }

    /// Just after a pause of the process nothing counts as quiet, because callers have had no time to get through.
    fn is_quiet_for(&self, span: Millis, reports: &Reports) -> bool {
        (span == 0 || self.lease.is_steady(self.now))
            && reports.is_quiet_for(span, self.machine.state().round, self.departure.since)
    }
}
