//! Under Istio: the module runs in the mesh's own sidecar, and relays through the mesh's own cluster.

mod pod;
mod resources;
mod services;

use anyhow::{Context, Result, ensure};
use lameduck_cli::plan::{self, Platform};

use super::app::App;
use super::manifests::Manifests;
use super::workload::Workload;
use super::{Arguments, probe, settings, variables};
pub use pod::PROXY;

#[derive(clap::Args)]
#[command(next_help_heading = "Istio")]
pub struct Mesh {
    /// Run in Istio's sidecar, in place of one of lameduck's own
    #[arg(long)]
    pub istio: bool,
    /// The namespace of a workload whose manifest names none
    #[arg(long, short, requires = "istio")]
    namespace: Option<String>,
    /// The cluster's DNS domain
    #[arg(long, requires = "istio", default_value = "cluster.local", value_name = "DOMAIN")]
    cluster_domain: String,
}

/// Where a workload runs.
struct Place<'a> {
    namespace: String,
    domain: &'a str,
}

pub fn inject(workload: &mut Workload, manifests: &mut Manifests, arguments: &Arguments) -> Result<()> {
    pod::check(workload)?;
    let namespace = workload.namespace.clone().or(arguments.mesh.namespace.clone());
    let namespace =
        namespace.context("--namespace: is needed, because Istio's names for clusters and plugins hold it")?;
    let place = Place { namespace, domain: &arguments.mesh.cluster_domain };

    let (mut settings, image) = settings::read(workload, &arguments.flags, arguments.image.as_deref())?;
    for (name, is_set) in [
        (settings.port.to_string(), settings.port.is_set()),
        (settings.admin_port.to_string(), settings.admin_port.is_set()),
        (settings.siblings.to_string(), settings.siblings.is_set()),
    ] {
        ensure!(!is_set, "{name}: does not apply, as Istio's sidecar has its own");
    }
    let app = App::find(workload, &manifests.objects, &mut settings)?;
    let public = probe::adopt(&app, workload, &mut settings)?;
    let mut proxy = pod::proxy(workload);
    let environment = variables::provide(&mut proxy, app.container(workload), &settings)?;
    pod::check_logins(&proxy)?;

    let mut ports = vec![app.port];
    for further in settings.also_port.all(&environment)? {
        ports.extend((!ports.contains(&further.app)).then_some(further.app));
    }
    let siblings = services::provide(&ports, &place, workload, manifests)?;
    let mesh = plan::Mesh { domain: place.domain.into(), siblings, pods_are_alike: workload.is_replaceable() };
    let plan = settings::plan(&settings, Platform::Istio(public, mesh), &environment)?;
    workload.warnings.extend(plan.warnings.iter().cloned());
    services::provide_addresses(&plan, &place, workload, manifests)?;

    let image = pod::add_to(workload, &app, proxy, image.as_deref(), &plan)?;
    app.stop_self_registration(workload, &plan)?;
    workload.allow_for_drain(&plan);
    resources::add(&plan, &image, &place, workload, manifests);
    Ok(())
}
