//! What a user pays against calling the app directly: start-up, memory, latency and processor time.

use std::net::SocketAddr;
use std::path::Path;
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
    let released = harness::released();
    let contenders: [(&str, &dyn Fn() -> Started); 3] = [
        ("Envoy with no filter", &|| Started::envoy(bench.plan(Contender::Bare))),
        ("0.1.0, with relay", &|| Started::envoy(released_plan(bench, &released))),
        ("`lameduck run`", &|| run(bench)),
    ];
    let mut seconds = [const { Vec::new() }; 3];
    for _ in 0..starts {
        seconds.iter_mut().zip(&contenders).for_each(|(seconds, (_, start))| seconds.push(start().seconds));
    }
    let seconds = seconds.map(Samples::from_iter);

    let direct = latencies(bench.backend_address(), requests);
    let mut rows = vec![["The app, called directly".into()].into_iter().chain(quantiles(&direct)).collect::<Vec<_>>()];
    let anonymous = [0, 1, 2].map(|index| {
        let (name, started) = (contenders[index].0, contenders[index].1());
        let before = started.total(usage::processor_seconds);
        let times = latencies(started.traffic, requests);
        let microseconds = (started.total(usage::processor_seconds) - before) * 1e6 / f64::from(requests);
        let (anonymous, resident) = (started.total(usage::anonymous_mib), started.total(usage::resident_mib));
        let rest = [format!("{microseconds:.0}"), format!("{anonymous:.0}"), format!("{resident:.0}")];
        rows.push(
            [name.into()].into_iter().chain(quantiles(&times)).chain(rest).chain([seconds[index].spread(2)]).collect(),
        );
        anonymous
    });

    let text = format!(
        "{WORKERS} workers, and one caller that sends {requests} small GETs, {PAUSE:?} apart. The processor time includes \
         the periodic work. The start is the median of {starts}, until the first 200, with the app already up."
    );
    let head = ["", "p50 in ms", "p99 in ms", "CPU µs a request", "Anonymous MiB", "Resident MiB", "Start in s"];
    let [_, then, now] = seconds.map(|seconds| seconds.median());
    Section::new("Against calling the app directly", &text)
        .table(&head, rows)
        .target(
            &format!("Start to the first 200, {WORKERS} workers"),
            format!("no slower than 0.1.0's {then:.2} s"),
            format!("{now:.2} s"),
            now <= then,
        )
        .target(
            &format!("Anonymous memory with the command, {WORKERS} workers"),
            format!("no more than 0.1.0's {:.0} MiB", anonymous[1]),
            format!("{:.0} MiB", anonymous[2]),
            anonymous[2] <= anonymous[1],
        )
}

fn released_plan(bench: &Bench, released: &Path) -> Plan {
    let mut plan =
        bench.before_backend(Plan::from_file(&released.join("envoy/relay.yaml")).with_registry(bench.registry()));
    plan.config.use_module(released.join("dist/lameduck.wasm").to_str().unwrap());
    // Alone in its service, or it would relay to the entries of earlier starts.
    plan.patch(serde_json::json!({ "registry": { "service": unique_service() } }))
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
fn latencies(address: SocketAddr, requests: u32) -> Samples {
    let mut connection = Connection::open(address);
    let time = |_| {
        std::thread::sleep(PAUSE);
        let began = Instant::now();
        connection.send_head("GET", "/orders/1234", &[("accept", "application/json")], 0);
        connection.response().expect("the connection was closed").expect_status(200);
        began.elapsed().as_secs_f64() * 1e3
    };
    (0..requests).map(time).collect()
}

fn quantiles(times: &Samples) -> [String; 2] {
    [0.5, 0.99].map(|share| format!("{:.2}", times.quantile(share)))
}
