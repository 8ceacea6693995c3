//! `lameduck inject`: a team's own Kubernetes manifests, with lameduck added.

mod app;
mod by_name;
mod choice;
mod container;
mod grace;
mod hooks;
mod inventory;
mod istio;
mod manifests;
mod names;
mod patch;
mod policies;
mod probe;
mod resources;
mod rollout;
mod settings;
mod sidecar;
mod spring;
mod variables;
mod views;
mod workload;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use lameduck_cli::settings::Flags;

use crate::console::say;
use inventory::{Inventory, title};
use manifests::Manifests;
use workload::Workload;

#[derive(clap::Args)]
pub struct Arguments {
    /// The manifests, as YAML or JSON; - is standard input
    #[arg(value_name = "FILE", default_value = "-")]
    files: Vec<PathBuf>,
    /// The sidecar's image, as `make dist` builds it
    #[arg(long, env = "LAMEDUCK_IMAGE")]
    image: Option<String>,
    /// Which workload gets lameduck. It can be repeated [default: those with a lameduck/ annotation, or the only one]
    #[arg(long, value_name = "NAME")]
    workload: Vec<String>,
    #[command(flatten)]
    size: resources::Size,
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    mesh: istio::Mesh,
}

/// Prints nothing unless every workload could be made safe, because the output is often applied unseen.
pub fn inject(arguments: &Arguments) -> Result<ExitCode> {
    let (manifests, objects) = Manifests::read(&arguments.files)?;
    let mut inventory = Inventory::new(objects);
    let mut refusals = Vec::new();
    for index in choice::choose(&inventory.objects, &arguments.workload)? {
        let title = title(&inventory.objects[index]);
        match inject_into(index, &mut inventory, arguments) {
            Ok(workload) => {
                workload.warnings.iter().for_each(|warning| say(format_args!("warning: {title}: {warning}")));
                inventory.objects[index] = workload.finish();
            }
            Err(error) => refusals.push(format!("{title}: {error:#}")),
        }
    }
    if !refusals.is_empty() {
        refusals.iter().for_each(say);
        return Ok(ExitCode::FAILURE);
    }
    let output = manifests.print(&inventory.objects)?;
    std::io::stdout().write_all(output.as_bytes()).context("cannot write the manifests")?;
    Ok(ExitCode::SUCCESS)
}

fn inject_into(index: usize, inventory: &mut Inventory, arguments: &Arguments) -> Result<Workload> {
    let mut workload = Workload::new(&inventory.objects[index])?;
    let settings = settings::read(&workload, &arguments.flags, arguments.image.as_deref())?;
    match arguments.mesh.istio {
        true => istio::inject(&mut workload, inventory, settings, &arguments.size, &arguments.mesh)?,
        false => sidecar::inject(&mut workload, inventory, settings, &arguments.size)?,
    }
    Ok(workload)
}
