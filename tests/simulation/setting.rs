//! What a seed fixes for a whole schedule: the configuration and the network.

use fastrand::Rng;
use lameduck::Millis;
use lameduck::http::{Call, Failure};
use serde_json::{Value, json};

use crate::world::outside::{Fate, reply};

pub const REGISTRY_TIMEOUT: Millis = 300;

pub fn random_document(random: &mut Rng) -> Value {
    let span = |millis: Millis| format!("{millis}ms");
    let min_wait = random.u64(..800);
    let timeout = random.u64(200..1500);
    let mut action = |actions: &[&'static str]| actions[random.usize(..actions.len())];
    let gate = json!({
        "starting": action(&["reject", "stall", "pass"]),
        "unready": action(&["pass", "reject", "stall"]),
        "draining": action(&["reject", "stall", "reset"]),
        "stall_timeout": "1500ms",
    });
    let hook = |path| json!([{ "cluster": "hooks", "path": path, "timeout": "200ms" }]);
    let readiness = json!({ "cluster": "app", "path": "/", "interval": "600ms", "timeout": "300ms",
                            "failure_threshold": random.u32(1..3) });
    json!({
        "readiness": random.bool().then_some(readiness),
        "registry": { "kind": "nacos", "cluster": "nacos", "service": "orders", "ip": "10.0.0.5", "port": 8080,
                      "heartbeat": span(random.u64(300..1200)), "timeout": span(REGISTRY_TIMEOUT) },
        "gate": gate,
        "drain": {
            "min_wait": span(min_wait),
            "quiet": span(random.u64(..3) * 150),
            "max_wait": span(min_wait + random.u64(..1500)),
            "linger": span(random.u64(..2) * 1000),
            "timeout": span(timeout),
            "stream_timeout": span(timeout / 2),
            "resume_after_restart": random.u8(..4) > 0,
            "trigger": (random.u8(..5) == 0).then(|| json!({ "cluster": "admin" })),
        },
        "hooks": (random.u8(..3) == 0).then(|| json!({ "leaving": hook("/leaving"), "drained": hook("/drained") })),
        "control": (random.u8(..3) == 0).then(|| json!({})),
    })
}

/// From flawless to failing every other call.
pub fn random_network(mut random: Rng) -> Box<dyn FnMut(&Call) -> Fate> {
    let fault_percent = [0, 10, 25, 50][random.usize(..4)];
    Box::new(move |call| {
        let in_time = random.u64(1..call.timeout.min(300));
        // lameduck promises nothing about a call that lands later than three timeouts after it was sent.
        let late = random.u64(call.timeout + 1..3 * call.timeout);
        if random.u32(..100) >= fault_percent {
            return Fate::slow(if random.bool() { in_time } else { random.u64(1..10) });
        }
        let garbage = [reply(200, ""), reply(200, "<html>"), reply(200, [0xff, 0xfe]), reply(204, ""), reply(500, "")];
        match random.u8(..7) {
            0 => Fate::LOST,
            1 => Fate::slow(late),
            2 => Fate { answered_after: Millis::MAX, ..Fate::slow(in_time) },
            3 => Fate { lands_after: Some(late), answered_after: in_time, instead: Some(Err(Failure::NoReply)) },
            4 => Fate { instead: Some(reply(503, "")), ..Fate::slow(in_time) },
            5 => Fate::refused(),
            _ => Fate::intercepted(random.choice(garbage).unwrap()),
        }
    })
}
