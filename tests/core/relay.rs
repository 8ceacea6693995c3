//! The gate's second look at a relayed request, and the question to the siblings.

use lameduck::Millis;
use lameduck::http::{StreamId, relay_header_value};
use serde_json::{Value, json};

use crate::sidecar::{Sidecar, assert_within};
use crate::test;
use crate::world::outside::{Fate, reply};
use crate::world::stream::{State, Visit};

fn relaying() -> Value {
    json!({
        "gate": { "draining": "relay", "stall_timeout": "5s" },
        "relay": { "siblings": "route", "second_look": true, "retry_buffer_mib": 2 },
    })
}

/// A request that the gate first saw this long ago.
fn second_look(sidecar: &mut Sidecar, visit: Visit, age: Millis) -> StreamId {
    let waiting = relay_header_value("drained", sidecar.now - age);
    sidecar.visit(1, visit.with_header("x-lameduck-waiting", &waiting))
}

fn wait_of(sidecar: &mut Sidecar, id: StreamId) -> Millis {
    sidecar.run_until("a verdict", |sidecar| sidecar.state(id) != State::Waiting)
}

#[test]
fn a_request_that_comes_back_pauses_ever_longer_and_is_refused_after_stall_timeout() {
    let mut sidecar = Sidecar::drained(relaying());
    for (age, pause) in [(0, 0..=0), (200, 200..=230), (3000, 1000..=1030)] {
        let request = second_look(&mut sidecar, Visit::lasting(1), age);
        assert_within(wait_of(&mut sidecar, request), pause);
        assert_eq!(sidecar.state(request), State::Relayed("drained"));
    }
    let request = second_look(&mut sidecar, Visit::lasting(1), 4800);
    assert_within(wait_of(&mut sidecar, request), 200..=230);
    assert_eq!(sidecar.stream(request).refused_in(), Some("drained"));
    assert_eq!(sidecar.status()["drain"]["late_callers"], json!([]));
}

#[test]
fn a_relayed_body_is_passed_on_only_if_it_could_not_be_sent_again_and_not_for_ever() {
    let mut sidecar = Sidecar::drained(relaying());
    let upload = |hops: usize, size: u64| {
        Visit::lasting(1)
            .with_header("x-lameduck-relayed", &"1".repeat(hops))
            .with_header("content-length", &size.to_string())
    };
    let [fits, oversized] = [2 << 20, (2 << 20) + 1].map(|size| sidecar.visit(1, upload(1, size)));
    assert_eq!(
        (sidecar.stream(fits).refused_in(), sidecar.state(oversized)),
        (Some("drained"), State::Relayed("drained"))
    );

    let [young, older, weary] = [1, 31, 32].map(|hops| second_look(&mut sidecar, upload(hops, 3 << 20), 0));
    assert_within(wait_of(&mut sidecar, young), 1000..=1030);
    sidecar.post("/resume");
    sidecar.run(500);
    assert_eq!([young, older].map(|id| sidecar.state(id)), [const { State::Relayed("drained") }; 2]);
    assert_eq!(sidecar.state(weary), State::Served);
}

#[test]
fn only_a_siblings_answer_cuts_the_wait_short() {
    for (answer, wait) in
        [(Fate::intercepted(reply(204, "")), 0..=250), (Fate::refused(), 2000..=2250), (Fate::LOST, 2000..=2250)]
    {
        let mut settings = relaying();
        settings["drain"] = json!({ "wait_with_sibling": "0s", "quiet": null });
        let mut sidecar = Sidecar::serving(settings);
        sidecar.disturb("siblings", answer);
        sidecar.begin("/drain");
        assert_within(sidecar.run_to("draining"), wait);
    }
}

#[test]
fn a_leaving_gate_says_no_to_a_sibling_and_takes_it_for_no_caller() {
    let mut sidecar = Sidecar::serving(json!({}));
    sidecar.post("/deregister");
    let check = sidecar.visit(1, Visit::lasting(1).with_header("x-lameduck-relayed", "check"));
    assert_eq!(sidecar.stream(check).refused_in(), Some("leaving"));
    let drain = &sidecar.status()["drain"];
    assert_eq!((&drain["late_callers"], &drain["refused"]), (&json!([]), &json!(0)));
}
