//! Which workloads get lameduck, and what every platform does to one.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use lameduck::config::{Action, Config};
use lameduck_cli::plan::Plan;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{list, list_mut, text, title};

const PREFIX: &str = "lameduck/";
const SERVING_KINDS: [&str; 6] =
    ["Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "ReplicationController", "Rollout"];
const OTHER_KINDS: [&str; 3] = ["Job", "CronJob", "Pod"];
const GRACE: &str = "terminationGracePeriodSeconds";
const DEFAULT_GRACE_S: u64 = 30;
/// For the hooks to start, and the kubelet to act on their end.
const GRACE_MARGIN_S: u64 = 5;

pub struct Workload {
    object: Value,
    pub kind: String,
    pub name: String,
    pub namespace: Option<String>,
    /// The `lameduck/…` annotations that are settings, without that prefix.
    pub settings: BTreeMap<String, String>,
    /// What `lameduck/container` names.
    pub container: Option<String>,
    pub record: Record,
    pub warnings: Vec<String>,
}

/// What `inject` overwrote, kept in an annotation so that a later run starts from the same workload.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Record {
    /// The app's own grace period, in seconds.
    pub grace: u64,
    /// The app's port behind each of the gate's.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub ports: BTreeMap<u16, u16>,
    /// The pod's annotations that `inject` added.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub annotations: Vec<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub registers: bool,
}

/// A chart often brings a database along, which an HTTP gate would cut off. So of several, none is taken unasked.
pub fn choose(objects: &[Value], names: &[String]) -> Result<Vec<usize>> {
    let is_of = |kinds: &[&str], index: &usize| kinds.contains(&text(&objects[*index]["kind"]));
    let name_of = |index: &usize| text(&objects[*index]["metadata"]["name"]);
    let mut all = Vec::new();
    let mut annotated = Vec::new();
    for index in (0..objects.len()).filter(|index| is_of(&SERVING_KINDS, index) || is_of(&OTHER_KINDS, index)) {
        let annotations = annotations(&objects[index]);
        match annotations.get("inject").map(|value| value.trim().to_lowercase()).as_deref() {
            Some("false") => continue,
            Some("true") | None => all.push(index),
            Some(_) => bail!("{}: {PREFIX}inject: takes true or false", title(&objects[index])),
        }
        annotated.extend((!annotations.is_empty()).then_some(index));
    }
    let serving: Vec<_> = all.iter().copied().filter(|index| is_of(&SERVING_KINDS, index)).collect();
    let choices = serving.iter().map(name_of).collect::<Vec<_>>().join(", ");
    if let Some(name) = names.iter().find(|name| !all.iter().any(|index| name_of(index) == *name)) {
        bail!("--workload: the input has no workload {name} that may get lameduck; it has [{choices}]");
    }
    match serving.len() {
        _ if !names.is_empty() => {
            Ok(all.into_iter().filter(|index| names.iter().any(|it| it == name_of(index))).collect())
        }
        _ if !annotated.is_empty() => Ok(annotated),
        0 if !all.is_empty() => Ok(all),
        0 => bail!("the input has no Deployment, StatefulSet or DaemonSet that may get lameduck"),
        1 => Ok(serving),
        _ => bail!(
            "the input has several workloads: {choices}; give --workload, or the annotation {PREFIX}inject: \"true\""
        ),
    }
}

/// Those of the pod win over those of the workload.
fn annotations(object: &Value) -> BTreeMap<String, String> {
    let holders = [object, &object["spec"]["template"]];
    let all = holders.into_iter().filter_map(|holder| holder["metadata"]["annotations"].as_object()).flatten();
    let as_text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    all.filter_map(|(key, value)| Some((key.strip_prefix(PREFIX)?.to_owned(), as_text(value)))).collect()
}

impl Workload {
    pub fn new(object: &Value) -> Result<Self> {
        let (kind, pod) = (text(&object["kind"]), &object["spec"]["template"]);
        ensure!(SERVING_KINDS.contains(&kind), "nothing takes over a {kind}'s requests when it ends; use a Deployment");
        check_shape(pod)?;
        let mut settings = annotations(object);
        settings.remove("inject");
        let record = match settings.remove("original") {
            Some(record) => serde_json::from_str(&record).with_context(|| {
                format!("{PREFIX}original: was changed by hand; inject the manifest as it was before")
            })?,
            None => Record {
                grace: pod["spec"][GRACE].as_u64().unwrap_or(DEFAULT_GRACE_S),
                ports: BTreeMap::new(),
                annotations: Vec::new(),
                registers: false,
            },
        };
        let mut workload = Self {
            object: object.clone(),
            kind: kind.into(),
            name: text(&object["metadata"]["name"]).into(),
            namespace: object["metadata"]["namespace"].as_str().map(String::from),
            container: settings.remove("container"),
            settings,
            record,
            warnings: Vec::new(),
        };
        let added = std::mem::take(&mut workload.record.annotations);
        if let Some(Value::Object(annotations)) = workload.pod_mut().pointer_mut("/metadata/annotations") {
            annotations.retain(|key, _| !added.contains(key) && *key != format!("{PREFIX}original"));
        }
        if object["spec"]["strategy"]["type"] == "Recreate" {
            workload.warnings.push("its strategy Recreate ends every pod before it starts a new one".into());
        }
        Ok(workload)
    }

    pub fn pod(&self) -> &Value {
        &self.object["spec"]["template"]
    }

    pub fn pod_mut(&mut self) -> &mut Value {
        &mut self.object["spec"]["template"]
    }

    pub fn spec(&self) -> &Value {
        &self.pod()["spec"]
    }

    pub fn spec_mut(&mut self) -> &mut Value {
        &mut self.pod_mut()["spec"]
    }

    /// The labels by which it finds its pods.
    pub fn selector(&self) -> Option<&Value> {
        let selector = &self.object["spec"]["selector"];
        Some(if self.kind == "ReplicationController" { selector } else { &selector["matchLabels"] })
            .filter(|it| it.is_object())
    }

    /// The pods of the other kinds each have data or a node of their own, so one cannot answer for another.
    pub fn is_replaceable(&self) -> bool {
        !["StatefulSet", "DaemonSet"].contains(&self.kind.as_str())
    }

    /// One that the pod did not have. A later run takes it away first.
    pub fn add_annotation(&mut self, key: &str, value: &str) {
        self.pod_mut()["metadata"]["annotations"][key] = json!(value);
        self.record.annotations.push(key.into());
    }

    /// The app keeps its own grace period, which now begins when the drain has ended.
    pub fn allow_for_drain(&mut self, plan: &Plan) {
        let [app, proxy] = [plan.budget.app, plan.budget.proxy].map(|budget| budget.as_secs());
        let grace = proxy.max(app.saturating_add(self.record.grace)).saturating_add(GRACE_MARGIN_S);
        self.spec_mut()[GRACE] = json!(grace);
        self.keep_restarts_quick(&plan.config);
    }

    /// A hung container ignores SIGTERM, so it would sit out the longer grace period before each restart.
    fn keep_restarts_quick(&mut self, config: &Config) {
        let own = json!(self.record.grace.saturating_add(GRACE_MARGIN_S));
        // Otherwise a restart is a whole drain.
        let holds =
            [config.gate.starting, config.gate.draining].iter().all(|it| matches!(it, Action::Stall | Action::Relay));
        for container in list_mut(self.spec_mut(), "containers") {
            for key in ["livenessProbe", "startupProbe"] {
                let probe = container.get_mut(key).filter(|probe| probe.is_object());
                if let Some(probe) = probe.filter(|probe| probe[GRACE].is_null() || probe[GRACE] == own) {
                    json_patch::merge(probe, &json!({ GRACE: holds.then_some(&own) }));
                }
            }
        }
    }

    pub fn finish(mut self) -> Value {
        let record = json!(self.record).to_string();
        self.pod_mut()["metadata"]["annotations"][format!("{PREFIX}original")] = json!(record);
        self.object
    }
}

/// Everything that `inject` writes into, so that it can do so without a look.
fn check_shape(pod: &Value) -> Result<()> {
    let spec = &pod["spec"];
    ensure!(!list(&spec["containers"]).is_empty(), "has no spec.template.spec.containers");
    let has_keys = |name: &str, value: &Value| {
        ensure!(value.is_object() || value.is_null(), "{name}: takes keys and values");
        Ok(())
    };
    let has_items = |name: &str, value: &Value| {
        let fits = value.is_null() || (value.is_array() && list(value).iter().all(Value::is_object));
        ensure!(fits, "{name}: takes a list, each item with keys and values");
        Ok(())
    };
    has_keys("metadata", &pod["metadata"])?;
    ["annotations", "labels"].into_iter().try_for_each(|key| has_keys(key, &pod["metadata"][key]))?;
    ["containers", "initContainers", "volumes"].into_iter().try_for_each(|key| has_items(key, &spec[key]))?;
    for container in list(&spec["containers"]).iter().chain(list(&spec["initContainers"])) {
        has_keys("lifecycle", &container["lifecycle"])?;
        ["ports", "env", "envFrom", "volumeMounts"].into_iter().try_for_each(|key| has_items(key, &container[key]))?;
    }
    Ok(())
}
