//! Many workloads in one input.

use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::support::*;

/// As a chart makes them: each selector has the release's label too.
fn fleet(count: usize) -> Vec<Value> {
    let objects = |number| {
        let (name, labels) = (format!("w{number}"), json!({ "a-release": "shop", "app": format!("w{number}") }));
        let selector = json!({ "matchLabels": labels });
        let spec = json!({ "selector": selector, "template": { "metadata": { "labels": labels } } });
        let policy = json!({ "podSelector": selector, "ingress": [{ "ports": [{ "port": "http" }] }] });
        let ports = json!([{ "name": "http", "port": 80, "targetPort": 8080 }]);
        [
            annotated(
                with(plain(), json!({ "metadata": { "name": name }, "spec": spec })),
                json!({ "lameduck/inject": "true" }),
            ),
            with(service(ports), json!({ "metadata": { "name": name }, "spec": { "selector": labels } })),
            json!({ "kind": "NetworkPolicy", "metadata": { "name": name }, "spec": policy }),
        ]
    };
    (0..count).flat_map(objects).collect()
}

/// The processor's time, which other work on the machine does not add to.
fn seconds_of_work(flags: &str, count: usize) -> f64 {
    let input = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&input, stream(&fleet(count))).unwrap();
    let mut shell = Command::new("bash");
    shell.env("LC_ALL", "C").args(["-c", r#"TIMEFORMAT=%U; time "$@""#, "-", env!("CARGO_BIN_EXE_lameduck"), "inject"]);
    let output = shell.args(flags.split_whitespace()).arg(input.path()).stdout(Stdio::null()).output().unwrap();
    let report = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{report}");
    report.lines().last().unwrap().parse().unwrap()
}

#[test]
fn ten_times_the_workloads_take_about_ten_times_the_work() {
    for flags in [NACOS.to_owned(), format!("{NACOS} --istio -n shop")] {
        let [few, many] = [40, 400].map(|count| seconds_of_work(&flags, count));
        println!("{flags}: {few} s and {many} s");
        assert!(many < 30.0 * few, "{flags}: {few} s for 40 workloads, and {many} s for 400");
    }
}

#[test]
fn each_workload_gets_its_own_service() {
    let output = injected(IMAGE, &fleet(3));
    assert_eq!([0, 3, 6].map(|index| setting(&output[index], "siblings")), ["w0:80", "w1:80", "w2:80"]);
}

#[test]
fn fields_that_inject_does_not_know_survive() {
    let new = json!({ "fromTheFuture": [{ "a": null }] });
    let port = with(json!({ "name": "http", "containerPort": 8080 }), new.clone());
    let workload =
        deployment(with(json!({ "containers": [app(with(json!({ "ports": [port] }), new.clone()))] }), new.clone()));
    let output = injected(IMAGE, &[workload, service(json!([with(json!({ "port": 8080 }), new.clone())]))]);
    let app = &spec(&output[0])["containers"][0];
    for holder in [spec(&output[0]), app, &app["ports"][0], &output[1]["spec"]["ports"][0]] {
        assert_eq!(holder["fromTheFuture"], new["fromTheFuture"]);
    }
}
