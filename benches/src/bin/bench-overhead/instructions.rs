//! Envoy's instructions for each request, by callgrind.
//!
//! Valgrind slows requests some fiftyfold and the clock not at all, so ticks, probes and heartbeats would weigh far
//! more than they do. So callouts are an hour apart, only the worker's thread is counted, and each batch is followed by
//! a pause whose rate of instructions is subtracted. `idle` measures what is left out.

use std::collections::BTreeMap;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::json;
use tempfile::TempDir;

use crate::clients::{self, Workload};
use crate::proxy::{Bench, Contender, Proxy};
use crate::report::{Samples, Section};

const LIMITS: [(Contender, f64); 3] =
    [(Contender::Reference, 1.09), (Contender::Bypass, 1.16), (Contender::Control, 1.16)];

struct Cost {
    per_request: Samples,
    /// What was subtracted, for each request.
    periodic: Samples,
}

pub fn measure(bench: &Bench) -> Section {
    let rounds = bench.full_or_quick(3, 1);
    let costs = Contender::ALL.map(|contender| {
        let mut counted = Counted::start(bench, contender);
        let costs: Vec<_> = bench.workloads.iter().map(|workload| counted.cost(*workload, rounds)).collect();
        counted.proxy.assert_kept_serving();
        counted.proxy.assert_filter_ran();
        eprintln!("==> {}: {:.0} instructions", contender.name(), costs[0].per_request.median());
        costs
    });
    let cost = |contender: Contender, workload: Workload| &costs[contender as usize][workload as usize];
    let ratio = |contender, workload| {
        cost(contender, workload).per_request.median() / cost(Contender::Bare, workload).per_request.median()
    };

    let mut section = Section::new(
        "Instructions per request",
        &format!(
            "The thread of the one worker, with one connection. The median of {rounds} batches, with the least and the greatest. \
             Its ticks are measured in a pause after each batch, and subtracted."
        ),
    );
    for &workload in bench.workloads {
        let rows = Contender::ALL.map(|contender| {
            let Cost { per_request, periodic } = cost(contender, workload);
            let ratio = format!("{:.3}", ratio(contender, workload));
            vec![contender.name().into(), per_request.spread(0), ratio, format!("{:.0}", periodic.median())]
        });
        section = section.table(&[workload.name(), "Instructions", "Against no filter", "Subtracted"], rows);
    }
    for (contender, limit) in LIMITS {
        let ratio = ratio(contender, Workload::Small);
        let what = format!("Small GET, {}", contender.name());
        section =
            section.target(&what, format!("at most {limit} times no filter"), format!("{ratio:.3}"), ratio <= limit);
    }
    let [ours, empty] = [Contender::Reference, Contender::EmptyFilter].map(|one| ratio(one, Workload::Small));
    let measured = format!("{ours:.3} against {empty:.3}");
    section.target("Small GET, lameduck", "below the empty SDK filter", measured, ours < empty)
}

/// A contender under callgrind.
struct Counted {
    proxy: Proxy,
    directory: TempDir,
    dumps: u32,
    dumped_at: Instant,
}

impl Counted {
    fn start(bench: &Bench, contender: Contender) -> Self {
        let directory = harness::scratch_directory();
        let mut plan = bench.plan(contender);
        if contender.is_lameduck() {
            // A callout would fall into some batches only. And valgrind stalls Envoy for seconds at a time.
            plan = plan.patch(json!({
                "readiness": { "interval": "1h", "timeout": "60s" },
                "registry": { "heartbeat": "1h", "timeout": "60s" },
                "hot_restart": null,
            }));
        }
        // So would a flush of the stats.
        plan.config.0["stats_flush_on_admin"] = json!(true);
        let options = "valgrind -q --tool=callgrind --smc-check=all-non-file --instr-atstart=no --separate-threads=yes";
        plan.launch.wrapper = options.split(' ').map(String::from).collect();
        plan.launch.wrapper.push(format!("--callgrind-out-file={}/counts", directory.path().display()));
        let counted = Self { proxy: Proxy::start(contender, plan), directory, dumps: 0, dumped_at: Instant::now() };
        counted.order("--instr=on");
        counted
    }

    fn cost(&mut self, workload: Workload, rounds: usize) -> Cost {
        let requests = if workload == Workload::Large { 100 } else { 1000 };
        clients::send(&self.proxy, workload, requests * 3 / 10, 1);
        self.take_count();
        let batches = (0..rounds).map(|_| {
            clients::send(&self.proxy, workload, requests, 1);
            let (threads, seconds) = self.take_count();
            let (worker, instructions) = threads.into_iter().max_by_key(|(_, count)| *count).unwrap();
            std::thread::sleep(Duration::from_secs(3));
            let (idle, idle_seconds) = self.take_count();
            let periodic = idle.get(&worker).copied().unwrap_or(0) as f64 * seconds / idle_seconds;
            ((instructions as f64 - periodic) / f64::from(requests), periodic / f64::from(requests))
        });
        let (per_request, periodic): (Vec<_>, Vec<_>) = batches.unzip();
        Cost { per_request: Samples::from_iter(per_request), periodic: Samples::from_iter(periodic) }
    }

    /// The instructions of each thread, and the seconds, since the last call.
    fn take_count(&mut self) -> (BTreeMap<String, u64>, f64) {
        self.order("--dump");
        self.dumps += 1;
        let seconds = std::mem::replace(&mut self.dumped_at, Instant::now()).elapsed().as_secs_f64();
        let prefix = format!("counts.{}-", self.dumps);
        let files = std::fs::read_dir(self.directory.path()).unwrap().map(|file| file.unwrap());
        let totals = files.filter_map(|file| {
            let thread = file.file_name().to_str()?.strip_prefix(&prefix)?.to_owned();
            let dump = String::from_utf8_lossy(&std::fs::read(file.path()).unwrap()).into_owned();
            Some((thread, dump.lines().find_map(|line| line.strip_prefix("totals: "))?.parse().unwrap()))
        });
        (totals.collect(), seconds)
    }

    fn order(&self, option: &str) {
        clients::run(Command::new("callgrind_control").arg(option).arg(self.proxy.envoy.process.id().to_string()));
    }
}
