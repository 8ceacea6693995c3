//! The tables, and whether the targets hold.

use crate::answers::Answers;
use crate::contender::Contender;
use crate::rollout::Rollout;
use crate::scale::Scale;

/// How much sooner than with the recipe an app with relay must be free to exit, at default settings.
const SOONER_TARGET: f64 = 20.0;

pub fn print_rollouts(rollouts: &[Rollout], scale: Scale) {
    println!("\nRolling restart, {}:\n", scale.describe());
    println!("| Contender | Sent | Failed | Run twice | May exit after | Gone after | Down for | Load average |");
    println!("|---|--:|--:|--:|--:|--:|--:|--:|");
    for rollout in rollouts {
        let down = rollout.restarts.iter().map(|restart| restart.registered - restart.may_exit).fold(0.0, f64::max);
        println!(
            "| {} | {} | {} | {} | {:.1} s | {:.1} s | {down:.1} s | {} |",
            rollout.contender.title(),
            rollout.requests.len(),
            rollout.failures().count(),
            rollout.run_twice,
            rollout.longest_until(|restart| restart.may_exit),
            rollout.longest_until(|restart| restart.exited),
            rollout.load_average.map_or("unknown".into(), |load| format!("{load:.1}")),
        );
    }
}

pub fn print_answers(answers: &[Answers]) {
    println!("\nA new request during the shutdown:\n");
    println!("| Server | On a new connection | On a kept-alive connection |");
    println!("|---|---|---|");
    for Answers { server, new_connection, kept_alive } in answers {
        println!("| {server} | {new_connection} | {kept_alive} |");
    }
}

/// Prints a line for each target that these rollouts can decide, and returns whether all of them hold.
pub fn check_targets(rollouts: &[Rollout], scale: Scale) -> bool {
    let mut all_hold = true;
    let mut judge = |holds: bool, finding: String| {
        println!("- {}: {finding}", if holds { "Holds" } else { "MISSED" });
        all_hold &= holds;
    };
    println!();
    for rollout in rollouts.iter().filter(|rollout| rollout.contender.must_be_lossless()) {
        let (title, failed, twice) = (rollout.contender.title(), rollout.failures().count(), rollout.run_twice);
        judge(failed + twice == 0, format!("{title} has {failed} failed and {twice} run twice; the target is 0"));
        for request in rollout.failures().take(5) {
            println!("  - request {} at {:.1} s: {}", request.id, request.sent, request.failure.as_ref().unwrap());
        }
    }
    let may_exit = |contender| {
        let rollout = rollouts.iter().find(|rollout| rollout.contender == contender)?;
        Some(rollout.longest_until(|restart| restart.may_exit))
    };
    // A shortened recipe is no yardstick, because the slow requests that relay waits for keep their length.
    if let (Scale::DEFAULTS, Some(recipe), Some(relay)) =
        (scale, may_exit(Contender::Recipe), may_exit(Contender::Relay))
    {
        let sooner = recipe / relay;
        let finding = format!("with relay the app may exit {sooner:.0} times sooner than with the recipe");
        judge(sooner >= SOONER_TARGET, format!("{finding}; the target is {SOONER_TARGET}"));
    }
    all_hold
}
