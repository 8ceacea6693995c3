//! The processor time of an Envoy that gets no request.

use std::time::{Duration, Instant};

use crate::proxy::{Bench, Contender, Proxy};
use crate::report::Section;

const LIMIT_PERCENT: f64 = 0.5;

pub fn measure(bench: &Bench) -> Section {
    let (settling, seconds) = bench.full_or_quick((10, 40), (2, 10));
    let proxies = [Contender::Bare, Contender::Reference].map(|one| Proxy::start(one, bench.plan(one).workers(4)));
    std::thread::sleep(Duration::from_secs(settling));
    let (start, before) = (Instant::now(), proxies.each_ref().map(processor_seconds));
    std::thread::sleep(Duration::from_secs(seconds));
    let percent =
        |index: usize| (processor_seconds(&proxies[index]) - before[index]) / start.elapsed().as_secs_f64() * 1e2;
    let (bare, ours) = (percent(0), percent(1));
    for proxy in &proxies {
        proxy.assert_kept_serving();
        proxy.assert_filter_ran();
    }

    let text = format!(
        "With 4 workers over {seconds} s, Envoy takes {bare:.2}% of a core with no filter, and {ours:.2}% with \
         lameduck probing the app and sending heartbeats."
    );
    Section::new("Idle", &text).target(
        "Idle, with 4 workers",
        format!("at most {LIMIT_PERCENT}% of a core above no filter"),
        format!("{:.2}%", ours - bare),
        ours - bare <= LIMIT_PERCENT,
    )
}

/// From the scheduler, which counts nanoseconds where `stat` counts hundredths of a second.
fn processor_seconds(proxy: &Proxy) -> f64 {
    let threads = std::fs::read_dir(format!("/proc/{}/task", proxy.envoy.process.id())).unwrap();
    let stats = threads.map(|thread| std::fs::read_to_string(thread.unwrap().path().join("schedstat")).unwrap());
    stats.map(|stat| stat.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e9).sum()
}
