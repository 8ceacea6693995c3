//! The output of `lameduck inject`, without a mesh.

mod adoption;
mod deploys;
mod halts;
mod hooks;

use serde_json::Value;

use crate::node::SIDECAR_IMAGE;
use crate::scene::{self, edit};

#[track_caller]
fn inject(manifests: &str, flags: &[&str]) -> String {
    scene::inject(manifests, &[&["--image", SIDECAR_IMAGE], flags].concat())
}

/// The manifests with the Deployment's pod changed.
fn edit_pod(manifests: &str, mut change: impl FnMut(&mut Value)) -> String {
    edit(manifests, |document| document.pointer_mut("/spec/template/spec").into_iter().for_each(&mut change))
}
