//! The gate role: follows the instance's state, reports its counts, and may lead.

use super::leader::Leader;
use super::{RoleNode, pace, period_until};
use crate::config::Config;
use crate::control::{ControlApi, route};
use crate::discovery::{ListReader, SharedLists};
use crate::effect::Ticket;
use crate::gate::Gate;
use crate::http::{CallResult, ReplyHead, Request, StreamId, Verdict};
use crate::lifecycle::Phase;
use crate::shared::{
    Candidate, GateView, OverflowNote, Record, ReportReader, ReportSlot, SiblingList, Store, VACANCY_INTERVAL,
    leader_bell, lifecycle_key,
};
use crate::step::Step;
use crate::{Millis, SECOND};

pub(super) struct GateNode {
    config: Config,
    store: Box<dyn Store>,
    gate: Gate,
    view: Record<GateView>,
    /// Claimed at the first event, and lost if this node is taken for dead.
    slot: Option<ReportSlot>,
    reports: ReportReader,
    overflow: OverflowNote,
    /// Set while the gate has no requests and no bell wakes it for a change. The next request reads the state instead.
    dozes_until: Option<Millis>,
    last_tick: Millis,
    /// Whether it has rung its own bell since then.
    has_asked_for_tick: bool,
    /// The epoch of the drain in which it has told the leader that it is empty.
    emptied_at: u64,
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
            overflow: OverflowNote::new(&config.id),
            dozes_until: None,
            last_tick: 0,
            has_asked_for_tick: false,
            emptied_at: 0,
            leader: Leader::new(&config.id, candidate),
            api: ControlApi::new(&config.id, config.control.clone().unwrap_or_default()),
            lists: SharedLists::of_sidecar(&config.id),
            sibling_reader: ListReader::beside_lifecycle(candidate, &config),
            config,
            store,
        }
    }

    fn reads_paths(&self) -> bool {
        self.config.control.is_some() || !self.config.gate.bypass.0.is_empty()
    }

    /// A request that found the gate not wide open. The state is read afresh, so a gate opens without delay.
    fn judge(&mut self, id: StreamId, request: &dyn Request, step: &mut Step) -> Verdict {
        self.wake(step.now);
        self.follow(step.now);
        if self.gate.admit_if_wide_open(id) {
            return Verdict::Pass;
        }
        let siblings = self.sibling_list().siblings;
        let verdict = self.gate.on_request(id, request, siblings, &self.config, step);
        if verdict != Verdict::Hold {
            return verdict;
        }
        if self.overflow.holds(&*self.store, step.now) {
            return self.gate.reject_stalled(id, step);
        }
        // Reporting before counting keeps workers that stall at the same moment within the limit.
        self.report(step.now);
        let stalled = self.reports.read(&*self.store, step.now).total(|report| report.stalled);
        if stalled <= self.config.gate.max_stalled.0 as usize {
            return verdict;
        }
        self.overflow.write(&*self.store, step.now);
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
        match self.leader.wrote_last(&*self.store) {
            true => self.view_own_copy(),
            false => _ = self.view.refresh(&*self.store),
        }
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
        let mut report = self.gate.report(Some(self.leader.candidate.id), now);
        if let Some(until) = self.dozes_until {
            report = report.dozing_until(until);
        }
        let GateView { state, .. } = self.view.value;
        let ends_a_wait = state.phase() == Phase::Draining && report.in_flight == 0;
        if !self.slot.as_mut().is_some_and(|slot| slot.write(&*self.store, report)) {
            self.slot = None;
        } else if ends_a_wait && std::mem::replace(&mut self.emptied_at, state.epoch) != state.epoch {
            self.store.ring(&leader_bell(&self.config.id));
        }
    }

    fn doze(&mut self, now: Millis) {
        let (own, leader) = (self.leader.candidate.id, self.view.value.lease.holder());
        self.gate.doze();
        self.dozes_until = match self.dozes_until {
            _ if self.leads() => Some(self.view.value.lease.renewal_due().max(now + SECOND)),
            Some(turn) if now < turn => Some(turn),
            _ => Some(pace::next_turn(own, leader, &self.reports.read(&*self.store, now), &self.config, now)),
        };
    }

    /// Comes before the state is read: a leader that missed this report had closed the gate before it looked.
    fn wake(&mut self, now: Millis) {
        if self.dozes_until.take().is_some() {
            self.report(now);
            self.ask_for_tick();
        }
    }

    /// For events after which the host does not ask for the tick period.
    fn ask_for_tick(&mut self) {
        if let Some(bell) = self.slot.as_ref().and_then(ReportSlot::bell)
            && !std::mem::replace(&mut self.has_asked_for_tick, true)
        {
            self.store.ring(bell);
        }
    }

    fn has_bell(&self) -> bool {
        self.slot.as_ref().and_then(ReportSlot::bell).is_some()
    }

    fn leads(&self) -> bool {
        self.view.value.lease.holder() == Some(self.leader.candidate.id)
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

    fn next_due(&self) -> Millis {
        let GateView { lease, state } = &self.view.value;
        let own_due = match self.dozes_until {
            _ if self.slot.is_none() || self.gate.is_behind() => 0,
            // The leader ticks often enough for a gate with nothing to report.
            Some(_) if self.leads() => Millis::MAX,
            Some(turn) => turn,
            None if self.has_bell() => self.last_tick + pace::report_interval(state.phase(), &self.config),
            None => self.last_tick + pace::polling_interval(state.phase(), self.gate.has_stalled(), &self.config),
        };
        let is_vacant = !self.leads() && lease.is_overdue(self.last_tick);
        let dues = [
            self.leads().then_some(self.leader.due),
            is_vacant.then_some(self.last_tick + VACANCY_INTERVAL),
            self.gate.next_due(),
            self.sibling_reader.next_due(),
        ];
        dues.into_iter().flatten().fold(own_due, Millis::min)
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
        let is_marked = self.gate.on_reply(id, reply, &self.config);
        if self.gate.has_to_inspect() {
            self.ask_for_tick();
        }
        is_marked
    }

    fn on_stream_end(&mut self, id: StreamId) {
        if self.gate.on_stream_end(id) {
            self.ask_for_tick();
        }
        self.api.forget(id);
    }

    fn tick(&mut self, is_long_stream: &dyn Fn(StreamId) -> bool, step: &mut Step) {
        (self.last_tick, self.has_asked_for_tick) = (step.now, false);
        // One node for both jobs wakes less often than two.
        if self.config.server.is_some() && (self.leads() || self.sibling_reader.leads()) {
            self.sibling_reader.tick(&mut self.lists, &self.config, &*self.store, step);
        } else {
            self.sibling_reader.stand_by();
        }
        let list = self.sibling_list();
        let may_doze =
            self.gate.is_idle(step.now) && !self.leader.may_have_orphans(&self.view.value.lease, &self.config);
        if !may_doze {
            self.wake(step.now);
        }
        self.follow(step.now);
        if may_doze && self.has_bell() {
            self.doze(step.now);
        }
        self.gate.tick(list.siblings, &self.config, is_long_stream, step);
        self.report(step.now);
        self.lead(&list, step);
        self.api.tick(&*self.store, step);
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
        period_until([Some(self.next_due()), self.api.next_due()], now)
    }
}
