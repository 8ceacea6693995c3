//! The control API: applies each command, and holds its answer until that is true on every worker.

mod route;
mod status;
mod waiter;

use std::collections::BTreeMap;

use serde_json::json;

pub(crate) use route::{Route, guard, route};
use waiter::{Goal, Waiter};

use crate::Millis;
use crate::config::Control;
use crate::http::{Answer, Request, StreamId, Verdict};
use crate::lifecycle::{HANDOVER_HEADER, Lifecycle, Phase};
use crate::shared::{Record, ReportReader, Store, lifecycle_key};
use crate::status::Status;
use crate::step::Step;

/// For each worker, and for each of the two kinds: calls that wait for a departure, and the brief others.
const MAX_WAITING: usize = 64;

pub(crate) struct ControlApi {
    pub rules: Control,
    id: String,
    lifecycle: Record<Lifecycle>,
    reports: ReportReader,
    waiters: BTreeMap<StreamId, Waiter>,
}

impl ControlApi {
    pub fn new(id: &str, rules: Control) -> Self {
        let (lifecycle, reports) = (Record::new(lifecycle_key(id)), ReportReader::new(id));
        Self { rules, id: id.into(), lifecycle, reports, waiters: BTreeMap::new() }
    }

    pub fn on_request(
        &mut self,
        id: StreamId,
        route: Route,
        request: &dyn Request,
        store: &dyn Store,
        step: &mut Step,
    ) -> Verdict {
        match self.serve(route, request, store, step) {
            Ok(goal) => {
                self.waiters.insert(id, Waiter { goal, since: step.now, round: self.lifecycle.value.state.round });
                Verdict::Hold
            }
            Err(answer) => Verdict::Answer(answer),
        }
    }

    pub fn forget(&mut self, id: StreamId) {
        self.waiters.remove(&id);
    }

    pub fn tick(&mut self, store: &dyn Store, step: &mut Step) {
        if self.waiters.is_empty() {
            return;
        }
        self.lifecycle.refresh(store);
        let (lifecycle, reports) = (&self.lifecycle.value, self.reports.read(store, step.now));
        self.waiters.retain(|id, waiter| {
            let Some((code, error)) = waiter.result(lifecycle, &reports, step.now) else { return true };
            let status = Status { error: error.map(String::from), ..status::status(lifecycle, &reports, step.now) };
            step.decide(*id, Verdict::Answer(Answer::json(code, &status)));
            false
        });
    }

    pub fn tick_period(&self) -> Option<Millis> {
        let period = |waiter: &Waiter| match (waiter.goal, self.lifecycle.value.phase()) {
            (Goal::ProxyMayStop, _) => 100,
            (_, Phase::Draining) => 5,
            _ => 10,
        };
        self.waiters.values().map(period).min()
    }

    /// The goal to wait for, or the answer to give at once.
    fn serve(
        &mut self,
        route: Route,
        request: &dyn Request,
        store: &dyn Store,
        step: &mut Step,
    ) -> Result<Goal, Answer> {
        guard(route, request, &self.rules)?;
        if !self.lifecycle.refresh(store) || self.lifecycle.value.lease.is_abandoned(step.now) {
            return Err(Answer::error(503, &format!("no gate with the id \"{}\" runs in this Envoy", self.id)));
        }
        let lifecycle = &self.lifecycle.value;
        let goal = match route {
            Route::Health => {
                let status = if lifecycle.is_healthy() { 200 } else { 503 };
                return Err(Answer::json(status, &json!({ "phase": lifecycle.phase().name() })));
            }
            Route::Handover => {
                let report = request.header(HANDOVER_HEADER).unwrap_or_default();
                let answer = self.apply(store, step, |lifecycle, step| lifecycle.on_handover_call(&report, step.now));
                return Err(answer?);
            }
            Route::Ready if lifecycle.settings.probed => {
                return Err(Answer::error(409, "the readiness probe owns the app-ready flag"));
            }
            Route::Drain(query) if !query.wait => Goal::Status(202),
            Route::Drain(query) if query.until_proxy => Goal::ProxyMayStop,
            Route::Drain(_) => Goal::AppMayStop,
            Route::Deregister => Goal::Removed,
            _ => Goal::Status(200),
        };
        if self.waiters.values().filter(|waiter| waiter.goal.is_brief() == goal.is_brief()).count() >= MAX_WAITING {
            let message = format!("{MAX_WAITING} such calls are waiting on this worker already, which is the limit");
            return Err(Answer::error(429, &message).with_header("retry-after", "1"));
        }
        self.apply(store, step, |lifecycle, step| match route {
            Route::Ready => lifecycle.set_ready(step),
            Route::Exited => lifecycle.set_exited(step),
            Route::Drain(query) if query.restart => lifecycle.drain_for_restart(step),
            Route::Drain(_) => lifecycle.drain("POST /drain", step),
            Route::Deregister => lifecycle.deregister(step),
            Route::Resume => lifecycle.resume("POST /resume", step),
            _ => {}
        })?;
        Ok(goal)
    }

    fn apply<T>(
        &mut self,
        store: &dyn Store,
        step: &mut Step,
        command: impl Fn(&mut Lifecycle, &mut Step) -> T,
    ) -> Result<T, Answer> {
        let mut result = None;
        let took = self.lifecycle.update(store, step, &mut |lifecycle, step| result = Some(command(lifecycle, step)));
        result.filter(|_| took).ok_or_else(|| Answer::error(503, "the shared record could not be written; try again"))
    }
}
