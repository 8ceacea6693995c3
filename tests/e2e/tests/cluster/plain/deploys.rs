//! Every event, on manifests that come through a pipe.

use std::process::Command;
use std::time::Duration;

use harness::{scratch_directory, tool};

use super::inject;
use crate::callers::{Callers, List};
use crate::events::Event;
use crate::node::run;
use crate::scene::{REGISTRY, Scene};

/// Generous for a busy machine. Without relay, the app would idle for the rest of 50 s.
const IDLE_AT_MOST: Duration = Duration::from_secs(10);

/// What a tool prints for a directory of these files.
fn render(program: &str, arguments: &[&str], files: &[(&str, &str)]) -> String {
    let directory = scratch_directory();
    for (name, text) in files {
        let path = directory.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    run(Command::new(tool(program)).env_clear().args(arguments).arg(directory.path()), "").unwrap()
}

fn no_event_fails_a_request(scene: &Scene, list: List, title: &str) {
    for event in Event::ALL {
        let tally = event.under(Callers::start(scene, list), scene, title);
        tally.assert_none_failed();
        assert!(tally.idle_times.iter().all(|idle| *idle < IDLE_AT_MOST), "{event:?}: {:?}", tally.idle_times);
    }
    assert_eq!(scene.kubectl(&["get", "events", "--field-selector=reason=FailedPreStopHook", "--output=name"]), "");
}

#[test]
fn with_a_registry_after_kustomize() {
    let scene = Scene::new("registry");
    let overlay = format!("resources: [workload.yaml]\ncommonAnnotations: {{ lameduck/registry: \"{REGISTRY}\" }}");
    let files = [("kustomization.yaml", overlay.as_str()), ("workload.yaml", &scene.manifests())];
    scene.deploy(&inject(&render("kubectl", &["kustomize"], &files), &[]));
    no_event_fails_a_request(&scene, List::Registry, "with a registry");
}

#[test]
fn with_only_a_service_after_helm() {
    let scene = Scene::new("service");
    let template = scene.manifests().replace(&scene.name, "{{ .Release.Name }}");
    let files = [("Chart.yaml", "{ apiVersion: v2, name: shop, version: 1.0.0 }"), ("templates/all.yaml", &template)];
    scene.deploy(&inject(&render("helm", &["template", &scene.name], &files), &[]));
    no_event_fails_a_request(&scene, List::None, "with only a Service");
}
