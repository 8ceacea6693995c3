//! What a gateway spends on many services, and on one large one, against a tenth of each.

use std::net::Ipv4Addr;
use std::thread::sleep;
use std::time::{Duration, Instant};

use harness::config::EnvoyConfig;
use harness::registry::{Kind, Registry};
use harness::relay::{Entry, Gateway};
use harness::{http, wait};
use serde_json::json;

/// As long as a poll is held, so that each service is polled once in it.
const WINDOW: Duration = Duration::from_secs(20);
const CHANGES: u32 = 5;

#[derive(Clone, Copy)]
struct Size {
    services: u32,
    instances: u32,
}

/// The seconds until Envoy has every list, CPU ms per second at rest and while the lists change, and MiB.
type Cost = [f64; 4];

pub fn run() {
    println!("| Services × instances | All lists in Envoy | CPU at rest | CPU while changing | Memory |");
    println!("|---|---|---|---|---|");
    measure(Size { services: 1, instances: 1 });
    for sizes in [[(20, 10), (100, 10), (200, 10)], [(1, 200), (1, 1000), (1, 2000)]] {
        let [tenth, _, full] = sizes.map(|(services, instances)| measure(Size { services, instances }));
        let factors = [0, 1, 2, 3].map(|column| format!("{:.1}×", full[column] / tenth[column]));
        println!("| against a tenth | {} |", factors.join(" | "));
    }
}

fn measure(size: Size) -> Cost {
    let registry = Registry::patient(Kind::Nacos);
    let add_to_each = |instance| {
        // Nothing is sent to these addresses.
        let address = (Ipv4Addr::from_bits(Ipv4Addr::LOCALHOST.to_bits() + instance), 1).into();
        (0..size.services).for_each(|service| Entry::at(&name(service), address).add_to(&registry.client));
    };
    (0..size.instances).for_each(add_to_each);

    let gateway = Gateway::adjusted(&registry.client, |config| use_services(config, size.services));
    let started = Instant::now();
    wait_for_endpoints(&gateway, size.services * size.instances);
    let filled = started.elapsed().as_secs_f64();

    let process = gateway.envoy.process.id();
    let at_rest = cpu_ms_per_second(process, || sleep(WINDOW));
    let changing = cpu_ms_per_second(process, || {
        for change in 0..CHANGES {
            let next = Instant::now() + WINDOW / CHANGES;
            add_to_each(size.instances + change);
            sleep(next.saturating_duration_since(Instant::now()));
        }
    });
    let memory = resident_mib(process);
    wait_for_endpoints(&gateway, size.services * (size.instances + CHANGES));

    let Size { services, instances } = size;
    println!("| {services} × {instances} | {filled:.2} s | {at_rest:.1} ms/s | {changing:.1} ms/s | {memory:.1} MiB |");
    [filled, at_rest, changing, memory]
}

fn name(service: u32) -> String {
    format!("service-{service}")
}

/// Copies of the shipped cluster, in place of the shipped services and their routes.
fn use_services(config: &mut EnvoyConfig, count: u32) {
    let model = config.cluster("orders").clone();
    config.clusters().retain(|cluster| cluster["type"] != "EDS");
    config.connection_manager("traffic")["route_config"] = json!({});
    for service in 0..count {
        let mut cluster = model.clone();
        cluster["name"] = json!(name(service));
        config.clusters().push(cluster);
    }
}

fn wait_for_endpoints(gateway: &Gateway, count: u32) {
    let url = gateway.envoy.admin_url("/stats?type=Gauges&filter=^cluster.service-.*membership_total$");
    let total = || -> u32 {
        http::get(&url).text().lines().map(|line| line.rsplit(' ').next().unwrap().parse::<u32>().unwrap()).sum()
    };
    wait::until_seen("Envoy has every endpoint", total, |total| *total == count);
}

fn cpu_ms_per_second(process: u32, during: impl FnOnce()) -> f64 {
    let used_ns = || -> f64 {
        let threads = std::fs::read_dir(format!("/proc/{process}/task")).unwrap();
        let stats = threads.map(|thread| std::fs::read_to_string(thread.unwrap().path().join("schedstat")).unwrap());
        stats.map(|stat| stat.split(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    };
    let (before, started) = (used_ns(), Instant::now());
    during();
    (used_ns() - before) / 1e6 / started.elapsed().as_secs_f64()
}

/// Without the pages of Envoy's program file, which come and go with the machine's cache.
fn resident_mib(process: u32) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let kib = status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.strip_suffix("kB")).unwrap();
    kib.trim().parse::<f64>().unwrap() / 1024.0
}
