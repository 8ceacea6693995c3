//! The gate role: follows the instance's state, reports its counts, and may lead.

use super::RoleNode;
use super::leader::Leader;
use crate::Millis;
use crate::config::Config;
use crate::control::{ControlApi, route};
use crate::discovery::{ListReader, READER_TICK, SharedLists};
use crate::effect::Ticket;
use crate::gate::Gate;
use crate::http::{CallResult, ReplyHead, Request, StreamId, Verdict};
use crate::lifecycle::Phase;
use crate::shared::{Candidate, GateView, Record, ReportReader, ReportSlot, SiblingList, Store, lifecycle_key};
use crate::step::Step;

/// Ticks are nearly all that an idle sidecar costs, so they are rare while it serves. Three make a second's probe.
const SERVING_LEADER_TICK: Millis = 335;
/// Well below the time that a control call waits for fresh reports.
const SERVING_FOLLOWER_TICK: Millis = 450;

pub(super) struct GateNode {
    config: Config,
    store: Box<dyn Store>,
    gate: Gate,
    view: Record<GateView>,
    /// Claimed at the first event, and lost if this node is taken for dead.
    slot: Option<ReportSlot>,
    reports: ReportReader,
    leader: Leader,
    /// Idle unless the configuration has a `control` key.
    api: ControlApi,
    lists: SharedLists,
    sibling_reader: ListReader,
}

impl GateNode {
    pub fn new(config: Config, store: Box<dyn Store>, candidate: Candidate) -> Self {
        Self {
            gate: Gate::default(),
            view: Record::new(lifecycle_key(&config.id)),
            slot: None,
            reports: ReportReader::new(&config.id),
            leader: Leader::new(&config.id, candidate),
            api: ControlApi::new(&config.id, config.control.clone().unwrap_or_default()),
            lists: SharedLists::of_sidecar(&config.id),
            sibling_reader: ListReader::new(candidate),
            config,
            store,
        }
    }

    fn reads_paths(&self) -> bool {
        self.config.control.is_some() || !self.config.gate.bypass.0.is_empty()
    }

    /// A request that found the gate not wide open. The state is read afresh, so a gate opens without delay.
    fn judge(&mut self, id: StreamId, request: &dyn Request, step: &mut Step) -> Verdict {
        let siblings = self.sibling_list().siblings;
        self.follow(step.now);
        let verdict = self.gate.on_request(id, request, siblings, &self.config, step);
        if verdict != Verdict::Hold {
            return verdict;
        }
        // Reporting before counting keeps workers that stall at the same moment within the limit.
        self.report(step.now);
        let stalled = self.reports.read(&*self.store, step.now).total(|report| report.stalled);
        if stalled <= self.config.gate.max_stalled.0 as usize {
            return verdict;
        }
        let verdict = self.gate.reject_stalled(id, step);
        self.report(step.now);
        verdict
    }

    fn sibling_list(&mut self) -> SiblingList {
        self.lists.siblings(&self.config, &*self.store)
    }

    /// The slot comes before the state: a leader that missed the slot had closed the gate before it looked.
    fn follow(&mut self, now: Millis) {
        if self.slot.is_none() {
            self.claim_slot(now);
        }
        self.view.refresh(&*self.store);
        self.gate.obey(self.view.value.state, &self.config, now);
    }

    fn claim_slot(&mut self, now: Millis) {
        self.view.refresh(&*self.store);
        let patience = self.view.value.lease.patience(self.config.drain.timeout, now);
        let claimed = ReportSlot::claim(&*self.store, &self.config.id, self.leader.candidate.id, now, patience);
        if let Some((slot, left_there)) = claimed {
            self.slot = Some(slot);
            self.gate.inherit_counts(left_there);
        }
    }

    fn report(&mut self, now: Millis) {
        let report = self.gate.report(Some(self.leader.candidate.id), now);
        if !self.slot.as_mut().is_some_and(|slot| slot.write(&*self.store, report)) {
            self.slot = None;
        }
    }

    fn lead(&mut self, list: &SiblingList, step: &mut Step) {
        if self.leader.lead(&self.view.value.lease, list, &self.config, &*self.store, step) {
            self.view_own_copy();
        }
    }

    /// The next tick's period and the next look at the lease go by what this node has just written.
    fn view_own_copy(&mut self) {
        let lifecycle = self.leader.lifecycle();
        self.view.value = GateView { lease: lifecycle.lease.clone(), state: lifecycle.state };
    }

    fn gate_tick_period(&self, now: Millis) -> Millis {
        match self.view.value.state.phase() {
            _ if self.gate.has_backlog || self.slot.is_none() => 1,
            Phase::Draining => 5,
            Phase::Leaving => 25,
            _ if self.gate.has_stalled() => 25,
            Phase::Serving => {
                let leads = self.view.value.lease.is_open_to(&self.leader.candidate, now);
                let longest = if leads { SERVING_LEADER_TICK } else { SERVING_FOLLOWER_TICK };
                let probe = self.config.readiness.as_ref().map_or(longest, |probe| probe.interval.0);
                let heartbeat = self.config.instance.as_ref().map_or(longest, |instance| instance.heartbeat);
                longest.min(probe).min(heartbeat).max(100)
            }
            _ => 100,
        }
    }
}

impl RoleNode for GateNode {
    fn admit_at_once(&mut self, id: StreamId) -> bool {
        !self.reads_paths() && self.gate.admit_if_wide_open(id)
    }

    fn on_request(&mut self, id: StreamId, request: &dyn Request, step: &mut Step) -> Verdict {
        if self.reads_paths() {
            let target = request.header(":path").unwrap_or_default();
            if let Some(route) = self.config.control.as_ref().and_then(|control| route(&target, control)) {
                step.now = request.arrived_at();
                let verdict = self.api.on_request(id, route, request, &*self.store, step);
                self.view.refresh(&*self.store);
                return verdict;
            }
            if self.config.gate.bypass.0.iter().any(|prefix| target.starts_with(&prefix.0)) {
                return Verdict::Pass;
            }
        }
        if self.gate.admit_if_wide_open(id) {
            return Verdict::Pass;
        }
        step.now = request.arrived_at();
        self.judge(id, request, step)
    }

    fn on_reply(&mut self, id: StreamId, reply: &dyn ReplyHead) -> bool {
        self.gate.on_reply(id, reply, &self.config)
    }

    fn on_stream_end(&mut self, id: StreamId) {
        self.gate.on_stream_end(id);
        self.api.forget(id);
    }

    fn tick(&mut self, is_long_stream: &dyn Fn(StreamId) -> bool, step: &mut Step) {
        let list = self.sibling_list();
        self.follow(step.now);
        self.gate.tick(list.siblings, &self.config, is_long_stream, step);
        self.report(step.now);
        self.lead(&list, step);
        self.api.tick(&*self.store, step);
        if self.config.server.is_some() {
            self.sibling_reader.tick(&mut self.lists, &self.config, &*self.store, step);
        }
    }

    fn on_call_result(&mut self, ticket: Ticket, result: &CallResult, step: &mut Step) {
        if !self.sibling_reader.on_result(ticket, result, &self.lists, &self.config, &*self.store, step) {
            self.leader.on_result(ticket, result, &self.config, &*self.store, step);
            self.view_own_copy();
            let list = self.sibling_list();
            self.lead(&list, step);
        }
    }

    fn leave(&mut self, step: &mut Step) {
        if let Some(mut slot) = self.slot.take() {
            self.gate.obey(self.view.value.state, &self.config, step.now);
            slot.write(&*self.store, self.gate.report(None, step.now));
            self.leader.resign(&*self.store, step);
        }
        self.sibling_reader.leave(&mut self.lists, &*self.store, step);
    }

    fn tick_period(&self, now: Millis) -> Option<Millis> {
        let reader = self.sibling_reader.leads().then_some(READER_TICK);
        [Some(self.gate_tick_period(now)), self.api.tick_period(), reader].into_iter().flatten().min()
    }
}
