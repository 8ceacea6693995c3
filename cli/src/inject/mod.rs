//! `lameduck inject`: a team's own Kubernetes manifests, with lameduck added.

mod app;
mod istio;
mod manifests;
mod probe;
mod services;
mod settings;
mod sidecar;
mod variables;
mod workload;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use lameduck_cli::settings::Flags;
use serde_json::Value;

use crate::console::say;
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
    flags: Flags,
    #[command(flatten)]
    mesh: istio::Mesh,
}

/// Prints nothing unless every workload could be made safe, because the output is often applied unseen.
pub fn inject(arguments: &Arguments) -> Result<ExitCode> {
    let mut manifests = Manifests::read(&arguments.files)?;
    for index in workload::choose(&manifests.objects, &arguments.workload)? {
        let title = title(&manifests.objects[index]);
        let mut workload = Workload::new(&manifests.objects[index]).context(title.clone())?;
        inject_into(&mut workload, &mut manifests, arguments).context(title.clone())?;
        workload.warnings.iter().for_each(|warning| say(format_args!("warning: {title}: {warning}")));
        manifests.objects[index] = workload.finish();
    }
    std::io::stdout().write_all(manifests.print()?.as_bytes()).context("cannot write the manifests")?;
    Ok(ExitCode::SUCCESS)
}

fn inject_into(workload: &mut Workload, manifests: &mut Manifests, arguments: &Arguments) -> Result<()> {
    let inject = if arguments.mesh.istio { istio::inject } else { sidecar::inject };
    inject(workload, manifests, arguments)
}

/// Such as `Deployment orders`.
fn title(object: &Value) -> String {
    format!("{} {}", text(&object["kind"]), text(&object["metadata"]["name"]))
}

/// Empty for anything but text.
fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Empty for anything but a list.
fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The items of the list under this key. Unlike `object[key]`, it adds no key.
fn list_mut<'a>(object: &'a mut Value, key: &str) -> &'a mut [Value] {
    object.get_mut(key).and_then(Value::as_array_mut).map_or(&mut [], Vec::as_mut_slice)
}

fn named<'a>(items: &'a Value, name: &str) -> Option<&'a Value> {
    list(items).iter().find(|item| item["name"] == name)
}

/// Replaces the item of the same name where it stands, so that a second run changes nothing.
fn put_named(items: &mut Value, item: Value) {
    let mut all = list(items).to_vec();
    match all.iter_mut().find(|other| other["name"] == item["name"]) {
        Some(other) => *other = item,
        None => all.push(item),
    }
    *items = all.into();
}

fn as_port(value: &Value) -> Option<u16> {
    value.as_u64()?.try_into().ok()
}
