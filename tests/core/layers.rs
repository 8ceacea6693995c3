//! Imports run one way.

// It reads the sources.
#![cfg(not(target_arch = "wasm32"))]

use std::path::Path;

fn source_of(path: &Path) -> String {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| source_of(&entry.unwrap().path())).collect(),
        Err(_) => std::fs::read_to_string(path.with_extension("rs")).unwrap(),
    }
}

#[test]
fn each_module_imports_only_from_those_before_it_in_lib_rs() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let declarations = source_of(&root.join("lib"));
    let modules: Vec<_> = declarations
        .lines()
        .filter_map(|line| line.trim_start_matches("pub ").strip_prefix("mod ")?.strip_suffix(';'))
        .collect();
    assert!(modules.len() > 10, "{modules:?}");
    for (position, module) in modules.iter().enumerate() {
        let source = source_of(&root.join(module));
        let code: String = source.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
        for later in &modules[position + 1..] {
            assert!(!code.contains(&format!("crate::{later}")), "{module} imports {later}, which lies above it");
        }
    }
}
