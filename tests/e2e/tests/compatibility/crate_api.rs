//! A program written against the released crate still compiles: here, the release's own tests of its core.

use std::process::Command;

#[test]
fn the_released_core_tests_compile_against_todays_crate() {
    let (released, project) = (harness::released(), harness::scratch_directory());
    let test = |name: &str| {
        format!("[[test]]\nname = {name:?}\npath = {:?}\n", released.join("tests").join(name).join("main.rs"))
    };
    let manifest = format!(
        "[workspace]\n[package]\nname = \"released\"\nedition = \"2024\"\n{}{}\
         [dependencies]\nlameduck = {{ path = {:?} }}\nfastrand = \"2\"\npercent-encoding = \"2\"\nserde_json = \"1\"\n",
        test("core"),
        test("simulation"),
        harness::in_repository(""),
    );
    std::fs::write(project.path().join("Cargo.toml"), manifest).unwrap();
    std::fs::copy(harness::in_repository("Cargo.lock"), project.path().join("Cargo.lock")).unwrap();
    let mut check = Command::new(env!("CARGO"));
    check
        .args(["check", "--offline", "--tests", "--target-dir"])
        .arg(released.join("target"))
        .current_dir(project.path());
    let output = check.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
