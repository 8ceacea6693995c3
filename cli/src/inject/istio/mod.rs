//! Under Istio: the module runs in the mesh's own sidecar, and relays through the mesh's own cluster.

mod filter;
mod pod;
mod resources;
mod services;

use anyhow::{Context, Result, ensure};
use lameduck::registry::WarmupBy;
use serde_json::{Value, json};

use super::app::App;
use super::draft::Draft;
use super::manifests::Manifests;
use super::workload::Workload;
use super::{Arguments, probe, variables};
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

    let mut draft = Draft::new(workload, arguments)?;
    let app = App::find(workload, &manifests.objects, &mut draft)?;
    probe::adopt(&app, workload, &mut draft)?;
    let ports = take_gated_ports(&mut draft, &app)?;
    complete(&mut draft, workload)?;
    let settings = draft.resolve()?;
    workload.warnings.extend(settings.warnings.iter().cloned());
    ensure!(
        settings.config.warmup.as_ref().is_none_or(|warmup| warmup.by != WarmupBy::Relay),
        "warmup.by: relay does not apply under Istio; use weight, or a DestinationRule's loadBalancer.warmup"
    );

    let gated = services::provide(&ports, &settings, &place, workload, manifests)?;
    let filter = filter::adapt(&settings, &draft, &gated, &place, app.container(workload))?;
    let image = pod::add_to(workload, &app, &draft, &settings)?;
    app.stop_self_registration(workload, &settings)?;
    workload.allow_for_drain(&settings.config);
    resources::add(&filter, &gated, &image, &settings, &place, workload, manifests)
}

/// The app's port comes first. The gate has no port of its own here, so of a pair only the app's counts.
fn take_gated_ports(draft: &mut Draft, app: &App) -> Result<Vec<u16>> {
    let given = draft.text("also_port").unwrap_or_default();
    draft.set("also_port", Value::Null);
    let words = given.split([',', ' ', '[', ']', '"']).filter_map(|word| word.rsplit(':').next());
    let mut ports = vec![app.port];
    for word in words.filter(|word| !word.is_empty()) {
        let port = word.parse().ok().context("--also-port: takes the number of a port")?;
        ports.extend((!ports.contains(&port)).then_some(port));
    }
    Ok(ports)
}

fn complete(draft: &mut Draft, workload: &Workload) -> Result<()> {
    for key in ["port", "admin_port", "siblings"] {
        ensure!(draft.get(key).is_null(), "{key}: does not apply, as Istio's sidecar has its own");
    }
    draft.set("port", json!(filter::INBOUND_PORT));
    draft.set("admin_port", json!(pod::ADMIN_PORT));
    draft.or("control_port", json!(9902));
    // It serves only /health, since Istio has the metrics.
    draft.or("metrics_port", json!(9903));
    draft.or("bind", json!("0.0.0.0"));
    draft.or("gate", json!({ "stall_timeout": "2m" }));
    // Istio's routes do not tell an event stream from other requests.
    draft.or("drain", json!({ "inspect_replies": true }));
    if !draft.get("registry").is_null() {
        draft.or("ip", json!(format!("${{{}}}", variables::POD_IP)));
    } else if workload.is_replaceable() {
        // It turns relay on. The mesh's cluster takes its place.
        draft.set("siblings", json!("mesh:80"));
    }
    Ok(())
}
