//! The `lameduck` command.

mod callouts;
mod check;
mod config;
mod console;
mod control;
mod hook;
mod inject;
mod instances;
mod remote;
mod resolver;
mod run;

use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, Subcommand};

/// Starts, stops and restarts a service without a failed request.
#[derive(Parser)]
#[command(name = "lameduck", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run Envoy and the app; a stop signal becomes a drain, and SIGHUP a restart in place
    Run(run::Arguments),
    #[command(flatten)]
    Remote(remote::Command),
    /// Say what would go wrong with these settings, here
    Check(check::Arguments),
    /// List a service as its callers see it
    Instances(instances::Arguments),
    /// Print the Envoy configuration for these settings
    Config(config::Arguments),
    /// Print Kubernetes manifests with lameduck added
    Inject(inject::Arguments),
    #[command(hide = true, subcommand)]
    Hook(hook::Hook),
    #[command(hide = true)]
    Guard { group: i32 },
}

fn main() -> ExitCode {
    resolver::use_only_files_and_dns();
    let outcome = match Arguments::parse().command {
        Command::Run(arguments) => run::run(&arguments),
        Command::Remote(command) => Ok(remote::act(&command)),
        Command::Check(arguments) => check::check(&arguments),
        Command::Instances(arguments) => instances::list(&arguments),
        Command::Guard { group } => Ok(run::group::guard(group)),
        Command::Inject(arguments) => inject::inject(&arguments),
        Command::Hook(hook) => hook::run(&hook),
        Command::Config(arguments) => config::print(&arguments),
    };
    outcome.unwrap_or_else(|error| {
        console::say(format_args!("{error:#}"));
        ExitCode::FAILURE
    })
}

/// A bare number means seconds, as it does to the shell scripts and to Kubernetes.
fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.trim().parse().map(|seconds: u32| Duration::from_secs(seconds.into()));
    seconds.or_else(|_| humantime::parse_duration(text)).map_err(|_| "takes a duration such as 30s or 2m")
}
