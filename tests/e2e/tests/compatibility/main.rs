//! Today's module and crate against the last release, which `scripts/released.sh` builds from git history.

mod configs;
mod istio;
mod upgrade;

use harness::sidecar::Plan;

/// A file of the release's `envoy/`, with today's module.
fn released_plan(name: &str) -> Plan {
    Plan::from_file(&harness::released().join("envoy").join(name))
}
