//! One round of faults: up to four instances at once, and perhaps the registry too.

use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;
use harness::network::PrivateNetwork;
use harness::process::Signal;
use harness::sidecar::Sidecar;

use crate::fleet::{Facts, Fleet, INSTANCES};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    DrainAndRestart,
    RestartInPlace,
    ReplaceEnvoy,
    Kill,
    Blackhole,
    RegistryOutage,
}

/// The pauses here are the lengths of faults, and no result depends on them.
pub fn play_round(fleet: &mut Fleet, facts: &Facts, network: &PrivateNetwork, random: &mut Rng) -> Vec<Fault> {
    use Fault::*;
    let has_outage = random.u8(..4) == 0;
    // With the registry down the gateway cannot learn of a removal, so an Envoy would stop under its requests.
    let replace = if has_outage { DrainAndRestart } else { ReplaceEnvoy };
    let faults = [DrainAndRestart, DrainAndRestart, DrainAndRestart, RestartInPlace, replace, Kill, Blackhole];
    let mut victims: Vec<_> = fleet.sidecars.iter_mut().collect();
    random.shuffle(&mut victims);
    victims.truncate(random.usize(1..INSTANCES));
    let mut played = Vec::new();
    std::thread::scope(|scope| {
        let mut moments = || (Duration::from_millis(random.u64(..1000)), Duration::from_millis(random.u64(..4000)));
        let timings: Vec<_> = (0..=victims.len()).map(|_| moments()).collect();
        for (sidecar, &(delay, span)) in victims.into_iter().zip(&timings[1..]) {
            let fault = random.choice(faults).unwrap();
            played.push(fault);
            scope.spawn(move || {
                sleep(delay);
                strike(sidecar, fault, span, facts, network);
            });
        }
        if has_outage {
            played.push(RegistryOutage);
            sleep(timings[0].0);
            fleet.registry.stop();
            sleep(timings[0].1);
            fleet.registry.start();
        }
    });
    fleet.wait_until_whole();
    played
}

fn strike(sidecar: &mut Sidecar, fault: Fault, span: Duration, facts: &Facts, network: &PrivateNetwork) {
    match fault {
        Fault::DrainAndRestart | Fault::RestartInPlace => {
            sidecar.command(if fault == Fault::RestartInPlace { "/drain?restart=true" } else { "/drain" });
            sidecar.app.stop(Signal::KILL);
            sleep(span);
            sidecar.app.start();
            sidecar.command("/resume");
        }
        Fault::ReplaceEnvoy => {
            sidecar.command("/drain");
            sidecar.app.stop(Signal::KILL);
            facts.set_dialled(sidecar.traffic, false);
            sidecar.command("/drain?until=proxy");
            sidecar.envoy.process.stop(Signal::TERM);
            sidecar.start_envoy();
            facts.set_dialled(sidecar.traffic, true);
            sleep(span);
            sidecar.app.start();
        }
        Fault::Kill => {
            let sent = Instant::now();
            sidecar.app.stop(Signal::KILL);
            facts.kills.lock().unwrap().push((sent, Instant::now()));
            sleep(span);
            sidecar.app.start();
        }
        Fault::Blackhole => {
            facts.set_dialled(sidecar.traffic, false);
            let blackhole = network.blackhole(sidecar.traffic.port());
            sleep(span + Duration::from_secs(2));
            drop(blackhole);
            facts.set_dialled(sidecar.traffic, true);
        }
        Fault::RegistryOutage => unreachable!("not a fault of one instance"),
    }
}
