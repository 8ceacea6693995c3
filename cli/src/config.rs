//! `lameduck config`.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use lameduck_cli::settings::{Flags, Purpose};
use lameduck_cli::{generate, module};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    flags: Flags,
    /// Where Envoy will find the module
    #[arg(long, env = "LAMEDUCK_MODULE", value_name = "FILE", default_value = "dist/lameduck.wasm")]
    module: PathBuf,
    /// Also write the module, which this command carries, to that file
    #[arg(long)]
    write_module: bool,
}

pub fn print(arguments: &Arguments) -> Result<ExitCode> {
    let settings = arguments.flags.resolve(Purpose::Print)?;
    let yaml = generate::envoy_config(&settings, &arguments.module)?;
    if arguments.write_module {
        std::fs::write(&arguments.module, module::bytes()?)
            .with_context(|| format!("--module: cannot write {}", arguments.module.display()))?;
    }
    for warning in &settings.warnings {
        eprintln!("lameduck: warning: {warning}");
    }
    std::io::stdout().write_all(yaml.as_bytes()).context("cannot write the configuration")?;
    Ok(ExitCode::SUCCESS)
}
