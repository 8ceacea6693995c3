//! `draining`: the requests in flight, the timeout, and long streams.

use serde_json::json;

use crate::sidecar::{FOREVER, Sidecar, assert_within};
use crate::test;
use crate::world::stream::{State, Visit};
use crate::world::{Input, Turn};

#[test]
fn drained_waits_for_the_last_request_on_any_worker() {
    let mut sidecar = Sidecar::serving(json!({}));
    let requests = [(0, 2500), (1, 4500), (2, 3500)].map(|(worker, lasts)| sidecar.request(worker, lasts));
    assert_eq!(sidecar.status()["in_flight"], 3);
    let drain = sidecar.begin("/drain");
    let (code, status) = sidecar.answer_to(drain);
    assert_eq!(requests.map(|id| sidecar.state(id)), [const { State::Served }; 3]);
    assert_within(sidecar.now - sidecar.stream(requests[1]).since, 0..=20);
    assert_eq!((code, &status["in_flight"], &status["budget_s"]), (200, &json!(0), &json!(10)));
    let expected = json!({ "outcome": "clean", "deregistered": true, "served_late": 0, "refused": 0, "relayed": 0,
                           "cut": 0, "abandoned": 0, "late_callers": [], "proxy_may_stop": true, "wait_left_s": null });
    assert_eq!(status["drain"], expected);
}

#[test]
fn drained_waits_for_a_worker_that_has_not_seen_the_gate_close() {
    let mut sidecar = Sidecar::serving(json!({ "registry": null, "drain": { "min_wait": "0s", "quiet": "0s" } }));
    sidecar.request(2, 0);
    sidecar.run(10);
    sidecar.begin("/drain");
    (0..5).for_each(|_| sidecar.gates.clone()[..2].iter().for_each(|gate| sidecar.take(Turn(*gate, Input::Tick))));
    let request = sidecar.request(2, 1000);
    assert_eq!((sidecar.phase(), sidecar.state(request)), ("draining", State::InApp));
    sidecar.run_to("drained");
    assert_eq!(sidecar.state(request), State::Served);
}

#[test]
fn a_client_that_leaves_frees_the_drain() {
    let mut sidecar = Sidecar::serving(json!({}));
    let request = sidecar.request(1, FOREVER);
    sidecar.begin("/drain");
    sidecar.run(3000);
    assert_eq!(sidecar.status()["drain"]["outcome"], json!(null));
    sidecar.abandon(request);
    assert_within(sidecar.run_to("drained"), 0..=20);
}

#[test]
fn the_timeout_cuts_the_rest() {
    let mut sidecar = Sidecar::serving(json!({}));
    let requests: Vec<_> = (0..500).map(|index| sidecar.request(index % 2, FOREVER)).collect();
    let drain = sidecar.begin("/drain");
    sidecar.run_to("draining");
    assert_within(sidecar.run_to("drained"), 4000..=4030);
    assert!(requests.iter().all(|id| sidecar.state(*id) == State::Cut));
    let drain = &sidecar.answer_to(drain).1["drain"];
    assert_eq!((&drain["outcome"], &drain["cut"]), (&json!("timeout"), &json!(500)));
}

#[test]
fn websockets_close_evenly_over_stream_timeout_while_slow_requests_finish() {
    let mut sidecar = Sidecar::serving(json!({}));
    let websocket = Visit { is_websocket: true, ..Visit::lasting(FOREVER) };
    let sockets: Vec<_> = (0..400).map(|index| sidecar.visit(index % 3, websocket.clone())).collect();
    let slow = sidecar.request(0, 5500);
    let drain = sidecar.begin("/drain");
    sidecar.run_to("draining");
    let closed_at = sidecar.now;
    let drain = &sidecar.answer_to(drain).1["drain"];
    assert_eq!((&drain["outcome"], &drain["cut"], sidecar.state(slow)), (&json!("clean"), &json!(400), State::Served));
    let moments: Vec<_> = sockets.iter().map(|id| sidecar.stream(*id).since - closed_at).collect();
    assert_within(*moments.iter().max().unwrap(), 1900..=2010);
    for quarter in 0..4 {
        assert_within(moments.iter().filter(|moment| *moment / 500 == quarter).count() as u64, 70..=130);
    }
}

#[test]
fn an_event_stream_is_known_by_its_reply_only_where_replies_are_read() {
    for (inspect_replies, closes_after) in [(true, 0..=2020), (false, 4000..=4020)] {
        let mut sidecar = Sidecar::serving(json!({ "drain": { "inspect_replies": inspect_replies } }));
        let events = sidecar.request(1, FOREVER);
        sidecar.begin_reply(events, true);
        sidecar.begin("/drain");
        sidecar.run_to("draining");
        assert_within(sidecar.run_until("the cut", |sidecar| sidecar.state(events) == State::Cut), closes_after);
    }
}

#[test]
fn an_event_stream_that_begins_in_draining_is_closed_too() {
    let mut sidecar = Sidecar::serving(json!({}));
    let events = sidecar.request(1, FOREVER);
    sidecar.begin("/drain");
    sidecar.run_to("draining");
    sidecar.run(500);
    sidecar.begin_reply(events, true);
    assert_within(sidecar.run_until("the cut", |sidecar| sidecar.state(events) == State::Cut), 0..=1510);
}

#[test]
fn a_resume_spares_the_streams_that_were_yet_to_close() {
    let mut sidecar = Sidecar::serving(json!({ "drain": { "timeout": "1h", "stream_timeout": "1h" } }));
    let socket = sidecar.visit(1, Visit { is_websocket: true, ..Visit::lasting(2 * FOREVER) });
    sidecar.begin("/drain");
    sidecar.run_to("draining");
    sidecar.run(100);
    sidecar.post("/resume");
    sidecar.pause(FOREVER);
    sidecar.run(500);
    assert_eq!(sidecar.state(socket), State::InApp);
}
