//! Every shipped grace period, against the budget that the module reports for its configuration.

use std::time::Duration;

use harness::instance::Instance;
use harness::registry::{Kind, Registry};
use harness::sidecar::Plan;
use serde_json::json;

use crate::istio::{app_sleep, deployment, is_native, plugin, proxy_setting};
use crate::manifests::compose_services;
use crate::recipe::{Pod, unit_setting};

/// What the recipes leave for the app's own shutdown.
const APP_SHUTDOWN: Duration = Duration::from_secs(30);
/// How long `lameduck restart` waits for the new app.
const APP_START: Duration = Duration::from_secs(120);
/// For the hook to run and the trigger to be noticed.
const TRIGGER_DELAY: Duration = Duration::from_secs(2);

fn budget(plan: Plan) -> Duration {
    let status = plan.workers(1).start().wait_for_status("it has a budget", |status| status["budget_s"] != 0);
    Duration::from_secs(status["budget_s"].as_u64().unwrap())
}

#[track_caller]
fn assert_covers(name: &str, period: Duration, needed: Duration) {
    assert!(period >= needed, "{name} is {period:?}, but must cover {needed:?}");
}

#[test]
fn the_recipes_of_run_outlast_its_budgets() {
    let instance = Instance::registered(&Registry::stopped(Kind::Nacos).client);
    let _run = instance.start(&["run"]);
    let status = instance.wait_for_status("it has a budget", |status| status["budget_s"].as_u64() > Some(0));
    let [app, proxy] = ["budget_s", "proxy_budget_s"].map(|key| Duration::from_secs(status[key].as_u64().unwrap()));
    let needed = proxy.max(app + APP_SHUTDOWN);

    let seconds = |key| Duration::from_secs(unit_setting("orders.service", key).parse().unwrap());
    assert_covers("TimeoutStopSec", seconds("TimeoutStopSec"), needed);
    assert_covers("TimeoutStartSec", seconds("TimeoutStartSec"), app + APP_SHUTDOWN + APP_START);
    assert_covers("the pod's grace period", Pod::shipped("kubernetes/deployment.yaml").grace_period(), needed);
    let services = compose_services();
    for name in ["orders-1", "orders-2"] {
        let period = services[name]["stop_grace_period"].as_str().unwrap_or("10s");
        assert_covers(name, humantime::parse_duration(period).unwrap(), needed);
    }
}

#[test]
fn the_istio_deployments_outlast_the_plugins_budget() {
    let mut plan = Plan::reference();
    *plan.config.settings("traffic") = plugin()["pluginConfig"].take();
    plan.config.0["node"] = json!({ "metadata": { "INSTANCE_IPS": "127.0.0.1", "WORKLOAD_NAME": "orders" } });
    let budget = budget(plan);

    for pod in ["native", "classic"].map(deployment) {
        assert_covers("the app's preStop", app_sleep(&pod), budget + TRIGGER_DELAY);
        let app_ends = app_sleep(&pod) + APP_SHUTDOWN;
        let envoy_waits = proxy_setting(&pod, "terminationDrainDuration", 5);
        if is_native(&pod) {
            assert_covers("the grace period", pod.grace_period(), app_ends + envoy_waits);
        } else {
            assert_covers("terminationDrainDuration", envoy_waits, app_ends);
            assert_covers("drainDuration", proxy_setting(&pod, "drainDuration", 45), envoy_waits);
            assert_covers("the grace period", pod.grace_period(), envoy_waits + TRIGGER_DELAY);
        }
    }
}
