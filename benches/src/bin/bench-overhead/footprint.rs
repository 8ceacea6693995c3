//! What a user pays against calling the app directly: start-up, memory, latency and processor time.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use benches::usage;
use harness::envoy::Envoy;
use harness::http::{self, Connection};
use harness::instance::{Instance, descendants};
use harness::process::Process;
use harness::sidecar::Plan;

use crate::proxy::{Bench, Contender};
use crate::report::{Samples, Section};

const WORKERS: u32 = 2;
/// Between two requests of the one caller.
const PAUSE: Duration = Duration::from_millis(5);
/// The requests of one contender in a row.
const TURN: u32 = 100;

struct Started {
    process: Process,
    traffic: SocketAddr,
    seconds: f64,
}

impl Started {
    fn envoy(plan: Plan) -> Self {
        let plan = plan.workers(WORKERS);
        let (envoy, seconds) = time_to_serve(plan.traffic, || Envoy::spawn(&plan.config, &plan.launch));
        Self { process: envoy.process, traffic: plan.traffic, seconds }
    }

    fn total(&self, figure: fn(u32) -> f64) -> f64 {
        descendants(self.process.id()).into_iter().chain([self.process.id()]).map(figure).sum()
    }
}

pub fn measure(bench: &Bench) -> Section {
    let (starts, requests) = bench.full_or_quick((5, 3000), (1, 300));
    let contenders: [(&str, &dyn Fn() -> Started); 2] =
        [("Envoy with no filter", &|| Started::envoy(bench.plan(Contender::Bare))), ("`lameduck run`", &|| run(bench))];
    let mut seconds = [const { Vec::new() }; 2];
    for _ in 0..starts {
        seconds.iter_mut().zip(&contenders).for_each(|(seconds, (_, start))| seconds.push(start().seconds));
    }
    let seconds = seconds.map(Samples::from_iter);

    let started = contenders.map(|(_, start)| start());
    let (mut direct, mut through) = (Vec::new(), [const { (Vec::new(), 0.0) }; 2]);
    // In turns, because the machine's speed drifts by more than the contenders differ.
    for _ in 0..requests / TURN {
        direct.extend(latencies(bench.backend_address()));
        for (started, (times, processor_seconds)) in started.iter().zip(&mut through) {
            let before = started.total(usage::processor_seconds);
            times.extend(latencies(started.traffic));
            *processor_seconds += started.total(usage::processor_seconds) - before;
        }
    }
    let anonymous = started.each_ref().map(|started| started.total(usage::anonymous_mib));
    let mut rows = vec![["The app, called directly".into()].into_iter().chain(quantiles(direct)).collect::<Vec<_>>()];
    for (index, (times, processor_seconds)) in through.into_iter().enumerate() {
        let microseconds = processor_seconds * 1e6 / f64::from(requests);
        let rest = [microseconds, anonymous[index], started[index].total(usage::resident_mib)];
        let cells = quantiles(times).into_iter().chain(rest.map(|figure| format!("{figure:.0}")));
        rows.push([contenders[index].0.into()].into_iter().chain(cells).chain([seconds[index].spread(2)]).collect());
    }

    let text = format!(
        "{WORKERS} workers, and one caller that sends {requests} small GETs, {PAUSE:?} apart and {TURN} in a turn. The \
         processor time includes the periodic work. The start is the median of {starts}, until the first 200, with the app \
         already up."
    );
    let head = ["", "p50 in ms", "p99 in ms", "CPU µs a request", "Anonymous MiB", "Resident MiB", "Start in s"];
    Section::new("Against calling the app directly", &text).table(&head, rows)
}

fn run(bench: &Bench) -> Started {
    let instance = Instance::registered(bench.registry())
        .with("LAMEDUCK_SERVICE", unique_service())
        .with("LAMEDUCK_CONCURRENCY", WORKERS)
        .with("LAMEDUCK_APP_PORT", bench.backend_address().port());
    let (process, seconds) = time_to_serve(instance.traffic, || instance.start(&["run"]));
    Started { process, traffic: instance.traffic, seconds }
}

fn time_to_serve<T>(traffic: SocketAddr, start: impl FnOnce() -> T) -> (T, f64) {
    let (began, started) = (Instant::now(), start());
    while !http::answers_ok(&format!("http://{traffic}/")) {
        assert!(began.elapsed() < Duration::from_secs(120), "it does not serve");
        std::thread::sleep(Duration::from_millis(10));
    }
    (started, began.elapsed().as_secs_f64())
}

fn unique_service() -> String {
    format!("service-{}", fastrand::u64(..))
}

/// In ms.
fn latencies(address: SocketAddr) -> Vec<f64> {
    let mut connection = Connection::open(address);
    let time = |_| {
        std::thread::sleep(PAUSE);
        let began = Instant::now();
        connection.send_head("GET", "/orders/1234", &[("accept", "application/json")], 0);
        connection.response().expect("the connection was closed").expect_status(200);
        began.elapsed().as_secs_f64() * 1e3
    };
    (0..TURN).map(time).collect()
}

fn quantiles(times: Vec<f64>) -> [String; 2] {
    let times = Samples::from_iter(times);
    [0.5, 0.99].map(|share| format!("{:.2}", times.quantile(share)))
}
