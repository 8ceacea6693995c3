//! Which workloads get lameduck.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use lameduck_cli::json::text;
use serde_json::Value;

use super::inventory::title;
use super::workload::{PREFIX, SERVING_KINDS, annotations};

const OTHER_KINDS: [&str; 3] = ["Job", "CronJob", "Pod"];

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
    let names: BTreeSet<_> = names.iter().map(String::as_str).collect();
    if let Some(name) = names.difference(&all.iter().map(name_of).collect()).next() {
        bail!("--workload: the input has no workload {name} that may get lameduck; it has [{choices}]");
    }
    match serving.len() {
        _ if !names.is_empty() => Ok(all.into_iter().filter(|index| names.contains(name_of(index))).collect()),
        _ if !annotated.is_empty() => Ok(annotated),
        0 if !all.is_empty() => Ok(all),
        0 => bail!("the input has no Deployment, StatefulSet or DaemonSet that may get lameduck"),
        1 => Ok(serving),
        _ => bail!(
            "the input has several workloads: {choices}; give --workload, or the annotation {PREFIX}inject: \"true\""
        ),
    }
}
