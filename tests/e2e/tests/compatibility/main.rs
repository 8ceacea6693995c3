//! Today's module against earlier releases, which `scripts/released.sh` takes from git history.

mod configs;
mod istio;
mod upgrade;

use std::path::Path;

use harness::sidecar::Plan;

/// A file of a release's `envoy/`, with today's module.
fn released_plan(release: &Path, name: &str) -> Plan {
    Plan::from_file(&release.join("envoy").join(name))
}
