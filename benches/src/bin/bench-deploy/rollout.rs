//! One rolling restart of two instances, under load through a Spring Cloud caller.

use std::collections::{BTreeMap, HashSet};
use std::net::SocketAddr;
use std::path::Path;
use std::time::{Duration, Instant};

use harness::load::{Load, Pace};
use harness::ports::free_port;
use harness::registry::{Kind, Registry, RegistryClient};
use harness::{http, wait};
use serde::{Deserialize, Serialize};

use crate::contender::Contender;
use crate::instance::Instance;
use crate::scale::Scale;
use crate::spring::{self, PATIENCE, Spring};

/// About 40 requests a second, 8 of them under way at any time.
const PACE: Pace = Pace { callers: 20, pause: Duration::from_millis(300), slow: Duration::from_secs(2) };
/// Sent to two working instances before each stop, and after the last start.
const CALM_REQUESTS: usize = 150;

/// Every time is in seconds since the load began.
#[derive(Serialize, Deserialize)]
pub struct Rollout {
    pub contender: Contender,
    pub restarts: Vec<Restart>,
    pub requests: Vec<Request>,
    pub run_twice: usize,
    /// The machine's, over the last minute of the run.
    pub load_average: Option<f64>,
}

#[derive(Serialize, Deserialize)]
pub struct Restart {
    pub stop: f64,
    pub may_exit: f64,
    pub exited: f64,
    pub registered: f64,
    pub picked_up: f64,
}

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub id: String,
    pub sent: f64,
    pub ended: f64,
    pub failure: Option<String>,
}

impl Rollout {
    pub fn failures(&self) -> impl Iterator<Item = &Request> {
        self.requests.iter().filter(|request| request.failure.is_some())
    }

    /// The longest time from a stop until that moment of its restart.
    pub fn longest_until(&self, moment: impl Fn(&Restart) -> f64) -> f64 {
        self.restarts.iter().map(|restart| moment(restart) - restart.stop).fold(0.0, f64::max)
    }
}

/// Leaves the apps' ledger and the logs in `directory`.
pub fn run(contender: Contender, scale: Scale, directory: &Path) -> Rollout {
    let registry = Registry::running_with(Kind::Eureka, scale.eureka_server());
    let registry = &registry.client;
    let ledger = directory.join("ledger");
    let spawn = |log| Instance::spawn(contender, scale, registry, &ledger, directory.join(log));
    let mut instances = ["first.log", "second.log"].map(spawn);
    let mut caller = Spring::spawn("caller", free_port(), &spring::with_eureka(registry, scale));
    caller.wait_until_up();
    instances.iter_mut().for_each(Instance::wait_until_registered);
    wait_until_picked_up(&instances, registry, &caller);

    let began = Instant::now();
    let seconds = |moment: Instant| (moment - began).as_secs_f64();
    let target = caller.address;
    let load = Load::start(PACE, move || vec![target]);
    let restarts = [0, 1].map(|index| {
        load.wait_for_more(CALM_REQUESTS);
        let stop = seconds(Instant::now());
        let may_exit = seconds(instances[index].stop());
        let exited = seconds(Instant::now());
        instances[index].start_again();
        let registered = seconds(Instant::now());
        wait_until_picked_up(&instances, registry, &caller);
        Restart { stop, may_exit, exited, registered, picked_up: seconds(Instant::now()) }
    });
    load.wait_for_more(CALM_REQUESTS);
    let requests = load.finish().0.into_iter().map(|outcome| Request {
        id: outcome.id,
        sent: seconds(outcome.sent_at),
        ended: seconds(outcome.ended_at),
        failure: outcome.failure,
    });
    let requests: Vec<_> = requests.collect();
    std::fs::write(directory.join("caller.log"), caller.process.log()).unwrap();
    let run_twice = count_run_twice(&ledger, &requests);
    Rollout { contender, restarts: restarts.into(), requests, run_twice, load_average: load_average() }
}

/// Being in the caller's list is not enough: that may be the entry from before the stop, with its removal still on
/// its way through the caches. So the caller must hold the very registrations that Eureka has now.
fn wait_until_picked_up(instances: &[Instance], registry: &RegistryClient, caller: &Spring) {
    let observe = || {
        std::thread::sleep(Duration::from_millis(100));
        let held = http::get(&caller.url("/registrations")).expect_status(200).json();
        serde_json::from_value::<BTreeMap<SocketAddr, u64>>(held).unwrap()
    };
    wait::until_seen_within(PATIENCE, "the caller has both instances' latest registrations", observe, |held| {
        let is_current = |instance: &Instance| {
            held.get(&instance.address).is_some_and(|stamp| Some(*stamp) == last_updated(registry, &instance.eureka_id))
        };
        instances.iter().all(is_current)
    });
    instances.iter().for_each(Instance::wait_for_sibling);
}

/// Eureka does not cache a single instance.
fn last_updated(registry: &RegistryClient, id: &str) -> Option<u64> {
    let response = registry.send("GET", &format!("/eureka/instances/{id}"), &[("accept", "application/json")], &[]);
    let entry = response.ok().filter(|response| response.status == 200)?.json();
    entry["instance"]["lastUpdatedTimestamp"].as_str()?.parse().ok()
}

fn count_run_twice(ledger: &Path, requests: &[Request]) -> usize {
    let ledger = std::fs::read_to_string(ledger).unwrap();
    let distinct: HashSet<_> = ledger.lines().collect();
    for request in requests.iter().filter(|request| request.failure.is_none()) {
        assert!(distinct.contains(request.id.as_str()), "request {} succeeded, yet no app has run it", request.id);
    }
    ledger.lines().count() - distinct.len()
}

fn load_average() -> Option<f64> {
    std::fs::read_to_string("/proc/loadavg").ok()?.split(' ').next()?.parse().ok()
}
