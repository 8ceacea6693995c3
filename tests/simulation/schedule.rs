//! One schedule: random events, then a last drain and a restart with the faults over.

use lameduck::Millis;
use lameduck::config::Config;
use lameduck::http::StreamId;
use serde_json::{Value, json};

use crate::invariants::Checks;
use crate::setting::{random_document, random_network};
use crate::world::outside::Fate;
use crate::world::stream::{State, Visit};
use crate::world::{Input, NodeId, Turn, World, config};

const EVENTS: usize = 40;
/// Between two pauses, every thread gets to run.
const LEAST_TIME_AWAKE: Millis = 700;

pub struct Schedule {
    world: World,
    pub checks: Checks,
    document: Value,
    config: Config,
    workers: usize,
    /// The gates of the latest configuration, and those that reloads have replaced.
    gates: Vec<NodeId>,
    old_gates: Vec<NodeId>,
    control: NodeId,
    woke_at: Millis,
    events: Vec<(Millis, String)>,
}

impl Schedule {
    pub fn new(seed: u64) -> Self {
        let mut world = World::new(seed);
        let document = random_document(&mut world.random);
        world.network = random_network(world.random.fork());
        world.tick_lateness = world.random.u64(50..300);
        let control = world.load(&config(&json!({ "role": "control" })));
        let config = config(&document);
        let checks = Checks::new(&world, &config);
        let workers = world.random.usize(2..=4);
        let gates = (0..workers).map(|_| world.load(&config)).collect();
        let (old_gates, events) = Default::default();
        Self { world, checks, document, config, workers, gates, old_gates, control, woke_at: 0, events }
    }

    pub fn play(&mut self) {
        for _ in 0..EVENTS {
            // Half of the events come on the heels of the last.
            let longest = if self.world.random.bool() { 10 } else { 500 };
            let gap = self.world.random.u64(..longest);
            self.run(gap);
            self.random_event();
        }
        self.world.network = Box::new(|_| Fate::PROMPT);
        (self.world.outside.app_is_down, self.world.outside.app_is_stopped) = (false, false);
        self.drain_at_last();
        self.restart_at_last();
    }

    /// Everything that happened, for whoever replays a seed.
    pub fn story(&self) -> String {
        let callouts = self.world.callouts.iter().map(|sent| {
            let (call, node, answered_at) = (&sent.call, sent.node, sent.answered_at);
            (
                sent.sent_at,
                format!("node {node} calls {} {} {}, until {answered_at:?}", call.cluster, call.method, call.path),
            )
        });
        let streams = self.world.streams.iter().enumerate().map(|(id, stream)| {
            let (path, node, state, since) = (&stream.visit.path, stream.node, &stream.state, stream.since);
            (stream.arrived_at, format!("request {id} for {path} reaches node {node}; from {since} it is {state:?}"))
        });
        let mut lines: Vec<_> =
            streams.chain(self.events.clone()).chain(self.world.logs.clone()).chain(callouts).collect();
        lines.sort_by_key(|(at, _)| *at);
        let lines: String = lines.iter().map(|(at, line)| format!("{at} {line}\n")).collect();
        format!("{}\n{lines}{} is the end", self.document, self.world.now)
    }

    fn random_event(&mut self) {
        match self.world.random.u8(..100) {
            0..50 => self.random_request(),
            50..76 => {
                let turn = self.random_command(None);
                self.step(turn);
            }
            76..80 => self.abandon_a_request(),
            80..83 => self.world.outside.app_is_down ^= true,
            83..85 => self.world.outside.app_is_stopped ^= true,
            85..88 => self.world.outside.flag_is_set ^= true,
            88..91 => self.reload(),
            91..96 => self.unload_an_old_gate(),
            96..98 => self.trap(),
            _ => self.pause(),
        }
    }

    fn run(&mut self, span: Millis) {
        let end = self.world.now + span;
        while let Some(turn) = self.world.next_turn(end) {
            self.step(turn);
        }
        self.checks.after(&[], &self.world);
    }

    /// Now and then, other nodes act between two of this turn's operations on shared data.
    fn step(&mut self, turn: Turn) {
        let mut turns = vec![turn];
        if self.world.random.u8(..8) == 0 {
            for _ in 0..self.world.random.u8(1..=3) {
                let node = self.any_gate();
                if turns.iter().all(|Turn(busy, _)| *busy != node) {
                    turns.push(self.intrusion(node, turns.iter().all(|Turn(busy, _)| *busy != self.control)));
                }
            }
            let operations = self.world.random.u32(1..10);
            self.world.take_interleaved(turn, operations, &turns[1..]);
        } else {
            self.world.take(turn);
        }
        self.checks.after(&turns, &self.world);
    }

    fn intrusion(&mut self, gate: NodeId, control_is_free: bool) -> Turn {
        match self.world.random.u8(..10) {
            _ if self.checks.is_ending => Turn(gate, Input::Tick),
            0 if control_is_free => self.random_command(Some(self.control)),
            0..5 => {
                let visit = self.random_visit();
                self.world.approach(gate, visit)
            }
            _ => Turn(gate, Input::Tick),
        }
    }

    fn any_gate(&mut self) -> NodeId {
        let index = self.world.random.usize(..self.gates.len() + self.old_gates.len());
        *self.gates.iter().chain(&self.old_gates).nth(index).unwrap()
    }

    fn random_visit(&mut self) -> Visit {
        let random = &mut self.world.random;
        let longest = [50, 50, 1000, 5000][random.usize(..4)];
        Visit { is_websocket: random.u8(..10) == 0, ..Visit::lasting(random.u64(1..longest)) }
    }

    fn random_request(&mut self) {
        let (gate, visit) = (self.any_gate(), self.random_visit());
        let turn = self.world.approach(gate, visit);
        self.step(turn);
    }

    fn random_command(&mut self, node: Option<NodeId>) -> Turn {
        let (method, route) = match self.world.random.u8(..24) {
            0..3 => ("POST", "/drain"),
            3 => ("POST", "/drain?wait=false"),
            4..6 => ("POST", "/deregister"),
            6..9 => ("POST", "/resume"),
            9..16 => ("POST", "/ready"),
            16 => ("POST", "/drain?until=proxy"),
            17 => ("POST", "/drain?restart=true"),
            18 => ("POST", "/exited"),
            19 => ("GET", "/health"),
            _ => ("GET", "/status"),
        };
        if node.is_none() && self.config.control.is_some() {
            let gate = self.any_gate();
            self.world.approach(gate, Visit::local(method, &format!("/_lameduck{route}")))
        } else {
            self.world.approach(self.control, Visit::local(method, route))
        }
    }

    fn abandon_a_request(&mut self) {
        let open = self.open_streams(|_| true);
        if let Some(id) = self.world.random.choice(open) {
            self.world.abandon(id);
        }
    }

    fn open_streams(&self, is_wanted: impl Fn(NodeId) -> bool) -> Vec<StreamId> {
        let ids = 0..self.world.streams.len() as StreamId;
        ids.filter(|id| self.world.stream(*id).is_open() && is_wanted(self.world.stream(*id).node)).collect()
    }

    fn reload(&mut self) {
        // Two configurations from the same millisecond have no order, and the first leads until it is unloaded.
        self.run(1);
        self.document["gate"]["max_stalled"] = json!(2 + self.events.len());
        if self.world.random.u8(..3) == 0 {
            self.document["registry"]["port"] =
                json!(if self.document["registry"]["port"] == 8080 { 9090 } else { 8080 });
            self.checks.reached.insert("change of identity");
        }
        self.config = config(&self.document);
        self.old_gates.append(&mut self.gates);
        self.gates = (0..self.workers).map(|_| self.world.load(&self.config)).collect();
        self.note(format!("a reload brings the nodes {:?}", self.gates));
        self.checks.disturb("reload in mid-drain", 0, self.world.now);
    }

    /// Envoy ends a listener's streams before it deletes the plugin.
    fn unload_an_old_gate(&mut self) {
        let Some(gate) = self.world.random.choice(self.old_gates.clone()) else { return };
        self.open_streams(|node| node == gate).into_iter().for_each(|id| self.world.abandon(id));
        self.old_gates.retain(|other| *other != gate);
        self.note(format!("node {gate} leaves"));
        self.checks.disturb("unload in mid-drain", 2000, self.world.now);
        self.step(Turn(gate, Input::Leave));
    }

    fn trap(&mut self) {
        let leader = self.world.callouts.last().map(|callout| callout.node).filter(|node| self.world.is_alive(*node));
        let gate = leader.filter(|_| self.world.random.bool()).unwrap_or_else(|| self.any_gate());
        self.note(format!("node {gate} traps"));
        self.checks.note_trap(self.world.now);
        if self.world.random.bool() {
            self.world.take_and_trap(Turn(gate, Input::Tick));
            self.checks.after(&[Turn(gate, Input::Tick)], &self.world);
        } else {
            self.world.trap(gate);
        }
        self.gates.retain(|other| *other != gate);
        self.old_gates.retain(|other| *other != gate);
        // Envoy builds a new VM only under FAIL_RELOAD.
        if self.gates.is_empty() || (self.gates.len() < self.workers && self.world.random.bool()) {
            self.gates.push(self.world.load(&self.config));
        }
    }

    fn pause(&mut self) {
        if self.world.now >= self.woke_at + LEAST_TIME_AWAKE {
            let longest = if self.world.random.bool() { 4000 } else { 100_000 };
            let span = self.world.random.u64(100..longest);
            self.note(format!("a pause of {span}"));
            self.checks.note_pause(span, self.world.now);
            self.world.pause(span);
            self.woke_at = self.world.now;
        }
    }

    fn note(&mut self, event: String) {
        self.events.push((self.world.now, event));
    }

    /// Runs until the answer comes. The checks see to it that it does.
    fn ask(&mut self, method: &'static str, route: &str) -> StreamId {
        let id = self.world.streams.len() as StreamId;
        let turn = self.world.approach(self.control, Visit::local(method, route));
        self.step(turn);
        while self.world.stream(id).state == State::Held {
            self.run(100);
        }
        id
    }

    fn drain_at_last(&mut self) {
        self.checks.is_ending = true;
        // A trigger flag that was cleared just now may still resume the first.
        let has_drained = (0..3).any(|_| {
            self.random_request();
            let drain = self.ask("POST", "/drain");
            self.world.stream(drain).answer().status == 200
        });
        assert!(has_drained, "invariant 4: the last drain does not end");
        self.random_request();
        self.run(100);
        let counted_before = self.world.counted.len();
        let status = self.ask("GET", "/status");
        self.checks.compare_counts(self.world.stream(status), counted_before, &self.world);
    }

    fn restart_at_last(&mut self) {
        self.world.outside.flag_is_set = false;
        let port = self.config.instance.as_ref().unwrap().port;
        let is_back = (0..30).any(|_| {
            self.ask("POST", "/resume");
            self.ask("POST", "/ready");
            self.run(300);
            self.world.outside.nacos.callable_ports() == [port]
        });
        assert!(is_back, "invariant 4: the restarted instance is never the one that is listed");
    }
}
