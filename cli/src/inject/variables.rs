//! The sidecar's environment, which takes from the app's what the settings refer to. So a secret stays a reference.

use anyhow::{Result, ensure};
use lameduck_cli::settings::Settings;
use serde_json::{Value, json};

use super::draft::Draft;
use super::{list, named, put_named, text};

pub const POD_IP: &str = "LAMEDUCK_POD_IP";
/// The sidecar reads these unasked.
const LOGIN_PREFIXES: [&str; 2] = ["LAMEDUCK_REGISTRY", "LAMEDUCK_READY_AUTHORIZATION"];

pub fn provide(sidecar: &mut Value, app: &Value, draft: &Draft, settings: &Settings) -> Result<()> {
    let assignments = draft.assignments().join(" ");
    let is_login = |name: &str| LOGIN_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
    for entry in list(&app["env"]) {
        let name = text(&entry["name"]);
        if is_login(name) || settings.variables.contains_key(name) {
            put_named(&mut sidecar["env"], entry.clone());
        }
    }
    if settings.variables.contains_key(POD_IP) {
        let own_address = json!({ "fieldRef": { "fieldPath": "status.podIP" } });
        put_named(&mut sidecar["env"], json!({ "name": POD_IP, "valueFrom": own_address }));
    }
    for name in settings.variables.keys() {
        let is_written = settings.written_secrets.contains(name);
        let is_given = [name, &format!("{name}_FILE")].iter().any(|name| named(&sidecar["env"], name).is_some());
        if is_written || is_given || !sidecar["envFrom"].is_null() {
            continue;
        }
        if !app["envFrom"].is_null() {
            sidecar["envFrom"] = app["envFrom"].clone();
            continue;
        }
        let has_default = assignments.contains(&format!("${{{name}:"));
        ensure!(has_default, "the sidecar needs the variable {name}; add it to the env of the app's container");
    }
    Ok(())
}
