//! Random schedules of several workers, checked against the invariants after every step.
//!
//! `LAMEDUCK_SEED=7 cargo test --profile simulation --test simulation -- --nocapture` replays one schedule.

// It needs threads and unwinding.
#![cfg(not(target_arch = "wasm32"))]

mod invariants;
mod schedule;
mod setting;
#[path = "../world/mod.rs"]
mod world;

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;

use schedule::Schedule;

const SCHEDULES: u64 = 10_000;

/// At least one schedule in a hundred must reach each, or a pass proves little.
const SITUATIONS: [&str; 29] = [
    "starting",
    "serving",
    "unready",
    "leaving",
    "draining",
    "drained",
    "coming back",
    "restart seen by the probe",
    "gate shut while leaving",
    "proxy may stop",
    "removal reported",
    "call lost",
    "call landed after its timeout",
    "replies reordered",
    "garbled reply",
    "change of leader",
    "race for a record",
    "reload in mid-drain",
    "change of identity",
    "trap in mid-drain",
    "request outlived its VM",
    "pause in mid-drain",
    "drain resumed first",
    "request stalled",
    "stalled request passed",
    "request refused",
    "request cut",
    "hook called",
    "counts compared",
];

struct Outcome {
    seed: u64,
    violation: Option<String>,
    reached: BTreeSet<&'static str>,
    steps: u64,
}

fn play(seed: u64, is_replay: bool) -> Outcome {
    let mut schedule = Schedule::new(seed);
    let violation = catch_unwind(AssertUnwindSafe(|| schedule.play())).err().map(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        match text.unwrap_or_default() {
            text if text.starts_with("invariant") => text.into(),
            text => format!("invariant 5: a panic: {text}"),
        }
    });
    if is_replay {
        println!("{}", schedule.story());
    }
    Outcome { seed, violation, reached: schedule.checks.reached, steps: schedule.checks.steps }
}

fn play_all() -> Vec<Outcome> {
    let threads = thread::available_parallelism().map_or(1, usize::from);
    let share = move |first| (first..SCHEDULES).step_by(threads).map(|seed| play(seed, false)).collect::<Vec<_>>();
    // One line for each violated invariant says more than thousands of panic messages.
    let usual_hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(|_| {}));
    let players: Vec<_> = (0..threads as u64).map(|first| thread::spawn(move || share(first))).collect();
    let shares: Vec<_> = players.into_iter().map(|player| player.join()).collect();
    std::panic::set_hook(usual_hook);
    let mut outcomes: Vec<_> = shares.into_iter().flat_map(|share| share.expect("a set-up failed")).collect();
    outcomes.sort_by_key(|outcome| outcome.seed);
    outcomes
}

fn assert_no_violation(outcomes: &[Outcome]) {
    let mut by_invariant = BTreeMap::<_, Vec<_>>::new();
    for outcome in outcomes {
        if let Some((invariant, detail)) = outcome.violation.as_ref().and_then(|text| text.split_once(": ")) {
            by_invariant.entry(invariant).or_default().push((outcome.seed, detail));
        }
    }
    let lines = by_invariant.iter().map(|(invariant, failures)| {
        let (seed, detail) = failures[0];
        format!("\n{invariant} fails in {} schedules, first with LAMEDUCK_SEED={seed}: {detail}", failures.len())
    });
    assert!(by_invariant.is_empty(), "{}", lines.collect::<String>());
}

#[test]
fn the_invariants_hold_in_every_schedule() {
    if let Ok(seed) = std::env::var("LAMEDUCK_SEED") {
        return assert_no_violation(&[play(seed.parse().expect("LAMEDUCK_SEED takes a whole number"), true)]);
    }
    let outcomes = play_all();
    assert_no_violation(&outcomes);
    println!("{SCHEDULES} schedules, {} steps", outcomes.iter().map(|outcome| outcome.steps).sum::<u64>());
    for situation in SITUATIONS {
        let schedules = outcomes.iter().filter(|outcome| outcome.reached.contains(situation)).count() as u64;
        println!("{schedules:>6} {situation}");
        assert!(schedules >= SCHEDULES / 100, "only {schedules} schedules reached \"{situation}\"");
    }
}
