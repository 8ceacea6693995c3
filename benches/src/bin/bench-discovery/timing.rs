//! How soon a gateway leaves a removed instance alone, and how soon a relaying app may stop.

use std::time::{Duration, Instant};

use harness::load::{Load, Outcome, Pace};
use harness::registry::{Kind, Registry, SERVICE};
use harness::relay::Gateway;
use harness::sidecar::{Plan, Sidecar};

const ROUNDS: usize = 15;

pub fn removal() {
    println!("| Registry | From `POST /deregister` to the gateway's last request: median | Longest |\n|---|---|---|");
    for kind in [Kind::Nacos, Kind::Consul] {
        let registry = Registry::running(kind);
        let [leaving, staying] = [(); 2].map(|()| Plan::registered(&registry.client).serving());
        let gateway = Gateway::start(&registry.client);
        let wait_for_both = || gateway.wait_for_instances(SERVICE, &[leaving.traffic, staying.traffic]);
        wait_for_both();
        let target = gateway.traffic;
        let load = Load::start(Pace { slow: Duration::ZERO, ..Pace::default() }, move || vec![target]);

        let delays = rounds(|| {
            let asked_at = Instant::now();
            leaving.command("/deregister");
            gateway.wait_for_instances(SERVICE, &[staying.traffic]);
            load.wait_for_more(100);
            let last = last_served_by(&leaving, &load);
            leaving.command("/resume");
            wait_for_both();
            last.ended_at.saturating_duration_since(asked_at)
        });
        load.finish().assert_none_failed();
        println!("| {kind:?} | {delays} |");
    }
}

pub fn stop() {
    let registry = Registry::running(Kind::Nacos);
    let [leaving, staying] = [(); 2].map(|()| Plan::relaying(&registry.client).serving());
    leaving.wait_for_siblings(1);
    let load = Load::on(&[leaving.traffic, staying.traffic]);

    let delays = rounds(|| {
        leaving.command("/drain");
        let drained_at = Instant::now();
        load.wait_for_more(20);
        let last = last_served_by(&leaving, &load);
        leaving.command("/resume");
        leaving.wait_until_healthy();
        drained_at.saturating_duration_since(last.ended_at)
    });
    let outcomes = load.finish();
    outcomes.assert_none_failed();
    println!("| Requests, none failed | From the app's last reply to the answer of `POST /drain`: median | Longest |");
    println!("|---|---|---|\n| {} | {delays} |", outcomes.sent());
}

fn last_served_by(sidecar: &Sidecar, load: &Load) -> Outcome {
    load.outcomes().0.into_iter().rfind(|outcome| outcome.served_by == Some(sidecar.app.port)).unwrap()
}

/// The median and the longest, as two cells. A random pause keeps the rounds out of step with the polls and ticks.
fn rounds(round: impl Fn() -> Duration) -> String {
    let mut results = [(); ROUNDS].map(|()| {
        std::thread::sleep(Duration::from_millis(fastrand::u64(200..1200)));
        round()
    });
    results.sort();
    format!("{} ms | {} ms", results[ROUNDS / 2].as_millis(), results[ROUNDS - 1].as_millis())
}
