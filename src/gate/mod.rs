//! One worker's gate: what a new request meets, and the requests that it has stalled or let in.

mod active;
mod counts;
mod origin;
mod stalled;

use std::collections::BTreeSet;

use active::{ActiveStreams, Progress};
use origin::Origin;
use stalled::{Stalled, StalledRequests};

use crate::Millis;
use crate::config::{Action, Config};
use crate::http::{Answer, ReplyHead, Request, StreamId, Verdict, WARMUP};
use crate::metrics::Counter;
use crate::phase::{AppState, Phase, Side};
use crate::registry::WarmupBy;
use crate::shared::{InstanceState, Report, Siblings};
use crate::step::Step;

/// A warm-up's route keeps no more of a body than this for its fallback to the app.
const WARMUP_RETRY_BUFFER: u64 = 1 << 20;

/// Requests that come more often than this find the gate awake.
const IDLE_AFTER: Millis = 900;

#[derive(Default)]
pub(crate) struct Gate {
    state: InstanceState,
    /// Whether requests pass without a look at anything else.
    is_wide_open: bool,
    active: ActiveStreams,
    stalled: StalledRequests,
    relaying: BTreeSet<StreamId>,
    /// The second looks that are stalled or in the app. The first look of each is still in `relaying`.
    second_looks: BTreeSet<StreamId>,
    /// Percent points towards the next request that a cold instance keeps.
    warmup_credit: u8,
    /// The other app's share of the requests in a deploy, and the percent points towards its next one.
    other_share: u8,
    other_credit: u8,
    /// The state that the last tick has acted on.
    settled_state: InstanceState,
    /// Whether a request has ended since the last tick.
    was_used: bool,
    /// The last tick that found so.
    used_at: Millis,
    counts: counts::Counts,
}

impl Gate {
    /// The serving path.
    pub fn admit_if_wide_open(&mut self, id: StreamId) -> Option<Side> {
        self.is_wide_open.then(|| {
            self.active.insert(id, self.state.side);
            self.state.side
        })
    }

    pub fn is_wide_open(&self) -> bool {
        self.is_wide_open
    }

    pub fn side_of(&self, id: StreamId) -> Option<Side> {
        self.active.side_of(id)
    }

    pub fn obey(&mut self, state: InstanceState, config: &Config, now: Millis) {
        self.state = state;
        self.other_share = state.other_share(config.warmup.as_ref().map_or(0, |warmup| warmup.duration.0), now);
        self.is_wide_open =
            state.phase() == Phase::Serving && self.other_share == 0 && self.kept_share(config, now) == 100;
        self.counts.bring_up_to_date(&state, config.drain.timeout, now);
    }

    /// Until the next [`Gate::obey`], every request reads the state first.
    pub fn sleep(&mut self) {
        self.is_wide_open = false;
    }

    /// Whether it has nothing to do or to report, and has had nothing for a while.
    pub fn is_idle(&self, now: Millis) -> bool {
        !self.was_used
            && now >= self.used_at + IDLE_AFTER
            && self.active.len() + self.stalled.len() + self.relaying.len() == 0
            && !self.counts.remembers_abandons()
    }

    /// Whether the next tick has work that should not wait.
    pub fn is_behind(&self) -> bool {
        self.state != self.settled_state || self.has_to_inspect()
    }

    pub fn has_to_inspect(&self) -> bool {
        self.active.has_to_inspect()
    }

    /// When a stalled request or a long stream is next due.
    pub fn next_due(&self) -> Option<Millis> {
        self.stalled.next_due.into_iter().chain(self.active.next_closing()).min()
    }

    pub fn on_request(
        &mut self,
        id: StreamId,
        request: &dyn Request,
        siblings: Siblings,
        config: &Config,
        step: &mut Step,
    ) -> Verdict {
        let origin = Origin::of(request, config);
        if origin.is_check {
            return if self.state.phase() == Phase::Serving { self.admit(id) } else { self.refusal() };
        }
        let is_new = origin.hops == 0 && origin.first_seen.is_none();
        if is_new && siblings.warm && self.is_excess(config, step.now) && fits_warmup_buffer(request) {
            // In flight, because its route falls back to the app when no sibling takes it.
            self.admit(id);
            return self.counted(Verdict::Relay(WARMUP), step);
        }
        let verdict = self.judge(id, origin, siblings, config, step.now);
        if self.state.is_departing() {
            // A load balancer goes on polling whatever the registry says, and loses nothing by a refusal.
            if is_health_check(request, config) {
                return verdict;
            }
            if origin.first_seen.is_none() {
                self.counts.note_late_caller(request, step.now);
            }
        }
        // The sidecar that relayed it keeps it, and counts a refusal of its own if it gives up.
        if matches!(verdict, Verdict::Answer(_)) && origin.is_to_be_refused(config) && config.relay.second_look.0 {
            step.count(Counter::SentBack);
        }
        match verdict {
            // It counts once: at its first look, or when it leaves the stall.
            Verdict::Relay(_) if origin.first_seen.is_some() || !siblings.any => verdict,
            verdict => self.counted(verdict, step),
        }
    }

    /// Takes back a stall that is past the limit.
    pub fn reject_stalled(&mut self, id: StreamId, step: &mut Step) -> Verdict {
        self.stalled.remove(id);
        self.counted(self.refusal(), step)
    }

    /// Says whether the reply is to be marked as coming from a leaving instance.
    pub fn on_reply(&mut self, id: StreamId, reply: &dyn ReplyHead, config: &Config) -> bool {
        let inspects = !self.is_wide_open || config.drain.inspect_replies;
        if !self.active.on_reply(id, || inspects && reply.is_event_stream()) {
            return false;
        }
        self.counts.note_reply(self.active.side_of(id).unwrap_or_default(), || reply.is_from_app());
        self.state.phase() == Phase::Leaving
    }

    /// Says whether to report at once: a closed gate is now empty, or a stalled request has freed its place.
    pub fn on_stream_end(&mut self, id: StreamId) -> bool {
        self.was_used = true;
        if !self.second_looks.is_empty() {
            self.second_looks.remove(&id);
        }
        let side = self.active.side_of(id);
        if let Some(progress) = self.active.remove(id) {
            self.counts.undated_abandons += u64::from(progress == Progress::Unanswered);
            let is_other_empty = self.state.is_emptying_other && self.active.len_at(self.state.side.other()) == 0;
            return (self.state.is_closed() && self.active.len() == 0)
                || (is_other_empty && side != Some(self.state.side));
        }
        self.relaying.remove(&id);
        self.stalled.remove(id)
    }

    pub fn tick(
        &mut self,
        siblings: Siblings,
        config: &Config,
        is_long_stream: &dyn Fn(StreamId) -> bool,
        step: &mut Step,
    ) {
        self.settled_state = self.state;
        if std::mem::take(&mut self.was_used) {
            self.used_at = step.now;
        }
        self.release_stalled(siblings, config, step);
        let cut = self.active.close_due(&self.state, &config.drain, is_long_stream, step);
        for id in &cut {
            self.counts.note_cut(step);
            step.decide(*id, Verdict::Reset);
        }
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
            in_second: self.active.len_at(Side::Second),
            stalled: self.stalled.len(),
            relaying: self.relaying.len().saturating_sub(self.second_looks.len()),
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

    fn judge(&mut self, id: StreamId, origin: Origin, siblings: Siblings, config: &Config, now: Millis) -> Verdict {
        let stalled = Stalled {
            until: origin.first_seen.unwrap_or(now).saturating_add(config.gate.stall_timeout.0),
            relays_from: origin.relays_from(now),
            counts_as_relayed: origin.first_seen.is_none() || !siblings.any,
            origin,
        };
        match self.action(config) {
            Action::Reject => self.refusal(),
            Action::Reset => Verdict::Reset,
            Action::Relay if origin.is_to_be_refused(config) => self.refusal(),
            // Even with no sibling: the second look has room for the body, and so sees a caller leave.
            Action::Relay if config.relay.second_look.0 && origin.first_seen.is_none() => self.relay(id, origin),
            action => {
                if origin.first_seen.is_some() {
                    self.second_looks.insert(id);
                }
                self.release(id, &stalled, action, siblings, config, now).unwrap_or_else(|| {
                    self.stalled.insert(id, stalled, now);
                    Verdict::Hold
                })
            }
        }
    }

    /// A request stays stalled through closed phases, whatever they do to new ones: it waits for the restart.
    fn release_stalled(&mut self, siblings: Siblings, config: &Config, step: &mut Step) {
        let (action, mut stalled) = (self.action(config), std::mem::take(&mut self.stalled));
        let judge = |id, stalled: &_| self.release(id, stalled, action, siblings, config, step.now);
        for (id, Stalled { counts_as_relayed, .. }, verdict) in stalled.release(judge, step.now) {
            if counts_as_relayed || !matches!(verdict, Verdict::Relay(_)) {
                self.counts.note_verdict(&verdict, self.state.phase(), step);
            }
            step.decide(id, verdict);
        }
        self.stalled = stalled;
    }

    /// `None` while the request is to wait.
    fn release(
        &mut self,
        id: StreamId,
        Stalled { until, relays_from, origin, .. }: &Stalled,
        action: Action,
        siblings: Siblings,
        config: &Config,
        now: Millis,
    ) -> Option<Verdict> {
        let can_relay = action == Action::Relay && siblings.any;
        match action {
            Action::Pass => Some(self.admit(id)),
            _ if now > *until || (can_relay && origin.is_to_be_refused(config)) => Some(self.refusal()),
            _ if can_relay && now >= *relays_from => Some(self.relay(id, *origin)),
            _ => None,
        }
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
        let credit = self.other_credit + self.other_share;
        self.other_credit = credit % 100;
        self.active.insert(id, if credit < 100 { self.state.side } else { self.state.side.other() });
        Verdict::Pass
    }

    fn relay(&mut self, id: StreamId, origin: Origin) -> Verdict {
        match origin.first_seen {
            None => self.relaying.insert(id),
            Some(_) => self.second_looks.remove(&id),
        };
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
fn fits_warmup_buffer(request: &dyn Request) -> bool {
    request
        .header("content-length")
        .and_then(|size| size.parse().ok())
        .is_none_or(|size: u64| size <= WARMUP_RETRY_BUFFER)
}
