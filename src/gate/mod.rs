//! One worker's gate: what a new request meets, and the requests that it holds or has let in.

mod active;
mod counts;

use std::collections::{BTreeMap, BTreeSet};

use active::{ActiveStreams, Progress};

use crate::Millis;
use crate::config::{Action, Config, WarmupBy};
use crate::effect::BATCH;
use crate::http::{Answer, RELAYED_HEADER, ReplyHead, Request, StreamId, Verdict};
use crate::phase::{AppState, Phase};
use crate::shared::{InstanceState, Report, Siblings};
use crate::step::Step;

/// Envoy keeps this much of a request's body for a retry.
const RETRY_BUFFER: u64 = 1 << 20;

struct Stalled {
    until: Millis,
    was_relayed: bool,
}

#[derive(Default)]
pub(crate) struct Gate {
    state: InstanceState,
    /// Whether requests pass without a look at anything else.
    is_wide_open: bool,
    active: ActiveStreams,
    /// Stream ids rise, so this is the order of arrival.
    stalled: BTreeMap<StreamId, Stalled>,
    relaying: BTreeSet<StreamId>,
    /// Percent points towards the next request that a cold instance keeps.
    warmup_credit: u8,
    /// Whether the last tick left work undone.
    pub has_backlog: bool,
    counts: counts::Counts,
}

impl Gate {
    /// The serving path.
    pub fn admit_if_wide_open(&mut self, id: StreamId) -> bool {
        if self.is_wide_open {
            self.active.insert(id);
        }
        self.is_wide_open
    }

    pub fn obey(&mut self, state: InstanceState, config: &Config, now: Millis) {
        self.state = state;
        self.is_wide_open = state.phase() == Phase::Serving && self.kept_share(config, now) == 100;
        self.counts.bring_up_to_date(&state, config.drain.timeout, now);
    }

    pub fn on_request(
        &mut self,
        id: StreamId,
        request: &dyn Request,
        siblings: Siblings,
        config: &Config,
        step: &mut Step,
    ) -> Verdict {
        let verdict = self.judge(id, request, siblings, config, step.now);
        if self.state.is_departing() {
            // A load balancer goes on polling whatever the registry says, and loses nothing by a refusal.
            if is_health_check(request, config) {
                return verdict;
            }
            self.counts.note_late_caller(request, step.now);
        }
        self.counted(verdict, step)
    }

    /// Takes back a stall that went past the limit.
    pub fn reject_stalled(&mut self, id: StreamId, step: &mut Step) -> Verdict {
        self.stalled.remove(&id);
        self.counted(self.refusal(), step)
    }

    /// Says whether the reply is to be marked as coming from a leaving instance.
    pub fn on_reply(&mut self, id: StreamId, reply: &dyn ReplyHead, config: &Config) -> bool {
        let inspects = !self.is_wide_open || config.drain.inspect_replies;
        if !self.active.on_reply(id, || inspects && reply.is_event_stream()) {
            return false;
        }
        // One reply in each tick is enough to show that the app is alive.
        self.counts.app_has_answered = self.counts.app_has_answered || reply.is_from_app();
        self.state.phase() == Phase::Leaving
    }

    pub fn on_stream_end(&mut self, id: StreamId) {
        match self.active.remove(id) {
            Some(progress) => self.counts.undated_abandons += u64::from(progress == Progress::Unanswered),
            None => {
                self.stalled.remove(&id);
                self.relaying.remove(&id);
            }
        }
    }

    pub fn tick(
        &mut self,
        siblings: Siblings,
        config: &Config,
        is_long_stream: &dyn Fn(StreamId) -> bool,
        step: &mut Step,
    ) {
        let released = self.release_stalled(siblings, config, step);
        let cut = self.active.close_due(&self.state, &config.drain, is_long_stream, step);
        for id in &cut {
            self.counts.note_cut(step);
            step.decide(*id, Verdict::Reset);
        }
        self.has_backlog = released == BATCH || cut.len() == BATCH;
    }

    pub fn has_stalled(&self) -> bool {
        !self.stalled.is_empty()
    }

    pub fn inherit_counts(&mut self, report: Report) {
        self.counts.inherit(report);
    }

    pub fn report(&self, owner: Option<u64>, now: Millis) -> Report {
        Report {
            owner,
            at: now,
            epoch: self.state.epoch,
            in_flight: self.active.len(),
            stalled: self.stalled.len(),
            relaying: self.relaying.len(),
            ..self.counts.report()
        }
    }

    fn action(&self, config: &Config) -> Action {
        match self.state.app {
            _ if self.state.is_closed() => config.gate.draining,
            AppState::Starting => config.gate.starting,
            AppState::Ready => Action::Pass,
            AppState::Unready => config.gate.unready,
        }
    }

    fn judge(
        &mut self,
        id: StreamId,
        request: &dyn Request,
        siblings: Siblings,
        config: &Config,
        now: Millis,
    ) -> Verdict {
        let was_relayed = config.relays() && request.header(RELAYED_HEADER).is_some();
        match self.action(config) {
            Action::Pass if siblings.warm && !was_relayed && self.is_excess(config, now) && can_retry(request) => {
                // In flight, because its route falls back to the app when no sibling takes it.
                self.active.insert(id);
                Verdict::Relay("warmup")
            }
            Action::Pass => self.admit(id),
            Action::Reset => Verdict::Reset,
            // Refused rather than stalled, so that the sidecar that relayed it tries another sibling.
            Action::Relay if was_relayed => self.refusal(),
            Action::Relay if siblings.any => self.relay(id),
            Action::Reject => self.refusal(),
            Action::Stall | Action::Relay => {
                self.stalled.insert(id, Stalled { until: now + config.gate.stall_timeout.0, was_relayed });
                Verdict::Hold
            }
        }
    }

    /// A request stays stalled through closed phases, whatever they do to new ones: it waits for the restart.
    fn release_stalled(&mut self, siblings: Siblings, config: &Config, step: &mut Step) -> usize {
        let action = self.action(config);
        let can_relay = action == Action::Relay && siblings.any;
        for released in 0..BATCH {
            let may_leave = |stalled: &Stalled| action == Action::Pass || can_relay || step.now >= stalled.until;
            let Some(first) = self.stalled.first_entry().filter(|first| may_leave(first.get())) else {
                return released;
            };
            let (id, stalled) = first.remove_entry();
            let verdict = match action {
                Action::Pass => self.admit(id),
                _ if can_relay && !stalled.was_relayed => self.relay(id),
                _ => self.refusal(),
            };
            let verdict = self.counted(verdict, step);
            step.decide(id, verdict);
        }
        BATCH
    }

    /// The percentage of its requests that this instance keeps for itself.
    fn kept_share(&self, config: &Config, now: Millis) -> u8 {
        let warmup = config.warmup.as_ref().filter(|warmup| warmup.by == WarmupBy::Relay);
        warmup.filter(|_| self.state.phase() == Phase::Serving).map_or(100, |warmup| self.state.warmth(warmup, now))
    }

    fn is_excess(&mut self, config: &Config, now: Millis) -> bool {
        let credit = self.warmup_credit + self.kept_share(config, now);
        self.warmup_credit = credit % 100;
        credit < 100
    }

    fn admit(&mut self, id: StreamId) -> Verdict {
        self.active.insert(id);
        Verdict::Pass
    }

    fn relay(&mut self, id: StreamId) -> Verdict {
        self.relaying.insert(id);
        Verdict::Relay(self.state.phase().name())
    }

    fn refusal(&self) -> Verdict {
        let phase = self.state.phase().name();
        let headers = vec![("retry-after", "1"), ("x-lameduck-refused", phase)];
        Verdict::Answer(Answer { status: 503, headers, body: format!("this instance is {phase}; try another\n") })
    }

    fn counted(&mut self, verdict: Verdict, step: &mut Step) -> Verdict {
        self.counts.note_verdict(&verdict, self.state.phase(), step);
        verdict
    }
}

fn is_health_check(request: &dyn Request, config: &Config) -> bool {
    let readiness = config.readiness.as_ref();
    readiness.is_some_and(|readiness| request.header(":path").is_some_and(|path| readiness.is_health_check(&path)))
}

/// A request that could not come back from a sibling that refuses it is better off with the cold app.
fn can_retry(request: &dyn Request) -> bool {
    request.header("content-length").and_then(|size| size.parse().ok()).is_none_or(|size: u64| size <= RETRY_BUFFER)
}
