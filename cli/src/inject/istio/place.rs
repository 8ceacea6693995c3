//! Where a workload runs, which Istio's names hold.

use serde_json::{Value, json};

/// On everything that is added for a workload.
pub const WORKLOAD_LABEL: &str = "lameduck/workload";

pub struct Place<'a> {
    pub namespace: String,
    pub domain: &'a str,
}

impl Place<'_> {
    pub fn metadata(&self, name: &str, workload: &str) -> Value {
        json!({ "name": name, "namespace": self.namespace, "labels": { WORKLOAD_LABEL: workload } })
    }
}
