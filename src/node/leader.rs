//! A gate's part in running the lifecycle, which it has while it holds the lease.

use crate::config::Config;
use crate::effect::{Effect, Ticket};
use crate::http::CallResult;
use crate::lifecycle::Lifecycle;
use crate::metrics::Gauge;
use crate::shared::{Candidate, Lease, Record, ReportReader, Reports, SiblingList, Store, lifecycle_key};
use crate::step::Step;
use crate::{Millis, SECOND};

/// Ticks are never this far apart, unless the thread was paused.
const PAUSE: Millis = SECOND;

pub(super) struct Leader {
    pub candidate: Candidate,
    lifecycle: Record<Lifecycle>,
    reports: ReportReader,
    last_step: Millis,
    awake_since: Millis,
    gauged_epoch: u64,
    gauges_due: Millis,
}

impl Leader {
    pub fn new(id: &str, candidate: Candidate) -> Self {
        let (lifecycle, reports) = (Record::new(lifecycle_key(id)), ReportReader::new(id));
        Self { candidate, lifecycle, reports, last_step: 0, awake_since: 0, gauged_epoch: 0, gauges_due: 0 }
    }

    /// Advances the lifecycle, if this node holds the lease or can take it. Says whether it did.
    pub fn lead(
        &mut self,
        lease: &Lease,
        siblings: &SiblingList,
        config: &Config,
        store: &dyn Store,
        step: &mut Step,
    ) -> bool {
        let Self { candidate, lifecycle, reports, .. } = self;
        if step.now >= std::mem::replace(&mut self.last_step, step.now) + PAUSE {
            self.awake_since = step.now;
        }
        if !lease.is_open_to(candidate, step.now) || lease.defers(candidate, self.awake_since, step.now) {
            let with_credentials = config.registrations().filter(|(server, _)| server.has_credentials());
            for (server, _) in with_credentials.filter(|_| lease.supersedes(candidate)) {
                lifecycle
                    .update(store, step, &mut |lifecycle, step| lifecycle.registration.remove_orphans(server, step));
            }
            return false;
        }
        let mut leads = false;
        let took = lifecycle.update(store, step, &mut |lifecycle, step| {
            // A node that was there all along shows that the filter was, however long it took to act.
            let was_abandoned = lifecycle.lease.is_abandoned(candidate.born);
            leads = lifecycle.lease.hold(candidate, step.now);
            if leads {
                if was_abandoned {
                    lifecycle.resume("the filter was taken out and has come back", step);
                }
                let reports =
                    if lifecycle.needs_reports() { reports.read(store, step.now) } else { Reports::default() };
                lifecycle.advance(config, &reports, siblings, step);
            }
        });
        if took && leads {
            self.set_gauges(store, step);
        }
        took && leads
    }

    /// The node may have lost the lease since it called. Its result counts all the same.
    pub fn on_result(
        &mut self,
        ticket: Ticket,
        result: &CallResult,
        config: &Config,
        store: &dyn Store,
        step: &mut Step,
    ) {
        let now = step.now;
        let mut app_answered_at = || self.reports.read(store, now).app_answered_at();
        self.lifecycle.update(store, step, &mut |lifecycle, step| {
            lifecycle.on_result(ticket, result, config, &mut app_answered_at, step);
        });
    }

    pub fn resign(&mut self, store: &dyn Store, step: &mut Step) {
        self.lifecycle.update(store, step, &mut |lifecycle, step| lifecycle.lease.release(&self.candidate, step.now));
    }

    /// This node's latest copy.
    pub fn lifecycle(&self) -> &Lifecycle {
        &self.lifecycle.value
    }

    fn set_gauges(&mut self, store: &dyn Store, step: &mut Step) {
        let Lifecycle { state, handover, siblings, .. } = &self.lifecycle.value;
        if state.epoch != self.gauged_epoch || step.now >= self.gauges_due {
            (self.gauged_epoch, self.gauges_due) = (state.epoch, step.now + SECOND);
            let reports = self.reports.read(store, step.now);
            step.effects.extend([
                // In a hot restart, Envoy adds the old process's gauges to the new one's.
                Effect::Gauge(Gauge::Phase, if handover.is_replaced() { 0 } else { state.phase() as u64 }),
                Effect::Gauge(Gauge::InFlight, reports.total(|report| report.in_flight) as u64),
                Effect::Gauge(Gauge::Stalled, reports.total(|report| report.stalled) as u64),
            ]);
            if siblings.is_on && !handover.is_replaced() {
                step.effects.extend([
                    Effect::Gauge(Gauge::Siblings, siblings.count.unwrap_or(0) as u64),
                    Effect::Gauge(Gauge::RelayError, siblings.error.text.is_some().into()),
                ]);
            }
        }
    }
}
