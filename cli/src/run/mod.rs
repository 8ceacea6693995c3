//! `lameduck run`: reads the settings, starts Envoy, and leaves the rest to the supervisor and its driver.

mod app;
mod calls;
mod driver;
mod envoy;
pub mod group;
mod hot_restart;
mod kept;
mod launch;
mod output;
mod ports;
mod processes;
mod setup;
mod signals;
mod succession;
mod tree;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use lameduck_cli::plan::{AppPort, Plan, SparePorts};
use lameduck_cli::release::{Release, working_directory};
use lameduck_cli::settings::Flags;
use lameduck_cli::supervisor::{Report, Supervisor};

use crate::console::{self, say};
use crate::orders;
use driver::{Driver, Inbox};
use hot_restart::HotRestart;
use processes::Processes;
use setup::Setup;
use succession::Handover;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    options: setup::Options,
    /// In a pod: where to leave what the hooks of its containers need
    #[arg(long, hide = true)]
    share_in: Option<PathBuf>,
    /// Without a command, the sidecar runs alone.
    #[command(flatten)]
    release: Release,
    #[command(flatten)]
    flags: Flags,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let handover = succession::take_over()?;
    console::never_block();
    if let Some(handover) = handover {
        return resume(handover);
    }
    let (directory, release) = (working_directory()?, arguments.release.anchored()?);
    let release = Release { directory: release.directory.clone().or(Some(directory.clone())), ..release };
    let release = Some(release).filter(|release| !release.command.is_empty());
    let kept_ports = succession::ports_to_keep()?;
    let plan = plan(&arguments.flags, release.as_ref(), kept_ports.as_deref())?;
    let setup = Setup::new(&plan, &arguments.options, release.is_some())?;
    if kept_ports.is_some() {
        setup.envoy.validate(&directory)?;
        return succession::print_setup(&setup);
    }

    let app_warnings = release.iter().flat_map(|_| setup.app.warnings());
    plan.warnings.iter().cloned().chain(app_warnings).for_each(|warning| say(format_args!("warning: {warning}")));
    setup.note_on_grace(&plan).into_iter().for_each(say);
    arguments.share_in.as_deref().map(crate::hook::share).transpose().context("--share-in")?;
    ports::ensure_free_for_envoy(&plan)?;
    release.iter().try_for_each(|_| ports::ensure_free_for_app(&plan))?;

    let inbox = Inbox::open(orders::bind(setup.control_port)?)?;
    let (supervisor, program) =
        (Supervisor::new(setup.rules.clone(), release, 0), succession::own_program(&directory)?);
    // A pod gets new settings by a rollout.
    let hot_restart = arguments.share_in.is_none().then(HotRestart::prepare).and_then(Result::ok);
    let mut processes = Processes { setup, directory, apps: [None, None], envoy: None, other_envoy: None, hot_restart };
    processes.start_envoy(None)?;
    drop(plan);
    Ok(Driver::new(supervisor, processes, program, inbox).run())
}

fn plan(flags: &Flags, release: Option<&Release>, kept_ports: Option<&[AppPort]>) -> Result<Plan> {
    let mut plan = Plan::for_run(flags, release.is_some())?;
    ensure!(!plan.is_gateway(), "--gateway: `run` is for sidecars; give Envoy the output of `lameduck config`");
    if let Some(release) = release {
        let kept = |first| kept_ports?.iter().find(|port| port.sides[0] == first);
        let is_named = |port| Ok(kept(port).is_some() || release.mentions(&format!("{{port:{port}}}"))?);
        let spare_for =
            |first, taken: &[u16]| kept(first).map_or_else(|| ports::spare_for(first, taken), |it| Ok(it.sides[1]));
        plan.add_second_app(&SparePorts { is_named: &is_named, choose: &spare_for })?;
    }
    Ok(plan)
}

fn resume(
    Handover { mut processes, program, supervisor, orders, client, report }: Handover<Processes>,
) -> Result<ExitCode> {
    let inbox = Inbox::open(orders.0.into())?;
    processes.follow_output()?;
    if let Report::Done(line) | Report::Lossy(line) = &report {
        say(line);
    }
    client.into_iter().for_each(|client| orders::tell(&client.0.into(), &report));
    let supervisor = Supervisor::resume(processes.setup.rules.clone(), supervisor, 0);
    Ok(Driver::new(supervisor, processes, program, inbox).run())
}
