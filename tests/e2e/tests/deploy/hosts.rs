//! The systemd unit, whose lines are run as systemd runs them.

use std::process::Command;

use harness::instance::Instance;
use harness::process::Signal;
use harness::{in_repository, scratch_directory, tool};

use crate::fleet::{Fleet, SHORT_CACHE, finish, wait_until_callers_are_back};
use crate::recipe::{run, unit_setting};

const UNIT: &str = "orders.service";

/// What the line gives the command, without the app.
fn arguments(line: &str) -> Vec<&str> {
    let arguments = line.trim_start_matches('-').strip_prefix("/usr/local/bin/lameduck ").unwrap();
    arguments.split(' ').take_while(|word| *word != "--").collect()
}

#[test]
fn a_reload_and_a_stop_fail_no_request() {
    let fleet = Fleet::start();
    let instance = Instance::registered(&fleet.registry.client).with("LAMEDUCK_SET", "drain.linger=4s");
    let [start, started, reload] = ["ExecStart", "ExecStartPost", "ExecReload"].map(|key| unit_setting(UNIT, key));
    assert_eq!(arguments(&start), ["run"]);
    let mut main = instance.launch(&[], &instance.app.command());
    instance.ask(&arguments(&started)).expect(0, "listed");
    let load = fleet.load(instance.traffic, SHORT_CACHE);

    instance.ask(&arguments(&reload)).expect(0, "restarted");
    wait_until_callers_are_back(&instance.app);

    // With any other mode, the app and Envoy would get this signal too.
    assert_eq!(unit_setting(UNIT, "KillMode"), "mixed");
    assert_eq!(main.stop(Signal::TERM).code(), unit_setting(UNIT, "SuccessExitStatus").parse().ok());
    finish("the unit", load).assert_none_failed();
}

#[test]
fn systemd_accepts_the_unit() {
    // It checks that each program exists, and this one is not installed.
    let text = std::fs::read_to_string(in_repository(&format!("envoy/systemd/{UNIT}"))).unwrap();
    let (directory, programs) = (scratch_directory(), in_repository("dist"));
    std::fs::write(directory.path().join(UNIT), text.replace("/usr/local/bin", programs.to_str().unwrap())).unwrap();
    // A misspelt key is only a warning.
    let mut verify = Command::new("sh");
    verify.args(["-c", r#""$0" verify ./*.service 2>&1"#]).arg(tool("systemd-analyze")).current_dir(&directory);
    let warnings = run(&mut verify).expect("systemd-analyze verify failed");
    assert!(!warnings.contains("orders"), "{warnings}");
}
