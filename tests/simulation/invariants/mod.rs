//! The invariants, checked after every step. A violation is a panic that names its invariant.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use lameduck::Millis;
use lameduck::config::{Action, Config, GateRules};
use lameduck::http::StreamId;
use lameduck::lifecycle::{AppState, Phase};
use lameduck::metrics::Counter;

use crate::setting::REGISTRY_TIMEOUT;
use crate::world::stream::{State, Stream};
use crate::world::{Input, NodeId, Turn, World};

/// What late ticks may add to any one wait.
const SLACK: Millis = 1500;
/// A lease runs out, an older configuration stands back, and the new leader lets the others wake.
const TAKEOVER: Millis = 5000;
/// After this, a control call is answered without the reports that are missing.
const REPORT_PATIENCE: Millis = 1000;

#[derive(Default)]
pub struct Checks {
    pub reached: BTreeSet<&'static str>,
    pub steps: u64,
    /// The faults are over, and no control call comes unasked.
    pub is_ending: bool,
    budget: Millis,
    proxy_budget: Millis,
    drain_timeout: Millis,
    gate: GateRules,
    failure_threshold: u32,
    /// The states before this step, and each pair that was published during it.
    states: Rc<RefCell<Vec<(Phase, AppState)>>>,
    last_serving: Millis,
    /// The probes of this departure that failed, other than by a timeout. A refusal or an exit is enough by itself.
    signs_of_restart: u32,
    entries: [usize; 6],
    draining_since: Millis,
    last_ticks: BTreeMap<NodeId, Millis>,
    open_streams: Vec<StreamId>,
    seen_verdicts: usize,
    seen_callouts: usize,
    removal_is_reported: bool,
    drain_deadline: Option<Millis>,
    excused_until: Millis,
    /// When each pause began, and its length.
    pauses: Vec<(Millis, Millis)>,
    /// Where the counts of this departure begin, unless a trap or a race has blurred them.
    counts_from: Option<usize>,
}

/// Cheaper than parsing the record, of which a schedule writes hundreds.
fn published_state(record: &[u8]) -> (Phase, AppState) {
    let rest = std::str::from_utf8(record).unwrap().split_once(r#""signal":{"phase":""#).unwrap().1;
    let phase = Phase::ALL.into_iter().find(|phase| rest.starts_with(phase.name())).unwrap();
    let app = rest.split_once(r#""app":"#).unwrap().1.split_once(',').unwrap().0;
    (phase, serde_json::from_str(app).unwrap())
}

fn route(stream: &Stream) -> &str {
    stream.visit.path.trim_start_matches("/_lameduck")
}

fn is_traffic(stream: &Stream) -> bool {
    route(stream) == "/orders"
}

impl Checks {
    pub fn new(world: &World, config: &Config) -> Self {
        let states = Rc::new(RefCell::new(vec![(Phase::Starting, AppState::Starting)]));
        let published = states.clone();
        world.store.on_write(move |key, record| {
            if key.ends_with("/lifecycle") {
                published.borrow_mut().push(published_state(record));
                published.borrow_mut().dedup();
            }
        });
        Self {
            states,
            budget: config.budget(),
            proxy_budget: config.proxy_budget(),
            drain_timeout: config.drain.timeout,
            gate: config.gate.clone(),
            failure_threshold: config.readiness.as_ref().map_or(0, |readiness| readiness.failure_threshold.0),
            ..Self::default()
        }
    }

    /// A disturbance that may delay a drain by this much.
    pub fn disturb(&mut self, situation: &'static str, delay: Millis, now: Millis) {
        self.excused_until = self.excused_until.max(now) + delay;
        if let Some(deadline) = &mut self.drain_deadline {
            *deadline += delay;
            self.reached.insert(situation);
        }
    }

    pub fn note_trap(&mut self, now: Millis) {
        self.counts_from = None;
        self.disturb("trap in mid-drain", TAKEOVER, now);
    }

    pub fn note_pause(&mut self, span: Millis, now: Millis) {
        self.pauses.push((now, span));
        self.disturb("pause in mid-drain", span + SLACK, now);
    }

    pub fn after(&mut self, turns: &[Turn], world: &World) {
        self.steps += turns.len() as u64;
        let states = self.states.borrow().clone();
        self.states.borrow_mut().drain(..states.len() - 1);
        let mut phases: Vec<_> = states.iter().map(|(phase, _)| *phase).collect();
        phases.dedup();
        let phase = *phases.last().unwrap();
        if phases.contains(&Phase::Serving) {
            self.last_serving = world.now;
        }
        // The routes that were called and the clusters that answered.
        let mut causes = Vec::new();
        for Turn(node, input) in turns {
            match *input {
                Input::Tick => _ = self.last_ticks.insert(*node, world.now),
                Input::Request(id) => causes.push(route(world.stream(id))),
                Input::Result(index) => {
                    causes.push(&world.callouts[index].call.cluster);
                    self.note_result(index, world);
                }
                Input::Leave => {}
            }
        }
        if causes.contains(&"/exited") {
            self.signs_of_restart += self.failure_threshold;
        }
        phases.windows(2).for_each(|pair| self.check_transition(pair[0], pair[1], &causes, turns.len(), world));
        let stayed_departing =
            phases.iter().skip_while(|phase| !phase.is_departing()).all(|phase| phase.is_departing());
        let was_asked = stayed_departing && causes.iter().any(|cause| cause.starts_with("/drain"));
        if was_asked && matches!(phase, Phase::Leaving | Phase::Draining) && turns.len() == 1 {
            self.drain_deadline.get_or_insert(world.now.max(self.excused_until) + self.budget + SLACK);
        }
        for id in &world.judged[std::mem::replace(&mut self.seen_verdicts, world.judged.len())..] {
            self.check_verdict(*id, &states, &phases, world);
        }
        for index in std::mem::replace(&mut self.seen_callouts, world.callouts.len())..world.callouts.len() {
            self.check_callout(index, world);
        }
        self.open_streams.retain(|id| world.stream(*id).is_open());
        if phase == Phase::Drained {
            self.check_app_is_empty(world);
        }
        let entries = &world.outside.nacos.entries;
        assert!(
            !self.removal_is_reported || entries.is_empty(),
            "invariant 2: registered after its removal was reported"
        );
        self.check_waits(world);
        if turns.len() > 1 && world.store.lost_swaps() > 0 {
            self.reached.insert("race for a record");
        }
    }

    /// Invariant 6: only its proper cause changes a phase. A reload, a trap and the registry never do.
    fn check_transition(&mut self, from: Phase, to: Phase, causes: &[&str], turns: usize, world: &World) {
        let caused_by = |proper: &[&str]| causes.iter().any(|cause| proper.iter().any(|name| cause.starts_with(name)));
        let is_proper = match (from, to) {
            (Phase::Leaving, Phase::Draining) | (Phase::Draining, Phase::Drained) => true,
            (Phase::Starting | Phase::Unready, Phase::Serving) => caused_by(&["/ready", "app"]),
            (Phase::Serving, Phase::Unready) => caused_by(&["app"]),
            (Phase::Starting, Phase::Draining) => caused_by(&["/drain", "admin"]),
            (Phase::Serving | Phase::Unready, Phase::Draining) => caused_by(&["/drain?restart"]),
            (Phase::Serving | Phase::Unready, Phase::Starting) => caused_by(&["/exited"]),
            (_, Phase::Leaving) => !from.is_departing() && caused_by(&["/drain", "/deregister", "admin"]),
            (_, Phase::Starting) => {
                // A timeout is never a restart.
                let has_restarted = caused_by(&["app"]) && self.signs_of_restart >= self.failure_threshold;
                self.reached.extend(has_restarted.then_some("restart seen by the probe"));
                has_restarted || caused_by(&["/resume", "admin"])
            }
            (_, Phase::Serving) => caused_by(&["/ready"]),
            _ => false,
        };
        assert!(is_proper, "invariant 6: {from:?} became {to:?} with no cause but {causes:?}");
        self.reached.extend([from.name(), to.name()]);
        self.entries[to as usize] += 1;
        match (from.is_departing(), to.is_departing()) {
            (false, true) if turns == 1 => (self.counts_from, self.signs_of_restart) = (Some(world.counted.len()), 0),
            (false, true) => self.counts_from = None,
            (true, false) => {
                self.reached.insert("coming back");
                (self.removal_is_reported, self.drain_deadline, self.counts_from) = (false, None, None);
            }
            _ => {}
        }
        match to {
            Phase::Draining => self.draining_since = world.now,
            Phase::Drained => self.drain_deadline = None,
            _ => {}
        }
    }

    /// The gate's action follows from both states. So an open gate turns nothing away, whatever the registry does
    /// (invariant 5), and a shut one lets nothing in.
    fn check_verdict(&mut self, id: StreamId, states: &[(Phase, AppState)], phases: &[Phase], world: &World) {
        let stream = world.stream(id);
        if stream.is_open() && !self.open_streams.contains(&id) {
            self.open_streams.push(id);
        }
        if !is_traffic(stream) {
            return self.check_control_answer(stream, phases, world);
        }
        let actions: Vec<_> = states.iter().map(|state| self.action(*state)).collect();
        let (may_pass, may_shut) =
            (actions.contains(&Action::Pass), actions.iter().any(|action| *action != Action::Pass));
        // A gate that is wide open looks at the state only at its ticks.
        let is_behind = self.last_ticks.get(&stream.node).is_none_or(|tick| *tick <= self.last_serving);
        let may_cut = phases.iter().any(|phase| matches!(phase, Phase::Draining | Phase::Drained));
        let (situation, is_proper) = match stream.state {
            State::InApp if stream.since > stream.arrived_at => ("stalled request passed", may_pass),
            State::InApp => ("request passed", may_pass || is_behind),
            State::Held => ("request stalled", actions.contains(&Action::Stall)),
            State::Cut => ("request cut", may_cut),
            _ => ("request refused", may_shut),
        };
        assert!(is_proper, "invariant 5: request {id} is {:?} in {states:?}", stream.state);
        self.reached.insert(situation);
        if !may_pass && phases == [Phase::Leaving] {
            self.reached.insert("gate shut while leaving");
        }
    }

    fn action(&self, state: (Phase, AppState)) -> Action {
        match state {
            (Phase::Draining | Phase::Drained, _) => self.gate.draining,
            (_, AppState::Starting) => self.gate.starting,
            (_, AppState::Ready) => Action::Pass,
            (_, AppState::Unready) => self.gate.unready,
        }
    }

    fn check_control_answer(&mut self, stream: &Stream, phases: &[Phase], world: &World) {
        let State::Answered(answer) = &stream.state else { return };
        let says_removed = answer.body.contains(r#""deregistered":true"#);
        if says_removed && phases.iter().all(|phase| phase.is_departing()) {
            self.removal_is_reported = true;
            self.reached.insert("removal reported");
        }
        match (route(stream), answer.status) {
            ("/deregister", 200) => assert!(says_removed, "invariant 2: /deregister answered {}", answer.body),
            ("/drain" | "/drain?restart=true", 200) => {
                assert!(phases.contains(&Phase::Drained), "invariant 1: /drain answered in {phases:?}")
            }
            ("/drain?until=proxy", 200) => {
                assert!(phases.contains(&Phase::Drained), "invariant 1: the proxy may stop in {phases:?}");
                self.reached.insert("proxy may stop");
            }
            ("/health", 200) => assert!(phases.contains(&Phase::Serving), "invariant 9: healthy in {phases:?}"),
            ("/drain", 409) => _ = self.reached.insert("drain resumed first"),
            ("/status", 200) if self.has_every_report(stream) => {
                let streams = self.open_streams.iter().map(|id| world.stream(*id));
                let least = streams
                    .filter(|other| other.state == State::InApp && other.since < stream.arrived_at)
                    .filter(|other| world.is_alive(other.node))
                    .count() as u64;
                let shown = stream.json()["in_flight"].as_u64().unwrap();
                assert!(shown >= least, "invariant 6: the status shows {shown} of {least} requests in flight");
            }
            _ => {}
        }
    }

    fn has_every_report(&self, status: &Stream) -> bool {
        let is_awake = self.pauses.last().is_none_or(|(start, span)| status.arrived_at >= start + span + SLACK);
        is_awake && status.since < status.arrived_at + REPORT_PATIENCE
    }

    /// Invariant 3: no two nodes have calls to one cluster in flight, and no hook runs twice for one entry.
    fn check_callout(&mut self, index: usize, world: &World) {
        let new = &world.callouts[index];
        let cluster = &new.call.cluster;
        let earlier = world.callouts[..index].iter().rev().filter(|old| old.call.cluster == *cluster);
        if let Some(old) = earlier.clone().next().filter(|old| old.node != new.node) {
            let is_over = old.answered_at.is_some() || world.now >= old.sent_at + old.call.timeout;
            assert!(is_over, "invariant 3: nodes {} and {} call {cluster} at once", old.node, new.node);
            self.reached.insert("change of leader");
        }
        if cluster == "hooks" {
            let phase = if new.call.path == "/leaving" { Phase::Leaving } else { Phase::Drained };
            let runs = earlier.filter(|old| old.call.path == new.call.path).count();
            assert!(runs < self.entries[phase as usize], "invariant 3: the hook of {phase:?} ran twice");
            self.reached.insert("hook called");
        }
    }

    fn note_result(&mut self, index: usize, world: &World) {
        let callout = &world.callouts[index];
        if callout.call.cluster == "app" {
            self.signs_of_restart += match callout.result.as_ref().unwrap() {
                Ok(reply) if reply.status == 504 || reply.status < 300 => 0,
                Ok(reply) if reply.body.starts_with(b"upstream connect error") => self.failure_threshold,
                _ => 1,
            };
        }
        let situations = [
            ("call lost", callout.fate.lands_after.is_none() && callout.fate.instead.is_none()),
            ("call landed after its timeout", callout.fate.lands_after > Some(callout.call.timeout)),
            ("garbled reply", matches!(&callout.fate.instead, Some(Ok(reply)) if reply.status == 200)),
            ("replies reordered", world.callouts[index + 1..].iter().any(|later| later.answered_at.is_some())),
        ];
        self.reached.extend(situations.into_iter().filter_map(|(name, holds)| holds.then_some(name)));
    }

    /// Invariant 1. Nothing can count or cut the requests of a dead VM, so they are only owed `drain.timeout`.
    fn check_app_is_empty(&mut self, world: &World) {
        for id in &self.open_streams {
            let Stream { node, state, .. } = world.stream(*id);
            if *state == State::InApp {
                let owed_from = self.last_ticks.get(node).map_or(0, |tick| *tick).min(self.draining_since);
                let is_excused = !world.is_alive(*node) && world.now >= owed_from + self.drain_timeout;
                assert!(is_excused, "invariant 1: drained while request {id} on node {node} is in the app");
                self.reached.insert("request outlived its VM");
            }
        }
    }

    /// Invariant 4. The world itself refuses a second answer.
    fn check_waits(&self, world: &World) {
        assert!(self.drain_deadline.is_none_or(|end| world.now <= end), "invariant 4: a drain outlasts its budget");
        for stream in self.open_streams.iter().map(|id| world.stream(*id)).filter(|stream| stream.state == State::Held)
        {
            let limit = match route(stream) {
                "/orders" => self.gate.stall_timeout.0,
                "/drain" | "/drain?restart=true" => self.budget + 10_000,
                "/drain?until=proxy" => self.proxy_budget + 10_000,
                "/deregister" => 5 * REGISTRY_TIMEOUT,
                _ => 0,
            };
            let paused: Millis =
                self.pauses.iter().filter(|(start, _)| *start >= stream.arrived_at).map(|(_, span)| span).sum();
            let is_in_time = world.now <= stream.arrived_at + paused + limit + SLACK;
            assert!(is_in_time, "invariant 4: {} from {} has no answer", stream.visit.path, stream.arrived_at);
        }
    }

    /// Invariant 6: the status has all that the gates counted in this departure, whichever of them are left.
    pub fn compare_counts(&mut self, status: &Stream, counted_before: usize, world: &World) {
        let Some(first) = self.counts_from.filter(|first| *first <= counted_before && self.has_every_report(status))
        else {
            return;
        };
        let drain = &status.json()["drain"];
        for (key, counter) in
            [("served_late", Counter::ServedLate), ("refused", Counter::Refused), ("cut", Counter::Cut)]
        {
            let count = |counted: &[Counter]| counted.iter().filter(|other| **other == counter).count() as u64;
            let (least, most) = (count(&world.counted[first..counted_before]), count(&world.counted[first..]));
            let shown = drain[key].as_u64().unwrap();
            assert!((least..=most).contains(&shown), "invariant 6: {key} is {shown}, and {least} were counted");
        }
        self.reached.insert("counts compared");
    }
}
