//! The `lameduck` command.

mod config;

use std::process::ExitCode;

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
    /// Print the Envoy configuration for these settings
    Config(config::Arguments),
}

fn main() -> ExitCode {
    let outcome = match Arguments::parse().command {
        Command::Config(arguments) => config::print(&arguments),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("lameduck: {error:#}");
        ExitCode::FAILURE
    })
}
